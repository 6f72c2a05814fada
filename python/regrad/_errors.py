"""How failures and warnings reach the user."""

import contextlib
import importlib
import sys
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import Any

__all__ = ["Error", "Warning"]


class Error(RuntimeError):
    """Raised for every failure. The message names the file, node or input at fault."""


class MissingPackage(Error, ImportError):
    """An optional package is not installed."""


def text_library(name: str, purpose: str) -> Any:
    """Imports a package of the extra `text`."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise MissingPackage(f"{purpose} needs {name}: pip install 'regrad[text]'") from error


class Warning(UserWarning):
    """Issued for something that works, but may not be what you meant."""


def warn(messages: Iterable[str]) -> None:
    """Issues each message from the nearest line outside this package."""
    for message in messages:
        frame: FrameType | None = sys._getframe()
        level = 1
        while frame is not None and frame.f_globals.get("__package__") == __package__:
            frame, level = frame.f_back, level + 1
        with contextlib.suppress(ValueError):  # standard error was closed
            warnings.warn(message, Warning, stacklevel=level)
