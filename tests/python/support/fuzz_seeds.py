"""Writes a first corpus for each fuzzer of tests/cpp/fuzz.

Usage, in tests/python: python -m support.fuzz_seeds FOLDER
"""

import gzip
import io
import json
import random
import struct
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from support.op_tables import CASES
from support.random_graphs.generator import generate

EDGES = [0, 0, 1, -1, 2, -2, 3, 7, -9, 2**31, -(2**31), 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 1e-30, 1e30, float("inf"), float("nan")]
ARRAYS = [
    np.ones((3, 2), np.float32),
    np.asfortranarray(np.arange(6, dtype=">i2").reshape(3, 2)),
    np.array(["a", "bc", "a"]),
    np.array([b"a", b"bc"]),
    np.zeros((0, 2)),
    np.array(True),
]
TABLES = [
    "x1,x2,label\n1,2.5,cat\n3,-4e2,dog\n",
    'sep=;\r\n;a;b;class\r\n0;"1.234,5";2,5;"a ""b"""\r\n# note\r\n',
    "1 2 0\n3\t4 2\n",
    "\u00c9\tb\ttarget\ntrue\t1\u202f000\t1\n",
]


def altered(values, edges):
    values = list(values)
    position = random.randrange(len(values) + 1)
    values[position : position + random.choice([0, 1, 1, 1])] = random.choice(
        [[], *[[random.choice(edges)]] * 4]
    )
    return values


def damage(model):
    """One change that keeps the file well formed, which changing its bytes seldom does."""
    graph = model.graph
    node = graph.node[0]
    part = random.choice([*node.attribute, *graph.initializer, *graph.input, node])
    if isinstance(part, onnx.AttributeProto):
        if part.type == part.INT:
            part.i = random.choice(EDGES)
        elif part.type == part.FLOAT:
            part.f = random.choice(REALS)
        elif part.type == part.INTS:
            part.ints[:] = altered(part.ints, EDGES)
        elif part.type == part.FLOATS:
            part.floats[:] = altered(part.floats, REALS)
        else:
            node.attribute.remove(part)
    elif isinstance(part, onnx.TensorProto):
        old = numpy_helper.to_array(part)
        if old.dtype.kind in "iuf":
            new = np.array(altered(old.flat, REALS if old.dtype.kind == "f" else EDGES))
            new = new.astype(old.dtype).reshape(old.shape if new.size == old.size else -1)
            part.CopyFrom(numpy_helper.from_array(new, part.name))
    elif isinstance(part, onnx.ValueInfoProto):
        axes = part.type.tensor_type.shape.dim
        sizes = altered([axis.dim_value for axis in axes], [0, 0, 1, 2, 5])
        del axes[:]
        for size in sizes:
            axes.add().dim_value = size
    else:
        node.input[:] = altered(node.input, ["", *node.input])


def models(variants=8):
    for row in CASES:
        model = row.model()
        yield model.SerializeToString()
        # As initializers, the integers that were fed can change too.
        for name, array in row.feed().items():
            if name not in row.real_inputs:
                model.graph.input.remove(next(x for x in model.graph.input if x.name == name))
                model.graph.initializer.append(numpy_helper.from_array(array, name))
        for _ in range(variants):
            variant = onnx.load_from_string(model.SerializeToString())
            with np.errstate(all="ignore"):
                for _ in range(random.choice([1, 1, 2])):
                    damage(variant)
            yield variant.SerializeToString()
    for seed in range(500):
        yield generate(seed).model(total=True).SerializeToString()


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def safetensors(code, array):
    entry = {"dtype": code, "shape": array.shape, "data_offsets": [0, array.nbytes]}
    header = json.dumps({"__metadata__": {"a": "b"}, "x": entry, "target": entry}).encode()
    return struct.pack("<Q", len(header)) + header + array.tobytes()


def corpora():
    idx = bytes([0, 0, 8, 2]) + struct.pack(">II", 3, 2) + bytes(6)
    return {
        "onnx": models(),
        "npy": [saved(np.save, array) for array in ARRAYS],
        "npz": [
            saved(save, x=ARRAYS[0], target=target)
            for save in (np.savez, np.savez_compressed)
            for target in ARRAYS
        ],
        "safetensors": [safetensors("F32", ARRAYS[0]), safetensors("BOOL", ARRAYS[-1])],
        "idx": [idx, gzip.compress(idx)],
        "csv": [text.encode(encoding) for text in TABLES for encoding in ("utf-8", "utf-16")],
    }


if __name__ == "__main__":
    random.seed(0)
    for parser, files in corpora().items():
        folder = Path(sys.argv[1], parser)
        folder.mkdir(parents=True, exist_ok=True)
        for number, contents in enumerate(files):
            (folder / f"seed-{number}").write_bytes(contents)
