"""Quantisation and packing. Narrow types, which no row can compare, are in test_number_types.py."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from support.op_case import case, fed, formula, onnx_reference, real


def codes(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def scales(*shape):
    return np.random.default_rng(shape).uniform(0.01, 0.03, shape).astype(np.float32)


def rounding(op, *inputs, **more):
    return case(op, *inputs, smooth=False, **more)


def newest(op, *inputs, **more):
    return case(op, *inputs, opset=29, oracle=onnx_reference, **more)


def operand(*shape, dtype=np.uint8):
    """Fed codes, with a scale and a zero point."""
    return fed(codes(*shape, dtype=dtype)), np.float32(0.0213), dtype(101)


def weights(*shape, channels):
    return codes(*shape, dtype=np.int8), scales(channels), np.zeros(channels, np.int8)


RESULT = (np.float32(0.171), np.uint8(127))
SMALL = (np.float32(0.0131), np.uint8(31))
BIAS = np.int32([-900, 0, 4000, 77])
FLOATS = np.linspace(-1, 1, 4, dtype=np.float32)
Q4_0 = np.concatenate([np.float16([0.5]).view(np.uint8), codes(16)])


UNEQUAL = np.arange(48, dtype=np.int32) ** 2 % 7 % 3


def product_by_groups(a, scales, bias):
    """Given g_idx, ONNX Runtime's CPU kernel takes every packed zero point for 8."""

    def halves(array):
        return np.stack([array & 15, array >> 4], -1).reshape(len(array), -1).astype(a.dtype)

    centred = halves(codes(3, 3, 8)) - halves(codes(3, 2))[:, UNEQUAL]
    return a @ (centred * scales[:, UNEQUAL]).T + bias


