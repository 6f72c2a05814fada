"""The Python package: its import, models, names, warnings and bad arguments."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.graphs import MATRIX, any_shape_model, initial_weights, parse


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)


def test_import_needs_numpy_alone():
    result = python(
        "import sys, numpy; before = set(sys.modules); import regrad;"
        "print({m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert result.stdout.strip() == "{'regrad'}", result.stderr


def test_regrad_torch_says_what_to_install():
    result = python("import sys, regrad; sys.modules['torch'] = None; regrad.torch.Module")
    assert "regrad.torch needs PyTorch: pip install torch" in result.stderr.splitlines()[-1]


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


def test_names_that_are_not_utf8_pass_both_ways():
    model = parse("g (float[1] QQQ) => (float[1] y) { y = Neg(QQQ) }")
    session = regrad.InferenceSession(model.SerializeToString().replace(b"QQQ", b"Q\xffQ"))
    assert session.run({session.get_inputs()[0].name: np.ones(1, np.float32)})["y"] == -1
    with pytest.raises(regrad.Error, match=r"Q\\xffQ"):
        session.run({})


@pytest.mark.parametrize(
    ("wrt", "name"), [("x", "x.grad"), (["x"], "x.grad"), ({"x": "force"}, "force")]
)
def test_grad_names_its_result(wrt, name):
    model = parse("g (float[3, 4] x) => (float[3, 4] y) { y = Mul(x, x) }")
    results = regrad.InferenceSession(regrad.grad(model, of="y", wrt=wrt)).run({"x": MATRIX})
    assert list(results) == ["y", name]
    assert_array_equal(results[name], 2 * MATRIX)


def test_both_forms_of_run_keep_the_order_of_the_model():
    model = parse(
        "g (float[3, 4] x) => (float[3, 4] z, float[3, 4] b)"
        "{ a = Neg(x) \n z = Add(a, a) \n b = Mul(a, a) }"
    )
    session, feed = regrad.InferenceSession(model, anchors=["a"]), {"x": MATRIX}
    assert list(session.run(feed)) == ["z", "b", "a"]
    assert_array_equal(session.run(None, feed), [-2 * MATRIX, MATRIX**2])
    assert_array_equal(session.run(["a", "z"], feed), [-MATRIX, -2 * MATRIX])


def test_a_warning_comes_once_from_the_callers_line(labelled_rows):
    model = parse(
        "g (float[N, 4] x) => (float[N, 3] y) { h = MatMul(x, w) \n y = Softmax(h) }", w=MATRIX.T
    )
    with pytest.warns(regrad.Warning, match="Softmax") as caught:
        trainer = regrad.TrainingSession(model, regrad.CrossEntropy("y"))
        trainer.step(labelled_rows)
        trainer.step(labelled_rows)
    assert [warning.filename for warning in caught] == [__file__]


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
