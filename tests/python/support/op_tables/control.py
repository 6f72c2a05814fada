"""Loops. Sequences and optionals, which no single node can show, are in test_containers.py."""

import numpy as np
import onnx.parser

from support.op_case import case, fed, real


def graph(text):
    return onnx.parser.parse_graph(text)


def untyped(text):
    """A body that serves every precision."""
    body = graph(text)
    for value in (*body.input, *body.output):
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            value.ClearField("type")
    return body


STEP = untyped("""step (int64 i, bool go, float h) => (bool on, float next, float seen) {
    on = Identity(go)
    squared = Mul(h, h)
    next = Tanh(squared)
    seen = Add(next, h)
}""")
UNTIL_THIRD = untyped("""step (int64 i, bool go, float h) => (bool on, float next, float seen) {
    two = Constant<value_int = 2>()
    on = Less(i, two)
    next = Sin(h)
    seen = Mul(next, h)
}""")
ACCUMULATE = untyped("""step (float h, float x) => (float next, float seen) {
    sum = Add(h, x)
    next = Tanh(sum)
    seen = Mul(next, x)
}""")

CASES = [
    *(case("Loop", fed(trips), True, real(2, 3), body=STEP, outputs=2) for trips in (1, 5)),
    case("Loop", None, fed(True), real(3), body=UNTIL_THIRD, outputs=2),
    case("Loop", np.int64(2), True, real(3), body=UNTIL_THIRD, outputs=2),
    case("Scan", real(3), real(5, 3), body=ACCUMULATE, num_scan_inputs=1, outputs=2),
    case(
        "Scan", real(3), real(3, 4), body=ACCUMULATE, num_scan_inputs=1, outputs=2,
        scan_input_axes=[-1], scan_input_directions=[1],
        scan_output_axes=[1], scan_output_directions=[1],
    ),
    case(
        "Scan", None, real(2, 3), real(2, 4, 3), body=ACCUMULATE, num_scan_inputs=1, outputs=2,
        directions=[1], opset=8,
    ),
]  # fmt: skip
