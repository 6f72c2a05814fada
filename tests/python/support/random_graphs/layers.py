"""Steps that add the layers of networks, whole or in the pieces that exporters leave."""

import numpy as np

from .steps import SIZES, operand, partner, some_axis, step


def matrix(g, *shape, fan):
    if g.chance(0.3):
        return g.add("Mul", operand(g, shape), max(fan, 1) ** -0.5)
    return g.weight(shape, max(fan, 1) ** -0.5)


def epilogue(g, y, bias):
    if g.chance(0.4):
        y = g.add("Add", y, operand(g, bias))
    if g.chance(0.3):
        y = g.add("Add", operand(g, g.shape(y)), y)
    return g.add(g.pick(["Relu", "Gelu"]), y) if g.chance(0.4) else y


@step(5, range(1, 6))
def matmul(g, x):
    shape, n = g.shape(x), g.pick([*SIZES, 65, 100])
    batch = [g.pick([1, size]) for size in shape[:-2]][g.pick([0, 1, 9, 9]) :]
    if len(shape) > 1 and g.chance(0.25):
        return g.add("MatMul", matrix(g, *batch, n, shape[-2], fan=shape[-2]), x)
    if g.chance(0.1):
        return g.add("MatMul", x, matrix(g, shape[-1], fan=shape[-1]))
    return epilogue(g, g.add("MatMul", x, matrix(g, *batch, shape[-1], n, fan=shape[-1])), [n])


@step(2, [2], filled=True)
def gemm(g, x):
    flip_a, flip_b, n = g.pick([0, 1]), g.pick([0, 1]), g.pick(SIZES)
    m, k = g.shape(x)[:: -1 if flip_a else 1]
    b = matrix(g, *((n, k) if flip_b else (k, n)), fan=k)
    c = operand(g, g.pick([(), (n,), (m, 1), (m, n)])) if g.chance(0.8) else None
    factors = {"alpha": g.pick([1.0, -0.5]), "beta": g.pick([1.0, 0.0, 2.0])}
    return g.add("Gemm", x, b, c, transA=flip_a, transB=flip_b, **factors)


@step(2, range(1, 5), filled=True)
def einsum(g, x):
    left = "abcd"[: len(g.shape(x))]
    sizes = dict(zip(left, g.shape(x), strict=True)) | {"e": g.pick(SIZES), "f": 2}
    right = "".join(g.random.permutation(list(sizes))[: g.pick([1, 2, 3])])
    kept = [letter for letter in g.random.permutation(sorted({*left, *right})) if g.chance(0.7)]
    other = matrix(g, *(sizes[letter] for letter in right), fan=8)
    return g.add("Einsum", x, other, equation=f"{left},{right}->{''.join(kept)}")


