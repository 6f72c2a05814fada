"""How far `fit`, `evaluate` and `predict` have come."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import TextIO

from . import _native

__all__ = ["Progress"]


@dataclass(frozen=True)
class Progress:
    """How far `TrainingSession.fit` has come. Its `callback` is given one.

    Attributes:
        epoch: The current epoch, counted from 1.
        epochs: The number of epochs in the run.
        batch: The batches done in this epoch.
        batches: The batches in an epoch, or 0 if the data has no length.
        steps: The steps done since `fit` began.
        rows: The rows trained on since `fit` began.
        seconds: The time since `fit` began.
        loss: The mean loss of this epoch so far.
        metrics: The epoch's metrics, in one extra call at its end. None in the other calls.
    """

    epoch: int
    epochs: int
    batch: int
    batches: int
    steps: int
    rows: int
    seconds: float
    loss: float
    metrics: dict[str, float] | None


def progress_of(native: _native.Progress) -> Progress:
    return Progress(*(getattr(native, field.name) for field in fields(Progress)))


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
