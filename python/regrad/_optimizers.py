"""Optimizers, with PyTorch's arithmetic, argument names and defaults."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from . import _arguments, _native

__all__ = ["SGD", "AdamW"]

LearningRate = float | Callable[[int], float]


class Rate:
    """A learning rate for the extension, valid while this object lives.

    The extension holds a schedule weakly. A schedule often refers to its trainer, if only through
    its module, and the garbage collector cannot see a cycle that passes through C++.
    """

    def __init__(self, lr: LearningRate) -> None:
        if callable(lr):
            self._schedule = lambda step: _arguments.real("what lr returns", lr(step))
            self.native = _native.LearningRate(weakref.proxy(self._schedule))
        else:
            self.native = _native.LearningRate(_arguments.real("lr", lr))


@dataclass(frozen=True)
class SGD:
    """As `torch.optim.SGD`. `lr` is a number, or a function of the count of steps taken so far."""

    lr: LearningRate = 1e-3
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False

    def _native(self, rate: Rate) -> _native.SGD:
        return _native.SGD(
            lr=rate.native,
            momentum=_arguments.real("momentum", self.momentum),
            dampening=_arguments.real("dampening", self.dampening),
            weight_decay=_arguments.real("weight_decay", self.weight_decay),
            nesterov=bool(self.nesterov),
        )


@dataclass(frozen=True)
class AdamW:
    """As `torch.optim.AdamW`. `lr` is a number, or a function of the count of steps so far."""

    lr: LearningRate = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 1e-2

    def _native(self, rate: Rate) -> _native.AdamW:
        if not isinstance(self.betas, Sequence) or len(self.betas) != 2:
            _arguments.refuse("betas", "a pair of numbers", self.betas)
        return _native.AdamW(
            lr=rate.native,
            betas=[_arguments.real("each of betas", beta) for beta in self.betas],
            eps=_arguments.real("eps", self.eps),
            weight_decay=_arguments.real("weight_decay", self.weight_decay),
        )


Optimizer = SGD | AdamW
