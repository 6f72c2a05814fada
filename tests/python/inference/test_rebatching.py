"""Exports that are fixed at a batch of 1 run and train on larger batches."""

import numpy as np
import onnx
import pytest

import regrad
from support.graphs import assert_all_close, floats, normal, parse, run_onnxruntime

CONSTANTS = {
    "filter": normal(4, 2, 3, 3, scale=0.3),
    "flat": [1, 64],
    "head": normal(64, 3, scale=0.2),
    "rows": [12, 6],
    "square": normal(6, 6, scale=0.4),
    "heads": [2, 6, 6],
    "thirds": [1, 24, 3],
    "recurrent": normal(1, 12, 3),
    "incoming": normal(1, 12, 6),
    "steps": [12, 1, 6],
    "last": [1, 3],
    "grid": np.float32(0.125),
    "four": normal(4),
    "ones": np.ones(4, np.float32),
    "zeros": np.zeros(4, np.float32),
}
# Each makes y[1, 3] from x[1, 2, 6, 6], by way of h.
MODELS = {
    "convolution": "c = Conv(x, filter) h = Relu(c) f = Reshape(h, flat) y = MatMul(f, head)",
    "attention": """r = Reshape(x, rows) p = MatMul(r, square) h = Reshape(p, heads)
        t = Transpose<perm=[0, 2, 1]>(h) s = MatMul(h, t) w = Softmax(s) a = MatMul(w, h)
        b = Reshape(a, thirds) y = ReduceMean<axes=[1], keepdims=0>(b)""",
    "lstm": """h = Reshape(x, steps) all, l = LSTM<hidden_size=3>(h, incoming, recurrent)
        y = Reshape(l, last)""",
    "quantised": """c = Conv(x, filter) q = QuantizeLinear(c, grid) h = DequantizeLinear(q, grid)
        f = Reshape(h, flat) y = MatMul(f, head)""",
}
X, TARGET = normal(8, 2, 6, 6), np.arange(8) % 3


def model_of(nodes, batch=1):
    used = {name: value for name, value in CONSTANTS.items() if f" {name}" in nodes}
    return parse(f"g (float[{batch}, 2, 6, 6] x) => (float[{batch}, 3] y) {{ {nodes} }}", **used)


def trainer_of(model, **options):
    return regrad.TrainingSession(model, regrad.CrossEntropy("y"), regrad.SGD(0.1), **options)


@pytest.mark.parametrize("name", MODELS)
def test_a_batch_equals_single_runs(name, tmp_path):
    model = model_of(MODELS[name])
    singles = [{"x": X[i : i + 1], "target": TARGET[i : i + 1]} for i in range(8)]
    y = np.concatenate([run_onnxruntime(model, {"x": feed["x"]})["y"] for feed in singles])
    assert_all_close(regrad.InferenceSession(model).run({"x": X}), {"y": y})

    anchors = [regrad.Grad("x"), regrad.Grad("h")]
    trainer = trainer_of(model, anchors=anchors)
    assert_all_close(trainer.run({"x": X}), {"y": y})
    each = [trainer.gradients(feed) for feed in singles]
    want = {key: np.mean([own[key] for own in each], 0) for key in each[0]}
    assert_all_close(trainer.gradients({"x": X, "target": TARGET}), want)

    alone = trainer_of(model, anchors=anchors).step(singles[5])
    together = trainer.step({"x": X, "target": TARGET})
    for key in anchors:
        assert_all_close({key: 8 * together[key][5].ravel()}, {key: alone[key].ravel()})

    trainer.fit({"x": X, "target": TARGET}, batch_size=3, progress=False)
    trainer.save(tmp_path / "tuned.onnx")
    assert onnx.load(tmp_path / "tuned.onnx").graph.input == model.graph.input


