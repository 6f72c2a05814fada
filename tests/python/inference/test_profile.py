"""Timing a session's kernels, and drawing its graph."""

import json
import subprocess

import numpy as np
import onnx
import pytest

import regrad
from support.graphs import parse

NASTY = 'a"]; evil [label="<b>&amp;\\N\x1b[31m\n'


@pytest.fixture(autouse=True)
def model(tmp_path, classifier):
    classifier.graph.node[0].name = "product"
    onnx.save(classifier, tmp_path / "model.onnx")
    return classifier


def test_kernels_are_counted_by_node_and_phase(model, labelled_rows):
    trainer = regrad.TrainingSession(model, regrad.CrossEntropy("y"), profile=True)
    trainer.step(labelled_rows)
    report = trainer.report()
    products = [(k.node, k.phase, k.multiply_adds) for k in report.kernels if k.multiply_adds]
    assert products == [("MatMul node 'product'", p, 100 * 4 * 3) for p in ("forward", "backward")]
    assert report.kernels[-1].phase == "update"
    assert min(k.seconds for k in report.kernels) > 0
    assert report.peak > 0


def test_nothing_is_timed_unless_asked(model, labelled_rows):
    session = regrad.InferenceSession(model)
    session.run({"x": labelled_rows["x"]})
    assert session.report().kernels == []


@pytest.mark.parametrize(("flags", "passes"), [([], 1), (["--train"], 2)])
def test_profile_and_its_trace(command, tmp_path, flags, passes):
    call = ["profile", "model.onnx", "--size", "N=50", "--runs", 2, *flags]
    rows = json.loads(command(*call, "--json", "--trace", "trace.json").stdout)["rows"]
    (row,) = [row for row in rows if row["name"] == "MatMul node 'product'"]
    assert row["multiply_adds"] == passes * 50 * 4 * 3
    assert (row["backward"] > 0) == (passes == 2)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(e["dur"] for e in events) == pytest.approx(1e6 * sum(r["seconds"] for r in rows))
    assert "MatMul node 'product'" in command(*call).stdout


def test_a_given_input_sets_the_size(command, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((7, 4), np.float32))
    assert "[7, 3]" in command("graph", "model.onnx", "--input", "x.npy").stdout


def test_wrong_sizes_are_named(command):
    assert "'N'" in command("graph", "model.onnx", "--size", "batch=2", status=1).stderr
    assert "AXIS=SIZE" in command("graph", "model.onnx", "--size", "N=two", status=2).stderr


def test_graph_before_and_after_patterns(command, tmp_path):
    graph = "g (float[2, 3] x) => (float[2, 3] y) { s = Sigmoid(x) \n y = Mul(x, s) }"
    onnx.save(parse(graph), tmp_path / "silu.onnx")
    assert "silu(" in command("graph", "silu.onnx").stdout
    assert "silu(" not in command("graph", "silu.onnx", "--patterns", "minimal").stdout


def test_names_stay_text(command, model, tmp_path):
    model.graph.node[0].name = NASTY
    onnx.save(model, tmp_path / "nasty.onnx")
    assert "\x1b" not in command("graph", "nasty.onnx").stdout
    assert "\x1b" not in command("profile", "nasty.onnx", "--runs", 1).stdout

    def drawn(path):
        dot = command("graph", path, "--dot").stdout
        laid_out = subprocess.run(["dot", "-Tjson"], input=dot, capture_output=True, text=True)
        nodes = json.loads(laid_out.stdout)["objects"]
        return len(nodes), [op["text"] for n in nodes for op in n["_ldraw_"] if "text" in op]

    count, texts = drawn("nasty.onnx")
    assert count == drawn("model.onnx")[0]
    assert any('a"]; evil [label="<b>&amp;\\N\\x1b[31m\\x0a' in text for text in texts)
