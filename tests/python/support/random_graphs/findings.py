"""Runs the checks on a graph, and searches for a smaller graph that fails in the same way."""

import warnings

from .checks import CHECKS, LARGE_CHECKS, Checks, LargeChecks
from .paths import PATH_CHECKS, PathChecks
from .verdicts import Unstable


def first_failure(graph, checks=None):
    """The first check that fails and its error, or None. Raises Unstable."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        state = LargeChecks(graph) if graph.is_large else Checks(graph)
        for check in checks or (LARGE_CHECKS if graph.is_large else CHECKS) + PATH_CHECKS:
            try:
                check(PathChecks(graph) if check in PATH_CHECKS else state)
            except Unstable:
                raise
            except Exception as error:  # of Regrad, of ONNX Runtime, or an assertion
                return check, error
    return None


def shrink(graph, fails):
    """Drops outputs, and turns results into inputs, for as long as `fails` holds."""
    while True:
        tensors = [name for node in graph.nodes for name in node.output]
        candidates = [graph.cut([name]) for name in tensors]
        candidates += [graph.cut([y for y in graph.outputs if y != name]) for name in graph.outputs]
        candidates += [graph.cut(graph.outputs, node) for node in graph.nodes]
        for small in sorted(candidates, key=lambda small: len(small.nodes)):
            is_smaller = len(small.nodes + small.outputs) < len(graph.nodes + graph.outputs)
            has_total = any(map(small.is_real, small.outputs)) and small.sources()
            if (
                is_smaller
                and has_total
                and not small.inputs.keys() & small.outputs
                and fails(small)
            ):
                graph = small
                break
        else:
            return graph


def finding(graph, checks=None):
    """A description of what is wrong, with a small graph that shows it; or None."""
    failure = first_failure(graph, checks)
    if failure is None:
        return None
    check, error = failure

    def fails(small):
        try:
            again = first_failure(small, [check])
        except Unstable:
            return False
        return again is not None and type(again[1]) is type(error)

    small = shrink(graph, fails)
    _, error = first_failure(small, [check]) or (check, f"not every time, {error}")
    shapes = {name: value.shape for name, value in small.values.items() if name[0] != "k"}
    return f"seed {graph.seed}, {check.__name__}: {error}\n{small}\n{shapes}"
