"""A bias, a residual and an activation inside a contraction give the bits of separate passes."""

import numpy as np
import pytest

import regrad
from support.graphs import assert_all_close, normal, parse, run_onnxruntime

# The node, and the shapes of x, w and the result.
CONTRACTIONS = {
    "matmul": ("MatMul", (3, 70, 300), (300, 77), (3, 70, 77)),
    "batched": ("MatMul", (3, 7, 9), (3, 9, 21), (3, 7, 21)),
    "narrow": ("MatMul", (50, 64), (64, 3), (50, 3)),
    "long sum": ("MatMul", (5, 2100), (2100, 20), (5, 20)),
    "pointwise": ("Conv", (2, 5, 9, 9), (19, 5, 1, 1), (2, 19, 9, 9)),
    "grouped": ("Conv<group=2>", (2, 6, 30, 9), (10, 3, 3, 3), (2, 10, 28, 7)),
    "depthwise": ("Conv<group=20>", (2, 20, 9, 9), (20, 1, 3, 3), (2, 20, 7, 7)),
    "winograd": ("Conv", (2, 32, 21, 23), (80, 32, 3, 3), (2, 80, 19, 21)),
    "transposed": ("ConvTranspose<strides=[2, 2]>", (2, 4, 5, 5), (4, 6, 3, 3), (2, 6, 11, 11)),
}
ENDINGS = [
    "y = Add(c, bias)",
    "b = Add(bias, c) y = Clip(b, low, high)",
    "b = Add(c, bias) r = Add(other, b) y = Relu(r)",
    "b = Add(c, bias) r = Add(b, other) y = Gelu(r)",
    "r = Add(c, other) b = Add(r, bias) y = Gelu(b)",
    "s = Sigmoid(c) y = Mul(c, s)",
]


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("name", CONTRACTIONS)
def test_epilogue(name, ending, constant):
    op, x, w, y = CONTRACTIONS[name]
    bias = normal(y[-1]) if op == "MatMul" else normal(y[1], 1, 1)
    feed = {"x": normal(*x), "z": normal(*x, seed=1), "w": normal(*w, scale=0.1)}
    fixed = {"w": feed.pop("w")} if constant else {}
    inputs = ", ".join(f"float{list(array.shape)} {key}" for key, array in feed.items())
    model = parse(
        f"g ({inputs}) => (float[] y, float[] other) "
        f"{{ other = {op}(z, w) c = {op}(x, w) {ending} }}",
        20, bias=bias, low=np.float32(-0.5), high=np.float32(0.25), **fixed,
    )  # fmt: skip
    fused = regrad.InferenceSession(model).run(feed)
    apart = regrad.InferenceSession(model, patterns=regrad.Patterns(disable=["FuseElementwise"]))
    assert_all_close(fused, apart.run(feed), 0)
    assert_all_close(fused, run_onnxruntime(model, feed), 3e-5)
