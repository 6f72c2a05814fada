"""What single nodes cannot show of quantised models: exactness at size, memory and gradients."""

import copy
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime import quantization

import regrad
from support.graphs import floats, normal, parse
from support.op_case import case, fed, onnx_reference, onnx_runtime, real
from support.op_tables.quantized import codes, scales
from support.sessions import run


def slopes(model, x):
    return run(regrad.grad(model, "y", ["x"]), {"x": x})["x.grad"]


@pytest.mark.parametrize(
    "row",
    [
        case("MatMulInteger", fed(codes(3, 4001) | 240), codes(4001, 5) | 240),
        case("MatMulInteger", fed(codes(2, 3, 4001) | 240), fed(codes(2, 4001, 5) | 240)),
        # Large enough for Winograd's algorithm, were that allowed.
        case("ConvInteger", fed(codes(1, 96, 24, 24) | 240), codes(64, 96, 3, 3) | 240),
    ],
    ids=str,
)
def test_sums_beyond_float32_are_exact(row):
    (expected,) = onnx_reference(row.model(), row.feed())
    assert expected.min() > 2**24
    np.testing.assert_array_equal(run(row.model(), row.feed())["y0"], expected)


@pytest.mark.parametrize("constant", [False, True], ids=["fed", "constant"])
@pytest.mark.parametrize("right", [np.uint8, np.int8])
@pytest.mark.parametrize("left", [np.uint8, np.int8])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (4, 64, 64), (101, 131, 150), (9, 6, 17)])
def test_products_of_bytes_of_each_sign(m, k, n, left, right, constant):
    a, b, zeros = codes(m, k, dtype=left), codes(k, n, dtype=right), codes(n, dtype=right)
    row = case("MatMulInteger", fed(a), b if constant else fed(b), left(99), zeros)
    expected = (a.astype(np.int32) - 99) @ (b.astype(np.int32) - zeros)
    np.testing.assert_array_equal(run(row.model(), row.feed())["y0"], expected, strict=True)


def test_the_gradient_passes_through_rounding_but_not_saturation():
    model = parse(
        """g (float[N] x) => (float[N] y) <float s = {0.5}, int8 z = {10}> {
            q = QuantizeLinear(x, s, z)
            moved = Transpose(q)
            y = DequantizeLinear(moved, s, z)
        }"""
    )
    x = floats(-70, -69, 0.3, 58.5, 59)
    np.testing.assert_array_equal(run(model, {"x": x})["y"], [-69, -69, 0.5, 58.5, 58.5])
    np.testing.assert_array_equal(slopes(model, x), [0, 1, 1, 1, 0])


def test_the_gradient_flows_through_a_dynamically_quantised_layer():
    w = codes(600, 4, dtype=np.int8)
    model = parse(
        """g (float[N, 600] x) => (float[N, 4] y) <float ws = {0.01}> {
            q, s, z = DynamicQuantizeLinear(x)
            sums = MatMulInteger(q, w, z)
            wide = Cast<to = 1>(sums)
            scale = Mul(s, ws)
            y = Mul(wide, scale)
        }""",
        w=w,
    )
    np.testing.assert_allclose(slopes(model, normal(2, 600)), [w.sum(1) * 0.01] * 2, atol=1e-5)


