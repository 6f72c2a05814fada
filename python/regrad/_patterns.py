"""The named rules that rewrite a graph, and the report of what they did."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from . import _arguments, _native
from ._arguments import Names
from ._help import Call
from ._pickling import Remade

__all__ = ["KernelReport", "PatternInfo", "Patterns", "Report", "patterns"]


class PatternInfo(NamedTuple):
    """Describes a pattern: a named rule that rewrites the graph.

    Attributes:
        name: The name to use in `Patterns`.
        enabled: Whether it is on at the level "default".
        mandatory: Whether it cannot be disabled.
        summary: What it does.
    """

    name: str
    enabled: bool
    mandatory: bool
    summary: str


def patterns() -> list[PatternInfo]:
    """Returns every named graph rewrite: op lowerings, gradient rules and optimisations."""
    return [PatternInfo(p.name, p.enabled, p.mandatory, p.summary) for p in _native.patterns()]


class Patterns(Remade):
    """Chooses the graph optimisations of a session. An unknown name is an error.

    Args:
        level: "minimal" (only the mandatory patterns), "default" or "all".
        enable: Patterns to turn on, by their names in `patterns()`.
        disable: Patterns to turn off. A mandatory one is an error.
    """

    def __init__(self, level: str = "default", enable: Names = (), disable: Names = ()) -> None:
        on, off = _arguments.names("enable", enable), _arguments.names("disable", disable)
        choices = _native.PatternChoices(on, off)
        self._native = _native.Patterns(_arguments.text("level", level), choices)
        self._call = Call(Patterns, {"level": level, "enable": on or (), "disable": off or ()})

    def _remake(self) -> object:
        return self._call.again()

    def __repr__(self) -> str:
        return repr(self._call)

    def enabled(self, name: str) -> bool:
        """Returns whether the pattern of this name is on."""
        return self._native.enabled(_arguments.text("name", name))


def chosen(value: Patterns | None) -> _native.Patterns:
    if not isinstance(value, Patterns | None):
        _arguments.refuse("patterns", "a regrad.Patterns or None", value)
    return (value or Patterns())._native


@dataclass(frozen=True)
class KernelReport:
    """The profile of one kernel. A fused kernel does the work of several nodes.

    Attributes:
        node: The ONNX node that it mainly computes.
        phase: "forward", "backward" or "update".
        kernel: Its primitive ops and shapes, as text for people to read.
        seconds: Its shortest time over all runs.
        multiply_adds: The multiply-adds that the direct algorithm would take.
        bytes: The size of its results.
    """

    node: str
    phase: str
    kernel: str
    seconds: float
    multiply_adds: float
    bytes: int


@dataclass(frozen=True)
class Report:
    """Describes a session's last run. `Session.report` returns it.

    Attributes:
        patterns: The number of times that each pattern was applied.
        graph: The optimised graph, as text.
        arena_bytes: The size of the arena: the memory that holds all intermediate tensors.
        dot: The optimised graph, for Graphviz.
        kernels: With `profile=True`, the kernels that have run.
        peak: With `profile=True`, the most multiply-adds that the device can do in a second.
    """

    patterns: dict[str, int]
    graph: str = field(repr=False)
    arena_bytes: int
    dot: str = field(repr=False)
    kernels: list[KernelReport] = field(repr=False)
    peak: float
