"""Derivatives of models."""

from collections.abc import Mapping

from . import _arguments, _native
from ._arguments import Names
from ._model import Model, Source, load

__all__ = ["grad"]


def grad(model: Source, of: str, wrt: Names | Mapping[str, str]) -> Model:
    """The model, with one more output for each of `wrt`: the gradient of the sum of `of`.

    `of` and `wrt` name any inputs, weights or intermediate tensors. The gradient for "x" is the
    output "x.grad", unless `wrt` is a dict from tensors to the names of their gradients.
    """
    native, of = load(model)._native, _arguments.text("of", of)
    tensors = _arguments.names("wrt", wrt)
    if not isinstance(wrt, Mapping):
        return Model(_native.grad(native, of, tensors))
    outputs = _arguments.names("wrt", wrt.values())
    return Model(_native.named_grad(native, of, list(zip(tensors, outputs, strict=True))))
