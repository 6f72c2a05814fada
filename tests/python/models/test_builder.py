"""Models from a Builder against NumPy and ONNX Runtime, and the extensions written with one."""

import contextlib

import numpy as np
import onnx.parser
import pytest

import regrad
from support.derivatives import LAYER, W, in_both_runtimes, saved
from support.graphs import floats, normal, parse, run_onnxruntime
from support.sessions import run

X = normal(4, 3)


def built(function, **feed):
    """The model y = function(builder, inputs...), with a dynamic first axis."""
    b = regrad.Builder()
    inputs = [b.input(name, x.dtype, ["N", *x.shape[1:]]) for name, x in feed.items()]
    b.output("y", function(b, *inputs))
    return b.build()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "formula",
    [
        lambda x: -(1 - x) / 3 + 2 * x**2 - abs(x) + 2**x,
        lambda x: (x > 0) & ~(x >= 1) | (x < -1),
        lambda x: W.T.astype(x.dtype) @ (x[0] * np.ones(3, x.dtype)),
        lambda x: x[1:, ::-2],
        lambda x: x[-1, 1],
        lambda x: x[..., 1],
    ],
)
def test_operators_are_those_of_numpy(formula, dtype):
    x = X.astype(dtype)
    y, expected = in_both_runtimes(built(lambda b, x: formula(x), x=x), {"x": x})["y"], formula(x)
    assert (y.dtype, y.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(y.astype(float), expected, atol=1e-5)


def test_numbers_and_attributes_take_the_types_that_an_op_needs():
    def function(b, x):
        values, indices = b.op.TopK(b.op.LeakyRelu(x, alpha=2), [2])
        left, right = b.op.Split(values + b.op.Cast(indices, to="float32"), axis=1, num_outputs=2)
        return b.op.Reshape(b.op.Clip(b.op.Where(left > 0, right, 0), None, 1), [-1])

    leaky = np.where(X > 0, X, 2 * X)
    left, right = (np.sort(leaky)[:, :0:-1] + np.argsort(-leaky)[:, :2]).T
    y = in_both_runtimes(built(function, x=X), {"x": X})["y"]
    np.testing.assert_allclose(y, np.minimum(np.where(left > 0, right, 0), 1), atol=1e-6)


def test_a_loss_with_a_derivative_trains():
    b = regrad.Builder(parse(LAYER, w=W))
    (dx,) = b.grad(b["y"] * 2, [b["x"]])
    assert (dx.dtype, dx.shape) == (np.float32, ["N", 3])
    b.output("loss", b.op.ReduceMean(dx * dx, keepdims=0))
    model = b.build()
    loss = in_both_runtimes(model, {"x": X})["loss"]
    assert loss == pytest.approx(((2 * np.cos(X @ W) @ W.T) ** 2).mean(), rel=1e-5)
    trainer = regrad.TrainingSession(model, "loss", regrad.SGD(lr=0.01), threads=1)
    assert [trainer.step({"x": X})["loss"] for _ in range(5)][-1] < loss


def test_an_output_is_the_tensor_itself():
    b = regrad.Builder()
    h = b.op.Sin(b.input("x", "float32", [4, 3]))
    b.output("h", h)
    b.output("y", h * b["h"])
    gradient = run(regrad.grad(b.build(), "y", "h"), {"x": X})["h.grad"]
    np.testing.assert_allclose(gradient, 2 * np.sin(X), atol=1e-6)


def test_a_subgraph_reads_the_tensors_around_it():
    b = regrad.Builder()
    x, n = b.input("x", "float32", [2]), b.input("n", "int64", [])
    body = b.subgraph()
    body.input("trip", "int64", [])
    body.output("go", body.input("go", "bool", []))
    body.output("power", x * body.input("power", "float32", [2]))
    y = b.op.Loop(n, None, x, body=body)
    b.output("slope", b.grad(y, x)[0])
    slope = in_both_runtimes(b.build(), {"x": floats(2, 3), "n": np.array(2)})["slope"]
    np.testing.assert_array_equal(slope, [12, 27])


def test_a_graph_proto_is_a_subgraph():
    negate = onnx.parser.parse_graph("g () => (float[N, 3] z) { z = Neg(x) }")
    model = built(lambda b, x: b.op.If(True, then_branch=negate, else_branch=negate), x=X)
    np.testing.assert_array_equal(in_both_runtimes(model, {"x": X})["y"], -X)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: b.op.tanh(x), "no op 'tanh'; did you mean.*'Tanh'"),
        (lambda b, x: x @ x[:2], r"MatMul node.*cannot multiply"),
        (lambda b, x: b.op.Relu(x, alpha=1), "no attribute 'alpha'"),
        (lambda b, x: b["xx"], "no tensor 'xx'; did you mean 'x'"),
        (lambda b, x: b.weight("x", W), "'x' is already taken"),
        (lambda b, x: b.grad(x > 0, [x]), "only floating tensors"),
        (lambda b, x: x + regrad.Builder().input("x", "float32", []), "of another builder"),
        (lambda b, x: x + {}, "must be a NumPy array"),
        (lambda b, x: b.input("z", "float33", []), "no element type"),
        (lambda b, x: b.build(), "no output"),
    ],
)
def test_a_mistake_is_named_where_it_is_made(mistake, message):
    b = regrad.Builder()
    with pytest.raises(regrad.Error, match=message):
        mistake(b, b.input("x", "float32", [4, 3]))


@pytest.fixture(autouse=True)
def no_extension_outlives_its_test():
    yield
    for name in ("test.Op", "Round", "TestPattern"):
        with contextlib.suppress(regrad.Error):
            regrad.unregister(name)


