"""What loading and planning cost. Times are of one thread's CPU.

planning.py [MODEL]

With MODEL, a decoder whose inputs are ids, a mask and a cache of [batch, heads, past, width],
it also shows the cost of a new shape on that.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser

import regrad

WIDTH = 16
KEPT_PLANS = 64
LAYER = """
    q{i} = MatMul(h{i}, w)  k{i} = Transpose<perm=[0, 2, 1]>(q{i})  s{i} = MatMul(q{i}, k{i})
    p{i} = Softmax(s{i})  a{i} = MatMul(p{i}, h{i})  r{i} = Add(a{i}, h{i})
    d{i} = Shape(r{i})  v{i} = Reshape(r{i}, d{i})
    n{i} = LayerNormalization(v{i}, g)  h{j} = Tanh(n{i})
"""


def layers(nodes: int) -> bytes:
    """A narrow transformer of a dynamic length, ten nodes a layer."""
    count = nodes // 10
    body = "".join(LAYER.format(i=i, j=i + 1) for i in range(count))
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[1, T, {WIDTH}] h0) => (float[1, T, {WIDTH}] h{count}) {{ {body} }}"""
    )
    for name, array in {"w": np.eye(WIDTH), "g": np.ones(WIDTH)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype("f4"), name))
    return bytes(model.SerializeToString())


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.thread_time()
    work(*arguments)
    return time.thread_time() - start


def private_mib() -> float:
    _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE") / 2**20


def sentence(length: int) -> dict[str, Any]:
    return {"h0": np.ones((1, length, WIDTH), np.float32)}


def new_shape(name: str, model: regrad.Model, feed: Callable[[int], dict[str, Any]]) -> None:
    session = regrad.InferenceSession(model, threads=1)
    for n in range(1, KEPT_PLANS + 1):  # after these, each new plan also frees an old one
        session.run(feed(n))
    lengths = range(KEPT_PLANS + 1, 2 * KEPT_PLANS)
    costs = [seconds(session.run, feed(n)) - seconds(session.run, feed(n)) for n in lengths]
    nodes = sum(model.op_counts().values())
    print(
        f"a new shape, {name}: {np.median(costs) * 1e6 / nodes:.2f} ms per 1,000 of {nodes} nodes"
    )


def decoder(path: str) -> None:
    model = regrad.load(path)

    def feed(past: int) -> dict[str, Any]:
        ids, mask, *cache = model.inputs
        arrays = {
            ids.name: np.ones((1, 1), ids.dtype),
            mask.name: np.ones((1, past + 1), mask.dtype),
        }
        for name, dtype, shape in cache:
            _, heads, _, width = shape or []
            arrays[name] = np.zeros((1, int(heads or 1), past, int(width or 1)), dtype)
        return arrays

    new_shape("decoding", model, feed)


def many_shapes() -> None:
    session = regrad.InferenceSession(layers(100), threads=1)
    for length in range(1000, 0, -1):
        session.run(sentence(length))
        if length in (801, 1):
            print(f"after {1001 - length} shapes: {private_mib():.0f} MiB")


def large_weights() -> None:
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        g (int64[N] i) => (float[N, 1024] y) { y = Gather(table, i) }"""
    )
    table = onnx.numpy_helper.from_array(np.ones((1 << 17, 1024), np.float32), "table")
    model.graph.initializer.append(table)
    with tempfile.TemporaryDirectory() as folder:
        for external in (False, True):
            onnx.save(model, f"{folder}/{external}.onnx", save_as_external_data=external)
            before = private_mib()
            session = regrad.InferenceSession(f"{folder}/{external}.onnx")
            session.run({"i": np.arange(10)})
            place = "beside" if external else "inside"
            print(f"512 MiB of weights {place} the file: {private_mib() - before:.0f} MiB more")
            del session


def main() -> None:
    new_shape("narrow transformer", regrad.load(layers(1000)), sentence)
    for path in sys.argv[1:]:
        decoder(path)
    many_shapes()
    for nodes in (1000, 10_000, 100_000):
        cost = seconds(
            lambda m: regrad.InferenceSession(m, threads=1).run(sentence(2)), layers(nodes)
        )
        print(f"loading and first run of {nodes} nodes: {cost * 1e6 / nodes:.0f} us a node")
    large_weights()


if __name__ == "__main__":
    main()