def test_batch_normalisation_in_training_uses_the_whole_batch():
    nodes = """c = Conv(x, filter)
        n, m, v = BatchNormalization<training_mode=1>(c, four, four, zeros, ones)
        f = {} y = MatMul(f, head)"""
    fixed = trainer_of(model_of(nodes.format("Reshape(n, flat)")))
    free = trainer_of(model_of(nodes.format("Flatten(n)"), "N"))
    for trainer in (fixed, free):
        trainer.step({"x": X, "target": TARGET})
    assert_all_close(fixed.weights(), free.weights())
    assert_all_close(fixed.run({"x": X}), free.run({"x": X}))


def test_a_branch_on_one_sample_is_refused():
    model = parse(
        """g (float[1] x) => (float[1] y) {
          up = Greater(x, zero)
          y = If(up) <then_branch = a () => (float[1] p) { p = Exp(x) },
                      else_branch = b () => (float[1] q) { q = Neg(x) }>
        }""",
        zero=np.float32(0),
    )
    with pytest.raises(regrad.Error, match="exported for a batch of 1 cannot be given 2"):
        regrad.InferenceSession(model).run({"x": floats(1, -1)})


def recurrent(shape, nodes):
    graph = f"g (float{shape} x) => (float[] y) {{ {nodes} }}"
    constants = {"w": normal(1, 8, 3), "r": normal(1, 8, 2), "first": [0], "one": [1, -1, 3]}
    return parse(graph, **{name: v for name, v in constants.items() if f" {name}" in nodes})


STEP = " y = LSTM<hidden_size=2>(s, w, r)"


@pytest.mark.parametrize(
    ("shape", "nodes", "size"),
    [
        ("[1, N, 3]", "s = Identity(x)" + STEP, (5, 2, 3)),
        ("[1, 1, 3]", "s = Tanh(x)" + STEP, (5, 1, 3)),
        ("[1, 4, 3]", "s = Reshape(x, one)" + STEP, (5, 4, 3)),
        ("[1, batch_size, 3]", "y = Softmax<axis=0>(x)", (5, 2, 3)),
        (
            "[1, 3]",
            """s = Squeeze(x, first) y = Scan<num_scan_inputs=1,
              body=b (float[3] h, float[3] a) => (float[3] c) { c = Add(h, a) }>(s, x)""",
            (5, 3),
        ),
    ],
)
def test_time_steps_are_not_taken_for_a_batch(shape, nodes, size):
    session = regrad.InferenceSession(recurrent(shape, nodes))
    session.run({"x": normal(1, *size[1:])})
    with pytest.raises(regrad.Error, match="is not its batch"):
        session.run({"x": normal(*size)})


@pytest.mark.parametrize(
    ("shape", "nodes", "size"),
    [
        ("[1, 3]", "s = Unsqueeze(x, first)" + STEP, (5, 3)),
        ("[1, 1, 3]", "s = Transpose<perm=[1, 0, 2]>(x)" + STEP, (5, 1, 3)),
    ],
)
def test_a_batch_of_single_time_steps_runs(shape, nodes, size):
    model, x = recurrent(shape, nodes), normal(*size)
    want = np.concatenate([run_onnxruntime(model, {"x": row[None]})["y"] for row in x])
    assert_all_close(regrad.InferenceSession(model).run({"x": x}), {"y": want})


@pytest.mark.parametrize("steps", [5, "T"])
def test_fit_neither_shuffles_nor_cuts_time(steps):
    model = recurrent(f"[{steps}, N, 3]", "s = Tanh(x)" + STEP)
    data = {"x": normal(5, 4, 3), "target": normal(5, 1, 4, 2)}
    trainer = regrad.TrainingSession(model, regrad.MSE("y"), regrad.SGD(0.0))
    for options in ({}, {"shuffle": False, "batch_size": 2}):
        with pytest.raises(regrad.Error, match="holds the time steps of LSTM"):
            trainer.fit(data, progress=False, **options)
    want = np.mean((run_onnxruntime(model, {"x": data["x"]})["y"] - data["target"]) ** 2)
    assert trainer.fit([data], progress=False)[0]["loss"] == pytest.approx(want)
    assert trainer.fit(data, shuffle=False, progress=False)[0]["loss"] == pytest.approx(want)
