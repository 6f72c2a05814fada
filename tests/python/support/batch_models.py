"""Small models whose rows do not affect each other, each with a feed of ROWS rows.

In their text, N stands for the batch axis, dynamic or fixed. The result is "y".
"""

import re

import numpy as np

from support.graphs import normal, parse

ROWS = 4
IDS = np.random.default_rng(0).integers(0, 7, (ROWS, 3))


def convolution(op, x, w, **attributes):
    options = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    text = f"""g (float[N, {", ".join(map(str, x))}] x) => (float[N, ?] y) {{
        h = {op} <{options}> (x, w) \n t = Tanh(h) \n f = Flatten(t)
        y = ReduceMean <axes = [1]> (f) }}"""
    return text, {"w": normal(*w, scale=0.4)}, {"x": normal(ROWS, *x)}


def recurrent(op, gates):
    text = f"""g (float[N, T, 3] x) => (float[N, 2] y) {{
        t = Transpose <perm = [1, 0, 2]> (x) \n all, last = {op} <hidden_size = 2> (t, w, r, b)
        y = Squeeze(last, first) }}"""
    weights = {
        "w": normal(1, 2 * gates, 3),
        "r": normal(1, 2 * gates, 2),
        "b": normal(1, 4 * gates),
    }
    return text, weights | {"first": [0]}, {"x": normal(ROWS, 5, 3)}


MODELS = {
    "layers that share a weight": (
        """g (float[N, 3] x) => (float[N, 3] y) {
            h = Gemm <transB = 1> (x, w, b) \n t = Tanh(h) \n v = Mul(w, w)
            y = MatMul(t, v) }""",
        {"w": normal(3, 3), "b": normal(3)},
        {"x": normal(ROWS, 3)},
    ),
    "padded": convolution("Conv", (2, 5, 4), (3, 2, 3, 3), pads=[1, 0, 1, 2]),
    "strided": convolution("Conv", (1, 8, 7), (3, 1, 3, 2), strides=[2, 3], dilations=[2, 1]),
    "few pixels": convolution("Conv", (2, 4, 3), (5, 2, 3, 2), group=1),
    "pointwise": convolution("Conv", (3, 4, 4), (2, 3, 1, 1), group=1),
    "grouped": convolution("Conv", (4, 6), (6, 2, 3), group=2, pads=[1, 1], strides=[2]),
    "depthwise": convolution("Conv", (3, 4, 4), (6, 1, 3, 3), group=3, pads=[1, 1, 1, 1]),
    "volume": convolution("Conv", (2, 3, 4, 3), (2, 2, 2, 2, 2), auto_pad='"SAME_UPPER"'),
    "transposed": convolution(
        "ConvTranspose", (4, 3, 2), (4, 3, 3, 2), group=2, strides=[2, 2], pads=[1, 0, 0, 1]
    ),
    "images of any size": (
        """g (float[N, 2, H, W] x) => (float[N, 4, 1, 1] y) {
            h = Conv <pads = [1, 1, 1, 1]> (x, w) \n n = InstanceNormalization(h, scale, bias)
            m = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (n)
            f = BatchNormalization(m, scale, bias, mean, var) \n t = Sin(f)
            y = GlobalAveragePool(t) }""",
        {"w": normal(4, 2, 3, 3), "scale": normal(4), "bias": normal(4, seed=1)}
        | {"mean": normal(4, seed=2), "var": np.ones(4, np.float32)},
        {"x": normal(ROWS, 2, 4, 6)},
    ),
    "embedding and attention": (
        """g (int64[N, T] ids) => (float[N, 4] y) {
            e = Gather(table, ids) \n n = LayerNormalization(e, scale, bias)
            p = MatMul(n, w) \n s = Reshape(p, heads) \n q = Transpose <perm = [0, 2, 1, 3]> (s)
            k = Transpose <perm = [0, 2, 3, 1]> (s) \n scores = MatMul(q, k) \n a = Softmax(scores)
            o = MatMul(a, q) \n back = Transpose <perm = [0, 2, 1, 3]> (o)
            all = Reshape(back, joined) \n r = Add(all, e) \n y = Gather <axis = 1> (r, first) }""",
        {"table": normal(7, 4), "scale": normal(4), "bias": normal(4, seed=1), "w": normal(4, 4)}
        | {"heads": [0, 0, 2, 2], "joined": [0, 0, 4], "first": 0},
        {"ids": IDS},
    ),
    "rows merged with time": (
        """g (float[N, T, 3] x) => (float[N, 3] y) {
            t = Transpose <perm = [1, 0, 2]> (x) \n s = Shape(t) \n f = Reshape(t, flat)
            h = Gemm(f, w, b) \n u = Sin(h) \n r = Reshape(u, s)
            y = ReduceMax <axes = [0], keepdims = 0> (r) }""",
        {"w": normal(3, 3), "b": normal(3), "flat": [-1, 3]},
        {"x": normal(ROWS, 8, 3)},
    ),
    "an input that all rows share": (
        """g (float[N, 3] x, float[M, 2] t) => (float[N, 3] y) {
            c = MatMul(t, w) \n h = Add(x, c) \n y = Sin(h) }""",
        {"w": normal(2, 3)},
        {"x": normal(ROWS, 3), "t": normal(1, 2)},
    ),
    "LSTM": recurrent("LSTM", 4),
    "GRU": recurrent("GRU", 3),
}


def batch_model(name, is_fixed):
    text, initializers, feed = MODELS[name]
    return parse(re.sub(r"\bN\b", str(ROWS), text) if is_fixed else text, **initializers), feed
