"""The rest of com.microsoft: what converters, quantisers and the optimiser for diffusion write."""

import math

import numpy as np

from support.op_case import case, fed, formula, real

from .attention import PADDING, int32, microsoft
from .experts import silu, tanh_gelu
from .quantized import BIAS, RESULT, SMALL, codes, operand, scales, weights


def quantized_lstm(*more, directions=1, dtype=np.uint8, channels=(), **attributes):
    """Inputs 3 to 7 follow the codes of W and R."""
    zero = np.full((directions, *channels), 120 if dtype == np.uint8 else 0, dtype)
    scale = scales(directions, *channels) / 4
    # Halved, since ONNX Runtime saturates the sums of int8 weights on AVX2.
    w, r = (codes(directions, depth, 12, dtype=dtype) // 2 for depth in (5, 3))
    return microsoft(
        "DynamicQuantizeLSTM",
        *(real(4, 2, 5), w, r, *more, *[None] * (5 - len(more)), scale, zero, scale * 2, zero),
        **{"hidden_size": 3, "outputs": 3, "smooth": False, **attributes},
    )


def group_norm(x, gamma, beta):
    """Of two groups, with the channels last."""
    groups = x.reshape(len(x), -1, 2, x.shape[-1] // 2)
    centred = groups - groups.mean((1, 3), keepdims=True)
    return (centred / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)).reshape(
        x.shape
    ) * gamma + beta


def skip_group_norm(_, feed):
    x, gamma, beta, skip, bias = feed.values()
    total = x + skip[:, None, None] + bias
    return [silu(group_norm(total, gamma, beta)), total]


def split_gelu(x, bias):
    left, right = np.split(x + bias, 2, -1)
    return left * right * (1 + np.vectorize(math.erf, [x.dtype])(right / 2**0.5)) / 2


def nhwc_conv(x, w, bias):
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[1:3], (1, 2))
    return np.einsum("nhwcij,oijc->nhwo", windows, w) + bias


BOXES = np.float32([[0, 0, 1, 1], [0.2, -0.3, 0.9, 0.6], [0.8, 0.7, 0.1, 0.3]])
EMBEDDINGS = (codes(5, 4), codes(6, 4), codes(2, 4), codes(4), codes(4)[::-1])

