"""What MkDocs needs beyond its settings: the pages outside docs/, and the reference for C and C++.

The pages link to each other by their paths in the repository, so that they can be read there too.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import jinja2
from markdown.extensions.toc import unique
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
DOCS = ROOT / "docs"
LANGUAGES = (".py", ".c", ".cpp", ".rs", ".cs")
EXAMPLES = [p for p in sorted(ROOT.glob("examples/**/*")) if p.suffix in LANGUAGES]

# The files outside docs/ that are pages of the site.
PAGES = {
    ROOT / "README.md": "index.md",
    ROOT / "CHANGELOG.md": "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md": "CONTRIBUTING.md",
} | {example: f"{example.relative_to(ROOT)}.md" for example in EXAMPLES}
SOURCES = {page: source for source, page in PAGES.items()}

LINK = re.compile(r"(?<=\]\()(?!https?:)[\w./-]+(?=[#)])")
HEADERS = re.compile(r"<!-- headers: (.+) -->")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for source, page in PAGES.items():
        text = source.read_text()
        if source in EXAMPLES:
            front = "---\nsearch: {exclude: true}\n---\n"
            text = f"{front}# {source.name}\n\n```{source.suffix[1:]}\n{text}```\n"
        file = File.generated(config, page, content=text)
        if source in EXAMPLES:
            file.inclusion = InclusionLevel.NOT_IN_NAV
        files.append(file)
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    place = DOCS / page.file.src_uri
    source = SOURCES.get(page.file.src_uri, place)

    def moved(link: re.Match[str]) -> str:
        target = (source.parent / link[0]).resolve()
        return os.path.relpath(DOCS / PAGES.get(target, target), place.parent)

    if source in EXAMPLES:
        return markdown
    return HEADERS.sub(lambda line: reference(line[1].split()), LINK.sub(moved, markdown))


def reference(patterns: list[str]) -> str:
    """Markdown for the headers that match, in the order of the patterns."""
    compounds = doxygen()
    declared = [
        element
        for compound in compounds
        for element in (
            compound.iter("memberdef")
            if compound.get("kind") in ("file", "namespace")
            else [compound]
        )
        if element.get("prot") == "public"
    ]
    files = {c.findtext("compoundname"): c for c in compounds if c.get("kind") == "file"}
    names = [h.name for p in patterns for h in sorted(ROOT.glob(f"include/regrad/{p}"))]
    headers = [
        (files[name], in_order([e for e in declared if header_of(e) == name]))
        for name in dict.fromkeys(names)
    ]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE), trim_blocks=True, lstrip_blocks=True
    )
    anchors: set[str] = set()
    templates.filters |= {"code": code, "prose": prose, "in_order": in_order}
    templates.filters["anchor"] = lambda name: unique(re.sub(r"\W+", "-", name), anchors)
    templates.tests["is_shown"] = is_shown
    return templates.get_template("reference.md.jinja").render(headers=headers)


def doxygen() -> list[Element]:
    with tempfile.TemporaryDirectory() as folder:
        settings = f"@INCLUDE = docs/site/Doxyfile\nOUTPUT_DIRECTORY = {folder}\n"
        subprocess.run(["doxygen", "-"], input=settings, text=True, cwd=ROOT, check=True)
        trees = map(ElementTree.parse, sorted(Path(folder).glob("xml/*.xml")))
        return [compound for tree in trees for compound in tree.iter("compounddef")]


def header_of(element: Element) -> str:
    return Path(element.find("location").get("file")).name


def in_order(elements: list[Element]) -> list[Element]:
    """As in the header: a comment may speak of the next declaration, and C++ fixes the fields'."""
    return sorted(elements, key=lambda element: int(element.find("location").get("line")))


def is_shown(element: Element) -> bool:
    """Leaves out destructors, copies and moves, and the typedef of a C struct that has fields."""
    name, kind = element.findtext("name", ""), element.get("kind")
    if kind == "typedef":
        return element.findtext("type/ref[@kindref='compound']") != name
    copies = re.fullmatch(rf"(const )?{re.escape(name)}&&?", code(element.find("param/type")))
    return not (name.startswith("~") or name == "operator=" or (name and copies))


def code(element: Element | None) -> str:
    """A piece of a declaration, without the spaces that Doxygen puts into it."""
    text = "" if element is None else " ".join("".join(element.itertext()).split())
    for spaced, plain in [("< ", "<"), (" >", ">"), (" &", "&"), (" *", "*")]:
        text = text.replace(spaced, plain)
    return re.sub(r"([*&])(?=\w)", r"\1 ", text)


def prose(element: Element) -> str:
    """The comment of a declaration, as HTML."""
    tags = {"para": "p", "computeroutput": "code", "itemizedlist": "ul", "listitem": "li"}
    paragraphs = element.findall("briefdescription/*") + element.findall("detaileddescription/*")
    for paragraph in paragraphs:
        for part in paragraph.iter():
            part.tag = part.tag if part.tag in tags.values() else tags.get(part.tag, "span")
    html = "".join(ElementTree.tostring(p, encoding="unicode", method="html") for p in paragraphs)
    return " ".join(html.split())
