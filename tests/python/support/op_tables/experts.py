"""Mixtures of experts. What only ONNX Runtime's CUDA kernels have is compared with a formula."""

import numpy as np

from support.op_case import case, formula, real

from .quantized import codes


def small(*shape):
    return real(*shape, low=-0.5, high=0.5)


def moe(*inputs, **more):
    return case("com.microsoft.MoE", *inputs, **more)


def qmoe(tokens, bits=4, block=0, zeros=False, weights=None, **more):
    """Three SwiGLU experts of 32 inputs and 64 units."""
    layers, offsets = [], []
    for n, k in [(128, 32), (32, 64)]:
        blocks = [k // block] if block else []
        layers += [codes(3, n, k * bits // 8), real(3, n, *blocks, low=0, high=0.5**bits)]
        layers += [small(3, n)]
        last = -(-(blocks or [n])[0] * bits // 8)
        offsets += [(codes(3, n, last) if block else codes(3, last)) if zeros else None]
    return case(
        "com.microsoft.QMoE",
        *(real(tokens, 32), real(tokens, 3), *layers, None, None, None, *offsets, None, weights),
        **{"k": 2, "expert_weight_bits": bits, **SWIGLU, **more},
        **({"block_size": block} if block else {}),
    )


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def silu(x):
    return x / (1 + np.exp(-x))


def tanh_gelu(x):
    return x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2


def best(logits):
    return np.where(logits == logits.max(1, keepdims=True), softmax(logits), 0)


def sparse_mixer(logits):
    """As transformers' PhiMoE routes at inference."""
    shares, rest = np.zeros_like(logits), logits
    for _ in range(2):
        top = rest.max(1, keepdims=True)
        near = (top - logits) / np.maximum(np.abs(logits), top) <= 0.02
        shares += best(np.where(near, rest, -np.inf))
        rest = np.where(rest == top, -np.inf, rest)
    return shares


def by_all_experts(activation, route=best):
    def function(x, logits, first, second, *third):
        units = activation(*(np.einsum("enk,tk->ten", w, x) for w in (first, *third)))
        return np.einsum("te,ekn,ten->tk", route(logits), second, units)

    return formula(function)


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
GPT_OSS = {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}
PLAIN = (real(5, 4), real(5, 3), small(3, 6, 4), None, small(3, 4, 6))
GATED = (real(5, 4), real(5, 3), small(3, 6, 4), None, small(3, 4, 3))

# fmt: off
CASES = [
    moe(*PLAIN),
    moe(*PLAIN, k=3, activation_type="identity"),
    moe(*PLAIN, k=2, activation_type="gelu", normalize_routing_weights=1),
    moe(real(1, 4), real(1, 5), small(5, 6, 4), None, small(5, 4, 6), k=2, activation_type="silu"),
    moe(real(2, 23, 4), real(46, 3), small(3, 6, 4), small(3, 6), small(3, 4, 3), small(3, 4), k=2,
        **SWIGLU, **GPT_OSS),
    moe(real(5, 4), real(5, 3), small(3, 4, 6), None, small(3, 3, 4), **SWIGLU),  # early shapes
    moe(*PLAIN, activation_type="relu2", oracle=by_all_experts(lambda x: np.maximum(x, 0) ** 2)),
    moe(*GATED, activation_type="geglu", swiglu_fusion=2,
        oracle=by_all_experts(lambda x: tanh_gelu(x[..., :3]) * x[..., 3:])),
    moe(*GATED, **SWIGLU, swiglu_limit=0.25, swiglu_limit_after_activation=1,
        oracle=by_all_experts(
            lambda x: np.minimum(silu(x[..., ::2]), 0.25) * x[..., 1::2].clip(-0.25, 0.25))),
    moe(real(5, 4), real(5, 3, low=1.9), *PLAIN[2:], None, small(3, 6, 4), k=2, use_sparse_mixer=1,
        activation_type="silu", oracle=by_all_experts(lambda x, up: silu(x) * up, sparse_mixer)),

    qmoe(1),
    qmoe(3, bits=8, zeros=True, **GPT_OSS),
    qmoe(2, block=32, normalize_routing_weights=1),
    qmoe(25, block=32, smooth=False),
    qmoe(2, bits=2, block=16, zeros=True, weights=real(2, 3, low=0.1)),
    qmoe(2, block=16, zeros=True, weights=real(2, 3, low=0.1), normalize_routing_weights=1),
]
# fmt: on
