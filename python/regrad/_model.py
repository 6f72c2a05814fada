"""Models."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from . import _arguments, _arrays, _native
from ._arguments import Names, Path
from ._arrays import Arrays
from ._errors import Error, warn

__all__ = ["Model", "TensorInfo", "load"]


class _TensorFields(NamedTuple):
    name: str
    dtype: np.dtype[Any] | str
    shape: list[int | str | None] | None


class TensorInfo(_TensorFields):
    """An input, output or weight of a model: the tuple of its name, dtype and shape.

    An axis of `shape` is a size, a name, or None where the file says neither; `shape` itself is
    None where the file gives no rank. `dtype` is the type's name where NumPy has no dtype for it.

    `kind` is "tensor", "sequence" or "map"; the type and shape are then those of the members or
    values. An `optional` one may be None, or be left out of a feed.
    """

    kind: str = "tensor"
    optional: bool = False


def describe(infos: Iterable[_native.TensorInfo]) -> list[TensorInfo]:
    described = []
    for info in infos:
        dtype: np.dtype[Any] | str = info.dtype
        with contextlib.suppress(Error):
            dtype = _arrays.numpy_dtype(info.dtype)
        described.append(TensorInfo(info.name, dtype, info.shape if info.has_rank else None))
        described[-1].kind, described[-1].optional = info.kind, info.optional
    return described


class Model:
    """An ONNX model, from `load` or `grad`. It never changes."""

    def __init__(self, native: _native.Model) -> None:
        if not isinstance(native, _native.Model):
            raise Error("a Model is not made directly: call regrad.load")
        self._native = native

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs that a feed must give: those without an initializer."""
        return describe(self._native.inputs())

    @property
    def outputs(self) -> list[TensorInfo]:
        """The outputs, in the file's order."""
        return describe(self._native.outputs())

    def weights(self) -> Arrays:
        """Copies of the initializers that training would update, in the file's order."""
        order = [info.name for info in self._native.weight_info()]
        return _arrays.in_order(self._native.weights(), order)

    def weight_info(self) -> list[TensorInfo]:
        """The names, types and shapes of `weights()`, with nothing copied."""
        return describe(self._native.weight_info())

    def non_weights(self) -> dict[str, str]:
        """The other initializers, each with the reason that training would leave it alone."""
        return self._native.non_weights()

    def metadata(self) -> dict[str, str]:
        """The file's `metadata_props`."""
        return self._native.metadata()

    def with_metadata(self, entries: Mapping[str, str]) -> "Model":
        """The model with these entries added or replaced. An empty value removes one."""
        if not isinstance(entries, Mapping):
            _arguments.refuse("entries", "a mapping from strings to strings", entries)
        text = _arguments.text
        checked = {text("each key", k): text("each value", v) for k, v in entries.items()}
        return Model(self._native.with_metadata(checked))

    def with_head(self, classes: int, output: str | None = None, seed: int = 0) -> "Model":
        """The model with a fresh last layer, of `classes` results, under the first or named output.

        The layer's weights keep their names, unless another layer shares them.
        """
        classes = _arguments.integer("classes", classes)
        output = None if output is None else _arguments.text("output", output)
        return Model(self._native.with_head(classes, output, _seed(seed)))

    def tie(self, a: str, b: str) -> "Model":
        """The model in which `b` is weight `a`, transposed if need be: the two train as one."""
        return Model(self._native.tie(_arguments.text("a", a), _arguments.text("b", b)))

    def untie(self, name: str) -> "Model":
        """The model in which each node that uses the weight has a copy of its own."""
        return Model(self._native.untie(_arguments.text("name", name)))

    def reinitialized(self, globs: Names = "*", seed: int = 0) -> "Model":
        """The model with these weights as PyTorch's layers start them.

        Each entry is a name or a glob, of a weight or of a node that uses it.
        """
        return Model(self._native.reinitialized(_arguments.names("globs", globs), _seed(seed)))

    def opsets(self) -> dict[str, int]:
        """The version of each operator set, by domain; "" is ONNX's own."""
        return self._native.opsets()

    def op_counts(self) -> dict[str, int]:
        """How many nodes there are of each op."""
        return self._native.op_counts()

    def unsupported_ops(self) -> list[str]:
        """The ops of this model that a session would refuse."""
        return self._native.unsupported_ops()

    def save(self, path: Path, opset: int | None = None) -> None:
        """Writes standard ONNX, with the weights in a file beside it when they pass 2 GB.

        Derivatives are spelled out in standard ops, of `opset` where that is given.
        """
        opset = None if opset is None else _arguments.integer("opset", opset)
        self._native.save(_arguments.path("path", path), opset)

    def to_bytes(self) -> bytes:
        """The model as the contents of an ONNX file."""
        return self._native.to_bytes()

    def __repr__(self) -> str:
        inputs, outputs = ([info.name for info in side] for side in (self.inputs, self.outputs))
        return f"<regrad.Model from {inputs} to {outputs}>"


def _seed(seed: object) -> int:
    return _arguments.integer("seed", seed, 0, 2**64 - 1)


class ModelProto(Protocol):
    """What is needed of an `onnx.ModelProto`, so that onnx need not be installed."""

    @property
    def opset_import(self) -> object: ...

    def SerializeToString(self) -> bytes: ...


Source = Model | Path | bytes | bytearray | memoryview | ModelProto


def load(source: Source) -> Model:
    """Loads a model from a path, the bytes of a file or an `onnx.ModelProto`.

    Every call that takes a model takes these too.
    """
    if isinstance(source, Model):
        return source
    native = native_of(source)
    warn(native.warnings())
    return Model(native)


def native_of(source: Source) -> _native.Model:
    """For a session, which itself gives the warnings that concern it."""
    if isinstance(source, Model):
        return source._native
    if isinstance(source, str | os.PathLike):
        return _native.load_file(_arguments.path("the model", source))
    return _native.load_bytes(_serialized(source))


def _serialized(source: bytes | bytearray | memoryview | ModelProto) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not (hasattr(source, "opset_import") and hasattr(source, "SerializeToString")):
        _arguments.refuse("the model", "a path, bytes, a Model or an onnx.ModelProto", source)
    try:
        return source.SerializeToString()
    except Exception as error:  # its type depends on the version and back end of protobuf
        raise Error(
            f"cannot serialise the ModelProto ({error}); past 2 GB, save it with external data "
            "and load that file"
        ) from error
