"""Arrays on their way to and from the extension."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from . import _arguments
from ._errors import Error


class DLPackTensor(Protocol):
    def __dlpack__(self) -> Any: ...


Array = np.ndarray[Any, np.dtype[Any]]
"""A NumPy array."""

Arrays = dict[str, Array]
"""NumPy arrays by name."""

Feed = Mapping[str, Array | np.generic | DLPackTensor | list[Array] | dict[Any, Any] | None]
"""A model's inputs by name: NumPy arrays or DLPack tensors.

An ONNX sequence is a list of arrays, a map is a dict, and an empty optional is None.
"""

_NUMPY_TYPES = {
    np.dtype(code).name: np.dtype(code)
    for code in "?" + np.typecodes["AllInteger"] + "efdFD"  # all numbers but long double
}
_NATIVE_DTYPES = frozenset(_NUMPY_TYPES.values())


def type_name(dtype: Any) -> str:
    if isinstance(dtype, str):
        return dtype
    try:
        found = np.dtype(dtype)
    except TypeError:
        _arguments.refuse("dtype", "an element type", dtype)
    return "string" if found.kind in "OSUT" else str(found.name)


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The dtype of that name, from NumPy or else from ml_dtypes."""
    if name == "string":
        return np.dtype(object)
    if name in _NUMPY_TYPES:
        return _NUMPY_TYPES[name]
    try:
        import ml_dtypes
    except ImportError:
        raise Error(f"NumPy has no {name}: install ml_dtypes, which adds it") from None
    if not hasattr(ml_dtypes, name):
        raise Error(f"neither NumPy nor ml_dtypes {ml_dtypes.__version__} has the type {name}")
    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def lend(feed: Feed, argument: str = "the feed") -> dict[str, object]:
    """A feed in the form that the extension borrows. Dense arrays are not copied."""
    if not isinstance(feed, (dict, Mapping)):  # the test for dict is several times quicker
        _arguments.refuse(argument, "a mapping from names to arrays", feed)
    lent: dict[str, object] = {}
    for name, value in feed.items():
        if not isinstance(name, str):
            _arguments.refuse(f"each key of {argument}", "a name", name)
        ready = type(value) is np.ndarray and value.dtype in _NATIVE_DTYPES and value.flags.carray
        lent[name] = value if ready else _prepare(name, value)
    return lent


def _prepare(name: str, value: object) -> object:
    if value is None:
        return None
    if isinstance(value, dict):
        keys, values = (
            np.array(list(value) or np.zeros(0, np.int64)),
            np.array(list(value.values())),
        )
        return ["map", _prepare(name, keys), _prepare(name, values)]
    if isinstance(value, list) and all(
        hasattr(member, "__dlpack__") or isinstance(member, np.generic) for member in value
    ):
        return ["sequence", *(_prepare(name, member) for member in value)]
    if not isinstance(value, np.ndarray | np.generic):
        if not hasattr(value, "__dlpack__"):
            expected = "a NumPy array or a DLPack tensor (numpy.asarray makes one)"
            _arguments.refuse(f"'{name}'", expected, value)
        return _from_device(name, value)
    if value.dtype.kind in "OSUT":
        return ["strings", [_text(name, item) for item in value.flat], list(value.shape)]
    dtype = value.dtype if value.dtype.isnative else value.dtype.newbyteorder("=")
    extended = dtype.type.__module__.startswith("ml_dtypes")
    if dtype not in _NATIVE_DTYPES and not extended:
        raise Error(f"'{name}' is an array of {dtype}; expected numbers, booleans or strings")
    array = np.require(value, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])
    # NumPy cannot export the types of ml_dtypes, so their bits travel with their name.
    return (array.view(f"u{dtype.itemsize}"), dtype.name) if extended else array


def _from_device(name: str, tensor: Any) -> object:
    """A tensor on an NVIDIA GPU is asked to have its elements ready for the default stream."""
    cuda, default_stream = 2, 1  # as DLPack numbers them
    if not hasattr(tensor, "__dlpack_device__") or tensor.__dlpack_device__()[0] != cuda:
        return tensor
    try:
        return tensor.__dlpack__(stream=default_stream)
    except (BufferError, RuntimeError) as error:
        raise Error(f"'{name}' cannot be read through DLPack: {error}") from error


def _text(name: str, item: object) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="surrogateescape")
    if not isinstance(item, str):
        raise Error(f"'{name}' is an array of objects; expected numbers, booleans or strings")
    return item


def array_of_strings(strings: list[str], shape: list[int]) -> Array:
    return np.array(strings, dtype=object).reshape(shape)


def dict_of(keys: Array, values: Array) -> dict[Any, Any]:
    return dict(zip(keys.tolist(), values.tolist(), strict=True))


def in_order(arrays: Arrays, order: Iterable[str]) -> Arrays:
    """The same arrays, with those that `order` names first."""
    ordered = {}
    for name in order:
        if name in arrays:
            ordered[name] = arrays[name]
    return ordered if len(ordered) == len(arrays) else ordered | arrays
