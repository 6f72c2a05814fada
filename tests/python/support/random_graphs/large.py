"""Graphs of layers, which the planner cuts into slabs: past 512 KB, or else by force."""

import numpy as np

from . import layers, steps

LEAST = 2**17  # elements


def shape_for(g):
    """Many small samples or a few large ones: rows, sequences, images or volumes."""
    rank, count = g.pick([2, 3, 3, 4, 4, 4, 4, 4, 5]), LEAST * g.random.uniform(1, 1.5)
    if not g.is_large:
        count /= g.pick([64, 128, 512])
    width = g.pick([3, 8, 16, 24, 33, 64 if g.is_large else 1])
    if rank == 2:
        return [int(count / width) + 1, width]
    samples = g.pick([1, 2, 3, 5, 17, 40] if g.is_large else [1, 1, 2, 3, 5])
    area = count / samples / width
    sides = [int(area ** (1 / (rank - 2)) * g.random.uniform(0.5, 2)) + 1 for _ in range(rank - 3)]
    sides.append(int(area / np.prod(sides)) + 1)
    return [samples, *sides, width] if rank == 3 and g.chance(0.6) else [samples, width, *sides]


def depthwise(g, x):
    return layers.conv(g, x, groups=g.shape(x)[1])


def three_by_three(g, x):
    """What Winograd's algorithm takes."""
    out, channels = g.pick([1, 3, 16, 20, 35]), g.shape(x)[1]
    w = layers.matrix(g, out, channels, 3, 3, fan=9 * channels)
    y = g.add("Conv", x, w, pads=[g.pick([0, 1, 1, 2]) for _ in range(4)])
    return layers.epilogue(g, y, [out, 1, 1])


ANY = [steps.integers, steps.unary, steps.binary, layers.gated, layers.layer_norm, layers.softmax]
RARE = [
    *(steps.concat, steps.slices, steps.split, steps.pad, steps.reshape, steps.transpose),
    *(steps.reduce, steps.gather, steps.scatter, steps.where, steps.repeat, layers.cross_entropy),
]
CHANNELS_FIRST = [layers.conv, layers.conv, depthwise, layers.pool, layers.channel_norm]


def step_for(g, x):
    shape = g.shape(x)
    fitting = []
    if len(shape) in (3, 4, 5) and shape[1] <= 128:
        fitting = CHANNELS_FIRST + [layers.resize, three_by_three, three_by_three] * (
            len(shape) == 4
        )
    elif len(shape) in (2, 3) and shape[-1] <= 128:
        fitting = [layers.matmul]
    if len(shape) in (3, 4) and not g.is_large:
        fitting = [*fitting, layers.matmul, layers.attention]
    if len(shape) < 2 or 0 in shape:
        return steps.unary
    return g.pick(g.pick([fitting or ANY] * 4 + [ANY, ANY, RARE]))
