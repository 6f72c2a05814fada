"""Attention in all its domains, and what else ONNX Runtime's optimiser fuses."""

import numpy as np

from support.op_case import case, fed, onnx_reference, real


def standard(op, *inputs, **more):
    return case(op, *inputs, opset=29, oracle=onnx_reference, **more)


def microsoft(op, *inputs, **more):
    return case(f"com.microsoft.{op}", *inputs, **more)


def int32(values):
    return fed(values, np.int32)


BLIND_ROW = fed([[True, False, True], [False, False, False]])
PADDING = int32([[1, 1, 1], [1, 1, 0]])
ANGLES = (real(9, 8), real(9, 8))
GROUPED = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}

# fmt: off
CASES = [
    standard("Attention", real(1, 4, 2, 3), real(1, 2, 3, 3), real(1, 2, 3, 2), BLIND_ROW,
             softcap=1.5),
    standard("Attention", real(2, 2, 3, 2), real(2, 1, 5, 2), real(2, 1, 5, 2), None, None, None,
             fed([2, 5]), is_causal=1, left_window_size=1),
    case("ai.onnx.preview.FlexAttention", real(1, 4, 2, 3), real(1, 2, 3, 3), real(1, 2, 3, 2),
         oracle=onnx_reference),
    standard("LinearAttention", real(2, 3, 8), real(2, 3, 4, low=-1, high=1), real(2, 3, 6),
             real(2, 2, 2, 3), real(2, 3, 4, high=0), real(2, 3, 2, low=0, high=1),
             q_num_heads=4, kv_num_heads=2, outputs=3),
    standard("LinearAttention", real(1, 2, 2), real(1, 2, 2), real(1, 2, 6), q_num_heads=1,
             kv_num_heads=1, v_num_heads=2, update_rule="linear", outputs=2),
    standard("CausalConvWithState", real(2, 3, 4), real(3, 1, 3), real(3), real(2, 3, 4),
             dilation=2, activation="silu", outputs=2),
    standard("TensorScatter", real(2, 4, 3), real(2, 2, 3), fed([3, 1]), mode="circular"),
    standard("GroupedMatMul", real(4, 3), real(2, 3, 5), fed([[0], [1], [1], [0]]), real(2, 5)),
    standard("GroupedMatMul", real(1, 3), real(4, 5, 3), fed([[3, 1]]), transB=1),
    standard("Gemm", real(2, 4, 3), real(4, 5), real(5), transA=1),

    microsoft("Gelu", real(3, 4)),
    microsoft("BiasGelu", real(3, 4), real(4)),
    microsoft("FastGelu", real(3, 4), real(4)),
    microsoft("QuickGelu", real(3, 4)),
    microsoft("SkipLayerNormalization", real(2, 3, 4), real(3, 4), real(4), real(4), real(4)),
    microsoft("SkipSimplifiedLayerNormalization", real(2, 3, 4), real(2, 3, 4), real(4), real(4)),
    microsoft("EmbedLayerNormalization", int32([[4, 0, 2], [1, 1, 3]]), PADDING, real(5, 4),
              real(6, 4), real(2, 4), real(4), real(4), PADDING, outputs=3),
    microsoft("FusedMatMul", real(2, 4, 3), real(5, 4), transA=1, transB=1, alpha=0.5),
    microsoft("FusedMatMul", real(3, 2, 4), real(4, 2, 5), transBatchA=1, transBatchB=1),
    microsoft("FusedGemm", real(3, 4), real(5, 4), real(5), transB=1, activation="LeakyRelu",
              activation_alpha=0.3),
    microsoft("FusedConv", real(1, 2, 4, 4), real(3, 2, 3, 3), real(3), real(1, 3, 4, 4),
              pads=[1] * 4, activation="Clip", activation_params=[-1.0, 3.0]),
    microsoft("RotaryEmbedding", real(2, 3, 32), fed([4]), *ANGLES),
    microsoft("RotaryEmbedding", real(1, 2, 3, 20), fed([[5, 0, 8]]), *ANGLES, interleaved=1,
              rotary_embedding_dim=16, num_heads=2),

    microsoft("Attention", real(2, 3, 4), real(4, 12), real(12), PADDING, num_heads=2),
    microsoft("Attention", real(2, 3, 4), real(4, 14), real(14), int32([3, 2, 1, 0]), None,
              real(1, 2, 3, 3), num_heads=2, qkv_hidden_sizes=[4, 4, 6], scale=0.1),
    microsoft("Attention", real(2, 3, 4), real(4, 12), real(12), int32([5, 4]),
              real(2, 2, 2, 2, 2), num_heads=2, unidirectional=1, outputs=2),
    microsoft("MultiHeadAttention", real(2, 2, 4), real(2, 3, 4), real(2, 3, 6), real(14), PADDING,
              real(2, 1, 2, 3), num_heads=2),
    microsoft("MultiHeadAttention", real(1, 2, 4), real(1, 2, 4), real(1, 2, 4), None, None, None,
              real(1, 2, 3, 2), real(1, 2, 3, 2), num_heads=2, unidirectional=1, outputs=3),
    microsoft("MultiHeadAttention", real(1, 2, 4), real(1, 2, 3, 2), real(1, 2, 3, 2), real(12),
              num_heads=2),
    # A prompt, a token after a past of two lengths, and a chunk in a cache with room to spare.
    microsoft("GroupQueryAttention", real(2, 3, 64), None, None, None, None, int32([2, 2]),
              int32(3), local_window_size=2, softcap=2.0, **GROUPED),
    microsoft("GroupQueryAttention", real(2, 1, 64), real(2, 1, 32), real(2, 1, 32),
              real(2, 2, 3, 16), real(2, 2, 3, 16), int32([3, 1]), int32(4), *ANGLES, do_rotary=1,
              **GROUPED),
    microsoft("GroupQueryAttention", real(1, 2, 32), real(1, 2, 16), real(1, 2, 16),
              real(1, 2, 6, 8), real(1, 2, 6, 8), int32([3]), int32(4), None, None, None,
              real(1, 1, 2, 4), real(4), **GROUPED),
]
# fmt: on
