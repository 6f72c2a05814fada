"""Declared shapes and the names of axes are hints, and the names that we make up are our own."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import regrad
from support.graphs import assert_all_close, normal, parse


def expect(model, feed, **expected):
    """In sessions before and after saving, and in ONNX Runtime, whose optimiser trusts shapes."""
    expected = {name.replace("_", "."): np.asarray(value) for name, value in expected.items()}
    saved = model.to_bytes()
    onnx.checker.check_model(saved)
    results = onnxruntime.InferenceSession(saved).run(list(expected), feed)
    assert_all_close(dict(zip(expected, results, strict=True)), expected)
    for source in (model, saved):
        results = regrad.InferenceSession(source, threads=1).run(feed)
        assert_all_close({name: results[name] for name in expected}, expected)


def axes_of(infos):
    return [[d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim] for x in infos]


@pytest.mark.parametrize("name", ["?", "D", "-1", -1])
def test_axes_of_one_name_may_differ(name):
    model = parse(
        """g (float[1, 1, D, D] x, float[D] b) => (float[1, 1, 1, 1] y) {
          t = Tanh(b)  s = Add(x, t)  y = GlobalAveragePool(s) }"""
    )
    for axis in (d for x in model.graph.input for d in x.type.tensor_type.shape.dim if d.dim_param):
        setattr(axis, "dim_value" if name == -1 else "dim_param", name)
    feed = {"x": normal(1, 1, 2, 4), "b": np.zeros(1, np.float32)}
    expect(
        regrad.grad(model, "y", ["x", "b"]), feed, x_grad=np.full((1, 1, 2, 4), 1 / 8), b_grad=[1]
    )


def test_a_saved_gradient_keeps_the_names_of_axes_that_are_surely_equal():
    model = parse("g (float[N, 2] x, float[N, 2] b) => (float[N, 2] y) { y = Tanh(x) }")
    saved = onnx.load_from_string(regrad.vjp(model, ["y"], ["x"]).to_bytes()).graph
    assert axes_of(saved.input) == [["N", 2], ["N_1", 2], ["N", 2]]
    assert axes_of(saved.output) == [["N", 2], ["N", 2]]


def test_a_size_that_is_zero_only_by_its_names_is_not_fixed():
    model = parse(
        """g (float[T] x, float[T] past) => (float[T] y) {
          start = Shape(past)  end = Shape(x)  y = Slice(x, start, end) }"""
    )
    feed = {"x": normal(3), "past": normal(1), "y.grad": np.float32([5, 7])}
    expect(regrad.vjp(model, ["y"], ["x"]), feed, x_grad=[0, 5, 7])


@pytest.mark.parametrize("stale", ["[800, 2]", "[6]", "[3, 2, 1]", ""])
def test_the_declared_shape_of_an_output_may_be_stale(stale):
    model = parse(f"g (float[N, 2] x) => (float{stale} y) {{ h = Tanh(x)  y = Mul(x, x) }}")
    model.graph.value_info.append(helper.make_tensor_value_info("h", TensorProto.FLOAT, [800, 2]))
    x, v = normal(3, 2), normal(3, 2, seed=1)
    eye = np.eye(6).reshape(3, 2, 3, 2)
    expect(regrad.vjp(model, ["y"], ["x"]), {"x": x, "y.grad": v}, x_grad=2 * x * v)
    expect(regrad.jvp(model, ["y"], ["x"]), {"x": x, "x.tangent": v}, y_tangent=2 * x * v)
    expect(regrad.grad(model, "h", ["x", "h"]), {"x": x}, h_grad=np.ones((3, 2)))
    expect(regrad.jacobian(model, "y", ["x"]), {"x": x}, x_jacobian=2 * x * eye)
    by_sample = regrad.hessian(model, "y", ["x"], batch_axis=0)
    expect(by_sample, {"x": x}, x_hessian=[2 * np.eye(2)] * 3)
    expect(regrad.Builder(model, opset=21).build(), {"x": x}, y=x * x)


SQUEEZE = """size = Shape<start = 1, end = 2>({x})  {z}_single = Equal(size, one)
    {z} = If({z}_single) <then_branch = a () => (float[N] u) {{ u = Squeeze({x}, one) }},
                  else_branch = b () => (float[N, T] v) {{ v = Identity({x}) }}>"""


def squeezing(rest, output="float y", opset=17, **weights):
    graph = f"g (float[N, T] x) => ({output}) {{ {SQUEEZE.format(x='x', z='z')} {rest} }}"
    return parse(graph, opset, one=np.array([1]), **weights)


@pytest.mark.parametrize("length", [1, 3])
def test_the_branches_of_an_if_may_differ_in_rank(length):
    x = normal(2, length)
    model = squeezing("s = Softmax(z)  p = Mul(s, z)  y = ReduceSum<keepdims = 0>(p)")
    z = x[:, 0] if length == 1 else x
    s = np.exp(z) / np.exp(z).sum(-1, keepdims=True)
    slope = (s * (1 + z - (s * z).sum(-1, keepdims=True))).reshape(x.shape)
    expect(regrad.grad(model, "y", ["x"]), {"x": x}, x_grad=slope, y=(s * z).sum())
    feed = {"x": x, "y.grad": np.array(3, np.float32)}
    expect(regrad.vjp(model, ["y"], ["x"]), feed, x_grad=3 * slope)
    expect(regrad.Builder(model, opset=21).build(), {"x": x}, y=(s * z).sum())


def test_a_branch_that_the_rest_cannot_take_fails_in_the_saved_file_too():
    model = squeezing("y = Concat<axis = 0>(z, one_more)", "float[M] y", one_more=normal(1))
    derived = regrad.grad(model, "y", ["x"])
    expect(derived, {"x": normal(2, 1)}, x_grad=np.ones((2, 1)))
    with pytest.raises(Exception, match="Concat node with output 'y'"):
        onnxruntime.InferenceSession(derived.to_bytes()).run(None, {"x": normal(2, 3)})


def test_an_if_of_two_ranks_may_lie_in_another_and_come_before_one():
    model = parse(
        f"""g (float[N, T] x, bool flag) => (float y) {{
          r = If(flag) <then_branch = c () => (float[N] z) {{ {SQUEEZE.format(x="x", z="z")} }},
                        else_branch = d () => (float[N, T] w) {{ w = Add(x, x) }}>
          {SQUEEZE.format(x="x", z="q")}
          a = ReduceSumSquare<keepdims = 0>(r)  b = ReduceSum<keepdims = 0>(q)  y = Add(a, b) }}""",
        one=np.array([1]),
    )
    for x in (normal(2, 1), normal(2, 3)):
        for flag, factor in ((True, 2), (False, 8)):
            feed = {"x": x, "flag": np.array(flag)}
            expect(regrad.grad(model, "y", ["x"]), feed, x_grad=factor * x + 1)


def test_a_loop_of_no_trips_keeps_the_shape_of_what_it_collects():
    model = parse(
        """g (int64 trips, float[3] x) => (float[3] y, float[T, 3] all) {
          y, all = Loop(trips, , x) <body = b (int64 i, bool on, float[7] s)
            => (bool on2, float[7] s2, float[7] each) {
              on2 = Identity(on)  s2 = Add(s, s)  each = Neg(s) }> }"""
    )
    feed = {"trips": np.array(0), "x": normal(3)}
    expect(regrad.grad(model, "y", ["x"]), feed, x_grad=np.ones(3), all=np.zeros((0, 3)))


def test_a_name_within_a_subgraph_is_taken():
    model = parse(
        """g (float[2] x, bool c) => (float[2] y) {
          y = If(c) <then_branch = a () => (float[2] u) { u = Neg(x) },
                     else_branch = b () => (float[2] v) { v = Identity(x) }> }"""
    )
    body = model.graph.node[0].attribute[0].g
    body.node[0].output[0] = body.output[0].name = "y.grad"
    with pytest.raises(regrad.Error, match=r"the name 'y\.grad' is already taken"):
        regrad.vjp(model, ["y"], ["x"])


def test_a_model_may_have_the_names_that_saving_and_the_builder_make_up():
    def chain(names):
        b = regrad.Builder()
        h = b.input("x", "float32", ["N"])
        for i, name in enumerate(names):
            h = h * b.weight(name, np.float32([1 + i % 2 / 8]))
        b.output("y", b.op.Sin(h))
        return b.build()

    def made_up(model):
        graph = onnx.load_from_string(model.to_bytes()).graph
        return [y for node in graph.node for y in node.output if y not in ("y", "x.grad")]

    names = [name for name in made_up(regrad.grad(chain("abc"), "y", ["x"])) if "regrad" in name]
    x, factor = normal(3), np.prod([1 + i % 2 / 8 for i in range(len(names))])
    assert len(names) >= 3
    expect(regrad.grad(chain(names), "y", ["x"]), {"x": x}, x_grad=factor * np.cos(factor * x))

    b = regrad.Builder()
    inputs = [b.input(f"Neg_{i}", "float32", [3]) for i in range(1, 4)]
    b.output("y", b.op.Sin(-inputs[2]))
    expect(b.build(), {f"Neg_{i}": i * x for i in range(1, 4)}, y=np.sin(-3 * x))


@pytest.mark.filterwarnings("ignore:no loss is given")
@pytest.mark.parametrize("stale", ["[N, 2]", "[N, 1]", "[3]", "[N, 3, 1]"])
@pytest.mark.parametrize("target", [normal(20, 3), np.arange(20) % 3], ids=["numbers", "classes"])
def test_a_file_of_data_is_fitted_to_the_shape_that_an_output_has(stale, target, tmp_path):
    np.savez(tmp_path / "rows.npz", x=normal(20, 4), target=target)

    def history(shape):
        model = parse(
            f"g (float[N, 4] x) => (float{shape} y) {{ y = MatMul(x, w) }}", w=normal(4, 3)
        )
        return regrad.TrainingSession(model, threads=1).fit(tmp_path / "rows.npz", progress=False)

    assert history(stale) == history("[N, 3]")
