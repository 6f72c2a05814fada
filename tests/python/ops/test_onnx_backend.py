"""ONNX's own backend suite, from the installed package, through `regrad.backend`."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.runner import Runner

import regrad
from support.backend_suite import CASES, contents, is_failing
from support.sessions import each_device


def assert_similar(got, want, case):
    """As ONNX's runner does, which cannot itself compare a sequence that holds a scalar."""
    if isinstance(want, list | tuple):
        assert isinstance(got, list | tuple)
        for pair in zip(got, want, strict=True):
            assert_similar(*pair, case)
    elif want is None:
        assert got is None
    else:
        want = numpy_helper.to_array(want) if isinstance(want, onnx.TensorProto) else want
        Runner.assert_similar_outputs([np.asarray(want)], [got], case.rtol, case.atol)


def compare(case, device):
    model, data_sets = contents(case)
    assert data_sets
    prepared = regrad.backend.prepare(model, device)
    for inputs, outputs in data_sets:
        assert_similar(prepared.run(inputs), outputs, case)


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@each_device
@each([case for case in CASES if not is_failing(case)])
def test_passes(case, device):
    compare(case, device)


@each([case for case in CASES if is_failing(case)])
def test_fails_as_listed(case):
    with pytest.raises((AssertionError, regrad.Error)):
        for device in ("cpu", "reference"):
            compare(case, device)


def test_at_least_99_percent_pass():
    assert len(CASES) > 1500
    assert sum(map(is_failing, CASES)) <= len(CASES) / 100


def test_a_single_node_runs():
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    outputs = regrad.backend.run_node(node, [np.float32([5]), np.float32([3])])
    assert outputs[0] == outputs["c"] == 2
