"""Checks the types of arguments, so that a wrong one is an `Error` that names it.

Which values make sense is for the C++ library to say.
"""

import operator
import os
import reprlib
from collections.abc import Callable, Iterable
from typing import NoReturn, SupportsFloat, SupportsIndex, TypeVar

from ._errors import Error

T = TypeVar("T")

FilePath = str | os.PathLike[str]
"""The path of a file or folder."""

Names = str | Iterable[str]
"""One name, or several."""


def refuse(argument: str, expected: str, value: object) -> NoReturn:
    raise Error(f"{argument} must be {expected}, not {type(value).__name__} {reprlib.repr(value)}")


def text(argument: str, value: object) -> str:
    if not isinstance(value, str):
        refuse(argument, "a string", value)
    return value


def names(argument: str, value: object) -> list[str]:
    """A lone string is one name, not a sequence of letters."""
    if isinstance(value, str):
        return [value]
    if not isinstance(value, Iterable):
        refuse(argument, "a name or a list of names", value)
    return [text(f"each name in {argument}", name) for name in value]


def path(argument: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike) or "\0" in os.fsdecode(value):
        refuse(argument, "a path", value)
    return os.fsdecode(value)


def integer(argument: str, value: object, low: int = -(2**63), high: int = 2**63 - 1) -> int:
    """The bounds are those of the C++ type that receives it."""
    if not isinstance(value, SupportsIndex):
        refuse(argument, "an integer", value)
    try:
        number = operator.index(value)
    except TypeError:  # arrays have the method, whatever they hold
        refuse(argument, "an integer", value)
    if not low <= number <= high:
        refuse(argument, f"between {low} and {high}", value)
    return number


def real(argument: str, value: object) -> float:
    if isinstance(value, float):
        return value
    if not isinstance(value, SupportsFloat):
        refuse(argument, "a number", value)
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        refuse(argument, "a number", value)


def optional(check: Callable[[str, object], T], argument: str, value: object) -> T | None:
    return None if value is None else check(argument, value)


def threads(value: object) -> int | None:
    return None if value is None else integer("threads", value, 1, 2**31 - 1)
