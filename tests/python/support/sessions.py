"""Running a model once, on either device."""

import pytest

import regrad

each_device = pytest.mark.parametrize("device", ["cpu", "reference"])


def run(model, feed, device="cpu"):
    return regrad.InferenceSession(model, device=device, threads=1).run(feed)
