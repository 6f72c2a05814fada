"""Derivatives of models.

Each function returns a model with the inputs and outputs of the old one, and more. `of` and `wrt`
name any inputs, weights or intermediate tensors, also those that an earlier call added. In place of
a list of tensors, a dict from tensors to names chooses what the additions are called.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from . import _arguments, _arrays, _native
from ._arguments import FilePath, Names
from ._arrays import Feed
from ._errors import warn
from ._model import Model, ModelLike, load

__all__ = [
    "Comparison",
    "Wrt",
    "check_model",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "save_for_casadi",
    "vjp",
]

Wrt = Names | Mapping[str, str]
"""The tensors of a derivative: their names, or a dict from each to the name of what is added."""


def grad(model: ModelLike, of: str, wrt: Wrt) -> Model:
    """Returns a model that also computes gradients, by reverse-mode automatic differentiation.

    For each tensor x of `wrt`, the new output "x.grad" is the gradient of the sum of `of`. The
    result can be run, saved, or differentiated again.

    Args:
        model: The model to differentiate. It is not changed.
        of: The name of the tensor to differentiate.
        wrt: The inputs, weights or intermediate tensors to differentiate with respect to. A dict
            maps each to a name of your own for its new output.
    """
    return _derive(_native.grad, model, _arguments.text("of", of), _tensors("wrt", wrt))


def vjp(model: ModelLike, of: Wrt, wrt: Wrt) -> Model:
    """Returns a model that also computes a vector-Jacobian product (reverse mode).

    It has a new input "y.grad" for each y of `of`, and a new output "x.grad" for each x of `wrt`:
    the gradient of sum(y * y.grad).
    """
    return _derive(_native.vjp, model, _tensors("of", of), _tensors("wrt", wrt))


def jvp(model: ModelLike, of: Wrt, wrt: Wrt) -> Model:
    """Returns a model that also computes a Jacobian-vector product (forward mode).

    It has a new input "x.tangent" for each x of `wrt`, and a new output "y.tangent" for each y of
    `of`: the derivative of y in the direction of the tangents.
    """
    return _derive(_native.jvp, model, _tensors("of", of), _tensors("wrt", wrt))


def hvp(model: ModelLike, of: str, wrt: Wrt) -> Model:
    """Returns a model that also computes a Hessian-vector product.

    For each x of `wrt` it has a new input "x.tangent" and a new output "x.hvp": the Hessian of the
    sum of `of`, times the tangents.
    """
    return _derive(_native.hvp, model, _arguments.text("of", of), _tensors("wrt", wrt))


def jacobian(model: ModelLike, of: str, wrt: Wrt, batch_axis: int | None = None) -> Model:
    """Returns a model with a new output "x.jacobian" for each x of `wrt`.

    Its shape is that of `of`, followed by that of x. With `batch_axis`, each sample gets its own
    Jacobian, and the batch axis appears once, in front. For a weight, those are per-sample
    gradients. Samples that affect each other are an error.
    """
    tensors = _arguments.text("of", of), _tensors("wrt", wrt)
    return _derive(_native.jacobian, model, *tensors, _options(batch_axis))


def hessian(model: ModelLike, of: str, wrt: Wrt, batch_axis: int | None = None) -> Model:
    """Returns a model with a new output "x.hessian" for each x of `wrt`.

    It is the Hessian of the sum of `of`, and has the shape of x twice. `batch_axis` is as in
    `jacobian`.
    """
    tensors = _arguments.text("of", of), _tensors("wrt", wrt)
    return _derive(_native.hessian, model, *tensors, _options(batch_axis))


def save_for_casadi(model: ModelLike, path: FilePath) -> None:
    """Writes the model and its first and second derivatives, under the names that CasADi reads.

    For "f.onnx", the derivatives go to "jac_f.onnx" and "jac_jac_f.onnx" beside it. Dynamic axes
    become 1, as CasADi takes them.
    """
    _native.save_for_casadi(load(model)._native, _arguments.path("path", path))


class Comparison(NamedTuple):
    """One result of `check_model`.

    Attributes:
        tensor: The output or gradient that was checked.
        against: "reference" for the reference device, or "differences" for finite differences.
        error: The difference, relative to the size of the tensor's values.
        tolerance: The greatest error that passes.
        passed: Whether the error is within the tolerance.
    """

    tensor: str
    against: str
    error: float
    tolerance: float
    passed: bool


def check_model(
    model: ModelLike,
    feed: Feed | None = None,
    wrt: Names = (),
    threads: int | None = None,
    device: str = "cpu",
) -> list[Comparison]:
    """Checks outputs and gradients against the reference device and finite differences.

    Args:
        model: The model to check.
        feed: Its inputs. Those that are missing are generated.
        wrt: The tensors whose gradients are checked. By default, each floating input and weight.
        threads: The number of threads. By default, one for each core that the process may use.
        device: The device to check.
    """
    found = _native.check_model(
        load(model)._native,
        _arrays.lend(feed or {}),
        _arguments.names("wrt", wrt),
        _arguments.threads(threads),
        _arguments.text("device", device),
    )
    return [Comparison(c.tensor, c.against, c.error, c.tolerance, c.passed()) for c in found]


def _derive(function: Callable[..., _native.Model], model: ModelLike, *arguments: object) -> Model:
    source = load(model)._native
    derived = function(source, *arguments)
    warn(_native.derivative_warnings(derived)[len(_native.derivative_warnings(source)) :])
    return Model(derived)


def _tensors(argument: str, value: Wrt) -> _native.WrtList:
    tensors = _arguments.names(argument, value)
    if not isinstance(value, Mapping):
        return _native.WrtList([_native.Wrt(tensor) for tensor in tensors])
    chosen = _arguments.names(argument, value.values())
    return _native.WrtList([_native.Wrt(*pair) for pair in zip(tensors, chosen, strict=True)])


def _options(batch_axis: int | None) -> _native.MatrixOptions:
    axis = None if batch_axis is None else _arguments.integer("batch_axis", batch_axis)
    return _native.MatrixOptions(axis)
