"""Runs that also give the number of times that each pattern applied."""

import regrad


def run(model, device, patterns=None, **feed):
    session = regrad.InferenceSession(model, device=device, patterns=patterns)
    return session.run(feed), session.report().patterns


def gradient(model, device, patterns=None, **feed):
    results, applied = run(regrad.grad(model, of="y", wrt=["x"]), device, patterns, **feed)
    return results["x.grad"], applied
