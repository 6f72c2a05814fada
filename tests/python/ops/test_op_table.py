"""Every case of the op tables against its oracle, and its gradients against finite differences."""

import numpy as np
import onnx.parser
import pytest
from onnx import TensorProto, helper, numpy_helper

import regrad
from support.container_cases import CONTAINER_PATTERNS, MAP_PATTERNS
from support.derivatives import assert_matches_differences
from support.graphs import assert_close
from support.op_case import case, fed, onnx_runtime, real
from support.op_gradients import SAVED, SMOOTH, assert_saved_gradients_match, has_fed_steps
from support.op_tables import CASES
from support.sessions import each_device, run

each_kind_of_axis = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def parse(text, opset=21):
    imports = f'"": {opset}, "local": 1, "ai.onnx.preview.training": 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")


def with_loss(row, dtype, dynamic=False):
    """The case's model, with a float64 "loss": a random weighing of its floating results."""
    model = row.model(dtype, dynamic)
    graph = model.graph
    random = np.random.default_rng(1)
    graph.initializer.append(numpy_helper.from_array(np.array(0.0), "zero"))
    terms = ["zero"]
    for name, result in zip(row.output_names, row.expected(), strict=True):
        if result.dtype.kind != "f":
            continue
        weights = np.asarray(random.normal(size=result.shape))
        graph.initializer.append(numpy_helper.from_array(weights, f"{name}_weights"))
        graph.node.extend(
            [
                helper.make_node("Cast", [name], [f"{name}_wide"], to=TensorProto.DOUBLE),
                helper.make_node("Mul", [f"{name}_wide", f"{name}_weights"], [f"{name}_weighed"]),
                helper.make_node("ReduceSum", [f"{name}_weighed"], [f"{name}_sum"], keepdims=0),
            ]
        )
        terms.append(f"{name}_sum")
    graph.node.append(helper.make_node("Sum", terms, ["loss"]))
    graph.output.append(helper.make_tensor_value_info("loss", TensorProto.DOUBLE, []))
    return model


def test_every_op_has_a_case():
    lowerings = {info.name for info in regrad.patterns() if info.name.startswith("Lower")}
    lowerings -= {name for name in lowerings if name.startswith("LowerDerivatives")}  # requests
    assert lowerings == {row.pattern for row in CASES} | CONTAINER_PATTERNS | MAP_PATTERNS


@each_device
@each_kind_of_axis
@pytest.mark.parametrize("row", CASES, ids=str)
def test_results(row, dynamic, device):
    results = run(row.model(dynamic=dynamic), row.feed(), device)
    for name, expected in zip(row.output_names, row.expected(), strict=True):
        assert_close(results[name], expected, 1e-5)


@pytest.mark.parametrize("row", SMOOTH, ids=str)
def test_gradients_match_finite_differences(row):
    model = with_loss(row, np.float64)
    assert_matches_differences(model, "loss", row.real_inputs, row.feed(np.float64))


@pytest.mark.parametrize("row", SMOOTH, ids=str)
def test_second_derivatives_match_finite_differences(row):
    first = row.real_inputs[0]
    model = regrad.grad(with_loss(row, np.float64), "loss", [first])
    assert_matches_differences(model, f"{first}.grad", row.real_inputs, row.feed(np.float64))


