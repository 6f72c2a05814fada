"""Products of two dequantised operands, which run on their codes."""

import numpy as np
import pytest

import regrad
from support.graphs import normal, parse
from support.op_tables.quantized import codes, scales
from support.sessions import each_device

IN_FLOATS = regrad.Patterns(disable=["MultiplyCodes"])
QUANTISED = "q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)"
# The product, the shapes of x and w, and the axis of w that has the scales.
LAYERS = {
    "conv": ("Conv<pads=[1, 1, 1, 1]>(a, b)", (2, 16, 6, 7), (20, 16, 3, 3), 0),
    "strided": ("Conv<strides=[2]>(a, b)", (2, 3, 30), (70, 3, 5), 0),
    "pointwise": ("Conv(a, b)", (2, 40, 1, 1), (9, 40, 1, 1), 0),
    "matmul": ("MatMul(a, b)", (2, 5, 37), (37, 70), 1),
    "gemm": ("Gemm<transB=1>(a, b)", (2, 37), (11, 37), 0),
}


def layer(product, x_shape, w_shape, axis, dtype=np.uint8, source=QUANTISED, batch="N"):
    count = () if axis is None else (w_shape[axis],)
    sizes = ", ".join(map(str, [batch, *x_shape[1:]]))
    model = parse(
        f"""g (float[{sizes}] x) => (float[] y) {{
            {source}
            b = DequantizeLinear<axis={axis or 0}>(w, ws, wz)
            y = {product}
        }}""",
        s=np.float32(0.02),
        z=dtype(100 if dtype == np.uint8 else -20),
        w=codes(*w_shape, dtype=dtype),
        ws=scales(*count) if count else np.float32(0.01),
        wz=codes(*count, dtype=dtype) if count else dtype(3),
    )
    return model, normal(*x_shape)


def assert_as_in_floats(model, feed, applies=True, device="cpu"):
    session = regrad.InferenceSession(model, device=device)
    results = session.run(feed)
    floats = regrad.InferenceSession(model, device="reference", patterns=IN_FLOATS)
    for name, expected in floats.run(feed).items():
        np.testing.assert_allclose(results[name], expected, atol=1e-5 * np.abs(expected).max())
    assert ("MultiplyCodes" in session.report().patterns) == applies
    assert ("byte_" in session.report().graph) == (applies and device == "cpu")


@each_device
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_its_gradient(name, per_channel, dtype, device):
    *parts, axis = LAYERS[name]
    model, x = layer(*parts, axis if per_channel else None, dtype)
    assert_as_in_floats(regrad.grad(model, "y", ["x"]), {"x": x}, device=device)


@pytest.mark.parametrize("name", ["conv", "matmul"])
def test_a_batch_larger_than_the_file_declares(name):
    model, x = layer(*LAYERS[name], batch=1)
    assert_as_in_floats(model, {"x": x})


@pytest.mark.parametrize(
    ("axis", "source"),
    [
        (0, QUANTISED),
        (1, "a = Identity(x)"),
        (1, "c = Clip(x, s) q = Cast<to=2>(c) f = Cast<to=1>(q) d = Sub(f, s) a = Mul(d, s)"),
    ],
    ids=["scales along the sum", "a float input", "a zero that is no code"],
)
def test_what_integers_cannot_do_stays_in_floats(axis, source):
    model, x = layer(*LAYERS["matmul"][:3], axis, source=source)
    assert_as_in_floats(model, {"x": x}, applies=False)
