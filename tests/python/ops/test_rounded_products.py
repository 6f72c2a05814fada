"""MatMulNBits with accuracy_level 4, which rounds its input to 8 bits."""

import numpy as np
import pytest

import regrad
from support.graphs import normal
from support.op_case import case, onnx_runtime, real
from support.op_tables.quantized import codes, scales
from support.sessions import each_device, run

N, K = 70, 200


def layer(rows, bits=4, block=32, with_zeros=False, level=4):
    """The node, and its matrix."""
    blocks = -(-K // block)
    packed, scale = codes(N, blocks, block * bits // 8), scales(N, blocks)
    zeros = codes(N, -(-blocks * bits // 8))

    def unpacked(data):
        numbers = (data[..., None] >> np.arange(0, 8, bits)) % 2**bits
        return numbers.reshape(*data.shape[:-1], -1)

    zero = unpacked(zeros)[:, :blocks, None] if with_zeros else 2 ** (bits - 1)
    w = ((unpacked(packed) - zero) * scale[..., None]).reshape(N, -1)[:, :K]
    inputs = real(1, rows, K), packed, scale, *([zeros] if with_zeros else [])
    attributes = {"K": K, "N": N, "bits": bits, "block_size": block, "accuracy_level": level}
    return case("com.microsoft.MatMulNBits", *inputs, **attributes), w


def rounded(x, block=32):
    blocks = np.pad(x, [(0, 0), (0, 0), (0, -K % block)]).reshape(*x.shape[:2], -1, block)
    reach = np.abs(blocks).max(-1, keepdims=True)
    return (np.round(blocks * (127 / reach)) * (reach / 127)).reshape(*x.shape[:2], -1)[..., :K]


def assert_near(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@each_device
@pytest.mark.parametrize("with_zeros", [False, True])
@pytest.mark.parametrize("rows", [1, 3, 21])
@pytest.mark.parametrize(("bits", "block"), [(4, 32), (4, 16), (4, 128), (2, 64), (8, 32)])
def test_the_input_is_rounded_by_block(bits, block, rows, with_zeros, device):
    row, w = layer(rows, bits, block, with_zeros)
    feed = row.feed()
    assert_near(run(row.model(), feed, device)["y0"], rounded(feed["x0"], block) @ w.T)


@pytest.mark.parametrize("rows", [1, 21])
def test_it_is_rounded_as_in_onnx_runtime(rows):
    row, _ = layer(rows)
    assert_near(run(row.model(), row.feed())["y0"], onnx_runtime(row.model(), row.feed())[0])


@pytest.mark.parametrize(("level", "disabled"), [(0, []), (3, []), (4, ["RoundActivations"])])
def test_nothing_is_rounded_without_leave(level, disabled):
    row, w = layer(5, level=level)
    session = regrad.InferenceSession(row.model(), patterns=regrad.Patterns(disable=disabled))
    assert_near(session.run(row.feed())["y0"], row.feed()["x0"] @ w.T)


def test_a_larger_batch_is_rounded_too():
    row, w = layer(2)
    x = normal(3, 2, K)
    assert_near(run(row.model(), x0=x)["y0"], rounded(x) @ w.T)


@pytest.mark.parametrize("rows", [1, 21])
def test_the_gradient_is_not_rounded(rows):
    row, w = layer(rows)
    x, dy = row.feed()["x0"], normal(1, rows, N)
    results = run(regrad.vjp(row.model(), ["y0"], ["x0"]), {"x0": x, "y0.grad": dy})
    assert_near(results["y0"], rounded(x) @ w.T)
    assert_near(results["x0.grad"], dy @ w)


def test_the_gradient_check_passes():
    row, _ = layer(2)
    assert all(comparison.passed for comparison in regrad.check_model(row.model(), wrt=["x0"]))


@each_device
@pytest.mark.parametrize("rows", [3, 21])
def test_zeros_and_what_is_not_finite_stay_in_their_rows(rows, device):
    row, _ = layer(rows)
    x = normal(1, rows, K)
    x[0, 0], x[0, 1, 40], x[0, 2, 7] = 0, np.nan, np.inf
    (y,) = run(row.model(), {"x0": x}, device)["y0"]
    assert not y[0].any()
    assert not np.isfinite(y[1:3]).any()
    assert np.isfinite(y[3:]).all()
