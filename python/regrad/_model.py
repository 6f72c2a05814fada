"""Models."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from . import _arguments, _arrays, _help, _native, _sources
from ._arguments import FilePath, Names
from ._arrays import Arrays
from ._errors import Error, warn

__all__ = ["Model", "ModelLike", "TensorInfo", "load"]


class TensorFields(NamedTuple):
    """The part of a `TensorInfo` that is a tuple."""

    name: str
    dtype: np.dtype[Any] | str
    shape: list[int | str | None] | None


_help.adopt([TensorFields])


class TensorInfo(TensorFields):
    """Describes an input, output or weight. It unpacks as the tuple (name, dtype, shape).

    Attributes:
        name (str): The tensor's name.
        dtype (numpy.dtype | str): Its element type, or the type's name if NumPy lacks it.
        shape (list | None): For each axis a size, a name, or None if the file gives neither. It is
            None if the rank is unknown.
        kind: "tensor", "sequence" or "map". For the last two, `dtype` and `shape` describe the
            members or the values.
        optional: Whether it may be None, or be left out of a feed.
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
    """An ONNX model, from `load`, `grad` or a `Builder`. It is immutable: edits return a copy."""

    def __init__(self, native: object) -> None:
        if not isinstance(native, _native.Model):
            raise Error("a Model is not made directly: call regrad.load")
        self._native = native

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs that a feed must give, which are those without an initializer."""
        return describe(self._native.inputs())

    @property
    def outputs(self) -> list[TensorInfo]:
        """The outputs, in the file's order."""
        return describe(self._native.outputs())

    def weights(self) -> Arrays:
        """Returns copies of the trainable initializers, in the file's order."""
        order = [info.name for info in self._native.weight_info()]
        return _arrays.in_order(self._native.weights(), order)

    def weight_info(self) -> list[TensorInfo]:
        """Returns the name, type and shape of each of `weights()`, without copying them."""
        return describe(self._native.weight_info())

    def non_weights(self) -> dict[str, str]:
        """Returns the names of the initializers that do not train, each with the reason."""
        return self._native.non_weights()

    def metadata(self) -> dict[str, str]:
        """Returns the file's `metadata_props`."""
        return self._native.metadata()

    def with_metadata(self, entries: Mapping[str, str]) -> Model:
        """Returns a model with these metadata entries set. An empty value removes an entry."""
        if not isinstance(entries, Mapping):
            _arguments.refuse("entries", "a mapping from strings to strings", entries)
        text = _arguments.text
        checked = {text("each key", k): text("each value", v) for k, v in entries.items()}
        return Model(self._native.with_metadata(checked))

    def astype(self, dtype: str | type | np.dtype[Any]) -> Model:
        """Returns the model in another floating-point type: its inputs, weights and arithmetic.

        Tensors keep their names. An op that ONNX does not define for the type keeps its own,
        between Casts.

        Args:
            dtype: "float64", "float32", "float16" or "bfloat16".
        """
        return Model(self._native.astype(_arrays.type_name(dtype)))

    def quantized(self, bits: int = 4, block: int = 32, accuracy_level: int = 0) -> Model:
        """Returns a model with the weights of MatMul and Gemm quantised, as MatMulNBits.

        Args:
            bits: 4 or 8.
            block: How many inputs share a scale and a zero point: a power of two from 16 to 256.
            accuracy_level: 4 lets a runtime round the layers' inputs to 8 bits, which is faster.
        """
        integer = _arguments.integer
        level = integer("accuracy_level", accuracy_level)
        return Model(self._native.quantized(integer("bits", bits), integer("block", block), level))

    def with_head(self, classes: int, output: str | None = None, seed: int = 0) -> Model:
        """Returns a model with a new last layer (classifier head), for transfer learning.

        The new weights keep the old names, unless another layer shares them.

        Args:
            classes: The number of outputs of the new layer.
            output: The output whose last layer is replaced. By default, the one that it predicts.
            seed: The random seed for the new weights.
        """
        classes = _arguments.integer("classes", classes)
        output = None if output is None else _arguments.text("output", output)
        return Model(self._native.with_head(classes, output, _seed(seed)))

    def with_outputs(self, tensors: Names) -> Model:
        """Returns a model whose outputs are these tensors, which may be any of its own.

        The nodes, weights and inputs that they do not need are dropped. So are the stored classes
        and loss, if the tensor that they describe is.
        """
        return Model(self._native.with_outputs(_arguments.names("tensors", tensors)))

    def parts(self) -> list[str]:
        """Returns the names under which `Builder.call` has made other models part of this one."""
        return self._native.parts()

    def part(self, name: str) -> Model:
        """Returns a called model as it came, with the weights that it has in this one."""
        return Model(self._native.part(_arguments.text("name", name)))

    def tie(self, a: str, b: str) -> Model:
        """Returns a model that uses weight `a` in place of `b`, transposed if necessary."""
        return Model(self._native.tie(_arguments.text("a", a), _arguments.text("b", b)))

    def untie(self, name: str) -> Model:
        """Returns a model in which each node that uses this weight has its own copy."""
        return Model(self._native.untie(_arguments.text("name", name)))

    def reinitialized(self, globs: Names = "*", seed: int = 0) -> Model:
        """Returns a model with these weights initialised afresh, as PyTorch's layers do it.

        `globs` holds names or globs, of weights or of the nodes that use them.
        """
        return Model(self._native.reinitialized(_arguments.names("globs", globs), _seed(seed)))

    def opsets(self) -> dict[str, int]:
        """Returns the opset version of each domain. ONNX's own domain is the empty string."""
        return self._native.opsets()

    def op_counts(self) -> dict[str, int]:
        """Returns the number of nodes of each op."""
        return self._native.op_counts()

    def unsupported_ops(self) -> list[str]:
        """Returns the ops of this model that Regrad cannot run."""
        return self._native.unsupported_ops()

    def save(self, path: FilePath, opset: int | None = None) -> None:
        """Writes a standard ONNX file. Weights of over 2 GB go to a second file beside it.

        Derivatives are written as standard ops. With `opset`, the model is converted to that opset.
        A folder, such as "tuned/", gets the files that the model came as, and their tokenizer.
        """
        opset = None if opset is None else _arguments.integer("opset", opset)
        self._native.save(_arguments.path("path", path), opset)

    def to_bytes(self) -> bytes:
        """Returns the model as the contents of an ONNX file."""
        return self._native.to_bytes()

    def __deepcopy__(self, memo: object) -> Model:
        return self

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


ModelLike = Model | FilePath | bytes | bytearray | memoryview | ModelProto
"""A model in any form: a `Model`, a path, the bytes of an ONNX file, or an `onnx.ModelProto`."""


def load(source: ModelLike) -> Model:
    """Loads a file, a folder, hf://owner/name, the bytes of an ONNX file, or an `onnx.ModelProto`.

    An encoder and its decoder in one folder become one model.
    Every function that takes a model accepts these forms too.
    """
    if isinstance(source, Model):
        return source
    native = native_of(source)
    warn(native.warnings())
    return Model(native)


def native_of(source: ModelLike) -> _native.Model:
    """For a session, which itself gives the warnings that concern it."""
    if isinstance(source, Model):
        return source._native
    if isinstance(source, str | os.PathLike):
        return _native.load_file(_sources.local("the model", source))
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
