"""Learning rates that follow the count of updates."""

import weakref
from collections.abc import Callable

from . import _native
from ._arguments import integer, real

__all__ = ["Cosine", "Linear", "OneCycle", "Step", "Warmup"]

LearningRate = float | Callable[[int], float]


class Rate:
    """A learning rate for the extension, valid while this object lives.

    The extension holds a function weakly. One often refers to its trainer, if only through its
    module, and the garbage collector cannot see a cycle that passes through C++.
    """

    def __init__(self, lr: LearningRate) -> None:
        self._held: object = lr
        if isinstance(lr, Rate):
            self.native: _native.LearningRate = lr.native
        elif callable(lr):
            self._held = checked = lambda step: real("what lr returns", lr(step))
            self.native = _native.LearningRate(weakref.proxy(checked))
        else:
            self.native = _native.LearningRate(real("lr", lr))

    def __call__(self, step: int) -> float:
        """The rate of the update that follows `step` others."""
        return self.native.at(integer("step", step, 0))


class Warmup(Rate):
    """`lr`, a number or a schedule, times a factor that rises from 0 to 1 over `steps`."""

    def __init__(self, lr: LearningRate, steps: int) -> None:
        self._held = inner = Rate(lr)
        self.native = _native.Warmup(inner.native, integer("steps", steps))


class Cosine(Rate):
    """Rises from 0 to `lr` over `warmup`, then falls along a cosine to `final_lr` at `steps`."""

    def __init__(self, lr: float, steps: int, warmup: int = 0, final_lr: float = 0.0) -> None:
        self.native = _native.Cosine(*_decay(lr, steps, warmup, final_lr))


class Linear(Rate):
    """Rises from 0 to `lr` over `warmup`, then falls in a line to `final_lr` at `steps`."""

    def __init__(self, lr: float, steps: int, warmup: int = 0, final_lr: float = 0.0) -> None:
        self.native = _native.Linear(*_decay(lr, steps, warmup, final_lr))


def _decay(lr: float, steps: int, warmup: int, final_lr: float) -> tuple[float, int, int, float]:
    counts = integer("steps", steps), integer("warmup", warmup)
    return real("lr", lr), *counts, real("final_lr", final_lr)


class Step(Rate):
    """As PyTorch's `StepLR`: times `gamma` after every `step_size` updates."""

    def __init__(self, lr: float, step_size: int, gamma: float = 0.1) -> None:
        size = integer("step_size", step_size)
        self.native = _native.Step(real("lr", lr), size, real("gamma", gamma))


class OneCycle(Rate):
    """The rates of PyTorch's `OneCycleLR`. The momentum stays as it is."""

    def __init__(
        self,
        max_lr: float,
        steps: int,
        pct_start: float = 0.3,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
    ) -> None:
        self.native = _native.OneCycle(
            real("max_lr", max_lr),
            integer("steps", steps),
            real("pct_start", pct_start),
            real("div_factor", div_factor),
            real("final_div_factor", final_div_factor),
        )
