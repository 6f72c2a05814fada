"""The caches and states of the decoders that ONNX Runtime GenAI and its optimiser write."""

import numpy as np
from onnxruntime import OrtValue

from support.op_case import fed, formula, onnx_runtime_session, real

from .attention import ANGLES, GROUPED, int32, microsoft
from .experts import softmax
from .quantized import codes


def sharing_caches(*pairs):
    """ONNX Runtime, with each of these (input, output) in one buffer, as some kernels demand."""

    def oracle(model, feed):
        session = onnx_runtime_session(model)
        values = {name: OrtValue.ortvalue_from_numpy(x.copy()) for name, x in feed.items()}
        binding, shared = session.io_binding(), {f"y{j}": f"x{i}" for i, j in pairs}
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        for output in session.get_outputs():
            if output.name in shared:
                binding.bind_ortvalue_output(output.name, values[shared[output.name]])
            else:
                binding.bind_output(output.name)
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()

    return oracle


def tokens(count, batch=1):
    return real(batch, count, 64), real(batch, count, 32), real(batch, count, 32)


def windowed(count, total, *more, rows=4, **attributes):
    """ONNX Runtime leaves the unused rows of a cache unset, so these steps all fill theirs."""
    return microsoft(
        "GroupQueryAttention",
        *(*tokens(count), real(1, 2, rows, 16), real(1, 2, rows, 16), int32([total - 1])),
        *(int32(total), *more),
        **{"sliding_window_cache": 1, "local_window_size": 2, **GROUPED, **attributes},
    )