# fmt: off
CASES = [
    rounding("QuantizeLinear", real(3, 4), np.float32(0.01), opset=10),
    rounding("QuantizeLinear", real(2, 3, 4), scales(3), codes(3, dtype=np.int8)),
    rounding("QuantizeLinear", real(2, 7), scales(2, 3), codes(2, 3), block_size=3),
    rounding("QuantizeLinear", real(5), np.float32(1e-4), output_dtype=TensorProto.INT16),
    rounding("DynamicQuantizeLinear", real(5, 7), outputs=3),
    rounding("DynamicQuantizeLinear", real(4, low=0.0, high=0.0), outputs=3),
    case("DequantizeLinear", *operand(3, 4), opset=10),
    case("DequantizeLinear", fed(codes(3, 4)), scales(4), codes(4), axis=-1),
    case("DequantizeLinear", fed(codes(7, 2)), scales(3, 2), codes(3, 2), axis=0, block_size=3),
    case("DequantizeLinear", fed(codes(5, dtype=np.int32)), np.float32(0.5)),
    case("MatMulInteger", fed(codes(2, 3, 600)), codes(600, 4), np.uint8(3), codes(4)),
    case("MatMulInteger", fed(codes(3, 5)), fed(codes(2, 5, 4, dtype=np.int8))),
    case("QLinearMatMul", *operand(3, 6), *weights(6, 4, channels=4), *RESULT),
    case("ConvInteger", fed(codes(1, 70, 5, 5)), codes(4, 70, 3, 3), np.uint8(9), pads=[1] * 4),
    case("ConvInteger", fed(codes(2, 80, 4, 4)), codes(4, 40, 3, 3), group=2),
    case("ConvInteger", fed(codes(1, 2, 18, 18)), codes(2, 1, 17, 17), group=2),
    case("QLinearConv", *operand(2, 3, 6, 6), *weights(4, 3, 3, 3, channels=4), *RESULT, BIAS,
         strides=[2, 1], pads=[1, 0, 1, 1]),
    newest("Pack", fed(codes(2, 7) % 8), bits=3),
    newest("Pack", fed(codes(7, 2) % 3), radix=3, group_size=5, axis=0, output_type=12),
    newest("Unpack", fed(codes(2, 3)), np.int64(7), bits=3),
    newest("DequantizePacked", fed(Q4_0), format="gguf:q4_0", shape=[1, 32]),
    case("BitCast", fed(FLOATS), to=TensorProto.INT32, opset=26, oracle=onnx_reference),

    rounding("com.microsoft.QuantizeLinear", real(3, 4), np.float32(0.001), np.int16(5)),
    case("com.microsoft.DequantizeLinear", *operand(3, 4, dtype=np.uint16)),
    case("com.microsoft.QLinearAdd", *operand(3, 4), *operand(4), *RESULT),
    case("com.microsoft.QLinearMul", *operand(3, 4), *operand(3, 1), *RESULT),
    case("com.microsoft.QLinearSigmoid", *operand(3, 4), *SMALL),
    case("com.microsoft.QLinearLeakyRelu", *operand(3, 4), *SMALL, alpha=0.2),
    replace(case("com.microsoft.QLinearSoftmax", *operand(3, 4), np.float32(1 / 256), np.uint8(0)),
            attributes={"axis": -1, "opset": 13}),
    case("com.microsoft.QLinearGlobalAveragePool", *operand(2, 3, 4, 5), *SMALL),
    case("com.microsoft.QLinearGlobalAveragePool", *operand(2, 3, 4, 5), *SMALL, channels_last=1),
    case("com.microsoft.QLinearAveragePool", *operand(1, 2, 5, 5), *SMALL, kernel_shape=[2, 3]),
    case("com.microsoft.QLinearConcat", *SMALL, *operand(2, 3), *operand(2, 2), axis=1),
    case("com.microsoft.QGemm", *operand(3, 6), *weights(4, 6, channels=4), BIAS, *RESULT,
         transB=1),
    case("com.microsoft.QGemm", *operand(6, 3), *weights(6, 4, channels=4), transA=1, alpha=0.5),
    rounding("com.microsoft.DynamicQuantizeMatMul", real(2, 3, 6), codes(6, 4), scales(4),
             codes(4), FLOATS),
    case("com.microsoft.MatMulIntegerToFloat", fed(codes(3, 6)), codes(6, 4), np.float32(0.1),
         scales(4), np.uint8(7), codes(4), FLOATS),
    case("com.microsoft.QAttention", fed(codes(2, 3, 4)), codes(4, 12), np.tile(FLOATS, 3),
         np.float32(0.01), np.float32(0.005), fed([3, 2], np.int32), np.uint8(120), np.uint8(130),
         num_heads=2),

    case("com.microsoft.MatMulNBits", real(2, 3, 64), codes(5, 2, 16), real(5, 2, low=0, high=0.1),
         K=64, N=5, block_size=32),
    case("com.microsoft.MatMulNBits", real(14, 40), codes(5, 3, 8), real(15, low=0, high=0.1),
         codes(10), None, real(5), K=40, N=5, block_size=16),
    case("com.microsoft.MatMulNBits", real(1, 64), codes(3, 1, 64), real(3, 1, low=0, high=0.1),
         codes(3, 1), K=64, N=3, block_size=64, bits=8),
    case("com.microsoft.MatMulNBits", real(5, 128), codes(3, 2, 16), real(3, 2),
         K=128, N=3, block_size=64, bits=2),
    case("com.microsoft.MatMulNBits", real(2, 64), codes(3, 2, 16), real(3, 2), real(3, 2),
         K=64, N=3, block_size=32),
    # Columns dealt out to the blocks in turn, and then to blocks of unequal sizes.
    case("com.microsoft.MatMulNBits", real(3, 64), codes(5, 4, 8), real(5, 4, low=0, high=0.1),
         None, np.arange(64, dtype=np.int32) % 4, K=64, N=5, block_size=16),
    case("com.microsoft.MatMulNBits", real(2, 2, 48), codes(3, 3, 8), real(3, 3, low=0, high=0.1),
         codes(3, 2), UNEQUAL, real(3), K=48, N=3, block_size=16,
         oracle=formula(product_by_groups)),
    case("com.microsoft.GatherBlockQuantized", codes(5, 24), fed([[4, -1], [0, 2]]), real(5, 3),
         codes(5, 2), block_size=16),
    case("com.microsoft.GatherBlockQuantized", codes(5, 32), fed([3, 7]), real(5, 2),
         block_size=16, bits=8),
]
# fmt: on
