"""A forward pass whose backward pass comes later."""

from __future__ import annotations

from collections.abc import Callable

from . import _arrays, _native
from ._arrays import Arrays, Feed
from ._errors import Error

__all__ = ["ForwardPass"]


class ForwardPass:
    """The result of `TrainingSession.forward`. It holds the activations for as long as it lives.

    Attributes:
        outputs: The results, by name. Writing to them does not affect `backward`.
        statistics: The next values of the running statistics that were given in `state`.
    """

    def __init__(self, native: object, outputs: list[str], warn: Callable[[], None]) -> None:
        if not isinstance(native, _native.ForwardPass):
            raise Error("a ForwardPass is not made directly: call TrainingSession.forward")
        self._native, self._warn = native, warn
        self.outputs: Arrays = _arrays.in_order(native.outputs(), outputs)
        self.statistics: Arrays = native.statistics()

    def __repr__(self) -> str:
        return f"<regrad.ForwardPass to {list(self.outputs)}>"

    def backward(self, gradients: Feed) -> Arrays:
        """Returns the gradients of the weights, and of any inputs that `forward` was asked for.

        A tensor to which nothing flows back has no entry. This can be called more than once, and
        is an error after the weights have changed.

        Args:
            gradients: The gradient of your loss for each output that it uses, by name.
        """
        results = self._native.backward(_arrays.lend(gradients, "gradients"))
        self._warn()
        return results
