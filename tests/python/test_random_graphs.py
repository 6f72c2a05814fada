"""A quick run of random_graphs/. `scripts/soak graphs` is the long one."""

import pytest

from random_graphs.checks import Unstable, finding, first_failure, shrink
from random_graphs.generator import generate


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


def test_a_wrong_result_is_found_and_shrinks_to_its_node():
    graph = next(g for g in map(generate, range(99)) if len(g.nodes) > 10 and not g.anchors)
    wrong = next(name for name in graph.outputs if graph.is_real(name))
    graph.values[wrong] = graph.values[wrong] * 1.01 + 0.01

    def fails(small):
        return wrong in small.outputs and first_failure(small) is not None

    assert fails(graph)
    assert len(shrink(graph, fails).nodes) <= 1
