"""Where a model's ops come from: opsets, other domains, and its own functions."""

import numpy as np
import pytest

import regrad
from support.graphs import parse_importing
from support.sessions import run


def parse(text, opset=21):
    return parse_importing(["local", "ai.onnx.preview.training"], text, opset, ir_version=10)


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


def test_a_gradient_node_differentiates_at_its_own_inputs():
    model = parse("""
        g (float a, float b, float c) => (float da, float db) {
            aa = Mul(a, a)
            y = Mul(aa, b)
            da, db = ai.onnx.preview.training.Gradient <xs = ["a", "b"], y = "y"> (c, c)
        }""")
    results = run(model, {"a": np.float32(1), "b": np.float32(2), "c": np.float32(5)})
    assert (results["da"], results["db"]) == (50, 25)
