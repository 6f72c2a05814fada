"""Ops that draw numbers: their distributions, and the same draws on each device."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import floats, parse
from support.op_case import case, fed
from support.sessions import run


@pytest.mark.parametrize(
    ("row", "mean", "deviation"),
    [
        (case("RandomUniform", shape=[100_000], low=1.0, high=4.0), 2.5, 0.75**0.5),
        (case("RandomNormal", shape=[100_000], mean=1.0, scale=2.0), 1, 2),
        (case("Bernoulli", fed(np.full(100_000, 0.2, np.float32))), 0.2, 0.4),
        (case("Dropout", fed(np.ones(100_000, np.float32)), 0.2, True), 1, 0.5),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_random_ops_have_their_distribution(row, mean, deviation):
    drawn = run(row.model(), row.feed())["y0"]
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), abs=0.02 * deviation)


def test_multinomial_has_its_distribution():
    chances = floats(0.1, 0, 0.4, 0.2, 0.3)
    with np.errstate(divide="ignore"):
        row = case("Multinomial", fed([np.log(chances) + 5]), sample_size=50_000)
    counts = np.bincount(run(row.model(), **row.feed())["y0"][0], minlength=5)
    assert counts[1] == 0
    assert_allclose(counts / 50_000, chances, atol=0.01)


@pytest.mark.parametrize("count", [1, 131, 20_001])
def test_both_devices_draw_the_same_numbers(count):
    model = parse(f"g () => (float[] y) {{ y = RandomUniform<shape=[{count}], seed=5.0>() }}")
    ours, plain = (regrad.InferenceSession(model, device=d) for d in ("cpu", "reference"))
    for _ in range(2):
        assert_array_equal(ours.run({})["y"], plain.run({})["y"])