def quantized_cache(past, scale, kind, bits):
    return microsoft(
        "GroupQueryAttention",
        *(*tokens(2), fed(past), fed(past[:, ::-1]), int32([4]), int32(5), *[None] * 5),
        *(scale, scale * 2),
        **{"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits, **GROUPED},
        smooth=False,
    )


def neox_attention(x, w, bias, mask):
    """One head of 4 features, after a past of no tokens."""
    q, k, v = np.split(x @ w + bias, 3, -1)
    angles = np.arange(3)[:, None] * np.array([1, 0.01])

    def turned(a):
        pairs = (a[..., :2] + 1j * a[..., 2:]) * np.exp(1j * angles)
        return np.concatenate([pairs.real, pairs.imag], -1)

    scores = turned(q) @ turned(k).swapaxes(1, 2) / 2 - 10000 * (1 - mask[:, 0, :3, :3])
    return (softmax(scores) @ v).astype(x.dtype)


def unit(*shape):
    return real(*shape, low=-0.5, high=0.5)


def linear(*inputs, **more):
    return microsoft("LinearAttention", *inputs, outputs=2, **more)


def delta_net(*inputs, **more):
    return microsoft("GatedDeltaNet", *inputs, outputs=2, **more)


def causal_conv(*inputs, **more):
    return microsoft("CausalConvWithState", *inputs, outputs=2, **more)


STREAMS = fed(np.random.default_rng(0).integers(0, 9, (3, 2, 3)))
STEP = (real(2, 1, 8), real(2, 1, 8), real(2, 1, 8))
ROOMY = (real(2, 2, 5, 4), real(2, 2, 5, 4))
BEAMS = int32([[[1, 0, 0, 0, 0], [1, 1, 0, 0, 0]]])
LAYOUTS = (np.int32([[0, 1, 3, 5], [0, 1, 2, 4]]), np.int32([[0, 0, 1, 1, 2], [0, 1, 0, 2, -1]]))
SPARSE = {"num_heads": 2, "kv_num_heads": 1, "sparse_block_size": 16, "outputs": 3}
SPARSE["oracle"] = sharing_caches((3, 1), (4, 2))
CAUSAL = {"num_heads": 2, "unidirectional": 1}

# fmt: off
CASES = [
    microsoft("MultiHeadAttention", real(1, 3, 4), real(1, 5, 4), real(1, 5, 4), **CAUSAL),
    microsoft("MultiHeadAttention", real(1, 4, 4), real(1, 2, 4), real(1, 2, 4), **CAUSAL),
    microsoft("MultiHeadAttention", real(1, 3, 4), real(1, 4, 4), real(1, 4, 4), None, None, None,
              real(1, 2, 2, 2), real(1, 2, 2, 2), outputs=3, **CAUSAL),
    microsoft("MultiHeadAttention", real(2, 3, 4), real(2, 3, 4), real(2, 3, 4), None,
              int32([3, 2, 0, 3, 5, 0, 3, 5]), num_heads=2),
    microsoft("MultiHeadAttention", *STEP, None, None, None, *ROOMY, int32([2]), BEAMS,
              num_heads=2, outputs=3, oracle=sharing_caches((6, 1), (7, 2))),
    microsoft("DecoderMaskedMultiHeadAttention", *STEP, int32([[1, 1, 1], [0, 1, 1]]), None, *ROOMY,
              int32([2]), int32([2]), BEAMS, real(24), num_heads=2, past_present_share_buffer=1,
              outputs=3, oracle=sharing_caches((5, 1), (6, 2))),
    microsoft("DecoderMaskedMultiHeadAttention", real(2, 1, 8), *ROOMY, num_heads=2),
    microsoft("Attention", real(2, 3, 4), real(4, 12), real(12),
              int32(np.tri(5)[None, None].repeat(2, 0)), num_heads=1, do_rotary=1,
              oracle=formula(neox_attention)),

    windowed(3, 4),
    windowed(3, 7, *ANGLES, do_rotary=1),
    windowed(1, 7, None, None, None, real(1, 4, 1, 7)),
    windowed(7, 10),
    windowed(1, 9, rows=3, local_window_size=3),
    quantized_cache(codes(1, 2, 3, 16, dtype=np.int8), np.float32([0.0131]), "PER_TENSOR", 8),
    quantized_cache(codes(1, 2, 3, 8), np.linspace(0.1, 0.3, 32, dtype="f"), "PER_CHANNEL", 4),
    *(microsoft("GroupQueryAttention", *tokens(3), None, None, int32([2]), int32(3), softcap=3.0,
                **{**GROUPED, "outputs": 4, "qk_output": stage}) for stage in (1, 2)),
    microsoft("GroupQueryAttention", *tokens(2, batch=2), real(2, 2, 4, 16), real(2, 2, 4, 16),
              int32([3, 2]), int32(4), *ANGLES, *[None] * 7, int32([2, 2]), do_rotary=1,
              **{**GROUPED, "outputs": 3}),
    microsoft("SparseAttention", real(1, 48, 32), real(1, 48, 16), real(1, 48, 16),
              *[real(1, 1, 48, 16)] * 2, *LAYOUTS, int32(48), int32([48]), real(48, 8),
              real(48, 8), do_rotary=1, smooth=False, **SPARSE),
    microsoft("SparseAttention", real(1, 1, 32), None, None, *[real(1, 1, 48, 8)] * 2, *LAYOUTS,
              int32(40), int32([40]), **SPARSE),

    microsoft("MRotaryEmbedding", real(2, 3, 32), STREAMS, *ANGLES, mrope_section=[2, 3, 3],
              num_heads=2),
    microsoft("MRotaryEmbedding", real(2, 1, 3, 20), STREAMS, *ANGLES, mrope_section=[4, 3, 1],
              mrope_layout=1, interleaved=1, rotary_embedding_dim=16, num_heads=1, scale=0.5),
    linear(real(2, 3, 2), unit(2, 3, 2), real(2, 3, 6), real(2, 2, 2, 3), real(2, 3, 2, high=0),
           real(2, 3, 2, low=0, high=1), q_num_heads=1, kv_num_heads=2),
    linear(real(1, 2, 8), unit(1, 2, 4), real(1, 2, 6), None, real(1, 2, 4, high=0),
           q_num_heads=4, kv_num_heads=2, update_rule="gated", scale=1.0),
    delta_net(real(2, 3, 1, 2), real(2, 3, 1, 2), real(2, 3, 2, 3), None, real(2, 3, 2),
              real(2, 3, 2), real(2, 2, 3, 2), real(2), real(2), qk_l2_norm=1,
              gate_activation="softplus", beta_activation="sigmoid"),
    delta_net(real(4, 2, 2), unit(4, 2, 2), real(4, 2, 3), None, real(4, 2, 2), None,
              real(2, 2, 3, 2), real(2), real(2, 2), gate_activation="kda", update_rule="gated"),
    causal_conv(real(2, 3, 4), real(3, 1, 3), real(3), real(2, 3, 2), activation="silu"),
    causal_conv(real(2, 4, 3, 2), real(6, 1, 2), None, real(2, 2, 3, 2), channels_last=1,
                dilation=2),
    microsoft("LinearAttentionGate", real(2, 3, 4), real(4), real(4), real(2, 3, 4), outputs=2),
    microsoft("GatedRMSNorm", real(2, 3, 8), real(4), real(2, 3, 8)),
    microsoft("GatedRMSNorm", real(3, 4), real(4), real(3, 4), activation="sigmoid", epsilon=0.1),
    microsoft("GatedAdd", real(2, 3, 4), real(2, 3, 4), real(2, 3, 1)),
]
# fmt: on
