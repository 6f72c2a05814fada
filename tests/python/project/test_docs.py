"""The code in the manual runs, and its links lead somewhere.

A page's blocks of one language run in order, in a folder with small files of the names that the
manual uses. Shell blocks run if they call `regrad`. A line `<!-- not run: reason -->` before a
block leaves it out, and so does indenting the block.
"""

import csv
import os
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import regrad
from support import exported_block, text_models
from support.installed import Installed, run
from support.paths import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^(<!-- not run: .+ -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
SEARCH_TERMS = [
    "activation checkpointing",
    "automatic differentiation",
    "data augmentation",
    "data parallel",
    "deterministic",
    "dynamic shapes",
    "early stopping",
    "EMA",
    "gradient accumulation",
    "gradient clipping",
    "KV cache",
    "learning rate schedules",
    "LoRA",
    "loss scaling",
    "mixed precision",
    "parameter groups",
    "thread safety",
    "transfer learning",
]

GRAPHS = {
    "model": """(float[N, 6] x) => (float[N, 3] y) {
        q = MatMul(x, q_proj) v = MatMul(q, v_proj) h = MatMul(v, w) hidden = Tanh(h)
        y = MatMul(hidden, "head.weight") }""",
    "resnet18": """(float[N, 3, 8, 8] x) => (float[N, 3] logits) {
        c = Conv(x, "layer4.weight") f = Flatten(c) logits = MatMul(f, "head.weight") }""",
    "cnn": """(float[N, 1, 28, 28] x) => (float[N, 10] y) {
        f = Flatten(x) y = MatMul(f, dense) }""",
    "decoder": """(int64[1, T] ids, float[1, P, 6] past) => (float[1, L, 3] logits,
        float[1, L, 6] present) { new = Gather(w, ids) present = Concat<axis = 1>(past, new)
        logits = MatMul(present, "head.weight") }""",
    "language": """(int64[1, T] ids) => (float[1, T, 6] logits) { logits = Gather(w, ids) }""",
    "model_quantized": """(float[N, 6] pixels) => (float[N, 6] logits) <float scale = {0.1}> {
        codes = QuantizeLinear(pixels, scale) logits = DequantizeLinear(codes, scale) }""",
}
WEIGHTS = {"q_proj": (6, 6), "v_proj": (6, 6), "w": (6, 6), "head.weight": (6, 3)}
WEIGHTS |= {"layer4.weight": (6, 3, 8, 8), "dense": (784, 10)}

PYTHON = """
import numpy as np
import regrad

feed = dict(np.load("train.npz"))
x, labels, feeds = feed["x"], feed["target"], [feed] * 10
model, loss = regrad.load("model.onnx"), regrad.CrossEntropy("y")
trainer = regrad.TrainingSession(model, loss, anchors=[regrad.Grad("w")])
"""

CPP = """
#include <cmath>
#include <cstdio>
#include <regrad/regrad.hpp>
const regrad::Model model = regrad::load("model.onnx");
regrad::TrainingSession trainer(model);
std::vector<float> pixels(48, 1);
std::vector<std::int64_t> labels(8, 1);
"""

C = """
#include <regrad/regrad.h>
#include <stdio.h>
#include <stdlib.h>
float pixels[48];
int64_t labels[8];
#define check(call) do { regrad_error* e = call; if (e) puts(regrad_error_message(e)), exit(1); } while (0)
"""  # noqa: E501


def code(page, language):
    blocks = BLOCK.findall(page.read_text())
    found = [text for left_out, tag, text in blocks if tag == language and not left_out]
    return "".join(t for t in found if language != "sh" or re.search(r"^regrad ", t, re.MULTILINE))


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if code(page, language)]


def write_text_files(folder):
    """The hub's models are in its cache, and the manual runs offline."""

    def made(path):
        (folder / path).mkdir(parents=True)
        return folder / path

    def cached(name):
        (made(f"hub/models--{name}/refs") / "main").write_text("a" * 40)
        return made(f"hub/models--{name}/snapshots/{'a' * 40}")

    text_models.decoder(made("smol-int4"))
    text_models.encoder(cached("Xenova--all-MiniLM-L6-v2"))
    text_models.encoder_and_decoder(made("t5-small"))
    reviews = text_models.reviews(20)
    with open(folder / "reviews.csv", "w", newline="") as file:
        csv.writer(file).writerows([["text", "label"], *(row.values() for row in reviews)])
    for name, record in {
        "chats": lambda text: text_models.chat(text, "good"),
        "translations": lambda text: {"prompt": text, "completion": "good"},
        "pairs": lambda text: {"anchor": text, "positive": f"say {text}"},
    }.items():
        text_models.write_lines(folder / f"{name}.jsonl", [record(r["text"]) for r in reviews])


