"""Products and determinants have derivatives where a factor is 0, or parts of them overflow."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import floats, parse
from support.sessions import run


def slope(matrix, *entries):
    """A mixed derivative of the determinant: it is linear in each entry, so steps are exact."""
    total = 0
    for steps in itertools.product((0, 1), repeat=len(entries)):
        moved = matrix.copy()
        for step, entry in zip(steps, entries, strict=True):
            moved[entry] += step
        total += (-1) ** (len(entries) - sum(steps)) * np.linalg.det(moved)
    return total


@pytest.mark.parametrize("rank", [0, 3, 4, 5])
def test_a_singular_matrix_has_its_determinants_derivatives(rank):
    random = np.random.default_rng(rank)
    x = random.integers(-2, 3, (5, rank)) @ random.integers(-2, 3, (rank, 5)).astype(float)
    first = regrad.grad(parse("g (double[5, 5] x) => (double y) { y = Det(x) }"), "y", ["x"])
    results = run(regrad.grad(first, "x.grad", {"x": "again"}), x=x)
    entries = list(np.ndindex(5, 5))
    assert_allclose(results["x.grad"].ravel(), [slope(x, e) for e in entries], atol=1e-8)
    expected = [sum(slope(x, e, other) for other in entries) for e in entries]
    assert_allclose(results["again"].ravel(), expected, atol=1e-8)


def test_a_running_product_has_a_gradient_at_zero():
    model = parse("g (float[N] x) => (float[N] y) { y = CumProd(x, axis) }", 26, axis=0)
    results = run(regrad.grad(model, "y", ["x"]), x=floats(2, 0, 3, 0))
    assert_array_equal(results["x.grad"], [1, 8, 0, 0])


def test_a_product_has_a_gradient_where_parts_of_it_overflow():
    model = parse("g (float[4, 2] x) => (float y) { y = ReduceProd<keepdims=0>(x) }")
    x = np.tile(floats(2**40, 2**-40), (4, 1))
    assert_array_equal(run(regrad.grad(model, "y", ["x"]), x=x)["x.grad"], 1 / x)
