"""Which patterns are on, which must be, and what a session reports of them."""

import regrad
from support.graphs import MATRIX
from support.sessions import each_device


@each_device
def test_flags(device):
    flags = {p.name: (p.enabled, p.mandatory) for p in regrad.patterns()}
    for name in ("Log1pGradOp", "CosGradOp", "CastGradOp"):
        assert flags[name] == (True, True)
    assert flags["Slice2SliceSubsample"] == (False, False)
    assert flags["OpToIdentity"] == flags["UpsampleToResize"] == (True, False)


def test_patterns_and_report(classifier):
    table = {pattern.name: pattern for pattern in regrad.patterns()}
    assert table["CosGradOp"].mandatory
    assert not table["Slice2SliceSubsample"].enabled
    assert regrad.Patterns(enable="Slice2SliceSubsample").enabled("Slice2SliceSubsample")

    session = regrad.InferenceSession(classifier, patterns=regrad.Patterns("minimal"))
    session.run({"x": MATRIX})
    report = session.report()
    assert report.patterns
    assert all(table[name].mandatory for name in report.patterns)
    assert "matmul" in report.graph.lower()
