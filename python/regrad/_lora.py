"""Low-rank adapters."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from . import _arguments, _native
from ._arguments import Names, integer, optional

__all__ = ["LoRA"]

T = TypeVar("T")


@dataclass(frozen=True)
class LoRA:
    """Low-rank adaptation: a weight W acts as W + (alpha / rank) B A, and only A and B train.

    Args:
        rank: The inner size of A and B.
        alpha: Scales the adapter's result, by alpha / rank.
        targets: What to adapt. Names of modules, as in PEFT's `target_modules`: `"q_proj"`, or
            `"all-linear"` for all but the head. Or names or globs, of weights or of the nodes that
            use them. By default, the weight of every matrix product, quantised or not. A Conv is
            adapted only if it is named.
        dropout: The dropout probability on each adapter's input.
        rank_pattern: Other ranks for some modules, by name. The longest name that fits counts.
        alpha_pattern: Other alphas, likewise.
    """

    rank: int = 8
    alpha: float = 16.0
    targets: Names | None = None
    dropout: float = 0.0
    rank_pattern: Mapping[str, int] | None = None
    alpha_pattern: Mapping[str, float] | None = None

    def _native(self) -> _native.LoRA:
        targets = optional(_arguments.names, "targets", self.targets) or []
        alpha = _arguments.real("alpha", self.alpha)
        dropout = _arguments.real("dropout", self.dropout)
        ranks = _by_module(integer, "rank_pattern", self.rank_pattern)
        alphas = _by_module(_arguments.real, "alpha_pattern", self.alpha_pattern)
        return _native.LoRA(integer("rank", self.rank), alpha, targets, dropout, ranks, alphas)


def _by_module(check: Callable[[str, Any], T], name: str, pattern: object) -> dict[str, T]:
    if pattern is None:
        return {}
    if not isinstance(pattern, Mapping) or not all(isinstance(key, str) for key in pattern):
        _arguments.refuse(name, "a mapping from names of modules to numbers", pattern)
    return {key: check(f"{name}[{key!r}]", value) for key, value in pattern.items()}
