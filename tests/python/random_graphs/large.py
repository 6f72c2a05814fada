"""Graphs whose tensors pass 512 KB, which the planner cuts into slabs."""

import numpy as np

from . import layers, steps

LEAST = 2**17  # elements


def shape_for(g):
    """Many small samples or a few large ones: rows, sequences, images or volumes."""
    rank, count = g.pick([2, 3, 3, 4, 4, 4, 4, 4, 5]), LEAST * g.random.uniform(1, 1.5)
    width = g.pick([3, 8, 16, 24, 33, 64])
    if rank == 2:
        return [int(count / width) + 1, width]
    samples = g.pick([1, 2, 3, 5, 17, 40])
    area = count / samples / width
    sides = [int(area ** (1 / (rank - 2)) * g.random.uniform(0.5, 2)) + 1 for _ in range(rank - 3)]
    sides.append(int(area / np.prod(sides)) + 1)
    return [samples, *sides, width] if rank == 3 and g.chance(0.6) else [samples, width, *sides]


def depthwise(g, x):
    return layers.conv(g, x, groups=g.shape(x)[1])


ANY = [steps.unary, steps.binary, layers.gated, layers.layer_norm, layers.softmax]
RARE = [
    *(steps.concat, steps.slices, steps.split, steps.pad, steps.reshape, steps.transpose),
    *(steps.reduce, steps.gather, steps.scatter, steps.where, steps.repeat, layers.cross_entropy),
]
CHANNELS_FIRST = [layers.conv, layers.conv, depthwise, layers.pool, layers.channel_norm]


def step_for(g, x):
    shape = g.shape(x)
    fitting = []
    if len(shape) in (3, 4, 5) and shape[1] <= 128:
        fitting = CHANNELS_FIRST + [layers.resize] * (len(shape) == 4)
    elif len(shape) in (2, 3) and shape[-1] <= 128:
        fitting = [layers.matmul]
    return g.pick(g.pick([fitting or ANY] * 4 + [ANY, ANY, RARE]))
