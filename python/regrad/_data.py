"""Arrays, tables and images in files."""

from collections.abc import Iterable, Mapping, Sequence

from . import _arguments, _native
from ._arguments import Names, Path
from ._arrays import Array, Arrays
from ._errors import Error
from ._model import Source, load

__all__ = ["Dataset", "open_dataset", "read_array", "read_arrays"]


def read_array(path: Path) -> Array:
    """Reads an npy or IDX file, plain or gzipped, or an npz or safetensors file of one array."""
    return _native.read_array(_arguments.path("path", path))


def read_arrays(path: Path) -> Arrays:
    """Reads an npz or safetensors file. An npy or IDX file gives one array, named by its stem."""
    return _native.read_arrays(_arguments.path("path", path))


class Dataset:
    """Rows that are read on demand, from `open_dataset`. `fit` and `evaluate` take one as data."""

    def __init__(self, native: _native.Dataset) -> None:
        if not isinstance(native, _native.Dataset):
            raise Error("a Dataset is not made directly: call regrad.open_dataset")
        self._native = native

    def __len__(self) -> int:
        return self._native.rows()

    def read(self, rows: Iterable[int] | None = None, seed: int | None = None) -> Arrays:
        """A feed of these rows, by default all. With a `seed`, images are cropped and flipped."""
        if not isinstance(rows, Iterable | None):
            _arguments.refuse("rows", "a list of row numbers", rows)
        listed = range(len(self)) if rows is None else rows
        seed = None if seed is None else _arguments.integer("seed", seed, 0, 2**64 - 1)
        return self._native.read([_arguments.integer("each row", row) for row in listed], seed)

    @property
    def classes(self) -> list[str]:
        """Where labels are words, the word of each class index."""
        return self._native.classes()

    @property
    def columns(self) -> list[str]:
        """Of a table with a header, the columns that feed the model."""
        return self._native.columns()

    @property
    def notes(self) -> list[str]:
        """What was decided as it was opened."""
        return self._native.notes()

    def __repr__(self) -> str:
        return f"<regrad.Dataset of {len(self)} rows>"


def open_dataset(
    path: Path | Mapping[str, Path],
    model: Source | None = None,
    *,
    target: Names = (),
    target_input: str | None = "target",
    classes: Names = (),
    scale: float | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    columns: Names = (),
    ignore: Names = (),
    size: int | tuple[int, int] | None = None,
    resize: int | None = None,
    mean: float | Sequence[float] = (),
    std: float | Sequence[float] = (),
    crop: float | None = None,
    flip: bool = False,
) -> Dataset:
    """Opens an npy, npz, safetensors, IDX, CSV or TSV file, or a folder of images by class.

    A mapping names files of one array each. With a `model`, the rows take the names, types and
    shapes of its inputs.

    `target` is the array or the columns to predict, and `target_input` the name under which they
    are fed; None means that there is no target. `classes` gives the word of each class index, and
    `scale` multiplies floating inputs.

    A table's `separator`, `decimal` mark and `header` are found from the file unless given. Its
    features are `columns`, or else all but the target and `ignore`.

    An image is stretched to `size`; or its shorter side is scaled to `resize`, and its centre
    taken. A pixel becomes (pixel / 255 - mean) / std. In training, `crop` takes a random part with
    at least that share of the area, and `flip` mirrors half of the images.
    """
    options = _native.DatasetOptions()
    if model is not None:
        options = _native.dataset_options(load(model)._native)
    if target_input is None:
        options.drop_target()
    else:
        options.name_target(_arguments.text("target_input", target_input))
    options.target = _arguments.names("target", target)
    options.classes = _arguments.names("classes", classes) or options.classes
    options.table.columns = _arguments.names("columns", columns)
    options.table.ignore = _arguments.names("ignore", ignore)
    options.images.mean, options.images.std = _reals("mean", mean), _reals("std", std)
    options.images.flip = bool(flip)
    if scale is not None:
        options.scale = _arguments.real("scale", scale)
    if separator is not None:
        options.table.separator = _character("separator", separator)
    if decimal is not None:
        options.table.decimal = _character("decimal", decimal)
    if header is not None:
        options.table.header = _truth("header", header)
    if size is not None:
        options.images.size = _sides(size)
    if resize is not None:
        options.images.resize = _arguments.integer("resize", resize)
    if crop is not None:
        options.images.crop = _arguments.real("crop", crop)

    named = path.items() if isinstance(path, Mapping) else [("", path)]
    files = [(_arguments.text("each key", k), _arguments.path("path", v)) for k, v in named]
    return Dataset(_native.open_dataset(files, options))


def _reals(argument: str, value: object) -> list[float]:
    values = value if isinstance(value, Iterable) else [value]
    return [_arguments.real(argument, each) for each in values]


def _character(argument: str, value: object) -> str:
    if not (isinstance(value, str) and len(value) == 1 and value.isascii()):
        _arguments.refuse(argument, "one ASCII character", value)
    return value


def _truth(argument: str, value: object) -> bool:
    """pandas's header=0 means that there is one, so a number is not taken for a truth."""
    if not isinstance(value, bool):
        _arguments.refuse(argument, "True or False", value)
    return value


def _sides(size: object) -> list[int]:
    sides = list(size) if isinstance(size, Iterable) else [size, size]
    if len(sides) != 2:
        _arguments.refuse("size", "a number, or a height and a width", size)
    return [_arguments.integer("size", side) for side in sides]
