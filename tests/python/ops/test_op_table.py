"""Every case of the op tables against its oracle, and its gradients against finite differences."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import regrad
from support.container_cases import CONTAINER_PATTERNS, MAP_PATTERNS
from support.derivatives import assert_matches_differences
from support.graphs import assert_close
from support.op_gradients import SAVED, SMOOTH, assert_saved_gradients_match, has_fed_steps
from support.op_tables import CASES
from support.sessions import each_device, run

each_kind_of_axis = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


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
