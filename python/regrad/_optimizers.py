"""Optimizers. All but LAMB have the arithmetic, argument names and defaults of `torch.optim`.

Each `lr` is a number, a schedule such as `Cosine`, or any function of the count of updates so far.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import Field, dataclass, field, fields

from . import _arguments, _native
from ._arguments import Names
from ._schedules import LearningRate, Rate

__all__ = [
    "LAMB",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Average",
    "Muon",
    "Optimizer",
    "RMSprop",
    "SparseAdam",
    "WeightGroup",
]


class Rates(list[Rate]):
    """Keeps alive the learning rates that the extension is given."""

    def lend(self, lr: LearningRate) -> _native.LearningRate:
        self.append(Rate(lr))
        return self[-1].native


# The fields of each kind are those of the C++ struct of its name, in order.
@dataclass(frozen=True)
class Optimizer:
    """The base class of the optimizers. An optimizer holds settings; the session holds its state.

    Args:
        lr: The learning rate: a number, a schedule, or a function of the number of updates so far.
    """

    lr: LearningRate = 1e-3

    # Generating these three for each kind would be a fifth of the time of `import regrad`.
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


def unwrap(optimizer: object, rates: Rates) -> _native.Optimizer:
    kinds = type(optimizer).__mro__
    if Optimizer not in kinds[1:] or not isinstance(optimizer, Optimizer):
        _arguments.refuse("optimizer", "one such as regrad.AdamW(lr=1e-3)", optimizer)
    kind = kinds[kinds.index(Optimizer) - 1]
    settings = [_setting(f, getattr(optimizer, f.name)) for f in fields(kind)[1:]]
    native: _native.Optimizer = getattr(_native, kind.__name__)(rates.lend(optimizer.lr), *settings)
    return native


def _setting(setting: Field[object], value: object) -> object:
    if setting.default is None:
        return _arguments.optional(setting.metadata["check"], setting.name, value)
    return _like(setting.default, setting.name, value)


def _like(default: object, name: str, value: object) -> object:
    """A setting, in the type of its default."""
    if isinstance(default, tuple):
        if not isinstance(value, Sequence) or len(value) != len(default):
            _arguments.refuse(name, f"{len(default)} numbers", value)
        return [_arguments.real(f"each of {name}", number) for number in value]
    if isinstance(default, bool):
        return bool(value)
    if isinstance(default, str):
        return _arguments.text(name, default if value is None else value)
    return (_arguments.integer if isinstance(default, int) else _arguments.real)(name, value)


@dataclass(frozen=True, eq=False, repr=False)
class SGD(Optimizer):
    """Stochastic gradient descent with optional momentum, as `torch.optim.SGD`."""

    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Adam(Optimizer):
    """Adam with the weight decay added to the gradient, as `torch.optim.Adam`."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class AdamW(Optimizer):
    """Adam with decoupled weight decay, as `torch.optim.AdamW`."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 1e-2
    amsgrad: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class SparseAdam(Optimizer):
    """Adam on the rows of an embedding table that were looked up, as `torch.optim.SparseAdam`.

    Weights that are not such tables are updated by `Adam`, with the same settings.
    """

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8


@dataclass(frozen=True, eq=False, repr=False)
class Adamax(Optimizer):
    """Adam with the infinity norm, as `torch.optim.Adamax`."""

    lr: LearningRate = 2e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0


@dataclass(frozen=True, eq=False, repr=False)
class Adagrad(Optimizer):
    """Steps scaled by the sum of all squared gradients so far, as `torch.optim.Adagrad`."""

    lr: LearningRate = 1e-2
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10


@dataclass(frozen=True, eq=False, repr=False)
class Adadelta(Optimizer):
    """Steps scaled by running averages of updates and gradients, as `torch.optim.Adadelta`."""

    lr: LearningRate = 1.0
    rho: float = 0.9
    eps: float = 1e-6
    weight_decay: float = 0.0


@dataclass(frozen=True, eq=False, repr=False)
class RMSprop(Optimizer):
    """Steps scaled by a running average of squared gradients, as `torch.optim.RMSprop`."""

    lr: LearningRate = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Muon(Optimizer):
    """Orthogonalised momentum for weight matrices, as `torch.optim.Muon`.

    Weights that are not matrices are updated by AdamW, at the same learning rate.
    """

    weight_decay: float = 0.1
    momentum: float = 0.95
    nesterov: bool = True
    ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315)
    eps: float = 1e-7
    ns_steps: int = 5
    adjust_lr_fn: str | None = "original"


@dataclass(frozen=True, eq=False, repr=False)
class LAMB(Optimizer):
    """Adam with a step size for each layer, meant for large batches.

    It is Algorithm 2 of You et al., "Large Batch Optimization for Deep Learning" (2020).
    """

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-6
    weight_decay: float = 1e-2


@dataclass(frozen=True, eq=False, repr=False)
class LBFGS(Optimizer):
    """A quasi-Newton method for small problems whose data is one batch, as `torch.optim.LBFGS`.

    Each `step` makes up to `max_iter` iterations on its batch. `line_search_fn="strong_wolfe"`
    keeps it from diverging.
    """

    lr: LearningRate = 1.0
    max_iter: int = 20
    max_eval: int | None = field(default=None, metadata={"check": _arguments.integer})
    tolerance_grad: float = 1e-7
    tolerance_change: float = 1e-9
    history_size: int = 100
    line_search_fn: str | None = field(default=None, metadata={"check": _arguments.text})


@dataclass(frozen=True)
class WeightGroup:
    """A parameter group: optimizer settings for some weights, instead of the session's.

    Args:
        weights: Names or globs, of weights or of the nodes that use them.
        lr: The group's own learning rate. Setting `trainer.lr` does not change it.
        lr_scale: A factor on the learning rate.
        weight_decay: The group's own weight decay.
        optimizer: A different optimizer for the group, with its own learning rate.
    """

    weights: Names
    lr: LearningRate | None = field(default=None, kw_only=True)
    lr_scale: float = field(default=1.0, kw_only=True)
    weight_decay: float | None = field(default=None, kw_only=True)
    optimizer: Optimizer | None = field(default=None, kw_only=True)

    def _native(self, rates: Rates) -> _native.WeightGroup:
        decay = self.weight_decay
        return _native.WeightGroup(
            weights=_arguments.names("weights", self.weights),
            lr=None if self.lr is None else rates.lend(self.lr),
            lr_scale=_arguments.real("lr_scale", self.lr_scale),
            weight_decay=None if decay is None else _arguments.real("weight_decay", decay),
            optimizer=None if self.optimizer is None else unwrap(self.optimizer, rates),
        )


@dataclass(frozen=True)
class Average:
    """A moving average of the weights, which `run`, `evaluate` and the saved model then use.

    Args:
        decay: The decay of an exponential moving average (EMA). With None, all updates count
            equally.
        start: The number of first updates to leave out.
    """

    decay: float | None = None
    start: int = 0

    def _native(self) -> _native.Average:
        decay = None if self.decay is None else _arguments.real("decay", self.decay)
        return _native.Average(decay, _arguments.integer("start", self.start))
