"""The progress bar of `fit`."""

import contextlib
import os
from typing import TextIO

from . import _native

_REDRAW_SECONDS = 0.1
_LOG_COLUMNS = 120
_ERASE_LINE = "\r\x1b[K"


class ProgressBar:
    """Redraws one line on a terminal. Anywhere else, writes a line as each epoch ends.

    A stream that is closed, or that nobody reads any more, shows nothing and ends no training.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._live = False
        with contextlib.suppress(OSError, ValueError):
            self._live = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._next_redraw = 0.0
        self._line_is_open = False

    def show(self, progress: _native.Progress) -> None:
        epoch_ended = progress.metrics is not None
        if not (epoch_ended or (self._live and progress.seconds >= self._next_redraw)):
            return
        self._next_redraw = progress.seconds + _REDRAW_SECONDS
        self._line_is_open = not epoch_ended
        line = _native.progress_line(progress, self._columns())
        start, end = _ERASE_LINE if self._live else "", "\n" if epoch_ended else ""
        self._write(start + line + end)

    def close(self) -> None:
        if self._line_is_open:
            self._write("\n")

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            print(text, end="", file=self._stream, flush=True)

    def _columns(self) -> int:
        try:
            width = os.get_terminal_size(self._stream.fileno()).columns
        except (OSError, ValueError, AttributeError):
            return _LOG_COLUMNS
        return (width or 80) - 1  # some terminals wrap as soon as the last column is written
