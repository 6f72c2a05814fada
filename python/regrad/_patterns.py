"""The named rules that rewrite a graph, and the report of what they did."""

from dataclasses import dataclass, field
from typing import NamedTuple

from . import _arguments, _native
from ._arguments import Names

__all__ = ["KernelReport", "PatternInfo", "Patterns", "Report", "patterns"]


class PatternInfo(NamedTuple):
    """A pattern. `enabled` is whether the level "default" has it."""

    name: str
    enabled: bool
    mandatory: bool
    summary: str


def patterns() -> list[PatternInfo]:
    """Every named rule that rewrites a graph: lowerings, gradients and optimisations."""
    return [PatternInfo(p.name, p.enabled, p.mandatory, p.summary) for p in _native.patterns()]


class Patterns:
    """The patterns that a session applies.

    `level` is "minimal" (the mandatory patterns), "default" or "all". An unknown name is an error,
    and so is disabling a mandatory pattern.
    """

    def __init__(self, level: str = "default", enable: Names = (), disable: Names = ()) -> None:
        choices = _native.PatternChoices(
            _arguments.names("enable", enable), _arguments.names("disable", disable)
        )
        self._native = _native.Patterns(_arguments.text("level", level), choices)

    def enabled(self, name: str) -> bool:
        """Whether the pattern of that name is applied."""
        return self._native.enabled(_arguments.text("name", name))


def chosen(value: Patterns | None) -> _native.Patterns:
    if not isinstance(value, Patterns | None):
        _arguments.refuse("patterns", "a regrad.Patterns or None", value)
    return (value or Patterns())._native


@dataclass(frozen=True)
class KernelReport:
    """One kernel of a plan. Fusion may give it the work of several nodes.

    `node` is the one that it mainly computes, and `phase` is "forward", "backward" or "update".
    `kernel` lists its primitives and shapes, for people to read. `seconds` is the least over all
    runs, `multiply_adds` counts by the direct algorithms, and `bytes` is the size of its results.
    """

    node: str
    phase: str
    kernel: str
    seconds: float
    multiply_adds: float
    bytes: int


@dataclass(frozen=True)
class Report:
    """How the plan that a session ran last came to be.

    `patterns` counts the times that each was applied, from lowering on. `graph` is the optimised
    graph as text, `dot` the same for Graphviz, and `arena_bytes` the memory that holds its
    intermediate tensors. A session with `profile` also gives the `kernels` that have run, and the
    device's `peak` in multiply-adds a second.
    """

    patterns: dict[str, int]
    graph: str = field(repr=False)
    arena_bytes: int
    dot: str = field(repr=False)
    kernels: list[KernelReport] = field(repr=False)
    peak: float
