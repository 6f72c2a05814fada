"""The installed C and C++ library, and the examples that are built against it."""

import re

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import regrad
from support.installed import WARNINGS, Installed, exported_symbols, run, write_small_model
from support.paths import BUILD, ROOT

EXAMPLES = ROOT / "examples"
X = (np.arange(48) ** 2 % 53 / 26 - 1).astype(np.float32).reshape(8, 6)

C_PROJECT = f"""
cmake_minimum_required(VERSION 3.25)
project(application LANGUAGES C)
find_package(regrad {regrad.__version__} REQUIRED)
add_executable(example_c "{EXAMPLES}/train_and_differentiate.c")
target_link_libraries(example_c PRIVATE regrad::regrad)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installed(tmp_path_factory.mktemp("prefix"))


@pytest.fixture
def folder(tmp_path):
    write_small_model(tmp_path)
    return tmp_path


def check_example(folder, printed):
    """ONNX Runtime finds that the saved model has learnt the labels, and has the printed slopes."""
    session = onnxruntime.InferenceSession(str(folder / "tuned.onnx"))

    def y(x):
        return session.run(None, {"x": x})[0]

    assert list(y(X).argmax(axis=1)) == [0, 1, 2, 0, 1, 2, 0, 1]
    steps = np.eye(6, dtype=np.float32) / 100
    slopes = (y(X[0] + steps) - y(X[0] - steps)).sum(axis=1) * 50
    assert_allclose(np.float32(printed.split()[-6:]), slopes, atol=2e-3)


@pytest.mark.parametrize(("source", "example"), [(EXAMPLES, "example_cpp"), (".", "example_c")])
def test_find_package(installed, folder, source, example):
    (folder / "CMakeLists.txt").write_text(C_PROJECT)
    run(
        folder,
        "cmake",
        "-GNinja",
        "-S",
        source,
        "-Bbuild",
        f"-DCMAKE_PREFIX_PATH={installed.prefix}",
    )
    run(folder, "cmake", "--build", "build", "--target", example)
    check_example(folder, run(folder, f"build/{example}", "model.onnx", "tuned.onnx"))


def test_pkg_config_and_strict_c99(installed, folder):
    assert installed.pkg_config("--modversion") == [regrad.__version__]
    source = EXAMPLES / "train_and_differentiate.c"
    program = installed.build(folder, "cc", "-std=c99", *WARNINGS, source)
    check_example(folder, program("model.onnx", "tuned.onnx"))


def test_the_command_is_installed(installed):
    assert run(installed.prefix, "bin/regrad", "--version") == f"regrad {regrad.__version__}\n"


def test_the_headers_need_only_the_standard_library_and_dlpack(installed):
    text = "".join(header.read_text() for header in installed.prefix.glob("include/regrad/*"))
    included = set(re.findall(r'#include [<"](.*[./].*)[>"]', text))
    others = {name for name in included if not (installed.prefix / "include" / name).exists()}
    assert others == {"stddef.h", "stdint.h", "dlpack/dlpack.h"}


def test_every_cpp_header_is_exported_and_in_the_main_one(installed):
    headers = {path.name: path.read_text() for path in installed.prefix.glob("include/*/*.hpp")}
    assert [name for name, text in headers.items() if "visibility push(default)" not in text] == []
    assert set(re.findall(r'#include "regrad/(.*)"', "".join(headers.values()))) == {*headers} - {
        "regrad.hpp"
    }


def test_only_the_public_names_are_exported(installed):
    symbols = exported_symbols(installed.library)
    header = (installed.prefix / "include/regrad/regrad.h").read_text()
    in_c = {symbol for symbol in symbols if not symbol.startswith("_Z")}
    assert in_c == set(re.findall(r"\b(regrad_\w+)\(", header))

    text = "".join(path.read_text() for path in installed.prefix.glob("include/regrad/*.hpp"))
    names = run(".", "c++filt", *sorted({*symbols} - in_c)).splitlines()
    found = {re.match(r"(?:[a-z ]+ for )?regrad::(\w+)", name)[1] for name in names}
    assert "TrainingSession" in found
    assert found - set(re.findall(r"\w+", text)) == set()


def test_the_extension_exports_one_symbol():
    assert exported_symbols(regrad._native.__file__) == ["PyInit__native"]


def test_the_compiler_keeps_the_prefetches_of_the_micro_kernel():
    """Nothing but speed shows their loss, and g++ drops them at the least excuse."""
    (unit,) = BUILD.glob("src/kernels/**/gemm/microkernel.cpp.o")
    functions = run(".", "objdump", "-dC", "--no-show-raw-insn", unit).split("\n\n")
    tiles = [code for code in functions if re.match(r"\w+ <void [\w:() ]*multiplyTiles<", code)]
    assert tiles
    assert all(re.search(r"\t(prefetch|prfm)", code) for code in tiles if ".cold" not in code)
