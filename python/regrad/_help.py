"""How the public objects show themselves in `repr` and `help`."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Iterable, Mapping
from types import FunctionType
from typing import Any, ForwardRef

import numpy as np

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 200


def brief(value: object) -> str:
    """A `repr` that cuts long lists short, and survives a user's `__repr__` that raises."""
    return _brief.repr(value)


class Call:
    """Shows as the call that made an object, without the arguments that have their defaults.

    The text is made only on demand, since an argument may be an object that is still being built.
    """

    def __init__(self, kind: type, arguments: Mapping[str, object]) -> None:
        self._kind = kind
        self._arguments = {name: _copied(v) for name, v in arguments.items() if name != "self"}

    def again(self) -> Any:
        """Makes an equal object."""
        names = inspect.signature(self._kind).parameters
        return self._kind(**{name: self._arguments[name] for name in names})

    def __repr__(self) -> str:
        shown: list[str] = []
        for name, parameter in inspect.signature(self._kind).parameters.items():
            value = self._arguments[name]
            if parameter.default is parameter.empty or not _same(value, parameter.default):
                is_subject = parameter.default is parameter.empty and not shown
                shown.append(brief(value) if is_subject else f"{name}={brief(value)}")
        return f"{self._kind.__name__}({', '.join(shown)})"


def _copied(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(value) if isinstance(value, list) else value


def _same(value: object, default: object) -> bool:
    return isinstance(value, str | int | float | tuple | None) and value == default


def adopt(objects: Iterable[object]) -> None:
    """Gives classes and functions the module that users import them from, not their private one."""
    for item in objects:
        if not isinstance(item, type | FunctionType) or not item.__module__.startswith("regrad."):
            continue
        item.__module__ = "regrad"
        if isinstance(item, type) and issubclass(item, tuple):
            # A NamedTuple's signature would show each type as ForwardRef('str').
            types = item.__new__.__annotations__
            types |= {n: t.__forward_arg__ for n, t in types.items() if isinstance(t, ForwardRef)}
        for name, member in vars(item).items():
            if isinstance(member, FunctionType) and member.__module__.startswith("regrad."):
                member.__module__ = "regrad"
                if "<locals>" in member.__qualname__:  # an operator that a factory made
                    member.__name__, member.__qualname__ = name, f"{item.__name__}.{name}"
