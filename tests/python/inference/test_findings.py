"""What the random graphs and the fuzzers have found, and the limits of docs/reliability.md."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper

import regrad
from support.graphs import assert_all_close, normal, parse, run_onnxruntime


def assert_saved_gradient_matches(model, wrt, feed):
    derived = regrad.grad(model, "y", wrt)
    saved = run_onnxruntime(onnx.load_from_string(derived.to_bytes()), feed)
    assert_all_close(saved, regrad.InferenceSession(derived).run(feed))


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


@pytest.mark.parametrize("other", [(2, 3, 1), (2, 1, 4), (2, 3, 4)])
def test_transposes_of_broadcasts_come_to_rest(other):
    graph = f"""g (float[3, 2, 1] a, float{list(other)} b) => (float[?, ?, ?] y) {{
      t = Transpose <perm = [1, 0, 2]> (a)
      p = Expand(t, shape)
      q = Expand(b, shape)
      y = Concat <axis = 2> (p, q) }}"""
    model, feed = parse(graph, shape=[2, 3, 4]), {"a": normal(3, 2, 1), "b": normal(*other, seed=1)}
    assert_all_close(regrad.InferenceSession(model).run(feed), run_onnxruntime(model, feed))


@pytest.mark.parametrize("shape", [(0, 2), (2, 0)])
def test_an_empty_tensor_beside_a_large_one_is_not_cut_into_slabs(shape):
    graph = """g (float[N, M, 140000] x) => (float[N, M, 140000] y) {
      a = Mul(x, w) b = Softmax(a) y = Add(b, w) }"""
    derived = regrad.grad(parse(graph, w=normal(140_000)), "y", ["w"])
    results = regrad.InferenceSession(derived).run({"x": normal(*shape, 140_000)})
    assert results["y"].shape == (*shape, 140_000)
    assert_array_equal(results["w.grad"], np.zeros(140_000))


@pytest.mark.parametrize(
    ("node", "x", "i"),
    [
        ("NegativeLogLikelihoodLoss(x, i)", (2, 3, 2), (2, 1)),
        ("SoftmaxCrossEntropyLoss(x, i)", (2, 3, 2), (1, 2)),
        ("ScatterElements(w, i, x)", (1, 2), (2, 2)),
        ("ScatterND(w, i, x)", (2, 3), (3, 1)),
        ("MaxUnpool <kernel_shape = [2]> (x, i)", (1, 2, 3), (1, 3, 2)),
    ],
)
def test_dynamic_shapes_that_must_agree_are_checked_in_a_run(node, x, i):
    floats, integers = (", ".join("?" * len(shape)) for shape in (x, i))
    graph = f"g (float[{floats}] x, int64[{integers}] i) => (float[] y) {{ y = {node} }}"
    session = regrad.InferenceSession(parse(graph, w=normal(2, 2)))
    with pytest.raises(regrad.Error, match=r"output 'y': .* has shape .* is expected"):
        session.run({"x": normal(*x), "i": np.zeros(i, np.int64)})


@pytest.mark.parametrize(
    ("node", "x", "p", "wrong", "name"),
    [
        ("GRU <hidden_size = 1> (x, w, w, , , p)", (4, 2, 1), (1, 2, 1), (1, 1, 1), "initial_h"),
        ("GRU <hidden_size = 1> (x, w, w, , j)", (4, 2, 1), (2,), (1,), "sequence_lens"),
        ("ReverseSequence(x, i)", (4, 2), (2,), (1,), "sequence_lens"),
        ("InstanceNormalization(x, p, p)", (2, 3, 4), (3,), (1,), "the scale"),
        ("Conv(x, w, p)", (2, 3, 4), (1,), (4,), "the bias"),
        ("Conv <kernel_shape = [2]> (x, p)", (2, 3, 4), (1, 3, 2), (1, 3, 3), "'W'"),
        ("OneHot(labels, depth, p)", (1,), (2,), (3,), "'values'"),
        ("Resize(x, , p)", (2, 2), (2,), (3,), "scales"),
        ("Resize(x, , , i)", (2, 2), (2,), (3,), "'sizes'"),
        ("NegativeLogLikelihoodLoss(x, labels, p)", (2, 3), (3,), (4,), "'weight'"),
    ],
)
def test_a_parameter_of_dynamic_shape_is_neither_stretched_nor_cut(node, x, p, wrong, name):
    data, given = (", ".join("?" * len(shape)) for shape in (x, p))
    graph = f"""g (float[{data}] x, float[{given}] p) => (float[] y) {{
      i = Cast <to = 7> (p) j = Cast <to = 6> (p) y = {node} }}"""
    model = parse(graph, w=normal(1, 3, 1), labels=np.int64([0, 1]), depth=2)
    session = regrad.InferenceSession(model)
    assert session.run({"x": normal(*x), "p": np.ones(p, np.float32)})["y"].size
    with pytest.raises(regrad.Error, match=f"output 'y': .*{name}.* shape"):
        session.run({"x": normal(*x), "p": np.ones(wrong, np.float32)})


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(("op", "height"), [("Sigmoid", 0.5), ("Tanh", 1)])
def test_a_slope_that_is_computed_from_the_result_has_a_small_absolute_error(op, height, device):
    x = np.linspace(-30, 30, 60001, dtype=np.float32)
    graph = f"g (float[?] x) => (float y) {{ t = {op}(x) y = ReduceSum <keepdims = 0> (t) }}"
    session = regrad.InferenceSession(regrad.grad(parse(graph), "y", ["x"]), device=device)
    want = (height / np.cosh(height * np.float64(x))) ** 2
    assert np.abs(session.run({"x": x})["x.grad"] - want).max() < 3e-7


def test_a_loop_whose_size_follows_from_what_it_captures_is_saved():
    graph = """g (float[3] x, int64 n) => (float[?, 3] y) {
      start = Mul(x, w)
      last, all = Loop(n, yes, start) <body = a (int64 i, bool c, float[3] s)
          => (bool more, float[3] t, float[3] u) { t = Sin(s) u = Neg(t) more = Less(i, one) }>
      y = Loop(n, yes, all) <body = b (int64 j, bool d, float[?, 3] p)
          => (bool on, float[?, 3] q) { q = Mul(p, w) on = Identity(d) }> }"""
    model = parse(graph, w=normal(3), yes=True, one=1)
    assert_saved_gradient_matches(model, ["x", "w"], {"x": normal(3, seed=1), "n": np.array(3)})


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


SCAN = "Scan<num_scan_inputs=1, body=b (float[2] a) => (float[2] c) { c = Neg(a) }>"
LOOP = (
    "Loop<body=b (int64 i, bool c, float[2] s) => (bool d, float[2] t) { d = Not(c) t = Neg(s) }>"
)


@pytest.mark.parametrize(
    ("nodes", "size", "message"),
    [
        ("y = ConstantOfShape(n)", [1] * 17, "17 axes; the limit is 16"),
        ("y = ConstantOfShape(n)", [2**25, 2**25], r"more than 2\^48 elements"),
        ("y = Tile(x, n)", [2**44], "out of memory"),
        ("s = ConstantOfShape<value=int64[1]{1}>(n) y = Reshape(x, s)", [2**30], "limit is 262144"),
        (
            "t = Tile(x, n) s = SplitToSequence(t) y = ConcatFromSequence<axis=0>(s)",
            [2**30],
            "parts",
        ),
        (f"t = Expand(x, n) y = {SCAN}(t)", [2**30, 2], "more than 262144 trips"),
        (f'y = {LOOP}(n, "", x)', 2**30, "more than 262144 trips"),
    ],
)
def test_what_passes_a_limit_is_refused(nodes, size, message):
    model = parse(f"g (float[2] x) => (float[] y) {{ {nodes} }}", n=size)
    with pytest.raises(regrad.Error, match=message):
        regrad.InferenceSession(model).run({"x": normal(2)})


def test_a_sparse_tensor_too_large_to_be_dense_is_refused():
    model = parse("g () => (float[1] y) { y = ReduceSum(s) }")
    values = helper.make_tensor("s", TensorProto.FLOAT, [1], [1])
    indices = helper.make_tensor("i", TensorProto.INT64, [1], [0])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2**30]))
    with pytest.raises(regrad.Error, match=r"sparse tensor 's'.*2 GB"):
        regrad.load(model)
