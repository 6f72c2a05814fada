"""The Python package: what it takes, what it returns, and how it fails."""

import gc
import io
import os
import signal
import subprocess
import sys
import threading
import types
import weakref

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad

MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)


class OnlyDLPack:
    """Stands for another library's tensor."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def any_shape_model(op, dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (onnx.helper.make_tensor_value_info(name, code, None) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node(op, ["x"], ["y"])], "g", [x], [y])
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)


def initial_weights(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def cross_entropy(logits, labels):
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(labels)), labels])


@pytest.fixture
def trainer(classifier):
    return regrad.TrainingSession(classifier, regrad.CrossEntropy("y"), regrad.SGD(lr=0.5))


def test_import_needs_numpy_alone():
    result = python(
        "import sys, numpy; before = set(sys.modules); import regrad;"
        "print({m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert result.stdout.strip() == "{'regrad'}", result.stderr


def test_every_form_of_a_model_loads(classifier, tmp_path):
    path, contents = tmp_path / os.fsdecode(b"caf\xe9.onnx"), classifier.SerializeToString()
    regrad.load(classifier).save(path)
    for source in (path, str(path), contents, bytearray(contents), regrad.load(classifier)):
        assert onnx.load_from_string(regrad.load(source).to_bytes()) == classifier
        assert regrad.InferenceSession(source).get_inputs() == [("x", np.float32, ["N", 4])]


def test_a_model_describes_itself(classifier):
    model = regrad.load(classifier)
    assert model.outputs == [regrad.TensorInfo("y", "float32", ["N", 3])]
    assert [(w.name, w.shape) for w in model.weight_info()] == [("w", [4, 3]), ("b", [3])]
    assert list(model.weights()) == ["w", "b"]
    assert_array_equal(model.weights()["w"], initial_weights(classifier)["w"])
    assert (model.opsets(), model.op_counts()) == ({"": 17}, {"Add": 1, "MatMul": 1})
    assert model.unsupported_ops() == []
    assert regrad.load(any_shape_model("Neg", "f4")).inputs[0].shape is None


def test_names_that_are_not_utf8_pass_both_ways(parse_model):
    model = parse_model("g (float[1] QQQ) => (float[1] y) { y = Neg(QQQ) }")
    session = regrad.InferenceSession(model.SerializeToString().replace(b"QQQ", b"Q\xffQ"))
    assert session.run({session.get_inputs()[0].name: np.ones(1, np.float32)})["y"] == -1
    with pytest.raises(regrad.Error, match=r"Q\\xffQ"):
        session.run({})


@pytest.mark.parametrize(
    ("wrt", "name"), [("x", "x.grad"), (["x"], "x.grad"), ({"x": "force"}, "force")]
)
def test_grad_names_its_result(parse_model, wrt, name):
    model = parse_model("g (float[3, 4] x) => (float[3, 4] y) { y = Mul(x, x) }")
    results = regrad.InferenceSession(regrad.grad(model, of="y", wrt=wrt)).run({"x": MATRIX})
    assert list(results) == ["y", name]
    assert_array_equal(results[name], 2 * MATRIX)


def test_both_forms_of_run_keep_the_order_of_the_model(parse_model):
    model = parse_model(
        "g (float[3, 4] x) => (float[3, 4] z, float[3, 4] b)"
        "{ a = Neg(x) \n z = Add(a, a) \n b = Mul(a, a) }"
    )
    session, feed = regrad.InferenceSession(model, anchors=["a"]), {"x": MATRIX}
    assert list(session.run(feed)) == ["z", "b", "a"]
    assert_array_equal(session.run(None, feed), [-2 * MATRIX, MATRIX**2])
    assert_array_equal(session.run(["a", "z"], feed), [-MATRIX, -2 * MATRIX])


LAYOUTS = {
    "transposed": MATRIX.T,
    "reversed": MATRIX[::-1, ::2],
    "broadcast": np.broadcast_to(MATRIX[0], (2, 4)),
    "read-only": np.frombuffer(MATRIX.tobytes(), np.float32),
    "byte-swapped": MATRIX.astype(">f4"),
    "unaligned": np.frombuffer(b"\0" + MATRIX.tobytes(), np.float32, offset=1),
    "field": np.array([(1, 2.5), (3, 4.5)], "u1,f4")["f1"],
    "0-d": np.array(3, np.float32),
    "scalar": np.float32(3),
    "empty": MATRIX[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays_of_any_layout(layout):
    session, x = regrad.InferenceSession(any_shape_model("Neg", "f4")), LAYOUTS[layout]
    y = session.run(types.MappingProxyType({"x": x}))["y"]
    assert_array_equal(y, np.asarray(-x), strict=True)


@pytest.mark.parametrize("x", [MATRIX, MATRIX.T, MATRIX[::-1], MATRIX[:, 1:3], MATRIX[0, 0, ...]])
def test_dlpack_tensors(x):
    y = regrad.InferenceSession(any_shape_model("Neg", "f4")).run({"x": OnlyDLPack(x)})["y"]
    assert_array_equal(y, np.asarray(-x), strict=True)


@pytest.mark.parametrize("dtype", [*"?bhilqBHILQefd", ml_dtypes.bfloat16])
def test_types_pass_both_ways(dtype):
    session, x = regrad.InferenceSession(any_shape_model("Identity", dtype)), MATRIX.astype(dtype).T
    assert session.get_inputs()[0].dtype == dtype
    assert_array_equal(session.run({"x": x})["y"], x, strict=True)


def test_bfloat16_without_ml_dtypes_names_it(parse_model, monkeypatch):
    model = parse_model("g (float[3, 4] x) => (bfloat16[3, 4] y) { y = Cast<to=16>(x) }")
    session = regrad.InferenceSession(model)
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert session.get_outputs()[0].dtype == "bfloat16"
    with pytest.raises(regrad.Error, match="install ml_dtypes"):
        session.run({"x": MATRIX})


def test_the_caller_owns_results(parse_model):
    model = parse_model(
        "g (float[3, 4] x) => (float[3, 4] y, float[3, 4] twin, float[3, 4] k)"
        "{ y = Identity(x) \n twin = Identity(x) \n k = Identity(w) }",
        w=MATRIX,
    )
    session, x = regrad.InferenceSession(model), MATRIX.copy()
    first = session.run({"x": x})
    first["y"][:] = first["k"][:] = -1
    second = session.run({"x": x + 1})
    del session
    assert_array_equal([x, first["twin"], second["k"]], [MATRIX] * 3)
    assert_array_equal(first["y"], -1)


def test_patterns_and_report(classifier):
    table = {pattern.name: pattern for pattern in regrad.patterns()}
    assert table["CosGradOp"].mandatory
    assert not table["Slice2SliceSubsample"].enabled
    assert regrad.Patterns(enable="Slice2SliceSubsample").enabled("Slice2SliceSubsample")

    session = regrad.InferenceSession(classifier, patterns=regrad.Patterns("minimal"))
    session.run({"x": MATRIX})
    report = session.report()
    assert report.patterns
    assert all(table[name].mandatory for name in report.patterns)
    assert "matmul" in report.graph.lower()


def test_a_step_is_gradient_descent(classifier, labelled_rows):
    trainer = regrad.TrainingSession(
        classifier, regrad.CrossEntropy("y"), regrad.SGD(0.5), anchors=["h", regrad.Grad("y")]
    )
    (x, labels), (w, b) = labelled_rows.values(), initial_weights(classifier).values()
    odds = np.exp(x @ w + b)
    dy = (odds / odds.sum(axis=1, keepdims=True) - np.eye(3)[labels]) / len(x)

    assert_allclose(trainer.gradients(labelled_rows)["w"], x.T @ dy, atol=1e-6)
    results = trainer.step(labelled_rows)
    assert list(results) == ["loss", "h", regrad.Grad("y")]
    assert float(results["loss"]) == pytest.approx(cross_entropy(x @ w + b, labels), rel=1e-5)
    assert_allclose(results[regrad.Grad("y")], dy, atol=1e-7)
    assert_allclose(trainer.weights()["w"], w - 0.5 * x.T @ dy, atol=1e-6)


def test_losses_add_and_scale(classifier, labelled_rows):
    terms = [regrad.MSE("h", target="t") * 2, np.float32(0.5) * regrad.CrossEntropy("y")]
    trainer = regrad.TrainingSession(classifier, "y" + sum(terms))
    (x, labels), (w, b) = labelled_rows.values(), initial_weights(classifier).values()
    h, t = x @ w, x[:, 1:]
    want = np.mean(h + b) + 2 * np.mean((h - t) ** 2) + 0.5 * cross_entropy(h + b, labels)
    assert trainer.step(labelled_rows | {"t": t})["loss"] == pytest.approx(want, rel=1e-5)


def test_set_weights_run_and_save(trainer, tmp_path):
    weights = {"w": MATRIX.T, "b": np.zeros(3, np.float32)}
    trainer.set_weights(weights)
    trainer.save(tmp_path / "tuned.onnx")
    assert_array_equal(trainer.run({"x": MATRIX})["y"], MATRIX @ MATRIX.T)
    assert_array_equal(initial_weights(onnx.load(tmp_path / "tuned.onnx"))["w"], MATRIX.T)
    assert_array_equal(trainer.model().weights()["w"], MATRIX.T)


def test_lr_is_a_number_or_a_schedule(trainer, labelled_rows):
    assert trainer.lr == 0.5
    trainer.lr = lambda step: 1 / (step + 2)
    gc.collect()
    trainer.step(labelled_rows)
    assert trainer.lr == pytest.approx(1 / 3)

    trainer.lr, before = 0, trainer.weights()
    trainer.step(labelled_rows)
    assert_array_equal(trainer.weights()["w"], before["w"])


def test_what_a_schedule_raises_reaches_the_caller(trainer, labelled_rows):
    trainer.lr = lambda step: [0.1][step]
    trainer.step(labelled_rows)
    before = trainer.weights()
    with pytest.raises(IndexError):
        trainer.step(labelled_rows)
    assert_array_equal(trainer.weights()["w"], before["w"])


def test_a_schedule_that_holds_its_trainer_is_collected(classifier):
    trainer = regrad.TrainingSession(classifier, "y")
    trainer.lr = lambda step, held=trainer: 0.1
    alive = weakref.ref(trainer)
    del trainer
    gc.collect()
    assert alive() is None


def test_fit_on_a_file(trainer, labelled_rows, tmp_path, capsys):
    np.savez(tmp_path / "rows.npz", **labelled_rows)
    history = trainer.fit(tmp_path / "rows.npz", epochs=5, validation=labelled_rows)
    assert history[-1]["loss"] < history[0]["loss"]
    accuracy = np.mean(trainer.run(labelled_rows)["y"].argmax(axis=1) == labelled_rows["target"])
    assert history[-1]["val_accuracy"] == pytest.approx(accuracy)
    assert trainer.evaluate(str(tmp_path / "rows.npz"))["accuracy"] == pytest.approx(accuracy)

    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n"), printed.err.count("\r")) == ("", 5, 0)
    trainer.fit(labelled_rows, progress=False)
    assert capsys.readouterr().err == ""


def test_the_bar_is_live_on_a_terminal(trainer, labelled_rows, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    trainer.fit(labelled_rows, epochs=2)
    assert sys.stderr.getvalue().count("\r") > sys.stderr.getvalue().count("\n") == 2


def test_a_callback_sees_the_trainer_and_ends_fit(trainer, labelled_rows):
    seen = []

    def callback(progress):
        seen.append((progress, trainer.lr))
        return None if progress.batch < 3 else False

    trainer.fit(labelled_rows, epochs=9, batch_size=10, callback=callback)
    assert [(progress.rows, lr) for progress, lr in seen] == [(10, 0.5), (20, 0.5), (30, 0.5)]


def test_fit_lets_other_threads_run_and_ctrl_c_stops_it(trainer, labelled_rows):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            trainer.fit(labelled_rows, epochs=10**9, progress=False)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert np.isfinite(trainer.step(labelled_rows)["loss"])


def test_threads_share_a_trainer_with_a_schedule(trainer, labelled_rows):
    trainer.lr = lambda step: 1e-6 * step

    def work():
        for _ in range(200):
            trainer.step(labelled_rows)
            trainer.report()

    threads = [threading.Thread(target=work, daemon=True) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
        assert not thread.is_alive()
    assert trainer.lr == pytest.approx(600e-6)


def test_a_warning_comes_once_from_the_callers_line(parse_model, labelled_rows):
    model = parse_model(
        "g (float[N, 4] x) => (float[N, 3] y) { h = MatMul(x, w) \n y = Softmax(h) }", w=MATRIX.T
    )
    with pytest.warns(regrad.Warning, match="Softmax") as caught:
        trainer = regrad.TrainingSession(model, regrad.CrossEntropy("y"))
        trainer.step(labelled_rows)
        trainer.step(labelled_rows)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        (MATRIX, "must be a mapping"),
        (None, "must be a mapping"),
        ({0: MATRIX}, "each key"),
        ({"x": [[1.0] * 4]}, "'x' must be a NumPy array"),
        ({"x": b"1234"}, "'x' must be a NumPy array"),
        ({"x": MATRIX.astype(object)}, "'x' is an array of objects"),
        ({"x": MATRIX.astype(str)}, "'x' has type string"),
        ({"x": np.zeros(2, "M8[s]")}, "'x' is an array of datetime"),
        ({"x": np.zeros(2, ml_dtypes.int4)}, "'x' has type int4"),
        ({"x": OnlyDLPack(MATRIX.astype(">f4"))}, "'x' cannot be read through DLPack"),
        ({"x": MATRIX.astype(np.float64)}, "float64"),
        ({"x": MATRIX.T}, "'x'"),
        ({"z": MATRIX}, "'[xz]'"),
    ],
)
def test_bad_feeds(classifier, feed, message):
    with pytest.raises(regrad.Error, match=message):
        regrad.InferenceSession(classifier).run(feed)


BAD_CALLS = {
    "absent.onnx": lambda model: regrad.load("absent.onnx"),
    "must be a path, not": lambda model: regrad.load("a\0b"),
    "onnx.ModelProto, not GraphProto": lambda model: regrad.load(model.graph),
    "call regrad.load": lambda model: regrad.Model("model.onnx"),
    "wrt must be": lambda model: regrad.grad(model, "y", None),
    "threads must be an integer": lambda model: regrad.InferenceSession(model, threads=1.5),
    "threads must be between": lambda model: regrad.InferenceSession(model, threads=2**40),
    "regrad.Patterns": lambda model: regrad.InferenceSession(model, patterns="all"),
    "CosGradOp": lambda model: regrad.Patterns(disable=["CosGradOp"]),
    "a loss must be": lambda model: regrad.TrainingSession(model, regrad.MSE),
    "factor of a loss": lambda model: regrad.MSE("y") * regrad.MSE("y"),
    "optimizer must be": lambda model: regrad.TrainingSession(model, "y", regrad.SGD),
    "lr must be a number": lambda model: regrad.TrainingSession(model, "y", regrad.SGD("0.1")),
    "betas must be": lambda model: regrad.TrainingSession(model, "y", regrad.AdamW(betas=0.9)),
    "seed must be": lambda model: regrad.TrainingSession(model, "y", seed=-1),
    "absent.npz": lambda model: regrad.TrainingSession(model, "y").fit("absent.npz"),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_arguments(classifier, message):
    with pytest.raises(regrad.Error, match=message):
        BAD_CALLS[message](classifier)
