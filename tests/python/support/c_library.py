"""regrad.h through ctypes. Tensors go in as NumPy's own DLPack exports."""

import ctypes
import re
from ctypes import POINTER, Structure, byref, c_char_p, c_size_t, c_void_p

import numpy as np

from support.dlpack import DLTensor, inside
from support.paths import BUILD, ROOT

HEADER = (ROOT / "include/regrad/regrad.h").read_text()


class NamedTensor(Structure):
    _fields_ = (("name", c_char_p), ("tensor", POINTER(DLTensor)))


class Failure(Exception):
    pass


class Library:
    """`c.name(...)` calls regrad_name, and raises its error. A dict of arrays, and a list of
    options or names, each stand for a pointer and a count."""

    def __init__(self):
        self.raw = ctypes.CDLL(str(BUILD / "lib/libregrad.so"))
        for name in re.findall(r"regrad_error\* (regrad_\w+)\(", HEADER):
            getattr(self.raw, name).restype = c_void_p
        self.raw.regrad_error_message.restype = self.raw.regrad_version.restype = c_char_p
        self.raw.regrad_tensors_count.restype = c_size_t
        self.raw.regrad_tensors_items.restype = POINTER(NamedTensor)
        self.raw.regrad_tensors_find.restype = POINTER(DLTensor)

    def __getattr__(self, name):
        def call(*arguments):
            flat = [part for argument in arguments for part in in_c(argument)]
            if error := c_void_p(getattr(self.raw, "regrad_" + name)(*flat)):
                message = self.raw.regrad_error_message(error).decode()
                self.raw.regrad_error_free(error)
                raise Failure(message)

        return call

    def new(self, name, *arguments):
        result = c_void_p()
        getattr(self, name)(*arguments, byref(result))
        return result

    def items(self, tensors):
        items = self.raw.regrad_tensors_items(tensors)[: self.raw.regrad_tensors_count(tensors)]
        return {item.name.decode(): item.tensor[0] if item.tensor else None for item in items}

    def arrays(self, name, *arguments):
        tensors = self.new(name, *arguments)
        arrays = {name: t and array_of(t) for name, t in self.items(tensors).items()}
        self.raw.regrad_tensors_free(tensors)
        return arrays

    def model(self, proto):
        data = proto.SerializeToString()
        return self.new("load_bytes", data, c_size_t(len(data)))


def in_c(value):
    if isinstance(value, dict):
        items = (NamedTensor * len(value))()
        items.kept = [v if isinstance(v, DLTensor) else v.__dlpack__() for v in value.values()]
        for item, name, kept in zip(items, value, items.kept, strict=True):
            item.name = name.encode()
            item.tensor = ctypes.pointer(kept if isinstance(kept, DLTensor) else inside(kept))
        return items, c_size_t(len(value))
    if isinstance(value, list):
        texts = [str(text).encode() for v in value for text in (v if type(v) is tuple else [v])]
        return (c_char_p * len(texts))(*texts), c_size_t(len(value))
    return [value.encode() if isinstance(value, str) else value]


def array_of(tensor):
    dtype = np.dtype({0: "i", 1: "u", 2: "f", 6: "b"}[tensor.code] + str(tensor.bits // 8))
    shape, strides = tensor.shape[: tensor.ndim], tensor.strides[: tensor.ndim]
    data = ctypes.string_at(tensor.data, int(np.prod(shape)) * dtype.itemsize)
    return np.ndarray(shape, dtype, data, strides=[s * dtype.itemsize for s in strides])
