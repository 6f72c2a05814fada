"""Makes the graph of a seed."""

import contextlib

import numpy as np
from onnx import TensorProto

from support.op_case import Fed, Real, onnx_runtime
from support.op_tables import CASES

from . import control, large, layers  # noqa: F401 (they register their steps)
from .graph import Graph, Rejected
from .steps import SIZES, STEPS, step

ROWS = [
    row
    for row in CASES
    if row.reals
    and row.smooth
    and row.oracle is onnx_runtime
    and row.opset in (21, 23)
    and all(np.prod(given.shape) for given in row.reals)
    and row.op not in ("Cast", "If", "Loop", "Scan")  # whose attributes name types
]


@step(12, filled=True)
def table_row(g, x):
    """Any row of the op tables, on elements of x that are brought into its shapes and ranges."""
    row = g.pick([row for row in ROWS if row.opset <= g.opset])
    inputs = []
    for given in row.inputs:
        if isinstance(given, Real):
            chosen = g.random.integers(g.values[x].size, size=given.shape)
            part = g.add("Gather", g.add("Reshape", x, [-1]), chosen)
            wave = g.add("Sin", g.add("Add", part, g.weight(given.shape, 2)))
            # A sine lingers at its peaks, which must not lie on a kink at an end of the range.
            middle, reach = (given.high + given.low) / 2, (given.high - given.low) * 0.499
            given = g.add("Add", g.add("Mul", wave, float(reach)), float(middle))
        elif isinstance(given, Fed | np.ndarray):
            given = g.constant(given.array if isinstance(given, Fed) else given)
            g.fixed.add(given)
        inputs.append(given)
    if row.op == "BatchNormalization" and row.attributes.get("training_mode"):
        g.fixed.update(inputs[3:])  # ONNX Runtime updates them in place, so none may be shared
    results = g.add(row.op, *inputs, outputs=row.outputs, **row.attributes)
    # A few ops give float32 whatever they take.
    return [
        g.add("Cast", y, to=TensorProto.FLOAT)
        for y in ([results] if row.outputs == 1 else results)
        if g.is_real(y)
    ]


def shape_for(g):
    rank = g.pick([0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5])
    shape = [g.pick(SIZES) for _ in range(rank)]
    while np.prod(shape) > 5000:
        shape[np.argmax(shape)] //= 3
    if rank and g.chance(0.04):
        shape[g.pick(range(rank))] = 0
    return shape


def step_for(g, x):
    value = g.values[x]
    return g.pick([f for f, ranks, filled in STEPS if value.ndim in ranks and value.size >= filled])


def generate(seed):
    g = Graph(seed)
    shape = large.shape_for(g) if g.is_layered else shape_for(g)
    made = [g.input(g.random.normal(size=shape))]
    made.append(g.add("Mul", made[0], 0.9) if g.chance(0.2) else made[0])
    for _ in range(g.pick(range(2, 8 if g.is_layered else 12))):
        reals = [name for name in made if g.is_real(name)]
        if g.is_large:
            reals = [name for name in reals if g.values[name].size >= large.LEAST / 2]
        x = g.pick(reals[-1:] * 4 + reals[-4:])
        with contextlib.suppress(Rejected):  # what it added before that stays, unused
            results = (large.step_for if g.is_layered else step_for)(g, x)(g, x)
            made += [results] if isinstance(results, str) else results
    last = [name for name in made if g.is_real(name)][-1]
    computed = [name for name in made if name not in g.inputs]
    if last in g.inputs:
        computed.append(last := g.add("Identity", last))
    g.outputs = sorted({last, *(g.pick(computed) for _ in range(g.pick([0, 1, 2])))})
    tensors = [name for node in g.nodes for name in node.output]
    g.anchors = sorted({g.pick(tensors) for _ in range(g.pick([0, 0, 2]))} - {*g.outputs})
    return g
