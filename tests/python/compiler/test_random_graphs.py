"""A quick run of support/random_graphs/. `scripts/soak graphs` is the long one."""

import contextlib
import itertools

import numpy as np
import pytest

import regrad
from support.random_graphs.checks import Checks, run
from support.random_graphs.findings import finding, first_failure, shrink
from support.random_graphs.generator import generate
from support.random_graphs.graph import Graph
from support.random_graphs.paths import PATH_CHECKS, PATHS, PATTERNS, PathChecks, forcing, taken
from support.random_graphs.verdicts import Unstable


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_graphs(first):
    unstable = 0
    for seed in range(first, first + 50):
        try:
            found = finding(generate(seed))
        except Unstable:
            unstable += 1
        else:
            assert found is None, found
    assert unstable <= 3


def test_a_wrong_result_is_found_and_shrinks_to_its_node(monkeypatch):
    graph = next(g for g in map(generate, range(99)) if len(g.nodes) > 10 and not g.anchors)
    wrong = next(name for name in graph.outputs if graph.is_real(name))

    def run_wrongly(*arguments, **named):
        results = run(*arguments, **named)
        return {name: y * 1.01 + 0.01 if name == wrong else y for name, y in results.items()}

    monkeypatch.setattr("support.random_graphs.checks.run", run_wrongly)

    def fails(small):
        return wrong in small.outputs and first_failure(small) is not None

    assert fails(graph)
    assert len(shrink(graph, fails).nodes) <= 1


@pytest.mark.parametrize(
    ("mean", "error", "verdict"),
    [(0, 2e-4, AssertionError), (200, 2e-4, Unstable), (200, 2e-3, AssertionError)],
)
def test_only_a_slight_error_where_terms_cancel_is_put_down_to_rounding(mean, error, verdict):
    g = Graph(0)
    x, w = g.input(g.random.normal(size=(1, 33, 2))), g.weight((33, 1), 0.3)
    scaled = g.add("Mul", g.add("Add", x, float(mean)), w)
    g.outputs = [g.add("InstanceNormalization", scaled, np.ones(33), np.zeros(33), epsilon=0.1)]
    checks, name = Checks(g), f"{w}.grad"
    wrong = checks.exact[name] * (1 + error)
    with pytest.raises(verdict):
        checks.compare({name: wrong}, checks.exact, [name], "made up")


def test_a_wrong_float16_kernel_is_found(monkeypatch):
    g = Graph(0)
    g.outputs = [g.add("Sin", g.input(g.random.normal(size=(3, 9))))]
    Checks(g).in_16_bits()
    plain = Checks.plain

    def wrong_on_the_cpu(self, dtype, device, level):
        at, factor = plain(self, dtype, device, level), 1.1 if device == "cpu" else 1
        return lambda point: {name: y * factor for name, y in at(point).items()}

    monkeypatch.setattr(Checks, "plain", wrong_on_the_cpu)
    with pytest.raises(AssertionError, match="is off by"):
        Checks(g).in_16_bits()


def test_every_path_is_taken_in_each_type_that_has_it():
    # The tuned kernels and fused steps do not take the wider integers.
    wanted = {*itertools.product([*PATHS, *PATTERNS], ["float32", "float16", "bfloat16"])}
    wanted |= {(path, "float64") for path in [*PATHS, *PATTERNS] if path != "winograd"}
    planned = ["tables", "slabs", "bands", "recomputation", "placement"]
    wanted |= {(path, "integers") for path in planned}
    taken.clear()
    layered = (seed for seed in range(1, 1500, 3) if not Graph(seed).is_large)
    for seed in itertools.takewhile(lambda _: wanted - taken.keys(), layered):
        with contextlib.suppress(Unstable):
            found = finding(generate(seed), PATH_CHECKS)
            assert found is None, found
    assert not wanted - taken.keys()


def test_a_wrong_forced_path_is_found(monkeypatch):
    forced = PathChecks.forced
    monkeypatch.setattr(
        PathChecks, "forced", lambda *given: {k: v * 2 for k, v in forced(*given).items()}
    )
    for seed in range(0, 12, 3):  # one of each type
        g = Graph(seed)
        g.outputs = [g.add("Sin", g.add("Mul", g.input(g.random.normal(size=9)), g.weight([9])))]
        for check in PATH_CHECKS:
            with pytest.raises(AssertionError, match="is off by"):
                check(PathChecks(g))


def test_an_unknown_path_is_refused():
    with forcing(["slab"]), pytest.raises(regrad.Error, match="lists 'slab', but the paths are"):
        regrad.InferenceSession(generate(0).model())


def test_at_another_size_only_a_misfit_may_be_refused(monkeypatch):
    g = Graph(0)
    g.outputs = [g.add("Sin", x := g.input(g.random.normal(size=9)))]
    g.inputs[x] = ["n"]
    Checks(g).other_sizes()
    for message, device in [
        ("out of memory", None),
        ("Sin node with output 't1': cannot join", "cpu"),
    ]:

        def refuse(model, feed, on="cpu", *more, message=message, device=device, **named):
            if device in (None, on):
                raise regrad.Error(message)
            return run(model, feed, on, *more, **named)

        monkeypatch.setattr("support.random_graphs.checks.run", refuse)
        with pytest.raises(regrad.Error, match=message):
            Checks(g).other_sizes()
