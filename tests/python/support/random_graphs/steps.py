"""Ways to grow a graph. Each takes it and a floating tensor, and returns what it made."""

import contextlib

import numpy as np
from onnx import TensorProto

from .graph import Rejected

STEPS = []
MIN, MAX = np.iinfo(np.int64).min, np.iinfo(np.int64).max
SIZES = [1, 1, 2, 2, 3, 4, 5, 7, 8, 16, 17, 33]
SMOOTH = "Tanh Sigmoid Neg Sin Cos Softsign Softplus Erf Gelu Mish Atan Asinh Identity"
KINKED = "Relu Relu LeakyRelu Abs Elu Selu HardSigmoid HardSwish"


def step(weight=1, ranks=range(7), filled=False):
    """Registers a step for tensors of these ranks, and with `filled` only for those not empty."""

    def register(function):
        STEPS.extend([(function, ranks, filled)] * weight)
        return function

    return register


def some_axis(g, x):
    rank = len(g.shape(x))
    return g.pick(range(-rank, rank))


def some_axes(g, x):
    rank = len(g.shape(x))
    axes = g.random.permutation(rank)[: g.pick(range(1, rank + 1))]
    return [int(axis) - g.pick([0, rank]) for axis in axes]


def resized(shape, axis, size):
    shape = list(shape)
    shape[axis] = size
    return shape


def operand(g, shape):
    """A tensor of this shape: one that is there, an input or a weight."""
    fits = [x for x, value in g.values.items() if value.shape == tuple(shape) and g.is_real(x)]
    if fits and g.chance(0.5):
        return g.pick(fits)
    return g.input(g.random.normal(size=shape)) if g.chance(0.3) else g.weight(shape)


def partner(g, x):
    """A tensor that broadcasts with x, and may stretch it."""
    if g.chance(0.15):
        return g.constant(g.pick([0.0, 1.0, 0.5, 2.0, -1.0]))
    if g.chance(0.4):
        return operand(g, g.shape(x))
    shape = [g.pick([1, 1, 3]) if size == 1 else g.pick([1, size]) for size in g.shape(x)]
    return operand(g, shape[g.pick(range(len(shape) + 1)) :])


def positive(g, x):
    return g.add("Add", g.add("Sigmoid", x), 0.5)


@step(6)
def unary(g, x):
    return g.add(g.pick(g.pick([SMOOTH, KINKED]).split()), x)


@step(2)
def unary_of_positive(g, x):
    op = g.pick(["Log", "Sqrt", "Reciprocal", "Exp", "Pow", "Div"])
    if op == "Div":
        return g.add(op, partner(g, x), positive(g, x))
    return g.add(op, positive(g, x), *[partner(g, x)] * (op == "Pow"))


