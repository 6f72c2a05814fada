"""The progress bar of `fit`."""

import contextlib
import os
from typing import TextIO

from . import _native


def progress_bar(stream: TextIO) -> _native.ProgressBar:
    """A stream that is closed, or that nobody reads any more, shows nothing and ends no run."""

    def columns() -> int | None:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            return os.get_terminal_size(stream.fileno()).columns
        return None

    def write(text: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            print(text, end="", file=stream, flush=True)

    is_terminal = False
    with contextlib.suppress(OSError, ValueError):
        is_terminal = bool(stream.isatty())
    return _native.ProgressBar(is_terminal, columns, write)
