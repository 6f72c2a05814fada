"""Models that declare wrong shapes, and give one name to axes that differ."""

import numpy as np
from onnx import TensorProto, helper

from .graph import bodies


def misdeclare(model, g):
    """Changes all that a run is not held to: the names of axes, and shapes but for the inputs'."""
    random = np.random.default_rng([g.seed, 2])

    def pick(options):
        return options[random.integers(len(options))]

    def stale(name, rank=None):
        rank = pick([0, 1, 2, 3] + [rank] * 8 * (rank is not None))
        shape = [pick([1, 800, 3, "N", "?"]) for _ in range(rank)]
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    def within(body, op):
        # A Loop's body first takes its counter and its condition, and first gives the condition.
        for info in [*body.input[2 * (op == "Loop") :], *body.output[op == "Loop" :]]:
            info.CopyFrom(stale(info.name))
        for node in body.node:
            for inner in bodies(node):
                within(inner, node.op_type)

    placeholder = pick(["?", "N", "-1", -1])
    for axis in (axis for x in model.graph.input for axis in x.type.tensor_type.shape.dim):
        if axis.dim_param:
            setattr(axis, "dim_value" if placeholder == -1 else "dim_param", placeholder)
    for y in model.graph.output:
        if y.name in g.values and g.is_real(y.name):
            y.CopyFrom(stale(y.name, g.values[y.name].ndim))
    for node in model.graph.node:
        for name in node.output:
            if name in g.values and g.is_real(name) and name not in g.outputs:
                model.graph.value_info.append(stale(name, g.values[name].ndim))
        for body in bodies(node):
            within(body, node.op_type)
    return model
