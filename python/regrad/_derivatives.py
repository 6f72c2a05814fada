"""Derivatives of models.

Each function returns a model with the inputs and outputs of the old one, and more. `of` and `wrt`
name any inputs, weights or intermediate tensors, also those that an earlier call added. In place of
a list of tensors, a dict from tensors to names chooses what the additions are called.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from . import _arguments, _arrays, _native
from ._arguments import Names
from ._arrays import Feed
from ._errors import warn
from ._model import Model, Source, load

__all__ = ["Comparison", "check_model", "grad", "hessian", "hvp", "jacobian", "jvp", "vjp"]

Tensors = Names | Mapping[str, str]


def grad(model: Source, of: str, wrt: Tensors) -> Model:
    """Adds the output "x.grad" for each x of `wrt`: the gradient of the sum of `of`."""
    return _derive(_native.grad, model, _arguments.text("of", of), _tensors("wrt", wrt))


def vjp(model: Source, of: Tensors, wrt: Tensors) -> Model:
    """Adds the inputs "y.grad" and the outputs "x.grad": the gradients of sum(y * y.grad)."""
    return _derive(_native.vjp, model, _tensors("of", of), _tensors("wrt", wrt))


def jvp(model: Source, of: Tensors, wrt: Tensors) -> Model:
    """Adds the inputs "x.tangent" and the outputs "y.tangent": the change in y along them."""
    return _derive(_native.jvp, model, _tensors("of", of), _tensors("wrt", wrt))


def hvp(model: Source, of: str, wrt: Tensors) -> Model:
    """Adds the inputs "x.tangent" and the outputs "x.hvp": the Hessian of sum(`of`) times them."""
    return _derive(_native.hvp, model, _arguments.text("of", of), _tensors("wrt", wrt))


def jacobian(model: Source, of: str, wrt: Tensors, batch_axis: int | None = None) -> Model:
    """Adds the outputs "x.jacobian", whose shape is that of `of` and then that of x.

    With `batch_axis`, along which lie samples that do not affect each other, each sample gets its
    own matrix, and that axis appears once, in front.
    """
    tensors = _arguments.text("of", of), _tensors("wrt", wrt)
    return _derive(_native.jacobian, model, *tensors, _options(batch_axis))


def hessian(model: Source, of: str, wrt: Tensors, batch_axis: int | None = None) -> Model:
    """Adds the outputs "x.hessian" of the sum of `of`, whose shape is that of x twice.

    `batch_axis` is as for `jacobian`.
    """
    tensors = _arguments.text("of", of), _tensors("wrt", wrt)
    return _derive(_native.hessian, model, *tensors, _options(batch_axis))


class Comparison(NamedTuple):
    """A tensor against "reference" or "differences". The error is relative to its size."""

    tensor: str
    against: str
    error: float
    tolerance: float
    passed: bool


def check_model(
    model: Source,
    feed: Feed | None = None,
    wrt: Names = (),
    threads: int | None = None,
    device: str = "cpu",
) -> list[Comparison]:
    """Compares outputs and gradients with the reference device, and gradients with differences.

    Inputs that `feed` lacks are made up. `wrt` is by default each floating input and weight.
    """
    found = _native.check_model(
        load(model)._native,
        _arrays.lend(feed or {}),
        _arguments.names("wrt", wrt),
        _arguments.threads(threads),
        _arguments.text("device", device),
    )
    return [Comparison(c.tensor, c.against, c.error, c.tolerance, c.passed()) for c in found]


def _derive(function: Callable[..., _native.Model], model: Source, *arguments: object) -> Model:
    source = load(model)._native
    derived = function(source, *arguments)
    warn(_native.derivative_warnings(derived)[len(_native.derivative_warnings(source)) :])
    return Model(derived)


def _tensors(argument: str, value: Tensors) -> _native.WrtList:
    tensors = _arguments.names(argument, value)
    if not isinstance(value, Mapping):
        return _native.WrtList([_native.Wrt(tensor) for tensor in tensors])
    chosen = _arguments.names(argument, value.values())
    return _native.WrtList([_native.Wrt(*pair) for pair in zip(tensors, chosen, strict=True)])


def _options(batch_axis: int | None) -> _native.MatrixOptions:
    axis = None if batch_axis is None else _arguments.integer("batch_axis", batch_axis)
    return _native.MatrixOptions(axis)
