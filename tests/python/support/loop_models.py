"""Loops of `n` trips over the rows of `x`, each with something that a compiler may get wrong."""

import numpy as np

from support.graphs import normal, parse


def loop(body, start="h0", results="last, all", state="float[B, 3]", more=""):
    """`body` makes `next` and `seen` of `h`, and may make `on`."""
    goes_on = "" if " on = " in body else "on = Identity(go)"
    return f"""{results} = Loop(n, yes, {start}) <body = b (int64 i, bool go, {state} h)
        => (bool on, {state} next, float[B, 3] seen) {{ {body} {goes_on} }}> {more}"""


CELL = "row = Gather(x, i) hw = MatMul(h, w) z = Add(hw, row)"
END = "next = Tanh(z) seen = Mul(next, h)"

BODIES = {
    "rows by number": loop(f"{CELL} {END}"),
    "two rows and an invariant": loop(
        """j = Add(i, one) later = Gather(x, j) row = Gather(x, i) first = Gather(x, zero)
        turned = Transpose(w) soft = Softmax(turned) hw = MatMul(h, soft)
        z = Sum(hw, row, later, first) """
        + END
    ),
    "a condition on data": loop(
        f"""{CELL} {END} at = Cast<to=1>(i) top = ReduceMax<keepdims=0>(next) far = Add(at, top)
        on = Less(far, limit)"""
    ),
    "a branch on data": loop(
        f"""{CELL} sum = ReduceSum<keepdims=0>(z) up = Greater(sum, nought)
        next = If(up) <then_branch = t () => (float[B, 3] a) {{ a = Tanh(z) }},
                       else_branch = e () => (float[B, 3] c) {{ s = Sin(z) c = MatMul(s, w) }}>
        seen = Identity(next) on = Less(i, four)"""
    ),
    "a loop in a loop": loop(
        f"""{CELL} z2 = Loop(n, yes, z) <body = c (int64 k, bool g, float[B, 3] u)
            => (bool g2, float[B, 3] v) {{ g2 = Identity(g) s = Sin(u) v = Add(s, h) }}>
        next = Tanh(z2) seen = Identity(z2)"""
    ),
    "a triangle": loop(
        f"""{CELL} z2 = Loop(i, yes, z) <body = c (int64 k, bool g, float[B, 3] u)
            => (bool g2, float[B, 3] v) {{ g2 = Identity(g) s = Sin(u) v = MatMul(s, w) }}>
        next = Tanh(z2) seen = Identity(z2)"""
    ),
    "states that swap, stay and are overwritten": """
        a, last, c, d, all = Loop(n, yes, h0, h1, w, h0) <body = b (int64 i, bool go, float[B, 3] p,
            float[B, 3] q, float[3, 3] m, float[B, 3] r) => (bool on, float[B, 3] p2,
            float[B, 3] q2, float[3, 3] m2, float[B, 3] r2, float[B, 3] seen) {
          on = Identity(go) p2 = Identity(q) pm = MatMul(p, m) q2 = Sin(pm) m2 = Identity(m)
          r2 = Identity(q2) seen = Mul(r, p) }>""",
    "a list": """
        list = SequenceConstruct(h0)
        last, whole = Loop(n, yes, h0, list) <body = b (int64 i, bool go, float[B, 3] h,
            seq(float[B, 3]) before) => (bool on, float[B, 3] next, seq(float[B, 3]) after) {
          on = Identity(go) row = Gather(x, i) hw = MatMul(h, w) z = Add(hw, row) next = Tanh(z)
          after = SequenceInsert(before, next) }>
        all = ConcatFromSequence<axis=0, new_axis=1>(whole)""",
    "rows that are written": """
        last, all = Loop(n, yes, h0, x) <body = b (int64 i, bool go, float[B, 3] h,
            float[T, B, 3] rows) => (bool on, float[B, 3] next, float[T, B, 3] after) {
          on = Identity(go) row = Gather(x, i) hw = MatMul(h, w) z = Add(hw, row) next = Tanh(z)
          place = Reshape(i, ones) new = Unsqueeze(next, front)
          after = ScatterND(rows, place, new) }>""",
    "a derivative in the body": loop(
        f"""{CELL} e = Cos(z) g = ai.onnx.preview.training.Gradient<xs=["h"], y="e">(h)
        next = Sub(h, g) seen = Identity(e)"""
    ),
}

# These cannot be saved with a count that is fed.
UNSTEADY = {
    "a state that starts as a scalar": loop(
        "row = Gather(x, i) hw = MatMul(row, w) z = Add(hw, h) next = Tanh(z) seen = Sin(next)",
        start="nought",
        state="float[]",
    ),
    "a state that grows": loop(
        """row = Gather(x, i) next = Concat<axis=0>(h, row) m = ReduceMean<axes=[0]>(next)
        hw = MatMul(m, w) seen = Mul(hw, row)""",
        results="grown, all",
        state="float[?, 3]",
        more="last = ReduceSum(grown, front)",
    ),
}

CONSTANTS = {
    "yes": True,
    "zero": np.int64(0),
    "one": np.int64(1),
    "four": np.int64(4),
    "ones": [1, 1],
    "front": [0],
    "nought": np.float32(0),
    "limit": np.float32(3.5),
}


def model(name, trips=None):
    """The count is the input `n`, unless it is fixed. `y` depends on all that the loop gives."""
    nodes = (BODIES | UNSTEADY)[name]
    fixed = {} if trips is None else {"n": np.int64(trips)}
    graph = f"""g (float[T, B, 3] x, float[B, 3] h0{"" if fixed else ", int64 n"})
        => (float[B, 3] y, float[?, B, 3] all) {{
        h1 = Cos(h0) {nodes} total = ReduceSum<keepdims=0>(all, front) y = Add(last, total) }}"""
    built = parse(graph, w=normal(3, 3, scale=0.7), **CONSTANTS, **fixed)
    if "Gradient" in nodes:
        built.opset_import.add(domain="ai.onnx.preview.training", version=1)
    return built


def feed(trips, batch=2):
    return {"x": normal(trips + 1, batch, 3), "h0": normal(batch, 3, seed=1)}
