"""Data frames and Parquet files, as the plain columns that the extension takes.

What the columns mean is for the C++ library to say, by the rules that it has for a CSV file.
"""

import os
import sys
from collections.abc import Iterable, Iterator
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
    cells = ["" if v is None else v if isinstance(v, bytes) else str(v) for v in values]
    return np.array(cells, object)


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
    try:
        import pyarrow.parquet
    except ImportError:
        raise Error(f"'{path}' is Parquet, which needs pyarrow: pip install pyarrow") from None
    try:
        with open(path, "rb") as file:
            frame = _frame_of(_arrow_columns(pyarrow.parquet.ParquetFile(file).read()))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise Error(f"cannot read '{path}': {error}") from error
    frame.set_file(path)
    return frame
