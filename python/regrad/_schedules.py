"""Learning rates that follow the count of updates."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import _native
from ._arguments import integer, real
from ._help import Call
from ._pickling import Remade

__all__ = ["Cosine", "LearningRate", "Linear", "OneCycle", "Schedule", "Step", "Warmup"]

LearningRate = float | Callable[[int], float]
"""A number, a `Schedule`, or any function from the number of updates so far to a rate."""


class Rate:
    """A learning rate for the extension, valid while this object lives.

    The extension holds a function weakly. One often refers to its trainer, if only through its
    module, and the garbage collector cannot see a cycle that passes through C++.
    """

    def __init__(self, lr: LearningRate) -> None:
        self._held: object = lr
        if isinstance(lr, Schedule):
            self.native: _native.LearningRate = lr._native
        elif callable(lr):
            self._held = checked = lambda step: real("what lr returns", lr(step))
            self.native = _native.LearningRate(weakref.proxy(checked))
        else:
            self.native = _native.LearningRate(real("lr", lr))


class Schedule(Remade):
    """The base class of the learning rate schedules. Pass one as an optimizer's `lr`."""

    if TYPE_CHECKING:  # so that help() does not list them
        _native: _native.LearningRate
        _call: Call

    def __call__(self, step: int) -> float:
        """Returns the learning rate after `step` updates."""
        return self._native.at(integer("step", step, 0))

    def _remake(self) -> object:
        return self._call.again()

    def __repr__(self) -> str:
        return repr(self._call)


class Warmup(Schedule):
    """Linear warm-up: scales `lr`, a number or a schedule, from 0 to 1 over `steps` updates."""

    def __init__(self, lr: LearningRate, steps: int) -> None:
        self._call = Call(Warmup, locals())
        self._native_rate = Rate(lr)
        self._native = _native.Warmup(self._native_rate.native, integer("steps", steps))


class Cosine(Schedule):
    """Cosine decay of the learning rate, after an optional linear warm-up.

    Args:
        lr: The highest rate, reached at the end of the warm-up.
        steps: The number of updates after which the rate is `final_lr`, warm-up included.
        warmup: The number of updates over which the rate rises from 0.
        final_lr: The rate from `steps` on.
    """

    def __init__(self, lr: float, steps: int, warmup: int = 0, final_lr: float = 0.0) -> None:
        self._call = Call(Cosine, locals())
        self._native = _native.Cosine(*_decay(lr, steps, warmup, final_lr))


class Linear(Schedule):
    """Linear decay of the learning rate, after an optional linear warm-up.

    Args:
        lr: The highest rate, reached at the end of the warm-up.
        steps: The number of updates after which the rate is `final_lr`, warm-up included.
        warmup: The number of updates over which the rate rises from 0.
        final_lr: The rate from `steps` on.
    """

    def __init__(self, lr: float, steps: int, warmup: int = 0, final_lr: float = 0.0) -> None:
        self._call = Call(Linear, locals())
        self._native = _native.Linear(*_decay(lr, steps, warmup, final_lr))


def _decay(lr: float, steps: int, warmup: int, final_lr: float) -> tuple[float, int, int, float]:
    counts = integer("steps", steps), integer("warmup", warmup)
    return real("lr", lr), *counts, real("final_lr", final_lr)


class Step(Schedule):
    """Multiplies `lr` by `gamma` after every `step_size` updates, as PyTorch's `StepLR` does."""

    def __init__(self, lr: float, step_size: int, gamma: float = 0.1) -> None:
        self._call = Call(Step, locals())
        size = integer("step_size", step_size)
        self._native = _native.Step(real("lr", lr), size, real("gamma", gamma))


class OneCycle(Schedule):
    """The one-cycle policy, as PyTorch's `OneCycleLR` with `cycle_momentum=False`.

    Args:
        max_lr: The highest rate.
        steps: The number of updates in the cycle.
        pct_start: The share of the cycle in which the rate rises.
        div_factor: The first rate is `max_lr` divided by this.
        final_div_factor: The last rate is the first divided by this.
    """

    def __init__(
        self,
        max_lr: float,
        steps: int,
        pct_start: float = 0.3,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
    ) -> None:
        self._call = Call(OneCycle, locals())
        self._native = _native.OneCycle(
            real("max_lr", max_lr),
            integer("steps", steps),
            real("pct_start", pct_start),
            real("div_factor", div_factor),
            real("final_div_factor", final_div_factor),
        )