def test_a_jacobian_passes_through_a_packed_matrix():
    packed = codes(3, 1, 16)
    row = case(
        "com.microsoft.MatMulNBits",
        real(1, 16),
        packed,
        scales(3),
        K=16,
        N=3,
        block_size=16,
        bits=8,
    )
    jacobian = run(regrad.jacobian(row.model(), "y0", ["x0"]), row.feed())["x0.jacobian"]
    expected = (packed[:, 0] - 128.0) * scales(3)[:, None]
    np.testing.assert_allclose(jacobian[0, :, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_statically_quantised_network_and_its_gradient(form, tmp_path):
    model = parse(
        """g (float[N, 3, 8, 8] x) => (float[N, 5] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, w, b)
            r = Relu(a)
            p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
            c = Conv<pads = [1, 1, 1, 1]>(p, v)
            s = Add(c, p)
            m = GlobalAveragePool(s)
            f = Flatten(m)
            y = Gemm(f, u, d)
        }""",
        w=normal(8, 3, 3, 3),
        b=normal(8),
        v=normal(8, 8, 3, 3, scale=0.1),
        u=normal(8, 5),
        d=normal(5),
    )
    x = normal(4, 3, 8, 8)
    feeds = iter([{"x": x}])
    path = tmp_path / "quantised.onnx"
    quantization.quantize_static(
        copy.deepcopy(model),
        path,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
    )
    (expected,) = onnx_runtime(onnx.load(path), {"x": x})
    step = np.ptp(np.append(expected, 0)) / 255
    np.testing.assert_allclose(run(path, {"x": x})["y"], expected, rtol=0, atol=1.1 * step)
    rough, exact = slopes(path, x).ravel(), slopes(model, x).ravel()
    assert np.linalg.norm(rough - exact) < 0.25 * np.linalg.norm(exact)


@pytest.mark.parametrize("rows", [1, 6, 20])
@pytest.mark.parametrize(("bits", "block"), [(4, 32), (4, 16), (2, 128), (8, 16)])
def test_a_packed_matrix_of_several_panels(bits, block, rows):
    n, k = 700, 1152
    packed, scale = codes(n, k // block, block * bits // 8), scales(n, k // block)
    unpacked = (packed[..., None] >> np.arange(0, 8, bits)) % 2**bits - 2 ** (bits - 1)
    w = (unpacked.reshape(n, -1, block) * scale[..., None]).reshape(n, k)
    row = case(
        "com.microsoft.MatMulNBits",
        *(real(rows, k), packed, scale),
        **{"K": k, "N": n, "bits": bits, "block_size": block},
    )
    x, dy = row.feed()["x0"], normal(rows, n)
    results = run(regrad.vjp(row.model(), ["y0"], ["x0"]), {"x0": x, "y0.grad": dy})
    for actual, expected in [(results["y0"], x @ w.T), (results["x0.grad"], dy @ w)]:
        np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


def test_packed_weights_stay_packed_through_both_passes():
    size, layers = 2048, 4
    nodes = "\n".join(
        f"h{i + 1} = com.microsoft.MatMulNBits<K={size}, N={size}, block_size=32>(h{i}, w{i}, s)"
        for i in range(layers)
    )
    model = parse(
        f"g (float[1, {size}] h0) => (float[1, {size}] h{layers}) {{ {nodes} }}",
        s=scales(size, size // 32),
        **{f"w{i}": codes(size, size // 32, 16) for i in range(layers)},
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    session = regrad.InferenceSession(regrad.grad(model, f"h{layers}", ["h0"]), threads=1)
    session.run({"h0": normal(1, size)})
    assert session.report().graph.count("packed_matmul") == 2 * layers
    assert session.report().arena_bytes < size * size


def test_large_8_bit_weights_are_not_folded_into_floats():
    row = case("DequantizeLinear", codes(300, 300), np.float32(0.5))
    session = regrad.InferenceSession(row.model(), threads=1)
    np.testing.assert_array_equal(session.run({})["y0"], codes(300, 300) * np.float32(0.5))
    assert "uint8[300, 300]" in session.report().graph


def grouped_product(groups):
    inputs = real(32), codes(1, 2, 8), real(1, 2), None, groups
    return case("com.microsoft.MatMulNBits", *inputs, K=32, N=1, block_size=16)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (case("QuantizeLinear", real(2, 3), scales(2)), r"scale must have the shape \[3\]"),
        (case("QuantizeLinear", real(2, 7), scales(2, 2), block_size=3), r"\[2, 3\] is expected"),
        (case("BitCast", real(2), to=3, opset=26), "float32 has 32 bits, but int8 has 8"),
        (case("Pack", fed(np.uint8([8])), bits=3, opset=29), "the code 8 is not below 8"),
        (case("Unpack", fed(codes(2)), np.int64(9), bits=3, opset=29), r"\[4\] is expected"),
        (
            case("DequantizePacked", fed(codes(66)), format="gguf:iq2_xxs", shape=[256], opset=29),
            "'gguf:iq2_xxs' is not supported; these are: 'gguf:q1_0'",
        ),
        (
            case(
                "com.microsoft.MatMulNBits", real(32), codes(8), real(1), K=32, N=1, block_size=32
            ),
            r"B must have the shape \[1, 1, 16\]",
        ),
        (grouped_product(np.full(32, 2, np.int32)), "g_idx holds 2, but there are 2 blocks"),
        (grouped_product(np.zeros(5, np.int32)), "g_idx has 5 numbers, but K is 32"),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_a_fault_is_named(row, message):
    with pytest.raises(regrad.Error, match=message):
        run(row.model(), row.feed())
