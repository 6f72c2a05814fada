"""The kinds of derivative against closed forms, and saved derivatives in ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import regrad
from support.derivatives import LAYER, W, assert_matches_differences, in_both_runtimes, saved
from support.graphs import assert_all_close, floats, normal, parse, run_onnxruntime
from support.sessions import run


def opset_of(model):
    return saved(model).opset_import[0].version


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


@pytest.mark.parametrize("shape", [(1, 1, 4), (1, 3, 4), (2, 1, 4), (2, 3, 4)])
def test_a_saved_gradient_keeps_its_dynamic_axes(shape):
    w, x = normal(4, 4), normal(*shape)
    model = parse("g (float[B, T, 4] x) => (float[B, T, 4] y) { y = MatMul(x, w) }", w=w)
    results = in_both_runtimes(regrad.grad(model, "y", ["x", "w"]), {"x": x})
    np.testing.assert_allclose(results["w.grad"], np.outer(x.sum((0, 1)), np.ones(4)), atol=1e-5)


@pytest.mark.parametrize(("rows", "others"), [(1, 3), (3, 1), (3, 3), (1, 1)])
def test_a_saved_gradient_undoes_a_broadcast_that_the_feed_decides(rows, others):
    model = parse("g (float[N] a, float[M] b) => (float[K] y) { y = Mul(a, b) }")
    a, b = normal(rows), normal(others, seed=1)
    results = in_both_runtimes(regrad.grad(model, "y", ["a"]), {"a": a, "b": b})
    expected = [b.sum()] if rows == 1 else np.broadcast_to(b, rows)
    np.testing.assert_allclose(results["a.grad"], expected, atol=1e-6)


def test_saving_keeps_the_nodes_and_stores_no_weight_twice():
    model = parse(
        """g (float[N, 2, H, W] x) => (float[N, 3] y) {
            c = Conv(x, k) \n r = Relu(c) \n p = GlobalAveragePool(r) \n f = Flatten(p)
            y = Gemm <transB = 1> (f, w) }""",
        k=normal(4, 2, 3, 3),
        w=normal(3, 4),
    )
    derived = regrad.grad(model, "y", ["x", "k"])
    proto = saved(derived)
    assert all(node in proto.graph.node for node in model.graph.node)
    assert proto.graph.initializer == model.graph.initializer
    constants = [
        numpy_helper.to_array(n.attribute[0].t) for n in proto.graph.node if n.op_type == "Constant"
    ]
    assert all(constant.size == 1 for constant in constants if constant.dtype.kind == "f")
    assert [node.op_type for node in proto.graph.node].count("Conv") == 2
    in_both_runtimes(derived, {"x": normal(2, 2, 5, 4)})


OLD = """g (float[2, 3, 2] x) => (float[1, 2, 2, 2] y) <int64[2] i = {2, 2}> {
    s = Softmax <axis = 1> (x) \n t = Gather <axis = 1> (s, i) \n u = Mul(t, t)
    y = Unsqueeze <axes = [0]> (u) }"""


def test_the_opset_is_raised_only_where_it_must_be(tmp_path):
    assert opset_of(regrad.grad(parse(LAYER, 11, w=W), "y", "x")) == 11
    # A scatter that adds came with opset 16. Softmax and Unsqueeze changed on the way there.
    derived, feed = regrad.grad(parse(OLD, 11), "y", "x"), {"x": normal(2, 3, 2)}
    assert opset_of(derived) == 16
    expected = run_onnxruntime(parse(OLD, 11), feed)
    assert_all_close({"y": in_both_runtimes(derived, feed)["y"]}, expected)
    with pytest.raises(regrad.Error, match=r"ScatterElements.* needs opset 16"):
        derived.save(tmp_path / "old.onnx", opset=13)
    assert not list(tmp_path.iterdir())

    regrad.load(parse(OLD, 11)).save(tmp_path / "new.onnx", opset=21)
    onnx.checker.check_model(tmp_path / "new.onnx", full_check=True)
    assert regrad.load(tmp_path / "new.onnx").opsets() == {"": 21}
    assert_all_close(run_onnxruntime(tmp_path / "new.onnx", feed), expected)


def test_a_saved_gradient_sees_the_mask_of_its_dropout():
    model = parse("""g (float[64] x) => (float[64] y) <float r = {0.5}, bool on = {1}> {
        y = Dropout(x, r, on) }""")
    results = run_onnxruntime(saved(regrad.grad(model, "y", "x")), {"x": np.ones(64, np.float32)})
    assert set(results["y"]) == {0, 2}
    np.testing.assert_array_equal(results["x.grad"], results["y"])


@pytest.mark.parametrize("positive", [False, True])
def test_the_untaken_branch_of_a_saved_if_contributes_zero(positive):
    model = parse(
        """g (float[N] x, bool c) => (float[M] y) {
            y = If(c) <then_branch = a () => (float[N] p) { r = Sqrt(x) \n p = Mul(r, w) },
                       else_branch = b () => (float[K] q) { q = Concat <axis = 0> (x, x) }> }""",
        w=floats(3),
    )
    feed = {"x": floats(1, 4) * (1 if positive else -1), "c": np.array(positive)}
    results = in_both_runtimes(regrad.grad(model, "y", ["x", "w"]), feed)
    np.testing.assert_allclose(results["x.grad"], [1.5, 0.75] if positive else [2, 2])
    assert results["w.grad"] == (3 if positive else 0)


RECURRENCES = {
    "Loop": """g (T[3, 2] h, T[S, 3, 2] x, int64 n) => (T[3, 2] y, T[K, 3, 2] all) {
        y, all = Loop(n, "", h) <
          body = b (int64 i, bool c, T[3, 2] s) => (bool d, T[3, 2] t, T[3, 2] u) {
            d = Identity(c) \n e = Gather(x, i)
            m = MatMul(s, w) \n a = Add(m, e) \n t = Tanh(a) \n u = Identity(t) }> }""",
    "Scan": """g (T[3, 2] h, T[S, 3, 2] x, int64 n) => (T[3, 2] y, T[S, 3, 2] all) {
        y, all = Scan(h, x) <num_scan_inputs = 1,
          body = b (T[3, 2] s, T[3, 2] e) => (T[3, 2] t, T[3, 2] u) {
            m = MatMul(s, w) \n a = Add(m, e) \n t = Tanh(a) \n u = Identity(t) }> }""",
}


@pytest.mark.filterwarnings("ignore::regrad.Warning")
@pytest.mark.parametrize(
    ("op", "trips"), [("Loop", 0), *((op, n) for op in RECURRENCES for n in (1, 5))]
)
def test_a_loop_has_the_derivatives_of_its_trips(op, trips):
    def model(name, dtype):
        return parse(RECURRENCES[op].replace("T[", f"{name}["), w=normal(2, 2).astype(dtype))

    feed = {"h": normal(3, 2), "x": normal(trips, 3, 2), "n": np.array(trips)}
    wide = {name: x.astype(np.float64) if x.ndim else x for name, x in feed.items()}
    assert_matches_differences(model("double", np.float64), "y", ["h", "x"], wide)
    first = regrad.grad(model("float", np.float32), "y", ["h", "x", "w"])
    in_both_runtimes(regrad.grad(first, "all", {"w": "more"}), feed)
    in_both_runtimes(regrad.hessian(regrad.grad(first, "w.grad", {"x": "mixed"}), "y", "w"), feed)


@pytest.mark.parametrize(
    "op", ["LSTM <hidden_size = 2,", "GRU <hidden_size = 2, linear_before_reset = 1,"]
)
def test_a_recurrent_layer_is_saved_for_any_length(op):
    rows = 8 if "LSTM" in op else 6
    layer = f'y = {op} direction = "bidirectional"> (x, w, r)'
    weights = {"w": normal(2, rows, 3), "r": normal(2, rows, 2)}
    model = parse(f"g (float[T, N, 3] x) => (float[T, 2, N, 2] y) {{ {layer} }}", **weights)
    derived = regrad.jacobian(regrad.grad(model, "y", ["x", "r"]), "y", "x")
    for length, batch in [(1, 2), (4, 1), (3, 2)]:
        in_both_runtimes(derived, {"x": normal(length, batch, 3)})


def test_what_cannot_be_saved_says_what_to_do():
    model = parse("g (float[2, 3] x, int64[1] axes) => (float y) { y = ReduceSum(x, axes) }")
    with pytest.raises(regrad.Error, match=r"ReduceSum node.*Make its axes"):
        regrad.grad(model, "y", "x").to_bytes()


def test_a_model_trained_on_its_own_derivative_is_saved_in_standard_ops(tmp_path):
    model, x = regrad.grad(parse(LAYER, w=W), "y", "x"), normal(8, 3)
    trainer = regrad.TrainingSession(model, regrad.MSE("x.grad"), regrad.SGD(lr=0.1), threads=1)
    losses = [trainer.step({"x": x, "target": np.zeros_like(x)})["loss"] for _ in range(5)]
    assert losses[-1] < losses[0]
    trainer.save(tmp_path / "tuned.onnx")
    assert_all_close(run_onnxruntime(tmp_path / "tuned.onnx", {"x": x}), trainer.run({"x": x}))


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
