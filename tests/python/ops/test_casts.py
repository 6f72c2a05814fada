"""Which casts may be dropped, and their gradients. test_number_types.py has their rounding."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.counted_patterns import gradient, run
from support.graphs import floats, parse
from support.sessions import each_device


@each_device
@pytest.mark.parametrize(
    ("name", "dtype"), [("double", np.float64), ("bfloat16", ml_dtypes.bfloat16)]
)
def test_cast_gradient_casts_back(device, name, dtype):
    model = parse(f"g ({name}[2] x) => (float[2] y) {{ f = Cast<to=1>(x) y = Mul(f, f) }}")
    dx, applied = gradient(model, device, x=np.array([1.5, -2], dtype))
    assert dx.dtype == dtype
    assert_array_equal(dx.astype(np.float64), [3, -4])
    assert applied["CastGradOp"] == 1


@each_device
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


@each_device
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


@each_device
def test_no_gradient_flows_through_an_integer(device):
    with pytest.warns(regrad.Warning, match="'x' is zero"):
        dx, _ = gradient(through(6), device, x=floats(-1.7, -0.5, 2.7))
    assert_array_equal(dx, [0, 0, 0])
