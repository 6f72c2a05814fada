"""The progress bar of `fit`."""

import os
from typing import TextIO

from . import _native

_REDRAW_SECONDS = 0.1
_LOG_COLUMNS = 120
_ERASE_LINE = "\r\x1b[K"


class ProgressBar:
    """Redraws one line on a terminal. Anywhere else, writes a line as each epoch ends."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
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
        print(start + line, end=end, file=self._stream, flush=True)

    def close(self) -> None:
        if self._line_is_open:
            print(file=self._stream, flush=True)

    def _columns(self) -> int:
        try:
            width = os.get_terminal_size(self._stream.fileno()).columns
        except (OSError, AttributeError):
            return _LOG_COLUMNS
        return (width or 80) - 1  # some terminals wrap as soon as the last column is written
