"""Derivatives that are saved as standard ONNX, and run in ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import regrad
from support.derivatives import LAYER, W, assert_matches_differences, in_both_runtimes, saved
from support.graphs import assert_all_close, floats, normal, parse, run_onnxruntime


def opset_of(model):
    return saved(model).opset_import[0].version


def assert_saved_gradient_matches(model, wrt, feed):
    derived = regrad.grad(model, "y", wrt)
    saved = run_onnxruntime(onnx.load_from_string(derived.to_bytes()), feed)
    assert_all_close(saved, regrad.InferenceSession(derived).run(feed))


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


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(("size", "stays"), [(6, False), (7, True)])
def test_a_pool_whose_windows_onnx_miscounts_is_saved_with_the_right_shape(op, size, stays):
    graph = f"""g (float[1, 2, {size}] x) => (float[?, ?, ?] y) {{
      p = {op} <ceil_mode = 1, kernel_shape = [2], strides = [3]> (x)
      y = Sin(p) }}"""
    model = parse(graph, opset=21)
    assert_saved_gradient_matches(model, ["x"], {"x": normal(1, 2, size)})
    saved = onnx.load_from_string(regrad.grad(model, "y", ["x"]).to_bytes())
    onnx.checker.check_model(saved, full_check=True)
    assert (model.graph.node[0] in saved.graph.node) == stays


@pytest.mark.parametrize("unique", ["u = Unique", "u, i, j, n = Unique <sorted = 0>"])
@pytest.mark.parametrize(
    "use",
    [
        "y = Mul(u, w)",
        """y = If(b) <then_branch = t () => (float[?] p) { p = Mul(u, w) },
                      else_branch = e () => (float[?] q) { q = Add(u, w) }>""",
    ],
)
def test_the_gradient_of_unique_is_saved(unique, use):
    graph = f"g (float[2, 3] x, bool b) => (float[?] y) {{ {unique} (x) {use} }}"
    feed = {"x": np.float32([[3, 1, 3], [2, 1, 0]]), "b": np.array(True)}
    assert_saved_gradient_matches(parse(graph, w=normal(4)), ["x", "w"], feed)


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


@pytest.mark.parametrize("first", [False, True])
def test_branches_in_a_branch_whose_sizes_follow_from_another_are_saved(first):
    graph = """g (float[N] x, bool a, bool b) => (float[?] y) {
      y = If(b) <else_branch = e () => (float[?] no) { no = Neg(x) },
                 then_branch = t () => (float[?] out) {
        h = If(a) <then_branch = p () => (float[?] u) { u = Mul(x, w) },
                   else_branch = q () => (float[?] v) { v = Sin(x) }>
        out = If(b) <then_branch = r () => (float[?] c) { c = Mul(h, x) },
                     else_branch = s () => (float[?] d) { d = Cos(h) }> }> }"""
    feed = {"x": normal(3, seed=1), "a": np.array(first), "b": np.array(True)}
    assert_saved_gradient_matches(parse(graph, w=normal(3)), ["x"], feed)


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


def test_a_loop_whose_size_follows_from_what_it_captures_is_saved():
    graph = """g (float[3] x, int64 n) => (float[?, 3] y) {
      start = Mul(x, w)
      last, all = Loop(n, yes, start) <body = a (int64 i, bool c, float[3] s)
          => (bool more, float[3] t, float[3] u) { t = Sin(s) u = Neg(t) more = Less(i, one) }>
      y = Loop(n, yes, all) <body = b (int64 j, bool d, float[?, 3] p)
          => (bool on, float[?, 3] q) { q = Mul(p, w) on = Identity(d) }> }"""
    model = parse(graph, w=normal(3), yes=True, one=1)
    assert_saved_gradient_matches(model, ["x", "w"], {"x": normal(3, seed=1), "n": np.array(3)})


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
