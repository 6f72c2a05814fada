"""The progress bar of `fit`, `evaluate` and `predict`."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import TextIO

from . import _native


def _bar_on(stream: TextIO) -> _native.ProgressBar:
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


@contextlib.contextmanager
def progress_bar(is_wanted: bool) -> Iterator[Callable[[_native.Progress], None]]:
    """Gives a function that draws on standard error, if that is wanted."""
    if not is_wanted or not sys.stderr:
        yield lambda _: None
        return
    bar = _bar_on(sys.stderr)
    try:
        yield bar.show
    finally:
        bar.close()
