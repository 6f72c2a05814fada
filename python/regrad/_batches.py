"""Training data on its way to the extension."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from . import _arguments, _arrays
from ._arguments import FilePath
from ._arrays import Feed
from ._data import Dataset
from ._errors import Error
from ._frames import Frame, as_frame

Data = Feed | FilePath | Frame | Dataset | Iterable[Feed | Sequence[Any]]
"""Data to train or evaluate on: a feed of all rows, a path, a data frame, a dataset, or batches."""


def lend(data: Data, argument: str, names: list[str], passes: int = 1) -> object:
    """`data` in a form that the extension takes. A batch that is a tuple holds `names` in order."""
    if isinstance(data, Mapping):
        return _arrays.lend(data, argument)
    if isinstance(data, Dataset):
        return data._native
    if frame := as_frame(data, argument):
        return frame
    if isinstance(data, str | os.PathLike):
        return _arguments.path(argument, data)
    if not isinstance(data, Iterable) or hasattr(data, "__dlpack__"):
        _arguments.refuse(argument, "a feed of all rows, a path, a dataset, or batches", data)
    if isinstance(data, Iterator) and passes > 1:
        raise Error(
            f"{argument} is an iterator, which gives its batches once, but {passes} epochs need "
            "them; give a list, or an object whose __iter__ starts anew"
        )

    is_spent = False

    def start() -> Iterator[dict[str, object]]:
        nonlocal is_spent
        if is_spent:
            raise Error(
                f"{argument} is an iterator, which cannot start anew, and has other data than the "
                "session's last run; give a list, or an object whose __iter__ starts anew"
            )
        is_spent = isinstance(data, Iterator)
        return (_arrays.lend(_feed(batch, argument, names), "a batch") for batch in data)

    return start, _length(data), isinstance(data, list | tuple)


def _feed(batch: Any, argument: str, names: list[str]) -> Feed:
    if isinstance(batch, Mapping):
        return batch
    if not isinstance(batch, tuple | list) or len(batch) != len(names):
        _arguments.refuse(f"each batch of {argument}", f"a feed, or a tuple of {names}", batch)
    return dict(zip(names, batch, strict=True))


def _length(data: Any) -> int | None:
    try:
        return len(data)
    except TypeError:  # a DataLoader has the method even where its dataset has no length
        return None
