"""Loops that stay loops. With a few fixed trips a loop is unrolled, and is then their oracle."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support import loop_models as loops
from support.graphs import assert_all_close, floats, normal, parse, run_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore:the gradient for '.*' is zero")
ALL = [*loops.BODIES, *loops.UNSTEADY]

DERIVATIVES = {
    "grad": lambda model: regrad.grad(model, "y", ["x", "h0", "w"]),
    "third": lambda model: regrad.grad(
        regrad.grad(regrad.grad(model, "y", ["h0"]), "h0.grad", ["w"]), "w.grad", ["x"]
    ),
    "rows": lambda model: regrad.jacobian(model, "y", ["x"]),
    "columns": lambda model: regrad.jacobian(model, "all", ["h0"]),
}


def counted(trips, batch=2):
    return loops.feed(trips, batch) | {"n": np.array(trips)}


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", [name for name in ALL if "derivative" not in name])
def test_one_session_takes_any_count(name, device):
    model = loops.model(name)
    session = regrad.InferenceSession(model, device=device)
    for trips, batch in [(3, 2), (40, 2), (1, 2), (2, 5), (3, 2)]:
        feed = counted(trips, batch)
        assert_all_close(session.run(feed), run_onnxruntime(model, feed), 1e-4)


@pytest.mark.parametrize("kind", DERIVATIVES)
@pytest.mark.parametrize("name", ALL)
def test_derivatives_are_those_of_the_unrolled_loop(name, kind):
    want = regrad.InferenceSession(DERIVATIVES[kind](loops.model(name, 5))).run(loops.feed(5))
    derivative = DERIVATIVES[kind](loops.model(name))
    assert_all_close(regrad.InferenceSession(derivative).run(counted(5)), want, 1e-4)


@pytest.mark.parametrize("name", loops.BODIES)
def test_a_saved_gradient_has_loops(tmp_path, name):
    derivative = DERIVATIVES["grad"](loops.model(name))
    derivative.save(tmp_path / "saved.onnx")
    session = regrad.InferenceSession(derivative)
    for trips in (1, 6):
        want = session.run(counted(trips))
        assert_all_close(run_onnxruntime(tmp_path / "saved.onnx", counted(trips)), want, 1e-4)


@pytest.mark.filterwarnings("error:.*the square of the batch")
@pytest.mark.parametrize("name", ["two rows and an invariant", "a loop in a loop", "a list"])
def test_a_jacobian_for_each_sample_goes_through_the_loop(name):
    each = regrad.jacobian(loops.model(name), "y", ["w"], batch_axis=0)
    whole = regrad.jacobian(loops.model(name, 4), "y", ["w"])
    got = regrad.InferenceSession(each).run(counted(4, batch=7))
    assert_all_close(got, regrad.InferenceSession(whole).run(loops.feed(4, batch=7)), 1e-4)


def test_samples_that_a_loop_mixes_are_refused():
    model = parse(
        """g (float[B, 3] x, int64 n) => (float[B, 3] y) {
          y = Loop(n, yes, x) <body = b (int64 i, bool go, float[B, 3] h)
            => (bool on, float[B, 3] v) {
              on = Identity(go) m = ReduceMean<axes=[0]>(h) u = MatMul(m, w) v = Add(h, u) }> }""",
        yes=True,
        w=normal(3, 3),
    )
    with pytest.raises(regrad.Error, match="samples are not independent"):
        session = regrad.InferenceSession(regrad.jacobian(model, "y", ["w"], batch_axis=0))
        session.run({"x": normal(4, 3), "n": np.array(3)})


def test_the_way_back_repeats_no_product():
    model = regrad.grad(loops.model("rows by number"), "y", ["w"])
    session = regrad.InferenceSession(model, profile=True)
    session.run(counted(30))
    assert sum(kernel.multiply_adds for kernel in session.report().kernels) == 3 * 30 * 2 * 3 * 3


def test_a_condition_on_data_has_the_gradient_of_the_trips_taken():
    results = regrad.InferenceSession(DERIVATIVES["grad"](loops.model("a condition on data")))
    got = results.run(counted(9))
    assert 1 < len(got["all"]) < 9
    plain = DERIVATIVES["grad"](loops.model("rows by number", len(got["all"])))
    assert_all_close(got, regrad.InferenceSession(plain).run(loops.feed(9)))


def test_no_trips_compute_nothing_of_the_body():
    session = regrad.InferenceSession(DERIVATIVES["grad"](loops.model("two rows and an invariant")))
    session.run(counted(3))
    results = session.run(counted(0) | {"x": normal(0, 2, 3)})
    assert_array_equal(results["h0.grad"], np.ones((2, 3)))
    assert results["all"].shape == (0, 2, 3)


@pytest.mark.parametrize("name", [name for name in ALL if name != "a state that grows"])
def test_the_graph_does_not_grow_with_the_trips(name):
    session = regrad.InferenceSession(DERIVATIVES["grad"](loops.model(name)))
    lines = []
    for trips in (20, 60):
        session.run(counted(trips))
        lines.append(session.report().graph.count("\n"))
    assert lines[0] == lines[1]


def counting_loop(inputs, condition):
    return parse(
        f"""g (int64 n, float x) => (float y, float[] all) {{
          y, all = Loop({inputs}, x) <body = b (int64 i, bool go, float s)
                                      => (bool more, float t, float seen) {{
            t = Add(s, one) seen = Mul(s, x) more = {condition} }}> }}""",
        yes=True,
        one=np.float32(1),
        zero=np.float32(0),
    )


@pytest.mark.parametrize(
    ("inputs", "condition", "trips"),
    [
        ('n, ""', "Not(go)", 300_000),
        ("n, yes", "Identity(go)", 300_000),
        ('"", yes', "Less(i, n)", 300_001),
        ("n, yes", "Less(t, zero)", 280_000),
    ],
)
def test_very_many_trips(inputs, condition, trips):
    model = regrad.grad(counting_loop(inputs, condition), "y", ["x"])
    results = regrad.InferenceSession(model).run(
        {"n": np.array(300_000), "x": np.float32(-280_000)}
    )
    assert (results["y"], results["x.grad"], len(results["all"])) == (trips - 280_000, 1, trips)


def test_a_loop_that_cannot_end_is_refused():
    with pytest.raises(regrad.Error, match="condition never turns false"):
        regrad.InferenceSession(counting_loop('"", yes', "Identity(go)"))


def test_an_error_in_a_trip_names_its_node():
    session = regrad.InferenceSession(loops.model("rows by number"))
    with pytest.raises(regrad.Error, match=r"Gather node .*index 4 is out of range"):
        session.run(loops.feed(3) | {"n": np.array(9)})


def test_a_list_that_a_loop_fills_is_a_sequence_like_any():
    model = loops.model("a list")
    model.graph.node.append(onnx.helper.make_node("SequenceAt", ["whole", "one"], ["second"]))
    model.graph.node.append(
        onnx.helper.make_node("ConcatFromSequence", ["whole"], ["flat"], axis=-1)
    )
    for name in ("second", "flat"):
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, 1, None))
    model.graph.output.append(onnx.helper.make_tensor_sequence_value_info("whole", 1, None))
    got, want = regrad.InferenceSession(model).run(counted(4)), run_onnxruntime(model, counted(4))
    assert_allclose(got.pop("whole"), want.pop("whole"), atol=1e-6)
    assert_all_close(got, want)


WIDE = """g (float[B, 256] h0, int64 n) => (float[B, 256] y) {
    y = Loop(n, yes, h0) <body = b (int64 i, bool go, float[B, 256] h)
      => (bool on, float[B, 256] v) {
      on = Identity(go) s = Sin(h) u = Mul(s, w) v = Add(h, u) }> }"""


def test_memory_limit_checkpoints_along_the_trips():
    model = parse(WIDE, yes=True, w=normal(256, scale=0.001))
    feed = {"h0": normal(4, 256), "n": np.array(1003)}
    free = regrad.TrainingSession(model, "y")
    limited = regrad.TrainingSession(model, "y", memory_limit=400_000)
    assert_array_equal(limited.gradients(feed)["w"], free.gradients(feed)["w"])
    assert limited.report().arena_bytes <= 400_000 < 1003 * 4096 <= free.report().arena_bytes


def test_inference_keeps_no_history():
    session = regrad.InferenceSession(parse(WIDE, yes=True, w=normal(256, scale=0.001)))
    session.run({"h0": normal(4, 256), "n": np.array(1000)})
    assert session.report().arena_bytes < 10 * 4096


def test_mixed_precision_reaches_the_body():
    model, feed = loops.model("rows by number"), counted(4)
    exact, rounded = (
        regrad.TrainingSession(model, "y", precision=precision).gradients(feed)["w"]
        for precision in ("float32", "bfloat16")
    )
    assert 1e-4 < np.abs(rounded - exact).max() / np.abs(exact).max() < 0.05


def test_a_model_exported_for_one_sample_takes_a_batch():
    model = parse(
        """g (float[1, 3] x, int64 n) => (float[1, 3] y) {
          y = Loop(n, yes, x) <body = b (int64 i, bool go, float[1, 3] h)
            => (bool on, float[1, 3] v) { on = Less(i, two) u = MatMul(h, w) v = Sin(u) }> }""",
        yes=True,
        two=np.int64(2),
        w=normal(3, 3),
    )
    session, x = regrad.InferenceSession(regrad.grad(model, "y", ["x"])), normal(4, 3)
    each = [session.run({"x": row[None], "n": np.array(9)}) for row in x]
    want = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
    assert_all_close(session.run({"x": x, "n": np.array(9)}), want)


# The gradient of y for x is the product of the numbers drawn.
NOISY = """g (float[500] x, int64 n) => (float[500] y, float[T, 500] all) {{
    y, all = Loop(n, yes, x) <body = b (int64 i, bool go, float[500] h)
        => (bool on, float[500] v, float[500] r) {{
      r = RandomUniform<shape=[500], low=0.5, high=1.5>() v = Mul(h, r) {} }}> }}"""


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    "condition", ["on = Identity(go)", "top = ReduceMax<keepdims=0>(v) on = Less(top, limit)"]
)
def test_the_way_back_sees_the_numbers_that_were_drawn(tmp_path, condition, saved):
    model = regrad.grad(parse(NOISY.format(condition), yes=True, limit=np.float32(9)), "y", ["x"])
    feed = {"x": np.repeat(floats(1), 500), "n": np.array(40)}
    if saved:
        model.save(tmp_path / "saved.onnx")
        results = run_onnxruntime(tmp_path / "saved.onnx", feed)
    else:
        results = regrad.InferenceSession(model).run(feed)
    draws = results["all"]
    assert_allclose(results["y"], draws.prod(0), 1e-5)
    assert_allclose(results["x.grad"], draws.prod(0), 1e-5)
    assert len(draws) == 40 if "Identity" in condition else results["y"].max() >= 9
    assert_allclose(np.histogram(draws, 4, (0.5, 1.5))[0] / draws.size, 0.25, atol=0.04)
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 0.25
