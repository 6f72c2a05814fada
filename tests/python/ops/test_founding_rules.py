"""The five rules that keep their names from PopART."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import floats, parse

MIN, MAX = np.iinfo(np.int64).min, np.iinfo(np.int64).max

pytestmark = pytest.mark.parametrize("device", ["cpu", "reference"])


def run(model, device, patterns=None, **feed):
    session = regrad.InferenceSession(model, device=device, patterns=patterns)
    return session.run(feed), session.report().patterns


def gradient(model, device, patterns=None, **feed):
    results, applied = run(regrad.grad(model, of="y", wrt=["x"]), device, patterns, **feed)
    return results["x.grad"], applied


def test_flags(device):
    flags = {p.name: (p.enabled, p.mandatory) for p in regrad.patterns()}
    for name in ("Log1pGradOp", "CosGradOp", "CastGradOp"):
        assert flags[name] == (True, True)
    assert flags["Slice2SliceSubsample"] == (False, False)
    assert flags["OpToIdentity"] == flags["UpsampleToResize"] == (True, False)


@pytest.mark.parametrize("level", ["minimal", "default", "all"])
def test_log1p_gradient_in_float16(device, level):
    model = parse("g (float16[4] x) => (float16[4] y) { y = ai.graphcore.Log1p(x) }")
    dx, applied = gradient(model, device, regrad.Patterns(level), x=np.float16([0, 1, 3, -0.5]))
    assert_array_equal(dx, np.float16([1, 0.5, 0.25, 2]), strict=True)
    assert applied["Log1pGradOp"] == 1


def test_log1p_of_a_scalar_has_a_scalar_gradient(device):
    model = parse("g (float x) => (float y) { y = ai.graphcore.Log1p(x) }")
    dx, _ = gradient(model, device, x=np.array(3, np.float32))
    assert_array_equal(dx, np.array(0.25, np.float32), strict=True)


def test_cos_gradient(device):
    model = parse("g (float[4] x, float[4] g) => (float[4] y) { c = Cos(x) y = Mul(c, g) }")
    dx, applied = gradient(model, device, x=floats(0, 0.5, np.pi / 2, -1), g=floats(1, 2, 1, 1))
    assert_allclose(dx, [0, -0.95885, -1, 0.84147], atol=1e-5)
    assert applied["CosGradOp"] == 1


SLICES = [
    (4, 0, -2, [4, 2]),
    (-1, MIN, -3, [4, 1]),
    (0, MAX, 2, [0, 2, 4]),
    (MAX, MIN, -2, [4, 2, 0]),
    (5, 0, -2, [4, 2]),
    (3, 1, 1, []),
    (1, 3, -2, []),
    (4, MIN, MIN, [4]),
    (-100, MIN, -1, [0]),
    (4, MAX, -1, []),
]


def bounds(start, end, step):
    return {"s": [start], "e": [end], "a": [0], "t": [step]}


@pytest.mark.parametrize("enable", [[], ["Slice2SliceSubsample"]])
@pytest.mark.parametrize("size", ["5", "N"])
@pytest.mark.parametrize(("start", "end", "step", "expected"), SLICES)
def test_slice(device, enable, size, start, end, step, expected):
    graph = f"g (float[{size}] x) => (float[M] y) {{ y = Slice(x, s, e, a, t) }}"
    model = parse(graph, **bounds(start, end, step))
    patterns = regrad.Patterns("default", enable=enable)
    results, applied = run(model, device, patterns, x=floats(0, 1, 2, 3, 4))
    assert_array_equal(results["y"], floats(*expected), strict=True)
    if len(expected) > 1:
        assert applied.get("Slice2SliceSubsample", 0) == len(enable)


@pytest.mark.parametrize("level", ["minimal", "default", "all"])
@pytest.mark.parametrize(("start", "end", "step", "expected"), SLICES)
def test_folded_slice(device, level, start, end, step, expected):
    graph = "g () => (float[M] y) { y = Slice(x, s, e, a, t) }"
    model = parse(graph, x=floats(0, 1, 2, 3, 4), **bounds(start, end, step))
    assert_array_equal(run(model, device, regrad.Patterns(level))[0]["y"], floats(*expected))


@pytest.mark.parametrize("enable", [[], ["Slice2SliceSubsample"]])
def test_slice_gradient(device, enable):
    graph = "g (float[5] x, float[3] g) => (float[3] y) { p = Slice(x, s, e, a, t) y = Mul(p, g) }"
    patterns = regrad.Patterns("default", enable=enable)
    model = parse(graph, **bounds(-1, MIN, -2))
    dx, _ = gradient(model, device, patterns, x=floats(0, 1, 2, 3, 4), g=floats(10, 20, 30))
    assert_array_equal(dx, [30, 0, 20, 0, 10])


@pytest.mark.parametrize(
    ("name", "dtype"), [("double", np.float64), ("bfloat16", ml_dtypes.bfloat16)]
)
def test_cast_gradient_casts_back(device, name, dtype):
    model = parse(f"g ({name}[2] x) => (float[2] y) {{ f = Cast<to=1>(x) y = Mul(f, f) }}")
    dx, applied = gradient(model, device, x=np.array([1.5, -2], dtype))
    assert dx.dtype == dtype
    assert_array_equal(dx.astype(np.float64), [3, -4])
    assert applied["CastGradOp"] == 1


@pytest.mark.parametrize("disable", [[], ["OpToIdentity"]])
def test_cast_to_the_same_type(device, disable):
    model = parse("g (float[2] x) => (float[2] y) { c = Cast<to=1>(x) y = Neg(c) }")
    patterns = regrad.Patterns("default", disable=disable)
    session = regrad.InferenceSession(model, device=device, patterns=patterns)
    assert_array_equal(session.run({"x": floats(1, 2)})["y"], [-1, -2])
    assert ("OpToIdentity" in session.report().patterns) == (not disable)
    assert ("cast(" in session.report().graph) == bool(disable)


def through(code):
    return parse(f"g (float[N] x) => (float[N] y) {{ n = Cast<to={code}>(x) y = Cast<to=1>(n) }}")


@pytest.mark.parametrize(
    ("code", "x", "expected"),
    [
        (6, [-1.7, -0.5, 2.7], [-1, 0, 2]),
        (10, [2049, 65519, 65520], [2048, 65504, np.inf]),
        (16, [257], [256]),
        (9, [-0.0, 0.3, np.nan], [0, 1, 1]),
    ],
)
def test_a_narrowing_chain_stays(device, code, x, expected):
    results, _ = run(through(code), device, regrad.Patterns("all"), x=floats(*x))
    assert_array_equal(results["y"], expected)


def test_no_gradient_flows_through_an_integer(device):
    with pytest.warns(regrad.Warning, match="'x' is zero"):
        dx, _ = gradient(through(6), device, x=floats(-1.7, -0.5, 2.7))
    assert_array_equal(dx, [0, 0, 0])


def upsample(opset, mode, scale):
    if opset == 7:
        node, scales = f'Upsample<mode="{mode}", scales=[1.0, {scale}]>(x)', {}
    else:
        node, scales = f'Upsample<mode="{mode}">(x, s)', {"s": floats(1, scale)}
    return parse(f"g (float[1, N] x) => (float[1, M] y) {{ y = {node} }}", opset, **scales)


@pytest.mark.parametrize("disable", [[], ["UpsampleToResize"]])
@pytest.mark.parametrize("opset", [7, 9])
class TestUpsample:
    @pytest.mark.parametrize(
        ("mode", "scale", "expected"),
        [
            ("nearest", 2.0, [1, 1, 2, 2, 3, 3, 4, 4]),
            ("nearest", 1.5, [1, 1, 2, 3, 3, 4]),
            ("linear", 2.0, [1, 1.5, 2, 2.5, 3, 3.5, 4, 4]),
            ("linear", 1.5, [1, 5 / 3, 7 / 3, 3, 11 / 3, 4]),
        ],
    )
    def test_values(self, device, opset, disable, mode, scale, expected):
        patterns = regrad.Patterns("default", disable=disable)
        results, applied = run(
            upsample(opset, mode, scale), device, patterns, x=floats([1, 2, 3, 4])
        )
        assert_allclose(results["y"], [expected], atol=1e-6)
        assert ("UpsampleToResize" in applied) == (not disable)

    def test_gradient(self, device, opset, disable):
        patterns = regrad.Patterns("default", disable=disable)
        dx, _ = gradient(upsample(opset, "nearest", 1.5), device, patterns, x=floats([1, 2, 3, 4]))
        assert_array_equal(dx, [[2, 1, 2, 1]])

    def test_both_passes_pick_the_same_source(self, device, opset, disable):
        model = regrad.grad(upsample(opset, "nearest", 1.2), of="y", wrt=["x"])
        patterns = regrad.Patterns("default", disable=disable)
        results, _ = run(model, device, patterns, x=floats(range(20)))
        assert results["y"][0, 18] == 14
        assert_array_equal(
            results["x.grad"][0], np.bincount(results["y"][0].astype(int), minlength=20)
        )
