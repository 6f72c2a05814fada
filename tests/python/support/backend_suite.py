"""The cases of ONNX's own backend suite, from the installed package."""

import re
import warnings
from pathlib import Path

import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

# These expect NumPy's own random numbers. test_random_ops.py checks the distributions instead.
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


def is_failing(case):
    return any(re.search(pattern, case.name) for pattern in FAILING)