def window(g, x, dilated=True):
    rank = len(g.shape(x)) - 2
    if rank == 2 and g.chance(0.3):
        return {"kernel_shape": [3, 3], "pads": [g.pick([0, 1, 1])] * 4}
    taps = [g.pick([1, 2, 3, 3, 5]) for _ in range(rank)]
    attributes = {"kernel_shape": taps, "strides": [g.pick([1, 1, 2, 3]) for _ in taps]}
    if g.chance(0.2):
        # ONNX Runtime takes the padding as negative where a stride is longer than its window.
        attributes["strides"] = np.minimum(attributes["strides"], taps).tolist()
        return attributes | {"auto_pad": g.pick(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    attributes["pads"] = [g.pick(range(size)) for size in taps * 2]
    if dilated:
        attributes["dilations"] = [g.pick([1, 1, 1, 2]) for _ in taps]
    return attributes


@step(7, [3, 4, 5], filled=True)
def conv(g, x, groups=None):
    channels, attributes = g.shape(x)[1], window(g, x)
    groups = groups or g.pick([1, 1, channels, *(f for f in (2, 3) if channels % f == 0)])
    each = g.pick([1, 2, 5, 16, 24] if groups < 4 else [1, 1, 2])
    taps = attributes["kernel_shape"]
    fan = channels // groups * np.prod(taps)
    bias = operand(g, [groups * each]) if g.chance(0.6) else None
    if g.chance(0.75):
        w = matrix(g, groups * each, channels // groups, *taps, fan=fan)
        y = g.add("Conv", x, w, bias, group=groups, **attributes)
        return epilogue(g, y, [groups * each] + [1] * len(taps))
    if "auto_pad" not in attributes:
        attributes["output_padding"] = [g.pick(range(s)) for s in attributes.get("strides", [1, 1])]
    w = matrix(g, channels, each, *taps, fan=fan)
    return g.add("ConvTranspose", x, w, bias, group=groups, **attributes)


@step(4, [3, 4, 5], filled=True)
def pool(g, x):
    if g.chance(0.15):
        return g.add(g.pick(["GlobalAveragePool", "GlobalMaxPool"]), x)
    attributes = window(g, x, dilated=min(g.shape(x)[2:]) > 4)
    if any(np.greater(attributes["kernel_shape"], g.shape(x)[2:])):
        return g.add("GlobalAveragePool", x)
    # Before opset 22, ONNX's shape inference counts a window that starts past the end.
    attributes["ceil_mode"] = g.pick([0, 1]) if "pads" in attributes and g.opset >= 22 else 0
    # ONNX Runtime may find one window where the specification's formula has room for none.
    spans = (np.array(attributes["kernel_shape"]) - 1) * attributes.get("dilations", 1) + 1
    if "pads" in attributes and any(
        spans > np.reshape(attributes["pads"], (2, -1)).sum(0) + g.shape(x)[2:]
    ):
        return g.add("GlobalAveragePool", x)
    if g.chance(0.5):
        return g.add("MaxPool", x, **attributes)
    return g.add("AveragePool", x, count_include_pad=g.pick([0, 1]), **attributes)


@step(2, [4], filled=True)
def resize(g, x):
    mode = g.pick(["nearest", "linear", "cubic"])
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    attributes = {"mode": mode, "coordinate_transformation_mode": g.pick(transforms)}
    # Nearest takes only scales whose coordinates are exact, since a tie would be up to rounding.
    if mode != "nearest" and g.chance(0.5):
        sizes = [*g.shape(x)[:2], g.pick(SIZES), g.pick(SIZES)]
        return g.add("Resize", x, None, None, sizes, **attributes)
    if mode == "nearest":
        attributes["coordinate_transformation_mode"] = g.pick(["half_pixel", "asymmetric"])
        attributes["nearest_mode"] = g.pick(["floor", "ceil", "round_prefer_floor"])
    scales = g.constant([1, 1, *(g.pick([1, 2, 4] if n % 2 else [0.5, 2]) for n in g.shape(x)[2:])])
    g.values[scales] = g.values[scales].astype(np.float32)
    g.fixed.add(scales)
    return g.add("Resize", x, None, scales, **attributes)


@step(1, [4], filled=True)
def blocks(g, x):
    if g.shape(x)[1] % 4 == 0:
        return g.add("DepthToSpace", x, blocksize=2, mode=g.pick(["DCR", "CRD"]))
    return g.add("SpaceToDepth", x, blocksize=2)


@step(4, range(2, 6), filled=True)
def channel_norm(g, x):
    channels = g.shape(x)[1]
    scale, bias = operand(g, [channels]), operand(g, [channels])
    op = g.pick(["BatchNormalization", "InstanceNormalization", "GroupNormalization"])
    if op == "BatchNormalization":
        moments = g.random.uniform(0.5, 2, (2, channels))
        if g.values[x].size > channels and g.chance(0.4):  # one value has no variance
            old = [g.constant(moment) for moment in moments]
            y, *new = g.add(op, x, scale, bias, *old, outputs=3, epsilon=0.1, training_mode=1)
            g.fixed.update(old, new)  # ONNX Runtime updates them in place, so none may be shared
            return y
        return g.add(op, x, scale, bias, *moments, epsilon=0.1)
    groups = g.pick([f for f in (1, 2, 3, 4, channels) if channels % f == 0])
    extra = {"num_groups": groups} if op == "GroupNormalization" else {}
    return g.add(op, x, scale, bias, epsilon=0.1, **extra)


@step(3, range(1, 7), filled=True)
def layer_norm(g, x):
    axis = g.pick([-1, -1, some_axis(g, x)])
    if g.chance(0.5):
        scale, bias = (operand(g, g.shape(x)[axis:]) for _ in range(2))
        return g.add("LayerNormalization", x, scale, g.pick([bias, None]), axis=axis, epsilon=0.1)
    if g.chance(0.6):
        x = g.add("Sub", x, g.add("ReduceMean", x, [g.pick([axis, axis, -1])]))
    squares = g.add("Pow", x, 2.0) if g.chance(0.5) else g.add("Mul", x, x)
    deviation = g.add("Sqrt", g.add("Add", g.add("ReduceMean", squares, [axis]), 0.1))
    if g.chance(0.5):
        return g.add("Div", x, deviation)
    return g.add("Mul", x, g.add("Reciprocal", deviation))


@step(3, range(1, 7), filled=True)
def softmax(g, x):
    axis = some_axis(g, x)
    if g.chance(0.6):
        return g.add(g.pick(["Softmax", "LogSoftmax"]), x, axis=axis)
    top = g.add("ReduceMax", x, [g.pick([axis, axis, some_axis(g, x)])])
    powers = g.add("Exp", g.add("Sub", x, top))
    return g.add("Div", powers, g.add("ReduceSum", powers, [axis], keepdims=g.pick([1, 1, 1, 0])))


@step(2)
def gated(g, x):
    """GELU and SiLU in pieces, and near misses of them."""
    other = g.pick([x, x, x, partner(g, x)])
    if g.chance(0.4):
        return g.add("Mul", g.add("Sigmoid", x), other)
    gate = g.add("Erf", g.add("Div", x, g.pick([2**0.5, 2**0.5, 1.41])))
    factors = [g.add("Add", gate, g.pick([1.0, 1.0, 2.0])), other, g.constant(0.5)]
    a, b, c = (factors[i] for i in g.random.permutation(3))
    return g.add("Mul", g.add("Mul", a, b), c)


def masked(g, scores):
    """Causal, or with a sliding window, as exporters compute it. Each query sees a key."""
    queries, keys = (g.add("Gather", g.add("Shape", scores), axis) for axis in (-2, -1))
    hidden = g.pick([-200.0, -1e4])
    if g.chance(0.3):
        full = g.add("Expand", hidden, g.add("Shape", scores, start=-2))
        return g.add("Add", scores, g.add("Trilu", full, g.pick([1, 3])))
    rows, columns = (
        g.add("Unsqueeze", g.add("Range", 0, queries, 1), [1]),
        g.add("Range", 0, keys, 1),
    )
    seen = g.add("LessOrEqual", columns, g.add("Add", rows, g.pick([0, 2])))
    if g.chance(0.4) and g.shape(scores)[-2] <= g.shape(scores)[-1]:
        seen = g.add("And", seen, g.add("Less", g.add("Sub", rows, columns), g.pick([1, 4])))
    return g.add("Add", scores, g.add("Where", seen, 0.0, hidden))


@step(4, [3, 4], filled=True)
def attention(g, q):
    *batch, queries, depth = g.shape(q)
    keys = g.pick([queries, g.pick(SIZES), 70])
    if len(batch) == 2 and g.opset >= 23 and g.chance(0.5):
        k, v = (operand(g, [batch[0], heads, keys, depth]) for heads in [g.pick([1, batch[1]])] * 2)
        return g.add("Attention", q, k, v, is_causal=g.pick([0, 1, 1]))
    k = operand(g, [*(g.pick([n, n, n, 1]) for n in batch), keys, depth])
    v = operand(g, [*(g.pick([n, n, n, 1]) for n in batch), keys, g.pick([depth, 3])])
    flipped = g.add("Transpose", k, perm=[*range(len(batch)), len(batch) + 1, len(batch)])
    if g.chance(0.5):
        scores = g.add("MatMul", g.add("Mul", q, depth**-0.5), flipped)
    else:
        scores = g.add("Div", g.add("MatMul", q, flipped), depth**0.5)
    if g.chance(0.4):
        scores = masked(g, scores)
    elif g.chance(0.3):
        scores = g.add("Add", scores, partner(g, scores))
    elif g.chance(0.5):
        hidden = np.triu(np.full((queries, keys), -200.0), g.pick([1, 3]))
        scores = g.add("Add", scores, hidden)
    return g.add("MatMul", g.add("Softmax", scores, axis=g.pick([-1, -1, -1, -2])), v)


@step(2, [3], filled=True)
def recurrent(g, x):
    length, batch, size = g.shape(x)
    op, gates = g.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    hidden, direction = g.pick([1, 3, 17]), g.pick(["forward", "reverse", "bidirectional"])
    ways = 1 + (direction == "bidirectional")
    w, r = (matrix(g, ways, gates * hidden, n, fan=2 * n) for n in (size, hidden))
    bias = operand(g, [ways, 2 * gates * hidden]) if g.chance(0.6) else None
    lengths = g.random.integers(1, length + 1, batch, np.int32)
    lengths = g.given(lengths) if length < 6 and g.chance(0.4) else None
    start = operand(g, [ways, batch, hidden]) if g.chance(0.5) else None
    extra = {"linear_before_reset": g.pick([1, length > 5])} if op == "GRU" else {}
    attributes = {"hidden_size": hidden, "direction": direction} | extra
    return g.add(op, x, w, r, bias, lengths, start, outputs=2 + (op == "LSTM"), **attributes)


@step(1, range(2, 5), filled=True)
def cross_entropy(g, x):
    batch, classes, *rest = g.shape(x)
    labels = g.random.integers(classes, size=(batch, *rest))
    labels.flat[1::3] = g.pick([0, -100])
    return g.add(
        g.pick(["SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"]),
        x,
        g.given(labels),
        *[g.random.uniform(0.5, 2, classes)] * g.pick([0, 1]),
        ignore_index=-100,
        reduction=g.pick(["none", "mean", "sum"]),
    )