@pytest.mark.parametrize("row", SMOOTH, ids=str)
def test_forward_mode_and_jacobians_match_reverse_mode(row):
    model, feed = row.model(np.float64, dynamic=True), row.feed(np.float64)
    floating = [name for name, y in run(model, feed).items() if y.dtype.kind == "f"]
    random = np.random.default_rng(3)
    for of in floating[:1]:
        tangents = {f"{x}.tangent": random.normal(size=feed[x].shape) for x in row.real_inputs}
        both = regrad.jacobian(regrad.jvp(model, of, row.real_inputs), of, row.real_inputs)
        results = run(both, feed | tangents)
        seed = random.normal(size=results[of].shape).astype(results[of].dtype)
        # With static shapes, a Jacobian goes by columns where those are fewer.
        static = regrad.jacobian(row.model(np.float64), of, row.real_inputs)
        reverse = run(regrad.vjp(static, of, row.real_inputs), feed | {f"{of}.grad": seed})
        tolerance = max(1e-9, 4 * np.finfo(seed.dtype).resolution)
        along = 0
        for x in row.real_inputs:
            gradient, jacobian = reverse[f"{x}.grad"], results[f"{x}.jacobian"]
            assert_close(np.tensordot(seed, jacobian, seed.ndim), gradient, tolerance)
            assert_close(reverse[f"{x}.jacobian"], jacobian, tolerance)
            along += (gradient * tangents[f"{x}.tangent"]).sum()
        change = results[f"{of}.tangent"].astype(np.float64)
        assert (change * seed).sum() == pytest.approx(along, rel=tolerance, abs=tolerance)


@each_kind_of_axis
@pytest.mark.parametrize("row", SMOOTH, ids=str)
def test_float32_gradients_match_float64(row, dynamic):
    exact = regrad.grad(with_loss(row, np.float64), "loss", row.real_inputs)
    fast = regrad.grad(with_loss(row, np.float32, dynamic), "loss", row.real_inputs)
    expected = run(exact, row.feed(np.float64), "reference")
    results = run(fast, row.feed())
    for name in (f"{name}.grad" for name in row.real_inputs):
        assert_close(results[name], expected[name].astype(np.float32), 5e-5)


@pytest.mark.parametrize("row", SAVED, ids=str)
def test_saved_gradients_run_in_onnx_runtime(row):
    """tests/full/test_gradient_sweeps.py does the same with dynamic axes, at several sizes."""
    if has_fed_steps(row):
        with pytest.raises(regrad.Error, match=f"{row.op} node .* only from a feed"):
            assert_saved_gradients_match(row, row.model(), [])
    else:
        assert_saved_gradients_match(row, row.model(), [row.feed()])


@pytest.mark.parametrize(
    ("row", "mean", "deviation"),
    [
        (case("RandomUniform", shape=[100_000], low=1.0, high=4.0), 2.5, 0.75**0.5),
        (case("RandomNormal", shape=[100_000], mean=1.0, scale=2.0), 1, 2),
        (case("Bernoulli", fed(np.full(100_000, 0.2, np.float32))), 0.2, 0.4),
        (case("Dropout", fed(np.ones(100_000, np.float32)), 0.2, True), 1, 0.5),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_random_ops_have_their_distribution(row, mean, deviation):
    drawn = run(row.model(), row.feed())["y0"]
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), abs=0.02 * deviation)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (case("Sqrt", fed([4])), "input 0 .* is int64, but opset 21 allows only"),
        (case("Relu", fed([4]), opset=13), "is int64, but opset 13 allows only"),
        (case("Add", real(2), fed([1, 2])), "must have one type, but are float32 and int64"),
        (case("Add", real(2)), "input 1 is required"),
        (case("Add", real(2), real(3)), r"\[2\] and \[3\] do not broadcast"),
        (case("Relu", real(2), real(2)), "has 2 inputs, but takes at most 1"),
        (case("Relu", real(2), outputs=2), "has 2 outputs"),
        (case("Relu", real(2), alpha=1.0), "no attribute 'alpha'"),
        (case("Elu", real(2), alpha=1), "'alpha' must be float, not int"),
        (case("Concat", real(2)), "'axis' is required"),
        (case("Squeeze", real(1), axes=[0]), "opset 21 has no attribute 'axes'"),
        (case("Softmax", real(2), axis=3), "axis 3 is out of range"),
        (case("Gelu", real(2), approximate="fast"), "must be one of 'none', 'tanh'"),
        (case("Cast", real(2), to=TensorProto.BFLOAT16, opset=12), "opset 12 allows only"),
        (case("Cast", real(2), to=TensorProto.STRING, opset=7), "opset 7 allows only"),
        (case("Cast", real(2), to=TensorProto.COMPLEX64), "complex64, but opset 21 allows only"),
        (case("Cast", real(2), to=99), "99, which is no element type"),
        (case("Reshape", real(6), [-1, -1]), "more than one -1"),
        (case("Reshape", real(6), [4, -1]), "cannot reshape"),
        (case("Slice", real(6), [0], [3], [0], [0]), "step must not be 0"),
        (case("Split", real(6), [2, 2], outputs=2), "do not add up"),
        (case("Gather", real(3), fed([3])), "index 3 is out of range"),
        (case("GatherND", real(3, 3), fed([[0, 3]])), "index 3 is out of range"),
        (case("TopK", real(3), [4], outputs=2), "cannot take 4 of the 3 elements"),
        (case("Conv", real(1, 2, 3), real(1, 2, 5)), "does not fit"),
        (case("Conv", real(1, 2, 3), real(1, 2, 1), strides=[0]), "strides must be"),
        (case("Resize", real(3), None, np.float32([-1])), "scale -1 is not positive"),
        (case("Einsum", real(2, 3), equation="ijk"), "does not fit an input of 2 axes"),
        (case("SoftmaxCrossEntropyLoss", real(1, 3), fed([3])), "label 3 is out of range"),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_an_invalid_node_is_named_with_its_fault(row, message):
    with pytest.raises(regrad.Error, match=f"{row.op} node with output 'y0': .*{message}"):
        run(row.model(), row.feed())