# fmt: off
CASES = [
    microsoft("CDist", real(3, 4), real(5, 4), metric="sqeuclidean"),
    microsoft("CDist", real(3, 4), real(5, 4), metric="euclidean"),
    microsoft("Inverse", real(2, 4, 4)),
    microsoft("Inverse", fed([[0, 1, 0], [0, 0, 2], [4, 0, 0]], np.float64)),
    microsoft("MurmurHash3", fed(["", "a", "abcd", "größer"], object), seed=7),
    microsoft("MurmurHash3", fed([[3, -1]], np.int32), positive=0),
    microsoft("MurmurHash3", fed([3, 2**40])),
    microsoft("MurmurHash3", fed([0.5], np.float32), seed=-3),
    microsoft("UnfoldTensor", real(2, 7, 3), dim=1, size=3, step=2),
    microsoft("CropAndResize", real(2, 2, 4, 5), BOXES.tolist(), int32([0, 1, 1]), np.int32([3, 4]),
              extrapolation_value=2.0),
    microsoft("CropAndResize", real(2, 2, 4, 5), BOXES.tolist(), int32([1, 0, 1]), np.int32([1, 3]),
              mode="nearest"),

    microsoft("GridSample", real(1, 2, 3, 4), real(1, 2, 3, 2), mode="bicubic", align_corners=1),
    microsoft("GridSample", real(1, 2, 3, 4), real(1, 2, 3, 2), padding_mode="border"),
    microsoft("Trilu", real(3, 4), np.int64(1), upper=0),
    microsoft("GatherND", real(3, 4, 2), int32([[2, 1], [0, 3]])),
    microsoft("Pad", real(3, 4), [1, 0, 0, 2], [0.5]),
    microsoft("Pad", real(3, 4), [[1, 0, 0, 2]], mode="reflect"),
    microsoft("Range", int32(2), int32(6)),
    microsoft("Range", np.float32(2), np.float32(-1), np.float32(-0.5)),
    microsoft("ExpandDims", real(3, 4), np.int32(-2)),
    microsoft("Unique", fed([2, 1, 1, 3, 2], np.float32), outputs=3),
    microsoft("ConvTransposeWithDynamicPads", real(1, 2, 3, 3), real(2, 3, 3, 3), [1, 0, 1, 1],
              real(3), strides=[2, 1]),
    microsoft("TransposeMatMul", real(2, 4, 3), real(5, 4), transA=1, transB=1, alpha=0.5),
    case("MemcpyFromHost", fed([1, 2])),
    case("MemcpyToHost", fed([1, 2])),
    case("MeanVarianceNormalization", real(2, 3, 2, 2), opset=8),
    case("MeanVarianceNormalization", real(2, 3, 2, 2), opset=8, across_channels=1),
    case("MeanVarianceNormalization", real(2, 3, 2, 2), opset=8, normalize_variance=0),

    microsoft("NhwcMaxPool", fed(codes(1, 5, 6, 3)), kernel_shape=[2, 3], strides=[2, 2],
              pads=[1, 0, 0, 1], ceil_mode=1),
    microsoft("QLinearConv", *operand(2, 6, 6, 3), *weights(4, 3, 3, 3, channels=4), *RESULT, BIAS,
              channels_last=1, strides=[2, 1]),
    microsoft("MatMulInteger16", fed(codes(3, 4, dtype=np.int16) // 4),
              codes(4, 2, dtype=np.int16)),
    microsoft("QLinearWhere", fed([True, False, True]), *operand(2, 3), fed(codes(3)), *SMALL,
              *RESULT),
    microsoft("QEmbedLayerNormalization", int32([[4, 0, 2], [1, 1, 3]]), PADDING, *EMBEDDINGS,
              PADDING, *scales(5), *codes(5), outputs=2),
    microsoft("MatMulBnb4", real(2, 3, 24), codes(60), real(8), K=24, N=5, block_size=16,
              quant_type=0),
    microsoft("MatMulBnb4", real(3, 33), codes(83), real(6), K=33, N=5, block_size=32,
              quant_type=1),
    quantized_lstm(),
    quantized_lstm(real(2, 24), None, real(2, 2, 3), real(2, 2, 3), directions=2, dtype=np.int8,
                   channels=[12], direction="bidirectional"),
    quantized_lstm(real(1, 24), None, None, None, real(1, 9), clip=0.8, input_forget=1),
    quantized_lstm(None, int32([4, 4]), direction="reverse"),

    # ONNX Runtime has these for GPUs alone.
    microsoft("GemmFastGelu", real(2, 3, 4), real(4, 5), real(5),
              oracle=formula(lambda x, w, bias: tanh_gelu(x @ w + bias))),
    microsoft("BiasSplitGelu", real(2, 3, 4), real(4), oracle=formula(split_gelu)),
    microsoft("BiasAdd", real(2, 3, 4), real(4), real(2, 3, 4),
              oracle=formula(lambda x, bias, skip: x + bias + skip)),
    microsoft("GroupNorm", real(2, 3, 2, 4), real(4), real(4), groups=2, activation=0,
              oracle=formula(group_norm)),
    microsoft("SkipGroupNorm", real(2, 3, 2, 4), real(4), real(4), real(2, 4), real(4), groups=2,
              activation=1, outputs=2, oracle=skip_group_norm),
    microsoft("NhwcConv", real(1, 4, 5, 2), real(3, 2, 3, 2), real(3), oracle=formula(nhwc_conv)),
]
# fmt: on
