"""Steps that add If, Loop and Scan, with bodies that read tensors from around them."""

import numpy as np
from onnx import TensorProto, helper

from .steps import operand, some_axis, step


class Body:
    def __init__(self, g, shape):
        self.g, self.shape, self.nodes = g, shape, []
        self.prefix = f"b{g.random.integers(1 << 30)}_"

    def add(self, op, *inputs, **attributes):
        name = f"{self.prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def condition(self, x):
        if self.g.chance(0.6):
            return self.g.given(self.g.chance(0.5))
        total = self.add("ReduceSum", x, keepdims=0)
        return self.add("Less", total, self.g.constant(0.123))

    def chain(self, x, depth=0):
        """A few ops that keep the shape."""
        g = self.g
        for _ in range(g.pick([1, 2])):
            if depth == 0 and g.chance(0.2):
                x = self.add("If", self.condition(x), **branches(g, x, self.shape, 1))
            elif depth == 0 and g.chance(0.1):
                inner = trip_of(g, self.shape, collects=False, depth=1)
                x = self.add("Loop", g.given(g.pick([0, 2])), g.given(True), x, body=inner)
            elif self.shape and self.shape[-1] < 20 and g.chance(0.3):
                x = self.add("MatMul", x, g.weight([self.shape[-1]] * 2, 0.3))
            else:
                other = operand(g, self.shape[g.pick(range(len(self.shape) + 1)) :])
                x = self.add(g.pick(["Add", "Mul", "Sub"]), x, other)
        return self.add(g.pick(["Tanh", "Sin", "Sigmoid"]), x)

    def graph(self, inputs, outputs):
        """Only counters and conditions declare types, so that a body serves either precision."""
        inputs, outputs = (
            [helper.make_empty_tensor_value_info(x) if isinstance(x, str) else x for x in names]
            for names in (inputs, outputs)
        )
        return helper.make_graph(self.nodes, "body", inputs, outputs)


def branches(g, x, shape, depth=0):
    made = {}
    for name in ("then_branch", "else_branch"):
        body = Body(g, shape)
        made[name] = body.graph([], [body.chain(x, depth)])
    return made


@step(2)
def branch(g, x):
    if g.chance(0.5):
        condition = g.given(g.chance(0.5))
    else:
        condition = g.add("Less", g.add("ReduceSum", x, keepdims=0), 0.123)
    return g.add("If", condition, **branches(g, x, g.shape(x)))


def trip_of(g, shape, collects, depth=0):
    body = Body(g, shape)
    trip = helper.make_tensor_value_info(f"{body.prefix}trip", TensorProto.INT64, [])
    going = helper.make_tensor_value_info(f"{body.prefix}going", TensorProto.BOOL, [])
    state = f"{body.prefix}state"
    after = body.chain(state, depth)
    goes_on = body.add("Less", trip.name, g.given(np.int64(g.pick([0, 1, 3]))))
    collected = [body.chain(after, depth)] if collects else []
    return body.graph([trip, going, state], [goes_on, after, *collected])


@step(2)
def loop(g, x):
    trips = g.pick([0, 1, 2, 4, 17])  # the last is too many to unroll
    # After no trips, only a declaration could tell ONNX Runtime the shape of what is collected.
    collects = trips > 0 and g.chance(0.5)
    body = trip_of(g, g.shape(x), collects)
    return g.add("Loop", g.given(trips), True, x, outputs=1 + collects, body=body)


@step(2, range(1, 6), filled=True)
def scan(g, x):
    axis = some_axis(g, x)
    if g.shape(x)[axis] > 20:
        return branch(g, x)
    shape = tuple(np.delete(g.shape(x), axis).tolist())
    body = Body(g, shape)
    state, member = f"{body.prefix}state", f"{body.prefix}member"
    after = body.chain(body.add("Add", state, member))
    return g.add(
        "Scan",
        operand(g, shape),
        x,
        outputs=2,
        body=body.graph([state, member], [after, body.add("Mul", after, member)]),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[g.pick([0, 1])],
        scan_output_axes=[some_axis(g, x)],
        scan_output_directions=[g.pick([0, 1])],
    )
