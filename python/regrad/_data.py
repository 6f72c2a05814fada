"""Arrays, tables and images in files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from . import _arguments, _help, _native
from ._arguments import FilePath, Names
from ._arrays import Array, Arrays
from ._errors import Error
from ._frames import Frame, as_frame, text_frame
from ._model import ModelLike, load

__all__ = ["Dataset", "open_dataset", "read_array", "read_arrays"]


def read_array(path: FilePath) -> Array:
    """Reads an npy or IDX file, plain or gzipped, or an npz or safetensors file of one array."""
    return _native.read_array(_arguments.path("path", path))


def read_arrays(path: FilePath) -> Arrays:
    """Reads all arrays of an npz or safetensors file, by name.

    An npy or IDX file gives one array, named after the file without its extension.
    """
    return _native.read_arrays(_arguments.path("path", path))


class Dataset:
    """Rows that are read on demand, from `open_dataset`, for `fit`, `evaluate` or `predict`."""

    def __init__(self, native: object) -> None:
        if not isinstance(native, _native.Dataset):
            raise Error("a Dataset is not made directly: call regrad.open_dataset")
        self._native = native

    def __len__(self) -> int:
        return self._native.rows()

    def read(self, rows: Iterable[int] | None = None, seed: int | None = None) -> Arrays:
        """Returns a feed of these rows, or of all rows.

        With a `seed`, images get the random crops and flips of training.
        """
        if not isinstance(rows, Iterable | None):
            _arguments.refuse("rows", "a list of row numbers", rows)
        listed = range(len(self)) if rows is None else rows
        seed = None if seed is None else _arguments.integer("seed", seed, 0, 2**64 - 1)
        return self._native.read([_arguments.integer("each row", row) for row in listed], seed)

    @property
    def classes(self) -> list[str]:
        """The name of each class index, if the labels are words."""
        return self._native.classes()

    @property
    def columns(self) -> list[str]:
        """The names of the feature columns, for a table with a header."""
        return self._native.columns()

    @property
    def notes(self) -> list[str]:
        """Sentences that say what was detected or converted when the data was opened."""
        return self._native.notes()

    def __repr__(self) -> str:
        classes = f", with the classes {_help.brief(self.classes)}" if self.classes else ""
        return f"<regrad.Dataset of {len(self)} rows{classes}>"


def open_dataset(
    path: FilePath | Mapping[str, FilePath] | Frame,
    model: ModelLike | None = None,
    *,
    target: Names = (),
    target_input: str | None = "target",
    classes: Names = (),
    scale: float | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    columns: Names = (),
    ignore: Names = (),
    size: int | tuple[int, int] | None = None,
    resize: int | None = None,
    mean: float | Sequence[float] = (),
    std: float | Sequence[float] = (),
    crop: float | None = None,
    flip: bool = False,
    split: str | None = None,
    ignore_index: int | None = None,
    sample_weight: str | None = None,
    keep: Names = (),
    max_length: int | None = None,
    raw: bool = False,
    threads: int | None = None,
) -> Dataset:
    """Opens an npy, npz, safetensors, IDX, CSV, TSV or Parquet file, or a folder of images.

    For a `model` that takes token ids it opens text, also from JSON Lines or a list of records.

    Args:
        path: The file or folder, a pandas or Polars frame, or a dict from array names to files of
            one array each.
        model: A model whose input names, types and shapes the rows are converted to. If it was
            trained with `fit`, the other options are by default as they were then.
        target: The array, column or columns to predict. By default it is detected.
        target_input: The name under which the target is fed. None means that there is no target,
            as for `predict`. `path` may then be an image, or any folder of images.
        classes: The name of each class index. By default, those in the model's metadata, or else
            the data's own, sorted.
        scale: A factor on floating inputs. By default, 1/255 for images and otherwise 1.
        separator: A table's cell separator. By default it is detected.
        decimal: A table's decimal mark. By default it is detected.
        header: Whether a table has a header. By default it is detected.
        encoding: Of a table with no byte-order mark, by iconv's name: "cp1252". By default, UTF-8.
        columns: A table's feature columns, in order. By default, all but the target and `ignore`.
        ignore: Columns to leave out.
        size: The height and width of an image. By default, the model's or else the first image's.
        resize: Scale an image's shorter side to this, and crop `size` from the centre. By default
            the image is stretched to `size`.
        mean: One value, or one for each channel. A pixel becomes (pixel * scale - mean) / std.
        std: One value, or one for each channel.
        crop: In training, take a random crop with at least this share of the image's area.
        flip: In training, mirror half of the images.
        split: Which of a folder's splits to take: "train", "validation", "test" or a subfolder's
            name. By default, the one for training. "none" looks for no splits.
        ignore_index: The class index that the loss leaves out. Masks of 0 and 255 alone are
            black and white, unless this is 255.
        sample_weight: The array or column that weighs the rows in the loss and the metrics.
        keep: Arrays or columns for `predict` to return beside its results.
        max_length: The most tokens of a row of text. By default the model's limit, and in training
            at most 2048.
        raw: The text is formatted already: it gets no chat template, and may spell special tokens.
        threads: The number of threads that decode images. By default, one for each core.
    """
    options = _native.DatasetOptions()
    text = None
    if model is not None:
        native = load(model)._native
        options = _native.dataset_options(native)
        if _native.takes_tokens(native):
            text = text_frame(path, [info.name for info in native.inputs()])
    options.read_text(_arguments.optional(_arguments.integer, "max_length", max_length), bool(raw))
    if target_input is None:
        options.drop_target()
    elif target_input != "target":
        options.name_target(_arguments.text("target_input", target_input))
    options.target = _arguments.names("target", target)
    options.classes = _arguments.names("classes", classes) or options.classes
    options.table.columns = _arguments.names("columns", columns)
    options.table.ignore = _arguments.names("ignore", ignore)
    options.images.mean, options.images.std = _reals("mean", mean), _reals("std", std)
    options.sample_weight = (
        _arguments.optional(_arguments.text, "sample_weight", sample_weight) or ""
    )
    options.keep = _arguments.names("keep", keep)
    options.images.flip = bool(flip)
    if scale is not None:
        options.scale = _arguments.real("scale", scale)
    if separator is not None:
        options.table.separator = _character("separator", separator)
    if decimal is not None:
        options.table.decimal = _character("decimal", decimal)
    if header is not None:
        options.table.header = _truth("header", header)
    if encoding is not None:
        options.table.encoding = _arguments.text("encoding", encoding)
    if size is not None:
        options.images.size = _sides(size)
    if resize is not None:
        options.images.resize = _arguments.integer("resize", resize)
    if crop is not None:
        options.images.crop = _arguments.real("crop", crop)
    if split is not None:
        options.images.split = _arguments.text("split", split)
    if ignore_index is not None:
        options.ignore_index = _arguments.integer("ignore_index", ignore_index)
    if threads is not None:
        options.images.threads = _arguments.threads(threads)

    if frame := text or as_frame(path, "path"):
        return Dataset(_native.open_frame(frame, options))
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
