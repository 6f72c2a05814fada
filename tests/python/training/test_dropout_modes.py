"""When a Dropout drops: in a step, in inference, and in the saved model."""

import numpy as np
import onnx
import pytest

import regrad
from support.graphs import parse, run_onnxruntime

X = np.ones((4, 200), np.float32)
CONSTANTS = {"w": np.ones(200, np.float32), "half": np.float32(0.5), "yes": True}


def model_of(nodes, inputs="", opset=17):
    graph = f"g (float[N, 200] x{inputs}) => (float[N, 200] y) {{ z = Mul(x, w) {nodes} }}"
    return parse(graph, opset, **{k: v for k, v in CONSTANTS.items() if k in graph})


def in_function():
    text = """<ir_version: 8, opset_import: ["": 17, "own": 1]>
      g (float[N, 200] x, bool on) => (float[N, 200] y) { z = Mul(x, w) y = own.Drop(z, on) }
      <domain: "own", opset_import: ["": 17]>
      Drop (a, mode) => (b) { r = Constant<value=float {0.5}>() b = Dropout(a, r, mode) }"""
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(CONSTANTS["w"], "w"))
    return model


# Each model, with the values of `on` that switch it off and on.
FED = {
    "mode": (model_of("y = Dropout(z, half, on)", ", bool on"), False, True),
    "negated": (model_of("n = Not(on) y = Dropout(z, half, n)", ", bool on"), True, False),
    "ratio": (model_of("y = Dropout(z, on, yes)", ", float on"), np.float32(0), np.float32(0.5)),
    "branch": (
        model_of(
            """y = If(on) <then_branch = a () => (float[] d) { d = Dropout(z, half, yes) },
                           else_branch = b () => (float[] e) { e = Identity(z) }>""",
            ", bool on",
        ),
        False,
        True,
    ),
    "function": (in_function(), False, True),
}


def trainer_of(model, **options):
    return regrad.TrainingSession(model, "y", regrad.SGD(0.0), anchors=["y"], **options)


def drops(results):
    share = np.mean(results["y"] == 0)
    assert share == 0 or 0.4 < share < 0.6
    return share > 0


def saved(trainer):
    return onnx.load_from_string(trainer.model().to_bytes())


@pytest.mark.parametrize("name", FED)
def test_a_fed_mode_is_obeyed_everywhere(name):
    model, off, on = FED[name]
    trainer = trainer_of(model)
    for value, expected in [(off, False), (on, True)]:
        feed = {"x": X, "on": np.array(value)}
        assert drops(trainer.step(feed)) == expected
        assert drops(trainer.run(feed)) == expected
        assert drops(run_onnxruntime(saved(trainer), feed)) == expected


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ("y = Dropout(z, half, yes)", 17),
        ("y = Dropout(z)", 17),
        ("y = Dropout<ratio=0.5>(z)", 11),
        ("y = Dropout<ratio=0.5>(z)", 6),
    ],
)
@pytest.mark.parametrize("dropout", [True, False])
def test_any_other_is_on_in_a_step_alone_unless_turned_off(dropout, nodes, opset):
    model = model_of(nodes, opset=opset)
    if opset < 7:
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("broadcast", 1))
    trainer = trainer_of(model, dropout=dropout)
    assert drops(trainer.step({"x": X})) == dropout
    assert not drops(trainer.run({"x": X}))
    assert not drops(regrad.InferenceSession(trainer.model()).run({"x": X}))
    # The saved model keeps its ratio, for later training.
    assert drops(trainer_of(trainer.model()).step({"x": X}))


@pytest.mark.parametrize("name", FED)
def test_turning_dropout_off_overrules_the_feed_and_spares_the_file(name):
    model, _, on = FED[name]
    trainer, feed = trainer_of(model, dropout=False), {"x": X, "on": np.array(on)}
    assert not drops(trainer.step(feed))
    assert drops(run_onnxruntime(saved(trainer), feed))
