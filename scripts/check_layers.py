"""Checks, from the #include lines, that each part of the C++ code uses only what it may.

Usage: check_layers.py [ROOT]
"""

import posixpath
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The folders of src/. Each may use the lines above its own; those on one line are siblings.
LAYERS = [
    ["base"],
    ["kernels"],
    ["ir"],
    ["ops"],
    ["autodiff", "patterns", "onnx/format"],
    ["onnx/lower", "onnx/edit"],
    ["onnx/export"],
    ["train"],
    ["plan"],
    ["backends"],
    ["data", "comm"],
    ["runtime"],
    ["model"],
    ["generate", "task"],
    ["trainer"],
    ["fit"],
    ["api"],
    ["c_api"],
]
LEVEL = {f"src/{name}": level for level, line in enumerate(LAYERS) for name in line}
PUBLIC = "include/regrad"
CLIENTS = ["cli", "python", "examples"]
HIGHWAY = "Highway"
# What only some may use, whatever their level.
RESERVED = {HIGHWAY: ["src/kernels"], "src/kernels": ["src/backends"]}
# What some may not use, though it lies above them.
APART = {
    "src/onnx": ["src/autodiff", "src/patterns"],
    "src/train": ["src/onnx"],
    "src/plan": ["src/onnx", "src/train"],
    "src/backends": ["src/onnx", "src/train"],
    "src/runtime": ["src/onnx", "src/train", "src/data", "src/comm"],
}

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')


def part_of(path: str) -> str:
    """The layer or top-level folder that holds a file."""
    folders = path.split("/")
    if "/".join(folders[:3]) in LEVEL:
        return "/".join(folders[:3])
    return "/".join(folders[:2]) if folders[0] in ("src", "include") else folders[0]


def top_of(part: str) -> str:
    return "/".join(part.split("/")[:2])


def included_part(root: Path, source: str, bracket: str, header: str) -> str | None:
    """The part that an #include reaches, or None for the system's and other libraries' headers."""
    if header.startswith("hwy/"):
        return HIGHWAY
    beside = [posixpath.dirname(source)] if bracket == '"' else []
    for folder in [*beside, "include", "src"]:
        path = posixpath.normpath(f"{folder}/{header}")
        if (root / path).is_file():
            return part_of(path)
    return None


def broken_rule(user: str, used: str) -> str | None:
    if used in (user, PUBLIC) or (user, used) == ("python", "cli"):  # for python -m regrad
        return None
    if user not in LEVEL:
        return f"{user} may use {PUBLIC} alone, not {used}"
    if used in RESERVED:
        allowed = RESERVED[used]
        return None if user in allowed else f"only {', '.join(allowed)} may use {used}"
    if LEVEL.get(used) == LEVEL[user]:
        return f"{user} may not use its sibling {used}"
    if LEVEL.get(used, len(LAYERS)) > LEVEL[user]:
        return f"{user} may not use {used}, which is built on it"
    if top_of(used) in APART.get(top_of(user), []):
        return f"{user} must know nothing of {top_of(used)}"
    return None


def violations(root: Path) -> Iterator[str]:
    for folder in [PUBLIC, "src", *CLIENTS]:
        for file in sorted((root / folder).rglob("*")):
            if file.suffix not in (".cpp", ".hpp", ".c", ".h"):
                continue
            source = file.relative_to(root).as_posix()
            user = part_of(source)
            if folder == "src" and user not in LEVEL:
                yield f"{source}: {user} is not a layer that check_layers.py lists"
                continue
            for number, line in enumerate(file.read_text("utf-8").splitlines(), start=1):
                include = INCLUDE.match(line)
                used = included_part(root, source, include[1], include[2]) if include else None
                if used and (rule := broken_rule(user, used)):
                    yield f"{source}:{number}: {rule}"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parent.parent
    found = list(violations(root))
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
