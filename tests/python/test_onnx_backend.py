"""ONNX's own backend suite, from the installed package, through `regrad.backend`."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import regrad

# These expect NumPy's own random numbers. test_ops.py checks the distributions instead.
RANDOM = r"bernoulli|training_dropout(?!_zero_ratio)"
# The cases that fail on either device, as patterns of their names, each with its reason.
FAILING = {
    r"attention_4d_causal_fp16_expanded": "it allows one float16 ulp after several roundings",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts what ceil_mode adds beyond the padding; ONNX Runtime and Regrad do not"
    ),
    r"dft_inverse": "it expects NumPy's rounding error of 1.9e-7, within 1e-7, where 0 is exact",
}

DATA = Path(onnx.__file__).parent / "backend/test/data"
# The PyTorch sets are in onnx up to version 1.21.
KINDS = [
    "node",
    *(k for k in ("simple", "pytorch-converted", "pytorch-operator") if (DATA / k).is_dir()),
]
with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # the cases divide by zero on purpose
    CASES = [case for kind in KINDS for case in load_model_tests(kind=kind)]
CASES = [case for case in CASES if not re.search(RANDOM, case.name)]


def stored(folder, kind, declared):
    values = []
    for i, info in enumerate(declared[: len(list(folder.glob(f"{kind}_*.pb")))]):
        proto, convert = {
            "tensor_type": (onnx.TensorProto(), numpy_helper.to_array),
            "sequence_type": (onnx.SequenceProto(), numpy_helper.to_list),
            "optional_type": (onnx.OptionalProto(), numpy_helper.to_optional),
        }[info.type.WhichOneof("value")]
        proto.ParseFromString((folder / f"{kind}_{i}.pb").read_bytes())
        values.append(convert(proto))
    return values


def contents(case):
    """The model, and pairs of inputs and expected outputs."""
    if case.model is not None:
        return case.model, case.data_sets
    model = onnx.load(Path(case.model_dir) / "model.onnx")
    return model, [
        (stored(folder, "input", model.graph.input), stored(folder, "output", model.graph.output))
        for folder in Path(case.model_dir).glob("test_data_set_*")
    ]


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


def is_failing(case):
    return any(re.search(pattern, case.name) for pattern in FAILING)


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@pytest.mark.parametrize("device", ["cpu", "reference"])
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