def test_an_op_defined_by_others_has_their_derivatives():
    @regrad.register_op("test.Op")
    def wave(b, x, rate=1.0):
        return b.op.Sin(rate * x)

    model = regrad.grad(built(lambda b, x: b.op["test.Op"](x, rate=3.0), x=X), "y", "x")
    np.testing.assert_allclose(
        in_both_runtimes(model, {"x": X})["x.grad"], 3 * np.cos(3 * X), atol=1e-5
    )
    regrad.unregister("test.Op")
    assert model.unsupported_ops() == ["test.Op"]


def test_a_definition_may_depend_on_the_feed():
    regrad.register_op("test.Op")(lambda b, x, axes: b.op.ReduceSum(x, axes))
    feed = {"x": X, "axes": np.array([1])}
    model = built(lambda b, x, axes: b.op["test.Op"](x, axes), **feed)
    np.testing.assert_allclose(run(model, feed)["y"], X.sum(1, keepdims=True), atol=1e-6)


def test_a_kernel_has_the_derivatives_of_its_registered_gradient():
    regrad.register_kernel("test.Op")(np.exp)
    model = built(lambda b, x: b.op["test.Op"](x) + x, x=X)
    np.testing.assert_allclose(run(model, {"x": X})["y"], np.exp(X) + X, atol=1e-6)
    with pytest.raises(regrad.Error, match="has no gradient"):
        run(regrad.grad(model, "y", "x"), {"x": X})

    regrad.register_gradient("test.Op")(lambda b, node, g: g * node.outputs[0])
    hessian = run(regrad.hessian(model, "y", "x", batch_axis=0), {"x": X})["x.hessian"]
    np.testing.assert_allclose(hessian, np.exp(X)[:, :, None] * np.eye(3), rtol=1e-6)


def test_a_kernel_in_a_gradient_is_batched_for_a_jacobian():
    regrad.register_kernel("test.Op")(lambda x: x[::-1] * 2)
    regrad.register_gradient("test.Op")(lambda b, node, g: b.op["test.Op"](g))
    model = built(lambda b, x: b.op["test.Op"](x * x), x=X[0])
    model = regrad.grad(regrad.jacobian(model, "y", "x"), "x.jacobian", "x")
    results = run(model, {"x": X[0]})
    np.testing.assert_allclose(results["x.jacobian"], np.diag(4 * X[0])[::-1])
    np.testing.assert_allclose(results["x.grad"], [4, 4, 4])


def test_a_kernel_keeps_to_the_types_that_it_declares():
    regrad.register_kernel("test.Op", like=lambda b, x: x[:, 0])(lambda x: np.median(x, axis=1))
    model = built(lambda b, x: b.op["test.Op"](x), x=X)
    np.testing.assert_array_equal(run(model, {"x": X})["y"], np.median(X, axis=1))
    regrad.register_kernel("test.Op")(lambda x: x.astype(np.float64))
    with pytest.raises(regrad.Error, match=r"is float64.*float32.* is expected"):
        run(model, {"x": X})


def test_a_gradient_replaces_the_built_in_one():
    regrad.register_gradient("Round")(lambda b, node, g: g)
    model = regrad.grad(built(lambda b, x: b.op.Round(3 * x), x=X), "y", "x")
    results = run_onnxruntime(saved(model), {"x": X})
    np.testing.assert_array_equal(results["y"], np.round(3 * X))
    np.testing.assert_array_equal(results["x.grad"], np.full_like(X, 3))
    regrad.register_gradient("Round")(lambda b, node, g: g[:, 0:2])
    with pytest.raises(regrad.Error, match=r"Round node.*gives float32\[N, 2\] for input 0"):
        run(model, {"x": X})


def test_a_pattern_is_listed_counted_and_switched_like_any_other():
    kept = []

    @regrad.register_pattern("TestPattern", root="log")
    def log_of_exp(b, y):
        """Cancels log(exp(x))."""
        kept.append(y)
        (inner,) = y.operands
        return inner.operands[0] if inner.primitive == "exp" else None

    assert ("TestPattern", True, False, "Cancels log(exp(x)).") in regrad.patterns()
    feed = {"x": floats(1000)}
    model = built(lambda b, x: b.op.Log(b.op.Exp(x)), **feed)
    session = regrad.InferenceSession(model, threads=1)
    assert session.run(feed)["y"] == 1000
    assert session.report().patterns["TestPattern"] == 1
    off = regrad.InferenceSession(model, patterns=regrad.Patterns(disable=["TestPattern"]))
    assert off.run(feed)["y"] == np.inf
    with pytest.raises(regrad.Error, match="only during its call"):
        kept[0] + 1


@pytest.mark.parametrize(
    ("decorator", "message"),
    [
        (regrad.register_op("Swish"), "with its domain"),
        (regrad.register_op("ai.graphcore.Log1p"), "built in"),
        (regrad.register_gradient("Rond"), "did you mean.*'Round'"),
        (regrad.register_pattern("OpToIdentity", "add"), "built in"),
        (regrad.register_pattern("TestPattern", "sqroot"), "no primitive 'sqroot'"),
    ],
)
def test_a_wrong_registration_is_refused(decorator, message):
    with pytest.raises(regrad.Error, match=message):
        decorator(lambda *arguments: None)


def test_a_single_number_declared_as_a_weight_trains():
    b = regrad.Builder()
    b.output("y", b.input("x", "float32", ["N"]) * b.weight("k", np.array(1, np.float32)) + 2)
    trainer = regrad.TrainingSession(b.build().to_bytes(), "y", regrad.SGD(lr=0.5))
    trainer.step({"x": np.float32([3])})
    assert trainer.weights() == {"k": -0.5}
