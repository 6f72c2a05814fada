"""The kinds of derivative against closed forms, and the requests for them."""

import json

import numpy as np
import onnx
import onnx.parser
import pytest

import regrad
from support.derivatives import LAYER, W, in_both_runtimes
from support.graphs import assert_all_close, assert_close, floats, normal, parse, run_onnxruntime
from support.sessions import run


@pytest.mark.parametrize("rows", [1, 4])
def test_each_kind_matches_its_closed_form(rows):
    model, x = parse(LAYER, w=W), normal(rows, 3)
    slope, bend = np.cos(x @ W), -np.sin(x @ W)
    u, v, same = normal(rows, 2, seed=1), normal(rows, 3, seed=2), np.eye(rows, dtype=np.float32)
    jacobian = np.einsum("nj,ij->nji", slope, W)
    hessian = np.einsum("nj,ij,kj->nik", bend, W, W)
    for derived, more, name, expected in [
        (regrad.grad(model, "y", ["h"]), {}, "h.grad", slope),
        (regrad.vjp(model, ["y"], ["w"]), {"y.grad": u}, "w.grad", x.T @ (u * slope)),
        (regrad.jvp(model, ["y"], ["x"]), {"x.tangent": v}, "y.tangent", v @ W * slope),
        (regrad.hvp(model, "y", ["x"]), {"x.tangent": v}, "x.hvp", (v @ W * bend) @ W.T),
        (regrad.jacobian(model, "y", ["x"], batch_axis=0), {}, "x.jacobian", jacobian),
        (regrad.hessian(model, "y", ["x"], batch_axis=0), {}, "x.hessian", hessian),
        (
            regrad.jacobian(model, "y", "x"),
            {},
            "x.jacobian",
            np.einsum("nji,nm->njmi", jacobian, same),
        ),
        (
            regrad.hessian(model, "y", "x"),
            {},
            "x.hessian",
            np.einsum("nik,nm->nimk", hessian, same),
        ),
        (
            regrad.jacobian(model, "y", ["w"], batch_axis=0),
            {},
            "w.jacobian",
            np.einsum("nj,ni,jk->njik", slope, x, np.eye(2)),
        ),
        (
            regrad.hessian(model, "y", ["w"], batch_axis=0),
            {},
            "w.hessian",
            np.einsum("nj,ni,nk,jl->nijkl", bend, x, x, np.eye(2)),
        ),
    ]:
        results = in_both_runtimes(derived, {"x": x, **more})
        assert_all_close({name: results[name]}, {name: expected})
        declared = [rows if axis == "N" else axis for axis in derived.outputs[-1].shape]
        assert declared == list(expected.shape)


def test_a_batch_axis_may_be_any_axis():
    model = parse("g (float[2, N] x) => (float[3, N] y) { h = MatMul(w, x) \n y = Sin(h) }", w=W)
    x = normal(2, 5)
    results = in_both_runtimes(regrad.jacobian(model, "y", "x", batch_axis=-1), {"x": x})
    expected = np.einsum("jn,ji->nji", np.cos(W @ x), W)
    np.testing.assert_allclose(results["x.jacobian"], expected, atol=1e-5)


def test_derivatives_compose_to_any_order():
    model, of = parse("g (float[N] x) => (float[N] y) { y = Sin(x) }"), "y"
    for order in range(1, 4):
        model, of = regrad.grad(model, of, {"x": f"d{order}"}), f"d{order}"
    model = regrad.jvp(regrad.jacobian(model, of, ["x"]), ["x.jacobian"], ["x"])
    x = normal(3)
    results = in_both_runtimes(model, {"x": x, "x.tangent": np.ones_like(x)})
    np.testing.assert_allclose(results["d3"], -np.cos(x), atol=1e-6)
    np.testing.assert_allclose(results["x.jacobian.tangent"], np.diag(np.cos(x)), atol=1e-6)