@step(7)
def binary(g, x):
    op = g.pick(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Sum", "Mean"])
    return g.add(op, *g.pick([list, reversed])([x, partner(g, x)]))


@step()
def with_constants(g, x):
    op, *rest = g.pick(
        [("Pow", 2.0), ("Pow", 3.0), ("Clip", -0.6, 0.7), ("Clip", None, 0.3), ("Div", 3.0)]
    )
    return g.add(op, x, *rest)


@step(2)
def where(g, x):
    mask = g.add(g.pick(["Less", "GreaterOrEqual"]), partner(g, x), g.pick([-0.3, 0.1]))
    if g.chance(0.3):
        other = g.given(g.random.random(g.shape(x)) < g.pick([0, 0.5, 1]))
        mask = g.add(g.pick(["And", "Or", "Xor"]), g.add("Not", mask), other)
    if g.chance(0.2):
        return g.add("Mul", x, g.add("Cast", mask, to=TensorProto.FLOAT))
    return g.add("Where", mask, *g.pick([list, reversed])([x, partner(g, x)]))


def on_integers(g, x):
    """One op that keeps an integer tensor's type, and its numbers small."""
    dtype, shape = g.values[x].dtype, g.shape(x)

    def numbers(*shape):
        return g.given(g.random.choice([-3, 2, 5][dtype.kind == "u" :], shape).astype(dtype))

    if not g.values[x].size or not shape or g.chance(0.5):
        op = g.pick(["Add", "Mul", "Div", "Mod", "Max", "Min"])
        return g.add(op, x, numbers(*shape[g.pick(range(len(shape) + 1)) :]))
    op = g.pick(["ReduceSum", "ReduceMax", "CumSum", "MatMul", "MaxPool", "Concat", "Gather"])
    axis = some_axis(g, x)
    if op == "MatMul":
        return g.add(op, x, numbers(shape[-1], g.pick(SIZES)))
    if op == "MaxPool":
        return g.add(op, x, kernel_shape=[min(size, 2) for size in shape[2:]] or [1])
    if op == "Concat":
        return g.add(op, x, x, axis=axis)
    if op == "Gather":
        return g.add(op, x, g.given(g.random.integers(shape[axis], size=3)), axis=axis)
    return g.add(op, x, axis if op == "CumSum" else [axis])


@step(2)
def integers(g, x):
    to = g.pick([TensorProto.INT32, TensorProto.INT64, TensorProto.INT8, TensorProto.UINT8])
    bounded = g.add("Clip", x, 0.0 if to == TensorProto.UINT8 else -4.0, 4.0)
    whole = g.add("Cast", g.add("Add", g.add("Mul", bounded, 3.7), 0.37), to=to)
    for _ in range(g.pick([1, 2, 4])):
        with contextlib.suppress(Rejected):  # ONNX Runtime lacks most ops for bytes
            whole = on_integers(g, whole)
    back = g.add("Cast", whole, to=TensorProto.FLOAT)
    return whole, g.add("Add", x, g.add("Mul", back, 0.1))


@step(4, range(2, 7))
def transpose(g, x):
    return g.add("Transpose", x, perm=g.random.permutation(len(g.shape(x))).tolist())


@step(3, range(1, 7))
def reshape(g, x):
    shape = g.shape(x)
    cut = g.pick(range(len(shape)))
    target = [*shape[:cut], int(np.prod(shape[cut : cut + 2])), *shape[cut + 2 :]]
    factor = g.pick([f for f in range(1, 6) if target[cut] % f == 0])
    if g.chance(0.6):
        target[cut : cut + 1] = g.random.permutation([factor, target[cut] // factor]).tolist()
    if 0 in shape or g.chance(0.3):
        return g.add("Reshape", x, target, allowzero=1)
    target[cut] = -1
    if g.chance(0.5):
        return g.add("Reshape", x, [0] * cut + target[cut:])
    return g.add("Reshape", x, g.add("Concat", g.add("Shape", x, end=cut), target[cut:], axis=0))


@step(2)
def unit_axes(g, x):
    shape = g.shape(x)
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    if ones and g.chance(0.5):
        return g.add("Squeeze", x, [g.pick(ones)])
    if g.chance(0.3):
        return g.add("Flatten", x, axis=g.pick(range(len(shape) + 1)))
    return g.add("Unsqueeze", x, [g.pick(range(-len(shape) - 1, len(shape) + 1))])


@step(4, range(1, 7))
def slices(g, x):
    starts, ends, axes, steps = [], [], some_axes(g, x)[:2], []
    for size in (g.shape(x)[axis] for axis in axes):
        steps.append(g.pick([1, 1, 1, 2, 3, -1, -2]))
        starts.append(g.pick(range(-size, size + 1)))
        ends.append(g.pick([starts[-1] + steps[-1], *[MAX if steps[-1] > 0 else MIN] * 4]))
    if g.chance(0.8) and any(
        len(range(g.shape(x)[a])[b:e:s]) == 0
        for a, b, e, s in zip(axes, starts, ends, steps, strict=True)
    ):
        raise Rejected("most tensors should have elements")
    return g.add("Slice", x, g.given(starts), g.given(ends), axes, steps)


@step(2, range(1, 7))
def concat(g, x):
    axis = some_axis(g, x)
    sizes = [g.pick([0, 1, 3, g.shape(x)[axis]]) for _ in range(g.pick([0, 1, 1, 2]))]
    parts = [operand(g, resized(g.shape(x), axis, size)) for size in sizes]
    parts.insert(g.pick(range(len(parts) + 1)), x)
    return g.add("Concat", *parts, axis=axis)


@step(2, range(1, 7), filled=True)
def split(g, x):
    axis = some_axis(g, x)
    size = g.shape(x)[axis]
    if g.chance(0.5):
        return g.add("Split", x, outputs=2, axis=axis, num_outputs=2)
    first = g.pick(range(size))
    return g.add("Split", x, g.given([first, size - first]), outputs=2, axis=axis)


@step(2)
def repeat(g, x):
    if g.shape(x) and g.chance(0.4):
        return g.add("Tile", x, [g.pick([1, 1, 2, 3]) for _ in g.shape(x)])
    target = [g.pick([1, 3]) if size == 1 else g.pick([1, size]) for size in g.shape(x)]
    return g.add("Expand", x, g.given([g.pick([1, 2]), *target]))


@step(2, range(1, 7), filled=True)
def pad(g, x):
    mode, axes = g.pick(["constant", "constant", "reflect", "edge", "wrap"]), some_axes(g, x)
    least = -1 if mode == "constant" else 0
    pads = [g.pick(range(least, min(g.shape(x)[axis], 3))) for axis in axes * 2]
    value = g.pick([None, 0.25, operand(g, ())]) if mode == "constant" else None
    return g.add("Pad", x, pads, value, axes, mode=mode)


@step(1, range(2, 7))
def triangle(g, x):
    return g.add("Trilu", x, g.given(g.pick(range(-2, 3))), upper=g.pick([0, 1]))


@step(3, range(1, 7), filled=True)
def gather(g, x):
    axis = some_axis(g, x)
    size = g.shape(x)[axis]
    if g.chance(0.6):
        shape = g.pick([(), (), (1,), (3,), (2, 2), (0,)])
        indices = g.random.integers(-size, size, shape).astype(g.pick([np.int32, np.int64]))
        return g.add("Gather", x, g.given(indices), axis=axis)
    shape = resized([g.pick([n, n, 1]) for n in g.shape(x)], axis, g.pick([1, 3]))
    return g.add("GatherElements", x, g.given(g.random.integers(-size, size, shape)), axis=axis)


@step(2, range(1, 7), filled=True)
def scatter(g, x):
    shape, how = g.shape(x), g.pick(["add", "add", "mul", "max", "min"])
    if g.chance(0.5):
        axis = some_axis(g, x)
        part = resized([g.pick([n, n, 1]) for n in shape], axis, g.pick([1, 4]))
        indices = g.given(g.random.integers(-shape[axis], shape[axis], part))
        return g.add("ScatterElements", x, indices, operand(g, part), axis=axis, reduction=how)
    depth, count = g.pick(range(1, len(shape) + 1)), g.pick([1, 3])
    indices = g.given(g.random.integers(0, shape[:depth], (count, depth)))
    if g.chance(0.4):
        return g.add("GatherND", x, indices)
    updates = operand(g, (count, *shape[depth:]))
    return g.add("ScatterND", x, indices, updates, reduction="none" if count == 1 else how)


@step(5, range(1, 7))
def reduce(g, x):
    folds = ["Sum", "Sum", "SumSquare", "L1", "Prod"]
    if g.values[x].size:
        folds += ["Mean", "Mean", "Max", "Min", "LogSumExp"]
    fold, axes = g.pick(folds), some_axes(g, x)
    # Where some factors together may pass the range of float64, their order decides the result.
    growth = np.log(np.maximum(np.abs(g.values[x]), 1)).sum(tuple(axes))
    if fold == "Prod" and growth.max(initial=0) > 700:
        fold = "Sum"
    return g.add(f"Reduce{fold}", x, axes, keepdims=g.pick([0, 1, 1]))


@step(1, range(1, 7))
def cumulate(g, x):
    return g.add("CumSum", x, some_axis(g, x), exclusive=g.pick([0, 1]), reverse=g.pick([0, 1]))


@step(1, range(1, 7), filled=True)
def rank_elements(g, x):
    axis = some_axis(g, x)
    x = g.add("Add", x, g.weight(g.shape(x)))  # ties would make the order a matter of rounding
    if g.chance(0.5):
        count = g.pick(range(1, g.shape(x)[axis] + 1))
        return g.add("TopK", x, [count], outputs=2, axis=axis, largest=g.pick([0, 1]))
    best = g.add(g.pick(["ArgMax", "ArgMin"]), x, axis=axis)
    return best, g.add("GatherElements", x, best, axis=axis)


@step(1, range(1, 7), filled=True)
def size_from_data(g, x):
    if g.chance(0.5):
        axis = some_axis(g, x)
        return g.add("Compress", x, g.given(g.random.random(g.shape(x)[axis]) < 0.7), axis=axis)
    found = g.add("NonZero", g.add("Greater", x, -0.3))
    return g.add("GatherND", x, g.add("Transpose", found))


@step()
def size_as_number(g, x):
    size = g.add("Cast", g.add("Size", x), to=TensorProto.FLOAT)
    return g.add("Div", x, g.add("Sqrt", g.add("Add", size, 1.0)))