@pytest.fixture
def folder(tmp_path, parse_model, monkeypatch):
    write_text_files(tmp_path)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    random = np.random.default_rng(0)
    for name, graph in GRAPHS.items():
        used = {w: shape for w, shape in WEIGHTS.items() if re.search(rf"\b{w}\b", graph)}
        weights = {w: np.float32(random.normal(size=shape) / 4) for w, shape in used.items()}
        onnx.save(parse_model("g " + graph, **weights), tmp_path / f"{name}.onnx")

    exported_block.saved("genai", tmp_path / "llama")
    np.savez(tmp_path / "rows.npz", **exported_block.FEED, target=np.eye(2, 3, dtype=np.int64))

    x = random.normal(size=(64, 6)).astype(np.float32)
    target = x[:, :3].argmax(axis=1)
    np.save(tmp_path / "x.npy", x)
    for name in ["train.npz", "test.npz"]:
        np.savez(tmp_path / name, x=x, target=target)
    rows = [(",".join(map(str, row)), label) for row, label in zip(x, target, strict=True)]
    (tmp_path / "train.csv").write_text(
        "a,b,c,d,e,f,label\n" + "".join(f"{row},{label}\n" for row, label in rows)
    )
    (tmp_path / "birds.csv").write_text(
        "id,a,b,c,d,e,f,species\n"
        + "".join(f"7,{row},{'gull' if label else 'eider'}\n" for row, label in rows)
    )
    for i in range(12):
        (tmp_path / f"photos/{'abc'[i % 3]}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 9), (20 * i, 0, 0)).save(tmp_path / f"photos/{'abc'[i % 3]}/{i}.png")
    return tmp_path


@pytest.mark.parametrize("page", pages_with("python"))
def test_python(folder, page):
    package = Path(regrad.__file__).parents[1]
    run(folder, sys.executable, "-c", PYTHON + code(page, "python"), PYTHONPATH=package)


@pytest.mark.parametrize("page", pages_with("sh"))
def test_commands(folder, command_path, page):
    path = f"{command_path.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    run(folder, "bash", "-euo", "pipefail", "-c", code(page, "sh"), PATH=path)


@pytest.mark.parametrize(
    ("language", "start", "compiler"),
    [("cpp", CPP, ["c++", "-std=c++20"]), ("c", C, ["cc", "-std=c99", "-Wall", "-Werror"])],
    ids=["cpp", "c"],
)
def test_compiled(folder, language, start, compiler):
    """All pages make one program, in which each has a scope of its own."""
    body = "".join(f"{{\n{code(page, language)}}}\n" for page in PAGES)
    assert "regrad" in body
    body = re.sub(r"#include .*", "", body)
    (folder / f"docs.{language}").write_text(f"{start}int main(void) {{\n{body}}}\n")
    Installed(folder / "prefix").build(folder, *compiler, f"docs.{language}")()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        text = (page.parent / path if path else page).read_text()
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings
        ]


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([^)#]+)", PAGES[0].read_text()))
    docs = ROOT / "docs"
    assert listed == {str(page.relative_to(docs)) for page in docs.glob("**/*.md")}


@pytest.mark.parametrize("term", SEARCH_TERMS)
def test_a_heading_has_the_term_that_readers_search_for(term):
    prose = "".join(BLOCK.sub("", page.read_text()) for page in PAGES)
    assert re.search(rf"^#+ .*\b{term}\b", prose, re.MULTILINE | re.IGNORECASE)


def test_the_reference_lists_every_public_name():
    page = (ROOT / "docs/reference/python.md").read_text()
    listed = re.findall(r"^::: regrad\.(\w+)", page, re.MULTILINE)
    assert sorted(listed) == [name for name in dir(regrad) if not name.startswith("_")]
