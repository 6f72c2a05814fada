"""Training data on its way to the extension."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from . import _arguments, _arrays, _native
from ._arguments import FilePath
from ._arrays import Array, Feed
from ._data import Dataset
from ._errors import Error
from ._frames import Frame, as_frame, text_frame

Data = (
    Feed
    | FilePath
    | Frame
    | Dataset
    | Sequence[FilePath]
    | Iterable[Mapping[str, Any] | Sequence[Any]]
    | Mapping[str, Sequence[Any]]
)
"""Data to train or evaluate on: a feed of all rows, paths, a data frame, a dataset, or batches.

Text may also be a list of records, a dict of columns, or a list of strings.
"""

RowWeights = str | Array | Sequence[float]
"""The weight of each row, or the name of the array or column that holds them."""


def lend(
    data: Data,
    argument: str,
    names: list[str],
    takes_text: bool,
    passes: int = 1,
    *,
    may_hold_more: bool = False,
) -> object:
    """`data` in a form that the extension takes. A batch that is a tuple holds `names` in order."""
    if takes_text and (text := text_frame(data, names)):
        return text
    if isinstance(data, Mapping):
        return lend_batch(data, names, argument)
    if isinstance(data, Dataset):
        return data._native
    if frame := as_frame(data, argument):
        return frame
    if isinstance(data, str | os.PathLike):
        return _arguments.path(argument, data)
    if isinstance(data, list | tuple) and data and isinstance(data[0], str | os.PathLike):
        return [_arguments.path(f"each path of {argument}", path) for path in data]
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
        feeds = (_feed(batch, argument, names, may_hold_more) for batch in data)
        return (lend_batch(feed, names, "a batch") for feed in feeds)

    return start, _length(data), isinstance(data, list | tuple)


def lend_batch(
    feed: Mapping[str, Any], names: list[str], argument: str = "the feed"
) -> dict[str, object]:
    """Beside "labels", a batch may have keys of no use, and their values need not be arrays."""
    if isinstance(feed, dict | Mapping) and "labels" in feed:
        feed = {
            k: v for k, v in feed.items() if k in names or k == "labels" or hasattr(v, "__dlpack__")
        }
    return _arrays.lend(feed, argument)


def weigh(lent: object, weights: RowWeights | None) -> str:
    """The name of the weights in data from `lend`, to which they are added if they have none."""
    if weights is None or isinstance(weights, str):
        return weights or ""
    try:
        column = _arrays.lend({"sample_weight": np.asarray(weights, np.float32)})
    except (TypeError, ValueError):
        _arguments.refuse("sample_weight", "a name, or a number for each row", weights)
    if isinstance(lent, dict):
        lent.update(column)
    elif isinstance(lent, _native.DataFrame):
        lent.add(column)
    else:
        raise Error("with files and batches, sample_weight is the name of an array or a column")
    return "sample_weight"


def _feed(batch: Any, argument: str, names: list[str], may_hold_more: bool) -> Feed:
    if isinstance(batch, Mapping):
        return batch
    if may_hold_more and isinstance(batch, tuple | list):
        batch = batch[: len(names)]
    if not isinstance(batch, tuple | list) or len(batch) != len(names):
        _arguments.refuse(f"each batch of {argument}", f"a feed, or a tuple of {names}", batch)
    return dict(zip(names, batch, strict=True))


def _length(data: Any) -> int | None:
    try:
        return len(data)
    except TypeError:  # a DataLoader has the method even where its dataset has no length
        return None
