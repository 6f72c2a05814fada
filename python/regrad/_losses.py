"""Losses, with PyTorch's arithmetic, argument names and defaults."""

from __future__ import annotations

from . import _arguments, _native

__all__ = ["MSE", "CrossEntropy", "Loss"]


class Loss:
    """The mean of a tensor of the model. Wherever a loss is wanted, that tensor's name will do.

    Losses add and scale: `MSE("a", target="ta") + 0.5 * CrossEntropy("b", target="tb")`.
    """

    def __init__(self, tensor: str) -> None:
        self._native = _native.Loss(_arguments.text("tensor", tensor))

    def __add__(self, other: Loss | str) -> Loss:
        return _wrap(self._native.plus(unwrap(other)))

    def __radd__(self, other: str | int) -> Loss:
        if isinstance(other, int) and other == 0:  # where sum() starts
            return self
        return _wrap(unwrap(other).plus(self._native))

    def __mul__(self, factor: float) -> Loss:
        return _wrap(self._native.times(_arguments.real("the factor of a loss", factor)))

    __rmul__ = __mul__


def _wrap(native: _native.Loss) -> Loss:
    loss = Loss.__new__(Loss)
    loss._native = native
    return loss


def unwrap(loss: object) -> _native.Loss:
    if isinstance(loss, str):
        return _native.Loss(loss)
    if not isinstance(loss, Loss):
        _arguments.refuse("a loss", "a tensor's name or one such as CrossEntropy('y')", loss)
    return loss._native


class CrossEntropy(Loss):
    """Cross-entropy between the softmax of `logits` and the target.

    Args:
        logits: A tensor of the model.
        target: The input that the loss adds: class indices, or probabilities.
        axis: The class axis. By default, the one that the target lacks.
        ignore_index: A class index that adds nothing to the loss.
        label_smoothing: The share of each target that is spread over all classes.
        reduction: "mean" or "sum".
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
    ) -> None:
        options = _native.CrossEntropyOptions(
            target=_arguments.text("target", target),
            axis=None if axis is None else _arguments.integer("axis", axis),
            ignore_index=_arguments.integer("ignore_index", ignore_index),
            label_smoothing=_arguments.real("label_smoothing", label_smoothing),
            reduction=_arguments.text("reduction", reduction),
        )
        self._native = _native.CrossEntropy(_arguments.text("logits", logits), options)


class MSE(Loss):
    """Mean squared error.

    Args:
        prediction: A tensor of the model.
        target: The input that the loss adds, of the same shape.
        reduction: "mean" or "sum".
    """

    def __init__(self, prediction: str, target: str = "target", *, reduction: str = "mean") -> None:
        options = _native.MSEOptions(
            target=_arguments.text("target", target),
            reduction=_arguments.text("reduction", reduction),
        )
        self._native = _native.MSE(_arguments.text("prediction", prediction), options)