@pytest.mark.parametrize(("of", "wrt"), [("x", "x"), ("x", "w"), ("w", "x"), ("w", "w")])
def test_second_derivatives_of_a_grouped_convolution(of, wrt):
    model = parse(
        """g (float[N, 4, 5] x) => (float[N, 6, 3] y) {
            h = Conv <group = 2, strides = [2], pads = [1, 1]> (x, w) \n y = Sin(h) }""",
        w=normal(6, 2, 3),
    )
    first = regrad.grad(model, "y", [of])
    feed = {"x": normal(2, 4, 5)}
    matrix = in_both_runtimes(regrad.jacobian(first, f"{of}.grad", [wrt]), feed)[f"{wrt}.jacobian"]
    seed = normal(*run(first, feed)[f"{of}.grad"].shape, seed=1)
    product = regrad.vjp(first, {f"{of}.grad": "seed"}, {wrt: "product"})
    expected = run(product, feed | {"seed": seed})["product"]
    assert_all_close({"p": np.tensordot(seed, matrix, seed.ndim)}, {"p": expected})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: regrad.jacobian(m, "y", ["xx"]), "'xx'.*did you mean 'x'"),
        (lambda m: regrad.vjp(m, ["n"], ["x"]), "'n' is int64"),
        (lambda m: regrad.jvp(m, ["y"], []), "at least one"),
        (lambda m: regrad.hvp(regrad.jvp(m, "y", "x"), "y", "x"), "'x.tangent' is already taken"),
        (lambda m: regrad.hessian(m, "y", "x", batch_axis=2), "no batch axis 2"),
        (lambda m: regrad.jacobian(m, "y", "x", batch_axis=1), "differ in size"),
    ],
)
def test_a_request_that_makes_no_sense_says_why(call, message):
    with pytest.raises(regrad.Error, match=message):
        call(parse(LAYER.replace("}", "\n n = Size(x) }"), w=W))


def test_grad_adds_a_valid_node_and_typed_outputs():
    text = "g (double[N, 2] x) => (double[2, N] y) { h = Transpose(x) \n y = Mul(h, h) }"
    model = regrad.grad(parse(text), "y", {"h": "dh", "x": "dx"})
    assert model.outputs[1:] == [("dh", np.float64, [2, "N"]), ("dx", np.float64, ["N", 2])]
    onnx.checker.check_model(onnx.load_from_string(model.to_bytes()))


@pytest.mark.parametrize(
    ("of", "wrt", "message"),
    [
        ("outptu", ["x"], "'outptu'.*did you mean 'output'"),
        ("output", ["xx"], "'xx'.*did you mean 'x'"),
        ("output", [], "at least one"),
        ("output", {"x": "output"}, "'output' is already taken"),
        ("output", ["x", "x"], "'x.grad' is already taken"),
        ("output", ["i"], "'i' is int64"),
        ("negated", ["x"], "'negated' is int64"),
    ],
)
def test_grad_checks_its_names(of, wrt, message):
    model = parse("""g (float[3] x, int64 i) => (float output) {
        negated = Neg(i)
        output = Gather(x, negated)
    }""")
    with pytest.raises(regrad.Error, match=message):
        regrad.grad(model, of, wrt)


@pytest.mark.filterwarnings("ignore::regrad.Warning")
def test_an_unrelated_tensor_gets_zeros_and_a_warning():
    with pytest.warns(regrad.Warning, match="'y' is zero: 'h' does not depend"):
        model = regrad.jacobian(parse(LAYER, w=W), "h", ["y"])
    matrix = in_both_runtimes(model, {"x": normal(2, 3)})["y.jacobian"]
    np.testing.assert_array_equal(matrix, np.zeros((2, 2, 2, 2)))


