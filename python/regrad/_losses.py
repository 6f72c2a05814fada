"""Losses, with PyTorch's arithmetic, argument names and defaults."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from . import _arguments, _native
from ._arguments import integer, real, text
from ._help import Call
from ._pickling import Remade

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = [
    "CTC",
    "L1",
    "MSE",
    "NLL",
    "BCEWithLogits",
    "Contrastive",
    "CrossEntropy",
    "Huber",
    "KLDiv",
    "Loss",
]

Term = tuple[float, Call]  # a factor, and the loss that it scales


class Loss(Remade):
    """The mean of a tensor of the model, as a loss. It is also the base class of the other losses.

    Wherever a loss is expected, a tensor's name stands for this. Losses can be added and scaled:
    `MSE("a", target="ta") + 0.5 * CrossEntropy("b", target="tb")`.
    """

    def __init__(self, tensor: str) -> None:
        self._native = _native.Loss(text("tensor", tensor))
        self._terms: list[Term] = [(1.0, Call(Loss, locals()))]

    def __add__(self, other: Loss | str) -> Loss:
        return _wrap(self._native.plus(unwrap(other)), self._terms + _terms(other))

    def __radd__(self, other: str | int) -> Loss:
        if isinstance(other, int) and other == 0:  # where sum() starts
            return self
        return _wrap(unwrap(other).plus(self._native), _terms(other) + self._terms)

    def __mul__(self, factor: float) -> Loss:
        factor = real("the factor of a loss", factor)
        terms = [(float(factor) * scale, call) for scale, call in self._terms]
        return _wrap(self._native.times(factor), terms)

    __rmul__ = __mul__

    def _remake(self) -> object:
        return sum(scale * call.again() for scale, call in self._terms)

    def __repr__(self) -> str:
        terms = (f"{call}" if scale == 1 else f"{scale} * {call}" for scale, call in self._terms)
        return " + ".join(terms)


def _terms(loss: object) -> list[Term]:
    return loss._terms if isinstance(loss, Loss) else [(1.0, Call(Loss, {"tensor": loss}))]


def _wrap(native: _native.Loss, terms: list[Term]) -> Loss:
    loss = Loss.__new__(Loss)
    loss._native, loss._terms = native, terms
    return loss


def unwrap(loss: object) -> _native.Loss:
    if isinstance(loss, str):
        return _native.Loss(loss)
    if not isinstance(loss, Loss):
        _arguments.refuse("a loss", "a tensor's name or one such as CrossEntropy('y')", loss)
    return loss._native


def _numbers(argument: str, value: ArrayLike | None) -> list[float]:
    if value is None:
        return []
    try:
        numbers = np.atleast_1d(np.asarray(value).astype(np.float64))
    except (TypeError, ValueError):
        numbers = np.zeros(0)
    if numbers.ndim != 1 or numbers.size == 0:
        _arguments.refuse(argument, "a number for each class", value)
    return [float(number) for number in numbers]


class CrossEntropy(Loss):
    """Cross-entropy between the softmax of `logits` and the target.

    Args:
        logits: The name of the tensor that holds the logits.
        target: The name under which the target is fed: class indices, or probabilities.
        axis: The class axis. By default, the one that the target lacks.
        ignore_index: A class index that adds nothing to the loss.
        label_smoothing: The share of each target that is spread over all classes.
        reduction: "mean" or "sum".
        weight: A factor for each class.
    """

    def __init__(
        self,
        logits: str,
        target: str = "target",
        *,
        axis: int | None = None,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        reduction: str = "mean",
        weight: ArrayLike | None = None,
    ) -> None:
        self._terms = [(1.0, Call(CrossEntropy, locals()))]
        self._native = _native.CrossEntropy(
            text("logits", logits),
            text("target", target),
            None if axis is None else integer("axis", axis),
            integer("ignore_index", ignore_index),
            real("label_smoothing", label_smoothing),
            text("reduction", reduction),
            _numbers("weight", weight),
        )


class NLL(Loss):
    """The negative log-likelihood of each target class. The arguments are as in `CrossEntropy`."""

    def __init__(
        self,
        log_probs: str,
        target: str = "target",
        *,
        axis: int | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        weight: ArrayLike | None = None,
    ) -> None:
        self._terms = [(1.0, Call(NLL, locals()))]
        self._native = _native.NLL(
            text("log_probs", log_probs),
            text("target", target),
            None if axis is None else integer("axis", axis),
            integer("ignore_index", ignore_index),
            text("reduction", reduction),
            _numbers("weight", weight),
        )


class MSE(Loss):
    """Mean squared error.

    Args:
        prediction: The name of the tensor that holds the predictions.
        target: The name under which the target is fed. It has the shape of the predictions.
        reduction: "mean" or "sum".
    """

    def __init__(self, prediction: str, target: str = "target", *, reduction: str = "mean") -> None:
        self._terms = [(1.0, Call(MSE, locals()))]
        self._native = _native.MSE(
            text("prediction", prediction), text("target", target), text("reduction", reduction)
        )


class L1(Loss):
    """Mean absolute error. The arguments are as in `MSE`."""

    def __init__(self, prediction: str, target: str = "target", *, reduction: str = "mean") -> None:
        self._terms = [(1.0, Call(L1, locals()))]
        self._native = _native.L1(
            text("prediction", prediction), text("target", target), text("reduction", reduction)
        )


class Huber(Loss):
    """Half the squared error up to `delta`, and linear beyond. Other arguments are as in `MSE`."""

    def __init__(
        self,
        prediction: str,
        target: str = "target",
        *,
        delta: float = 1.0,
        reduction: str = "mean",
    ) -> None:
        self._terms = [(1.0, Call(Huber, locals()))]
        self._native = _native.Huber(
            text("prediction", prediction),
            text("target", target),
            real("delta", delta),
            text("reduction", reduction),
        )


class BCEWithLogits(Loss):
    """Binary cross-entropy between the sigmoid of `logits` and the target.

    Args:
        logits: The name of the tensor that holds the logits.
        target: The name under which the target is fed: probabilities, or 0 and 1 in any type.
        reduction: "mean" or "sum".
        weight: A factor, or one for each position on the last axis.
        pos_weight: The same, but only for the positive examples.
        ignore_index: A target to leave out, as 255 is in masks.
    """

    def __init__(
        self,
        logits: str,
        target: str = "target",
        *,
        reduction: str = "mean",
        weight: ArrayLike | None = None,
        pos_weight: ArrayLike | None = None,
        ignore_index: int | None = None,
    ) -> None:
        self._terms = [(1.0, Call(BCEWithLogits, locals()))]
        self._native = _native.BCEWithLogits(
            text("logits", logits),
            text("target", target),
            text("reduction", reduction),
            _numbers("weight", weight),
            _numbers("pos_weight", pos_weight),
            _arguments.optional(integer, "ignore_index", ignore_index),
        )


class KLDiv(Loss):
    """The Kullback-Leibler divergence of the target's distribution from that of `log_probs`.

    Args:
        log_probs: The name of the tensor that holds the log-probabilities.
        target: The name under which the target is fed: probabilities of the same shape.
        reduction: "mean" over all elements, "batchmean" over the first axis, or "sum".
        log_target: Whether the target holds logarithms too.
    """

    def __init__(
        self,
        log_probs: str,
        target: str = "target",
        *,
        reduction: str = "mean",
        log_target: bool = False,
    ) -> None:
        self._terms = [(1.0, Call(KLDiv, locals()))]
        self._native = _native.KLDiv(
            text("log_probs", log_probs),
            text("target", target),
            text("reduction", reduction),
            bool(log_target),
        )


class Contrastive(Loss):
    """InfoNCE, or multiple negatives ranking: each anchor picks its match from all the candidates.

    Args:
        embeddings: The name of the tensor that holds a vector for each anchor and each candidate.
        target: The name under which the target is fed: for each row that is an anchor, the index of
            its match; and -100 for each candidate.
        scale: The factor that makes logits of the cosines: 1 over the temperature.
        reduction: "mean" or "sum", over the anchors.
    """

    def __init__(
        self,
        embeddings: str,
        target: str = "target",
        *,
        scale: float = 20.0,
        reduction: str = "mean",
    ) -> None:
        self._terms = [(1.0, Call(Contrastive, locals()))]
        self._native = _native.Contrastive(
            text("embeddings", embeddings),
            text("target", target),
            real("scale", scale),
            text("reduction", reduction),
        )


class CTC(Loss):
    """The connectionist temporal classification loss.

    Args:
        log_probs: The name of the tensor that holds the log-probabilities, [time, batch, classes].
        target: The name under which the target is fed: labels [batch, length], right-padded.
        input_lengths: The name of an optional int64 input [batch]. Without it, all frames count.
        target_lengths: The name of another. Without it, blank and negative labels are padding.
        blank: The class that stands for no label.
        reduction: "mean", which first divides each loss by its target's length, or "sum".
        zero_infinity: Whether to count as zero the infinite loss of a target with too few frames.
        batch_first: Whether `log_probs` is [batch, time, classes].
    """

    def __init__(
        self,
        log_probs: str,
        target: str = "target",
        *,
        input_lengths: str = "input_lengths",
        target_lengths: str = "target_lengths",
        blank: int = 0,
        reduction: str = "mean",
        zero_infinity: bool = False,
        batch_first: bool = False,
    ) -> None:
        self._terms = [(1.0, Call(CTC, locals()))]
        self._native = _native.CTC(
            text("log_probs", log_probs),
            text("target", target),
            text("input_lengths", input_lengths),
            text("target_lengths", target_lengths),
            integer("blank", blank),
            text("reduction", reduction),
            bool(zero_infinity),
            bool(batch_first),
        )
