"""The ops of the newest and the oldest opsets."""

import ml_dtypes
import numpy as np
from onnx import TensorProto

from support.op_case import case, fed, formula, onnx_reference, positive, real


def new(op, *inputs, **attributes):
    return case(op, *inputs, opset=29, oracle=onnx_reference, **attributes)


def old(op, function, *inputs, **attributes):
    """The loss that gradients are checked with cannot be written in opset 1."""
    return case(op, *inputs, opset=1, oracle=formula(function), smooth=False, **attributes)


ONE_CLASS_EACH = np.where(np.eye(5, dtype=bool), np.float32(3), np.float32(-np.inf))

CASES = [
    new("Log1p", positive(3, 5)),
    new("Expm1", real(3, 5)),
    new("SwiGLU", real(3, 5), real(3, 5), alpha=0.7),
    *(new("GeGLU", real(3, 5), real(3, 5), approximate=how) for how in ("none", "tanh")),
    new("CumProd", real(2, 7), 1),
    new("CumProd", real(5, 2), -2, exclusive=1, reverse=1),
    new("CumProd", fed([2, -3, 0, 5]), 0, exclusive=1),
    new("LogCumSumExp", real(3, 6, low=-30, high=30), axis=-1),
    new("Mod", real(2, 3), real(3)),
    new("BitShift", fed([-8, 5, -1], np.int8), fed([1, 9, -1], np.int8), direction="RIGHT"),
    *(new(op, fed([np.nan, -np.inf, 2], ml_dtypes.float8_e5m2)) for op in ("IsNaN", "IsInf")),
    new("SpaceToDepth", real(1, 2, 4, 6), blocksize=2, mode="CRD"),
    new("ScatterElements", real(2, 3), fed([[0, 0], [2, -1]]), real(2, 2), axis=1,
        reduction="mean"),
    new("ScatterND", fed([1, -8, 3]), fed([[1], [1]], np.int32), fed([1, 2]), reduction="mean"),
    new("Range", fed(0, np.float16), np.float16(3000), np.float16(7)),
    new("MeanVarianceNormalization", real(2, 3, 4), axes=[1], epsilon=0.5),
    *(new("Pad", real(3), fed(pads), 7.0) for pads in ([-4, 2], [3, -5], [-1, 2])),
    *(case("Det", real(*shape)) for shape in [(1, 1), (3, 3), (2, 4, 4), (2, 1, 7, 7)]),
    case(
        "Multinomial", fed(ONE_CLASS_EACH), sample_size=3, dtype=TensorProto.INT64,
        oracle=formula(lambda x: x.argmax(1, keepdims=True).repeat(3, 1)),
    ),
    old("Tile", lambda x: np.tile(x, (1, 3)), real(2, 2), 3.0, 1.0),
    old("Split", lambda x: x, real(2, 3), [3.0], axis=1),
    old("Pad", lambda x: np.pad(x, (1, 2), "edge"), real(3), paddings=[1, 2], mode="edge"),
    old("Upsample", lambda x: x.repeat(2, 2).repeat(3, 3), real(1, 2, 2, 2), height_scale=2.0,
        width_scale=3.0),
    old("GlobalLpPool", lambda x: (x**3).sum(2, keepdims=True) ** (1 / 3),
        positive(1, 2, 3), p=3.0),
    case("Affine", real(3), alpha=2.0, beta=1.0, opset=8),
    case("Scale", real(3), scale=2.0, opset=8),
    case("ImageScaler", real(1, 2, 2, 3), scale=2.0, bias=[1.0, 3.0], opset=8),
    case("ScaledTanh", real(3), alpha=2.0, beta=0.5, opset=8),
    case("ParametricSoftplus", real(3), alpha=2.0, beta=0.5, opset=8),
    case("Crop", real(1, 2, 6, 7), border=[1, 2, 3, 0], opset=8),
    case("Crop", real(1, 2, 6, 7), border=[1, 2, 0, 0], scale=[2, 3], opset=8),
    case("DynamicSlice", real(4, 5), fed([1]), [-1], [1], opset=8),
]  # fmt: skip
