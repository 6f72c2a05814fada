"""What passes a limit of docs/reliability.md is refused, and the limit is named."""

import pytest
from onnx import TensorProto, helper

import regrad
from support.graphs import floats, normal, parse

GROWING = """Loop<body=b (int64 i, bool c, float[] s) => (bool d, float[] t) {
    d = Not(c) t = Concat<axis=0>(s, x) }>"""


@pytest.mark.parametrize(
    ("nodes", "size", "message"),
    [
        ("y = ConstantOfShape(n)", [1] * 17, "17 axes; the limit is 16"),
        ("y = ConstantOfShape(n)", [2**25, 2**25], r"more than 2\^48 elements"),
        ("y = Tile(x, n)", [2**44], "out of memory"),
        ("s = ConstantOfShape<value=int64[1]{1}>(n) y = Reshape(x, s)", [2**30], "limit is 262144"),
        (
            "t = Tile(x, n) s = SplitToSequence(t) y = ConcatFromSequence<axis=0>(s)",
            [2**30],
            "parts",
        ),
        (f'y = {GROWING}(n, "", x)', 2**30, "shapes change .* more than 262144 trips"),
    ],
)
def test_what_passes_a_limit_is_refused(nodes, size, message):
    model = parse(f"g (float[2] x) => (float[] y) {{ {nodes} }}", n=size)
    with pytest.raises(regrad.Error, match=message):
        regrad.InferenceSession(model).run({"x": normal(2)})


def test_a_sparse_tensor_too_large_to_be_dense_is_refused():
    model = parse("g () => (float[1] y) { y = ReduceSum(s) }")
    values = helper.make_tensor("s", TensorProto.FLOAT, [1], [1])
    indices = helper.make_tensor("i", TensorProto.INT64, [1], [0])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2**30]))
    with pytest.raises(regrad.Error, match=r"sparse tensor 's'.*2 GB"):
        regrad.load(model)


def test_a_tensor_too_large_for_memory_is_an_error():
    model = parse("g (float[1] x) => (float[] y) { y = Expand(x, s) }", s=[2**22, 2**22])
    with pytest.raises(regrad.Error, match="out of memory"):
        regrad.InferenceSession(model).run({"x": floats(1)})
