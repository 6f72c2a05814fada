"""Low-rank adapters."""

from __future__ import annotations

from dataclasses import dataclass

from . import _arguments, _native
from ._arguments import Names, integer, optional

__all__ = ["LoRA"]


@dataclass(frozen=True)
class LoRA:
    """Low-rank adaptation: a weight W acts as W + (alpha / rank) B A, and only A and B train.

    Args:
        rank: The inner size of A and B.
        alpha: Scales the adapter's result, by alpha / rank.
        targets: The weights to adapt, as names or globs of weights or of the nodes that use them.
            By default, the weight of every matrix product, quantised or not. A Conv is adapted only
            if it is named.
        dropout: The dropout probability on each adapter's input.
    """

    rank: int = 8
    alpha: float = 16.0
    targets: Names | None = None
    dropout: float = 0.0

    def _native(self) -> _native.LoRA:
        targets = optional(_arguments.names, "targets", self.targets) or []
        alpha = _arguments.real("alpha", self.alpha)
        dropout = _arguments.real("dropout", self.dropout)
        return _native.LoRA(integer("rank", self.rank), alpha, targets, dropout)
