"""Arrays in files."""

import os

from . import _arguments, _arrays, _native
from ._arguments import Path
from ._arrays import Array, Arrays, Feed

__all__ = ["read_array", "read_arrays"]

Data = Feed | Path


def read_array(path: Path) -> Array:
    """Reads an npy or IDX file, plain or gzipped, or an npz file of one array."""
    return _native.read_array(_arguments.path("path", path))


def read_arrays(path: Path) -> Arrays:
    """Reads the arrays of an npz file. An npy or IDX file gives one, named by the file's stem."""
    return _native.read_arrays(_arguments.path("path", path))


def lend_rows(data: Data, argument: str) -> dict[str, object]:
    feed = read_arrays(data) if isinstance(data, str | os.PathLike) else data
    return _arrays.lend(feed, argument)
