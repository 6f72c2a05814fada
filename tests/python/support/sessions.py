"""Running a model once, on either device."""

import pytest

import regrad

each_device = pytest.mark.parametrize("device", ["cpu", "reference"])


def run(model, feed=(), device="cpu", **inputs):
    """The inputs come as a dict, or as keywords."""
    return regrad.InferenceSession(model, device=device, threads=1).run(dict(feed, **inputs))
