"""Ops, gradients and patterns of your own.

Each `register_` function is a decorator. What it registers holds for the whole process, for the
sessions that are made afterwards, and replaces what had that name. An op is named with its domain,
as in "com.example.Swish". The builder that a function is given is of opset 21, and is valid, with
its expressions, only during the call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from . import _arguments, _native
from ._arrays import Array
from ._builder import Builder, Expression, lent, native_of

__all__ = [
    "OpCall",
    "register_gradient",
    "register_kernel",
    "register_op",
    "register_pattern",
    "unregister",
]

Function = TypeVar("Function", bound=Callable[..., Any])
Natives = list[_native.Expression | None]
Attributes = dict[str, Any]


class OpCall(NamedTuple):
    """A node of a model, as a function of `register_gradient` is given it.

    Attributes:
        inputs: An `Expression` for each input, or None for one that is left out.
        attributes: The node's attributes by name.
        outputs: An `Expression` for each output.
    """

    inputs: list[Any]
    attributes: dict[str, Any]
    outputs: list[Any]


def register_op(op: str) -> Callable[[Function], Function]:
    """A decorator that defines a custom op in terms of other ops.

    The function is called as `function(builder, *inputs, **attributes)`, and returns the results.
    The op gets its derivatives and its kernels from that definition.

    Args:
        op: The domain and op type, such as "com.example.Swish".
    """
    name = _arguments.text("op", op)
    return _decorator(lambda function: _native.register_op(name, _definition(function)))


def register_kernel(
    op: str, like: Callable[..., Any] | None = None
) -> Callable[[Function], Function]:
    """A decorator that defines a custom op by a function on NumPy arrays.

    The function is called as `function(*arrays, **attributes)`, and must have no side effects. The
    op cannot be differentiated until it has a `register_gradient`.

    Args:
        op: The domain and op type, such as "com.example.Cbrt".
        like: Called as `like(builder, *inputs, **attributes)`, it returns expressions with the
            types and shapes of the results. They are never computed. By default the result is like
            the first input.
    """
    name = _arguments.text("op", op)

    def register(function: Callable[..., Any]) -> None:
        def kernel(arrays: list[Array], attributes: Attributes) -> list[object]:
            results = _listed(function(*arrays, **attributes))
            return [lent(result, f"a result of {name}") for result in results]

        _native.register_kernel(name, kernel, None if like is None else _definition(like))

    return _decorator(register)


def register_gradient(op: str) -> Callable[[Function], Function]:
    """A decorator that sets the gradient of an op, custom or built in.

    The function is called as `function(builder, node, *gradients)`, with an `OpCall` and the
    gradient of each output. It returns the gradient of each input, or None for zero. Higher
    derivatives come from differentiating what it builds.
    """
    name = _arguments.text("op", op)

    def register(function: Callable[..., Any]) -> None:
        def rule(
            b: _native.Builder,
            inputs: Natives,
            attributes: Attributes,
            outputs: Natives,
            g: Natives,
        ) -> Natives:
            node = OpCall(_wrapped(inputs), attributes, _wrapped(outputs))
            return _unwrapped(function(Builder._around(b), node, *_wrapped(g)))

        _native.register_gradient(name, rule)

    return _decorator(register)


def register_pattern(name: str, root: str) -> Callable[[Function], Function]:
    """A decorator that adds a graph rewrite. The pattern is on by default.

    Before differentiation, `function(builder, y)` is called for each result of the primitive op
    `root`. It returns a replacement for y, or None. Its docstring is the pattern's summary.
    """
    name, root = _arguments.text("name", name), _arguments.text("root", root)

    def register(function: Callable[..., Any]) -> None:
        def rule(b: _native.Builder, y: _native.Expression) -> Natives:
            return _unwrapped([function(Builder._around(b), Expression(y))])

        _native.register_pattern(name, root, rule, (function.__doc__ or "").strip().split("\n")[0])

    return _decorator(register)


def unregister(name: str) -> None:
    """Removes the pattern, or the op and gradient, that was registered under `name`."""
    _native.unregister(_arguments.text("name", name))


def _decorator(register: Callable[[Callable[..., Any]], None]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        if not callable(function):
            _arguments.refuse("what is registered", "a function", function)
        register(function)
        return function

    return decorate


def _definition(function: Callable[..., Any]) -> Callable[..., Natives]:
    def define(b: _native.Builder, inputs: Natives, attributes: Attributes) -> Natives:
        return _unwrapped(function(Builder._around(b), *_wrapped(inputs), **attributes))

    return define


def _listed(results: object) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def _wrapped(natives: Natives) -> list[Expression | None]:
    return [None if native is None else Expression(native) for native in natives]


def _unwrapped(results: object) -> Natives:
    return [None if x is None else native_of("each result", x) for x in _listed(results)]
