"""scripts/check_layers.py, on this repository and on trees that break one rule each."""

import re
import subprocess
import sys

import pytest

from support.paths import ROOT

HEADERS = ["base", "kernels", "ir", "onnx/format", "onnx/edit", "comm", "trainer"]


def check(root):
    script = ROOT / "scripts/check_layers.py"
    return subprocess.run([sys.executable, script, root], capture_output=True, text=True)


def tree(root, source, include):
    files = {f"src/{layer}/a.hpp": "" for layer in HEADERS}
    files |= {
        "include/regrad/a.hpp": "",
        "cli/a.hpp": "",
        source: f"// first\n#include {include}\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_the_repository_keeps_its_layers():
    result = check(ROOT)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("source", "include"),
    [
        ("src/onnx/lower/deep/b.cpp", '"ir/a.hpp"'),
        ("src/base/b.cpp", '"regrad/a.hpp"'),
        ("src/backends/cpu/b.cpp", '"kernels/a.hpp"'),
        ("src/kernels/b.cpp", "<hwy/highway.h>"),
        ("cli/b.cpp", '"a.hpp"'),
        ("examples/b.cpp", "<regrad/a.hpp>"),
        ("python/native/b.cpp", "<vector>"),
    ],
)
def test_allowed(tmp_path, source, include):
    result = check(tree(tmp_path, source, include))
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize(
    ("source", "include", "reason"),
    [
        ("src/ir/b.cpp", '"onnx/format/a.hpp"', "built on it"),
        ("src/ir/b.cpp", '"../trainer/a.hpp"', "built on it"),
        ("src/trainer/b.cpp", '"../../cli/a.hpp"', "built on it"),
        ("src/patterns/b.cpp", '"onnx/format/a.hpp"', "sibling"),
        ("src/onnx/lower/b.cpp", '"onnx/edit/a.hpp"', "sibling"),
        ("src/runtime/b.cpp", '"onnx/format/a.hpp"', "know nothing of src/onnx"),
        ("src/runtime/b.cpp", '"comm/a.hpp"', "know nothing of src/comm"),
        ("src/plan/b.hpp", '"kernels/a.hpp"', "only src/backends"),
        ("src/base/b.cpp", '"kernels/a.hpp"', "only src/backends"),
        ("src/backends/b.cpp", '"hwy/highway.h"', "only src/kernels"),
        ("cli/b.cpp", '"base/a.hpp"', "include/regrad alone"),
        ("python/native/b.cpp", "<ir/a.hpp>", "include/regrad alone"),
        ("include/regrad/b.hpp", '"base/a.hpp"', "include/regrad alone"),
    ],
)
def test_forbidden(tmp_path, source, include, reason):
    result = check(tree(tmp_path, source, include))
    assert result.returncode == 1
    assert result.stdout.startswith(f"{source}:2: ")
    assert reason in result.stdout


def test_a_new_folder_must_be_given_a_place(tmp_path):
    result = check(tree(tmp_path, "src/extra/b.cpp", "<vector>"))
    assert result.returncode == 1
    assert "src/extra is not a layer" in result.stdout


def test_system_headers_stay_in_the_folders_of_systems():
    headers = "unistd|fcntl|dlfcn|pthread|sched|fnmatch|iconv|windows|io"
    system = re.compile(rf"#include <(sys/|linux/|mach|({headers})\.h)|_WIN32|__APPLE__|__linux__")
    sources = [*(ROOT / "src").rglob("*.[ch]pp"), *(ROOT / "cli").rglob("*.[ch]pp")]
    users = {path.parent for path in sources if system.search(path.read_text())}
    assert {folder.parent for folder in users} == {ROOT / "src/base", ROOT / "cli"}
    assert {folder.name for folder in users} <= {"posix", "linux", "macos", "windows"}
