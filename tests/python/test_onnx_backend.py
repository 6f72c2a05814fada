"""ONNX's own test data, for every model there whose ops all have lowerings."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import regrad

DATA = Path(onnx.__file__).parent / "backend/test/data"
LOWERINGS = {info.name for info in regrad.patterns()}

# The cases that must raise an Error, as patterns of their names, each with its reason.
REFUSED = {
    r"FLOAT8|FLOAT4|INT4|INT2|e8m0": "8-bit floats and sub-byte types are not supported",
    r"STRING|_string": "strings are not supported",
    r"identity_(opt|sequence)": "optionals and sequences are not supported",
}

# The cases that run and give other values, each with its reason.
DIFFERENT = {
    r"bernoulli|training_dropout(?!_zero_ratio)": "they expect NumPy's own random numbers",
    r"resize_downsample_scales_(linear|cubic)_align_corners": (
        "they align the corners of a fractional size; PyTorch, ONNX Runtime and Regrad "
        "align those of the size that comes out"
    ),
}


def ops_of(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from ops_of(attribute.g)


def is_covered(folder):
    graph = onnx.load(folder / "model.onnx").graph
    return all(f"Lower{op}" in LOWERINGS for op in ops_of(graph))


FOLDERS = [path.parent for path in sorted(DATA.glob("*/*/model.onnx")) if is_covered(path.parent)]


def named(patterns):
    return [folder for folder in FOLDERS if re.search("|".join(patterns), folder.name)]


def arrays(folder, kind):
    paths = sorted(folder.glob(f"test_data_set_0/{kind}_*.pb"), key=lambda p: (len(p.name), p.name))
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def run(folder, device):
    session = regrad.InferenceSession(folder / "model.onnx", device=device, threads=1)
    names = [info.name for info in session.get_inputs()]
    return session.run(None, dict(zip(names, arrays(folder, "input"), strict=False)))


def compare(folder, device):
    """With the tolerances of ONNX's own runner."""
    for actual, expected in zip(run(folder, device), arrays(folder, "output"), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.name == "bfloat16":
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=2**-6)
        else:
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-7)


def each(folders):
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: folder.name)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@each(sorted(set(FOLDERS) - set(named(REFUSED | DIFFERENT))))
def test_passes(folder, device):
    compare(folder, device)


@each(named(REFUSED))
def test_is_refused(folder):
    with pytest.raises(regrad.Error, match="not supported"):
        run(folder, "cpu")


@each(named(DIFFERENT))
def test_differs(folder):
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        compare(folder, "cpu")