def test_unsupported_ops_are_listed_together():
    text = "g (float[2] x) => (float[2] y) { a = local.Odd(x) \n b = Gelu(a) \n y = Nonesuch(b) }"
    with pytest.raises(regrad.Error, match=r"Gelu \(in opset 17.*from 20.*Nonesuch.*local\.Odd"):
        regrad.InferenceSession(parse(text, opset=17))


def test_a_newer_opset_runs_with_a_warning():
    with pytest.warns(regrad.Warning, match="opset 99"):
        results = run(parse("g (float x) => (float y) { y = Neg(x) }", 99), {"x": np.float32(2)})
    assert results["y"] == -2


def test_functions_are_inlined():
    model = parse("""
        g (float[N] x) => (float[N] y) {
            h = local.Twice <slope = 0.5> (x)
            y = local.Twice(h)
        }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Twice <slope: float = 0.25> (a) => (c) {
            b = local.Leak <leak: float = @slope> (a)
            c = Add(b, a)
        }
        <domain: "local", opset_import: ["": 21]>
        Leak <leak> (a) => (b) { b = LeakyRelu <alpha: float = @leak> (a) }
    """)
    results = run(regrad.grad(model, "y", ["x"]), {"x": np.float32([-1, 1])})
    np.testing.assert_array_equal(results["y"], [-1.875, 4])
    np.testing.assert_array_equal(results["x.grad"], [1.875, 4])


@pytest.mark.parametrize(("rows", "slope"), [(1, 0), (2, 6)])
def test_only_the_branch_that_a_shape_picks_has_a_gradient(rows, slope):
    model = parse("""
        g (float[N] x) => (float[N] y) <float w = {3}, int64 one = {1}> {
            n = Size(x)
            single = Equal(n, one)
            y = If(single) <then_branch = yes () => (float[N] a) { a = Neg(x) },
                            else_branch = no () => (float[N] b) { b = Mul(x, w) }>
        }""")
    feed = {"x": np.full(rows, 3, np.float32)}
    results = run(regrad.grad(model, "y", ["w"]), feed)
    assert_close(results["y"], onnx_runtime(model, feed)[0], 0)
    assert results["w.grad"] == slope


def test_a_gradient_node_differentiates_at_its_own_inputs():
    model = parse("""
        g (float a, float b, float c) => (float da, float db) {
            aa = Mul(a, a)
            y = Mul(aa, b)
            da, db = ai.onnx.preview.training.Gradient <xs = ["a", "b"], y = "y"> (c, c)
        }""")
    results = run(model, {"a": np.float32(1), "b": np.float32(2), "c": np.float32(5)})
    assert (results["da"], results["db"]) == (50, 25)
