"""Data frames and Parquet files, as the plain columns that the extension takes.

What the columns mean is for the C++ library to say, by the rules that it has for a CSV file.
"""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from . import _arguments, _arrays, _native
from ._arrays import Array
from ._errors import Error

_Columns = Iterator[tuple[object, Array]]


class Frame(Protocol):
    """A pandas or Polars DataFrame, or a pyarrow Table."""

    @property
    def columns(self) -> Any: ...


def as_frame(data: object, argument: str) -> _native.DataFrame | None:
    """None unless `data` is a frame, or the path of a Parquet file."""
    if isinstance(data, str | os.PathLike):
        path = _arguments.path(argument, data)
        return read_parquet(path) if _native.is_parquet(path) else None
    for library, name, columns in [
        ("pandas", "DataFrame", _pandas_columns),
        ("polars", "DataFrame", _polars_columns),
        ("pyarrow", "Table", _arrow_columns),
    ]:
        # A library that is not imported has made no frame.
        if isinstance(data, getattr(sys.modules.get(library), name, ())):
            return _frame_of(columns(data))
    return None


def _frame_of(columns: _Columns) -> _native.DataFrame:
    frame = _native.DataFrame()
    for name, values in columns:
        frame.add(_arrays.lend({str(name): values}))
    return frame


def _cells(values: Iterable[object]) -> Array:
    """As text, which unlike a float keeps every digit of an integer beside a missing value."""
    return np.array([_cell(value) for value in values], object)


def _cell(value: object) -> str | bytes:
    if isinstance(value, list | tuple | dict | np.ndarray):  # such as the messages of a chat
        return json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    return "" if value is None else value if isinstance(value, bytes) else str(value)


def text_frame(data: object, inputs: list[str]) -> _native.DataFrame | None:
    """None unless `data` is text: a dict of columns, a list of records, or a list of strings."""
    if isinstance(data, Mapping):
        if any(isinstance(v, str | os.PathLike) for v in data.values()) and not {
            "text",
            "prompt",
        } & set(data):
            return None  # the files of arrays, by name
        if (
            not data
            or not set(data).isdisjoint(inputs)
            or not any(_holds_text(v) for v in data.values())
        ):
            return None
        for name, column in data.items():
            if isinstance(column, str) or not isinstance(column, Iterable):
                _arguments.refuse(f"'{name}'", "a list with an item for each row", column)
        return _frame_of((name, _cells(column)) for name, column in data.items())
    if hasattr(data, "column_names") and hasattr(data, "to_dict"):  # of the library `datasets`
        return text_frame(data.to_dict(), inputs)
    if not isinstance(data, list | tuple) or not data:
        return None
    if all(isinstance(record, Mapping) for record in data):
        names = dict.fromkeys(name for record in data for name in record)
        return text_frame({name: [record.get(name) for record in data] for name in names}, inputs)
    are_texts = all(isinstance(item, str) for item in data) and not all(map(_is_data_file, data))
    return text_frame({"text": data}, inputs) if are_texts else None


def _holds_text(column: Any) -> bool:
    first = (
        next(iter(column), None)
        if isinstance(column, Iterable) and getattr(column, "ndim", None) != 0
        else None
    )
    return isinstance(first[0] if isinstance(first, list) and first else first, str | Mapping)


def _is_data_file(text: str) -> bool:
    endings = ".csv", ".tsv", ".json", ".jsonl", ".parquet", ".npy", ".npz", ".safetensors", ".gz"
    return text.lower().endswith(endings) and (" " not in text or os.path.exists(text))


def _pandas_columns(frame: Any) -> _Columns:
    for name, column in frame.items():
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            yield name, column.to_numpy()
        else:
            pairs = zip(column.array, column.isna(), strict=True)
            yield name, _cells(None if is_missing else value for value, is_missing in pairs)


def _polars_columns(frame: Any) -> _Columns:
    for column in frame.get_columns():
        fits_numpy = column.dtype.is_integer() and not str(column.dtype).endswith("128")
        is_plain = column.dtype.is_float() or (fits_numpy and column.null_count() == 0)
        yield column.name, column.to_numpy() if is_plain else _cells(column.to_list())


def _arrow_columns(table: Any) -> _Columns:
    from pyarrow import types

    # pandas stores its index among the columns.
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    for name, column in zip(table.column_names, table.columns, strict=True):
        is_whole = types.is_integer(column.type) and column.null_count == 0
        is_plain = is_whole or types.is_floating(column.type)
        if name not in index:
            yield name, column.to_numpy() if is_plain else _cells(column.to_pylist())


def read_parquet(path: str) -> _native.DataFrame:
    """A frame that is read when it is opened: whole as a table, and in parts as text."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise Error(f"'{path}' is Parquet, which needs pyarrow: pip install pyarrow") from None
    rows_in_part = 1024
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.OSFile(os.fsencode(path)))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise Error(f"cannot read '{path}': {error}") from error
    parts: Iterator[Any] = iter(())

    def read(part: int | None) -> _native.DataFrame:
        nonlocal parts
        try:
            if part is None:
                return _frame_of(_arrow_columns(file.read()))
            parts = file.iter_batches(rows_in_part) if part == 0 else parts
            rows = next(parts, None)
            return _frame_of(_arrow_columns(pyarrow.table(rows)) if rows else iter(()))
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise Error(f"its contents are damaged: {error}") from error

    frame = _native.DataFrame()
    frame.set_file(path, read)
    return frame
