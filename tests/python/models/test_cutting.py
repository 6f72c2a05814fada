"""Models that are cut down to some of their tensors."""

import numpy as np
import onnx
import pytest

import regrad
from support.graphs import assert_all_close, normal, parse, parse_importing, run_onnxruntime
from support.sessions import run

X, W = normal(5, 4), normal(4, 3)


def two_heads():
    return parse(
        """g (float[N, 4] x, float[N, 3] other, bool flag) => (float[N, 2] y, float[N, 3] z) {
           a = MatMul(x, w) hidden = Tanh(a) best = ArgMax<axis = 1>(hidden) y = MatMul(hidden, v)
           z = If(flag) <then_branch = t () => (float[N, 3] r) { r = Mul(a, gain) },
                         else_branch = f () => (float[N, 3] r) { r = Neg(other) }> }""",
        w=W,
        v=normal(3, 2),
        gain=normal(3),
    )


def saved(model):
    proto = onnx.load_from_string(model.to_bytes())
    onnx.checker.check_model(proto, full_check=True)
    return proto


def test_what_the_tensors_do_not_need_is_dropped():
    cut = regrad.load(two_heads()).with_outputs(["hidden", "best"])
    assert cut.outputs == [("hidden", np.float32, ["N", 3]), ("best", np.int64, ["N", 1])]
    assert [info.name for info in cut.inputs] == ["x"]
    assert [tensor.name for tensor in saved(cut).graph.initializer] == ["w"]
    assert cut.op_counts() == {"MatMul": 1, "Tanh": 1, "ArgMax": 1}
    expected = {"hidden": np.tanh(X @ W), "best": (X @ W).argmax(1)[:, None]}
    assert_all_close(run_onnxruntime(saved(cut), {"x": X}), expected)


def test_what_a_subgraph_reads_stays():
    cut = regrad.load(two_heads()).with_outputs(["z"])
    assert list(cut.weights()) == ["w", "gain"]
    feed = {"x": X, "other": normal(5, 3), "flag": np.array(True)}
    assert_all_close(run_onnxruntime(saved(cut), feed), {"z": X @ W * normal(3)})


def test_an_unsupported_op_can_be_cut_away():
    graph = "g (float[N, 4] x) => (float[N, 3] y) { a = MatMul(x, w) y = strange.Op(a) }"
    cut = regrad.load(parse_importing(["strange"], graph, w=W)).with_outputs("a")
    assert_all_close(run(cut, x=X), {"a": X @ W})


def test_a_tensor_inside_a_function():
    graph = """g (float[N, 4] x) => (float[N, 3] y) { y = local.Layer(x, w) }
        <domain: "local", opset_import: ["": 17]>
        Layer (a, m) => (b) { c = MatMul(a, m) b = Tanh(c) }"""
    cut = regrad.load(parse_importing(["local"], graph, w=W)).with_outputs(["y/c"])
    assert_all_close(run_onnxruntime(saved(cut), {"x": X}), {"y/c": X @ W})


def test_a_derivative_can_be_kept_alone():
    b = regrad.Builder()
    x = b.input("x", "float32", ["N", 4])
    b.output("y", x * x)
    b.output("slope", b.grad(b["y"], x)[0])
    cut = b.build().with_outputs(["slope"])
    assert_all_close(run_onnxruntime(saved(cut), {"x": X}), {"slope": 2 * X})


@pytest.mark.filterwarnings("ignore:.*(the classes|no loss)")
def test_classes_and_loss_go_with_their_tensor():
    trainer = regrad.TrainingSession(regrad.load(two_heads()).with_outputs(["y"]), threads=1)
    trainer.fit({"x": X, "target": np.array(["cat", "dog", "cat", "dog", "cat"])})
    model = trainer.model()
    assert model.with_outputs(["hidden", "y"]).metadata() == model.metadata()
    assert "label" in regrad.predict(model.with_outputs(["hidden", "y"]), {"x": X})
    assert list(regrad.predict(model.with_outputs(["hidden"]), {"x": X})) == ["hidden"]
    assert "cat" not in str(model.with_outputs(["hidden"]).metadata())


@pytest.mark.parametrize(
    ("tensors", "message"),
    [([], "at least one"), (["hiden"], "no such tensor.*'hidden'"), (["y", "y"], "'y' twice")],
)
def test_bad_names(tensors, message):
    with pytest.raises(regrad.Error, match=message):
        regrad.load(two_heads()).with_outputs(tensors)
