"""The C# example and the C# in the docs, under Mono."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest

import regrad
from support.graphs import parse
from support.installed import Installed, run, write_small_model
from support.paths import ROOT

EXAMPLE = ROOT / "examples/csharp"
X = (np.arange(48, dtype=np.float32) ** 2 % 53 / 32 - 1).reshape(8, 6)
MAIN = """
using System;
using System.Linq;
using Regrad;
static class Program {
  static void Try(Action action) {
    try { action(); } catch (Exception e) { Console.WriteLine($"{e.GetType().Name}: {e.Message}"); }
  }
  static void Main() {
    float[] features = Enumerable.Range(0, 48).Select(i => i * i % 53 / 32f - 1).ToArray();
    long[] labels = { 0, 1, 2, 0, 1, 2, 0, 1 };
    var x = new Input("x", features, 8, 6);
    BODY
  }
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return Installed(tmp_path_factory.mktemp("prefix")).library


@pytest.fixture
def mono(tmp_path, library):
    """Runs the example, or with a `body`, those statements. Returns the lines that are printed."""
    write_small_model(tmp_path)

    def build_and_run(*arguments, body=None):
        main = EXAMPLE / "Train.cs"
        if body is not None:
            main = tmp_path / "Main.cs"
            main.write_text(MAIN.replace("BODY", body), "utf-8")
        flags = ["-warnaserror", "-nowarn:219", "-codepage:utf8", "-out:program.exe"]
        run(tmp_path, "mcs", *flags, EXAMPLE / "Regrad.cs", main)
        variables = {"LD_LIBRARY_PATH": library.parent, "LC_ALL": "C.UTF-8"}
        return run(tmp_path, "mono", "program.exe", *arguments, **variables).splitlines()

    return build_and_run


def test_the_example_trains_as_python_does(mono, tmp_path):
    source = (tmp_path / "model.onnx").rename(tmp_path / "modèle 模型.onnx")
    *steps, classes = mono(source.name, "🎮.onnx")
    python = regrad.TrainingSession(source, regrad.CrossEntropy("y"), regrad.AdamW(lr=0.02))
    losses = [
        f"{python.step({'x': X, 'target': np.arange(8) % 3})['loss']:.4f}" for _ in range(101)
    ]
    assert [line.split()[-1] for line in steps] == losses[::25]
    assert (tmp_path / "🎮.onnx").read_bytes() == python.model().to_bytes()
    assert classes == "classes 0 1 2 0 1 2 0 1"


def test_the_docs_predict_as_onnx_runtime_does(mono, tmp_path):
    (block,) = re.findall(r"```csharp\n(.*?)}\n```", (ROOT / "docs/c-and-cpp.md").read_text(), re.S)
    printed = mono(body=block + "foreach (float logit in logits) Console.WriteLine(logit); }")
    (y,) = onnxruntime.InferenceSession(str(tmp_path / "tuned.onnx")).run(None, {"x": X})
    np.testing.assert_allclose(np.float32(printed), y.ravel(), atol=1e-5)


def test_mistakes_are_exceptions(mono, tmp_path):
    onnx.save(parse("g (float[N, 6] x) => (int64[2] y) { y = Shape(x) }"), tmp_path / "shape.onnx")
    body = r"""
        Try(() => Model.Load("absent 模型.onnx"));
        Try(() => Model.Load("model.onnx\0.txt"));
        Try(() => new Input("x", features, 9, 6));
        var model = Model.Load(System.IO.File.ReadAllBytes("model.onnx"));
        Try(() => new Trainer(model, ("größe", "1")));
        var predictor = new Predictor(model);
        model.Dispose();
        Try(() => new Predictor(model));
        Try(() => predictor.Run("z", x));
        Try(() => predictor.Run("y", new Input("x", features, 6, 8)));
        Try(() => new Predictor(Model.Load("shape.onnx")).Run("y", x));
        Console.WriteLine(predictor.Run("y", x).Length);
        Console.WriteLine(predictor.Run("y", new Input("x", new float[0], 0, 6)).Length);
        predictor.Dispose();
        predictor.Dispose();
        Try(() => predictor.Run("y", x));
    """
    expected = [
        *("RegradException: .*absent 模型.onnx", "ArgumentException: .*NUL"),
        *("ArgumentException: 'x' has 48", "RegradException: .*größe", "ObjectDisposedException"),
        *("RegradException: .*'z'", "RegradException: .*'x'", "RegradException: 'y' is not"),
        *("24$", "0$", "ObjectDisposedException"),
    ]
    for line, pattern in zip(mono(body=body), expected, strict=True):
        assert re.match(pattern, line), line


def test_results_survive_the_garbage_collector(mono):
    body = """
        var predictor = new Predictor(Model.Load("model.onnx"));
        float[] first = predictor.Run("y", x);
        new System.Threading.Thread(() => {
          for (;; System.Threading.Thread.Sleep(1)) GC.Collect(0);
        }) { IsBackground = true }.Start();
        Console.WriteLine(Enumerable.Range(0, 20000).All(
            i => first.SequenceEqual(predictor.Run("y", new Input("x", features, 8, 6)))));
    """
    assert mono(body=body) == ["True"]
