"""Models."""

import contextlib
import os
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from . import _arguments, _arrays, _native
from ._arguments import Path
from ._arrays import Arrays
from ._errors import Error, warn

__all__ = ["Model", "TensorInfo", "load"]


class TensorInfo(NamedTuple):
    """An input, output or weight of a model.

    An axis of `shape` is a size, a name, or None where the file says neither; `shape` itself is
    None where the file gives no rank. `dtype` is the type's name where NumPy has no dtype for it.
    """

    name: str
    dtype: np.dtype[Any] | str
    shape: list[int | str | None] | None


def describe(infos: Iterable[_native.TensorInfo]) -> list[TensorInfo]:
    described = []
    for info in infos:
        dtype: np.dtype[Any] | str = info.dtype
        with contextlib.suppress(Error):
            dtype = _arrays.numpy_dtype(info.dtype)
        described.append(TensorInfo(info.name, dtype, info.shape if info.has_rank else None))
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
        return describe(self._native.outputs())

    def weights(self) -> Arrays:
        """Copies of the initializers that training would update, in the file's order."""
        order = [info.name for info in self._native.weight_info()]
        return _arrays.in_order(self._native.weights(), order)

    def weight_info(self) -> list[TensorInfo]:
        """The names, types and shapes of `weights()`, with nothing copied."""
        return describe(self._native.weight_info())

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
    if isinstance(source, str | os.PathLike):
        native = _native.load_file(_arguments.path("the model", source))
    else:
        native = _native.load_bytes(_serialized(source))
    warn(native.warnings())
    return Model(native)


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
