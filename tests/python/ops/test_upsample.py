"""Upsample and its gradient, as itself and as a Resize."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.counted_patterns import gradient, run
from support.graphs import floats, parse
from support.sessions import each_device


def upsample(opset, mode, scale):
    if opset == 7:
        node, scales = f'Upsample<mode="{mode}", scales=[1.0, {scale}]>(x)', {}
    else:
        node, scales = f'Upsample<mode="{mode}">(x, s)', {"s": floats(1, scale)}
    return parse(f"g (float[1, N] x) => (float[1, M] y) {{ y = {node} }}", opset, **scales)


@each_device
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