@pytest.mark.filterwarnings("ignore::regrad.Warning")
@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda op, x: op.Relu(x) + abs(x), [0], [0]),
        (lambda op, x: op.LeakyRelu(x, alpha=0.25) + op.PRelu(x, [0.5]), [0], [0.75]),
        (lambda op, x: op.Clip(x, 0, 1), [0, 1], [1, 1]),
        (lambda op, x: op.Max(x[0], x[1]) + op.Min(x[0], x[1]) * 2, [2, 2], [1.5, 1.5]),
        (lambda op, x: op.ReduceMax(x), [3, 1, 3], [0.5, 0, 0.5]),
        (lambda op, x: op.MaxPool(op.Reshape(x, [1, 1, 2]), kernel_shape=[2]), [3, 3], [1, 0]),
        (lambda op, x: op.TopK(x, [2])[0], [3, 3, 3], [1, 1, 0]),
        (lambda op, x: op.ScatterElements(x[:1], [0, 0], x[1:]), [1, 2, 3], [0, 0, 1]),
        (lambda op, x: op.ReduceProd(x), [2, 0, 3], [0, 6, 0]),
        (lambda op, x: x[0] ** x[1], [0, 0], [0, 0]),
        (lambda op, x: op.ReduceL2(x), [0, 0], [0, 0]),
        (lambda op, x: op.Floor(x) + op.Sign(x), [1], [0]),
        (lambda op, x: op.DequantizeLinear(op.QuantizeLinear(x, 0.5), 0.5), [1.2], [1]),
    ],
)
def test_the_conventions_at_ties_and_kinks(function, x, expected):
    b = regrad.Builder()
    b.output("y", function(b.op, b.input("x", "float32", [len(x)])))
    results = in_both_runtimes(regrad.grad(b.build(), "y", "x"), {"x": floats(*x)})
    np.testing.assert_array_equal(results["x.grad"], expected)


def test_the_grad_command_saves_a_derivative(command, tmp_path):
    onnx.save(parse(LAYER, w=W), tmp_path / "m.onnx")
    assert "x.grad" in command("grad", "m.onnx", "--of", "y", "--wrt", "x", "-o", "g.onnx").stdout
    x = normal(2, 3)
    results = run_onnxruntime(tmp_path / "g.onnx", {"x": x})
    np.testing.assert_allclose(results["x.grad"], np.cos(x @ W) @ W.T, atol=1e-5)
    command("grad", "m.onnx", "--kind", "jacobian", "--batch-axis", 0, "-o", "j.onnx")
    assert run_onnxruntime(tmp_path / "j.onnx", {"x": x})["x.jacobian"].shape == (2, 2, 3)
    assert (
        "did you mean 'x'"
        in command("grad", "m.onnx", "--wrt", "xx", "-o", "g.onnx", status=1).stderr
    )
    command("grad", "m.onnx", status=2)


def test_the_check_command_finds_a_gradient_that_is_not_the_slope(command, tmp_path):
    onnx.save(parse(LAYER, w=W), tmp_path / "right.onnx")
    report = json.loads(command("check", "right.onnx", "--json").stdout)
    assert {(c["tensor"], c["against"]) for c in report["comparisons"]} == {
        ("y", "reference"),
        *((f"{x}.grad", against) for x in "xw" for against in ("reference", "differences")),
    }
    detached = "g (float[4] x) => (float[4] y) { d = ai.graphcore.Detach(x) \n y = Mul(d, x) }"
    onnx.save(parse(detached), tmp_path / "wrong.onnx")
    assert "FAILED" in command("check", "wrong.onnx", status=1).stdout


def test_a_derivative_of_a_float32_model_takes_float64():
    model, x, u = parse(LAYER, w=W), normal(2, 3), normal(2, 2)
    derived, feed = regrad.vjp(model, "y", "x"), {"x": x.astype(float), "y.grad": u.astype(float)}
    assert_close(run(derived, feed)["x.grad"], (u * np.cos(x @ W)) @ W.T, 1e-6)
    with pytest.raises(regrad.Error, match="has type float64"):
        run(model, x=feed["x"])
