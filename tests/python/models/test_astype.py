"""Model.astype, against ONNX's checker, ONNX Runtime and the model as it was."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.graphs import assert_close, floats, normal, parse, parse_importing, run_onnxruntime
from support.op_tables import CASES
from support.sessions import run

TOLERANCES = {"float64": 1e-5, "float32": 1e-5, "float16": 1e-2, "bfloat16": 8e-2}
each_type = pytest.mark.parametrize("dtype", TOLERANCES)


def numpy_type(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def loaded(model):
    return regrad.load(model.SerializeToString())


def checked(model):
    proto = onnx.load_from_string(model.to_bytes())
    onnx.checker.check_model(proto, full_check=True)
    return proto


def in_type(dtype, arrays):
    return {
        k: v.astype(numpy_type(dtype)) if v.dtype.name in TOLERANCES else v
        for k, v in arrays.items()
    }


def assert_converts(model, feed, dtype):
    converted = loaded(model).astype(dtype)
    checked(converted)
    got = run(converted, in_type(dtype, feed))
    for name, expected in run_onnxruntime(model, feed).items():
        assert got[name].dtype == in_type(dtype, {name: expected})[name].dtype
        assert_close(got[name].astype(expected.dtype), expected, TOLERANCES[dtype])
    return converted


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@each_type
def test_every_standard_op_gives_a_valid_model(dtype):
    converted = 0
    for row in CASES:
        if not row.op.startswith("ai.onnx.ml") and "." in row.op:
            continue
        original = loaded(row.model()).with_outputs(row.output_names)
        try:
            checked(original)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            continue  # a form that only runtimes accept
        try:
            model = original.astype(dtype)
        except regrad.Error as error:
            assert any(cause in str(error) for cause in ("opset", "sequences", "range")), row
            continue
        checked(model)
        before = run(original, row.feed())
        for name, y in run(model, in_type(dtype, row.feed())).items():
            assert y.dtype == in_type(dtype, before)[name].dtype, row
            if dtype == "float64" and row.smooth:
                assert_close(y.astype(before[name].dtype), before[name], 1e-4)
        converted += 1
    assert converted > 300


@each_type
def test_constants_subgraphs_and_functions(dtype):
    model = parse_importing(
        ["local"],
        """g (float[2, 3] x, bool flag) => (float[2, 3] y, float[2, 2, 3] path, int64[2, 1] best) {
          n = Constant <value_int = 2> ()
          half = Constant <value_float = 0.5> ()
          shape = Shape(x)
          zeros = ConstantOfShape(shape)
          h = local.Scaled <factor = 1.5> (x)
          last, path = Loop <body = body (int64 i, bool go, float[2, 3] s)
                                      => (bool on, float[2, 3] t, float[2, 3] kept) {
            on = Identity(go)
            count = Cast <to = 1> (i)
            moved = MatMul(s, w)
            bent = Sin(moved)
            t = Add(bent, count)
            kept = Mul(t, half)
          }> (n, , h)
          y = If <then_branch = a () => (float[2, 3] p) { p = Add(last, zeros) },
                  else_branch = b () => (float[2, 3] q) { q = Neg(last) }> (flag)
          best = ArgMax <axis = 1> (x)
        }
        <domain: "local", opset_import: ["": 17]>
        Scaled <factor> (a) => (b) { f = Constant <value_float: float = @factor> () b = Mul(a, f) }
        """,
        w=normal(3, 3) / 2,
    )
    converted = assert_converts(model, {"x": normal(2, 3), "flag": np.array(True)}, dtype)
    assert {name: w.dtype for name, w in converted.weights().items()} == {"w": numpy_type(dtype)}


@each_type
def test_scales_and_arithmetic_on_sizes_keep_their_type(dtype):
    """In 16 bits, 9 / 3 is less than 3, and there is no 4099."""
    model = parse(
        """g (float[1, 1, 9] x, float[N] long) => (float[1, 1, 3] y, int64[1] most) {
          c = Conv(x, w)
          y = Resize <mode = "linear"> (c, , scales)
          size = Shape(long) real = Cast <to = 1> (size) less = Sub(real, one)
          most = Cast <to = 7> (less) }""",
        w=normal(1, 1, 1),
        scales=floats(1, 1, 1 / 3),
        one=floats(1),
    )
    converted = assert_converts(model, {"x": normal(1, 1, 9), "long": normal(4099)}, dtype)
    assert converted.weights()["w"].dtype == numpy_type(dtype)
    assert converted.op_counts()["Cast"] == (5 if dtype == "bfloat16" else 2)


def test_float64_computes_in_float64_also_in_onnx_runtime_and_returns_to_the_same_weights():
    w, x = normal(8, 8), normal(5, 8).astype(np.float64) / 3
    graph = "g (float[N, 8] x) => (float[N, 8] y) { h = MatMul(x, w) y = LayerNormalization(h, g) }"
    model = loaded(parse(graph, w=w, g=np.ones(8, np.float32))).astype(np.float64)
    h = x @ w - (x @ w).mean(1, keepdims=True)
    expected = h / np.sqrt(h.var(1, keepdims=True) + np.float32(1e-5))
    assert_close(run(model, x=x)["y"], expected, 1e-14)
    assert_close(run_onnxruntime(checked(model), {"x": x})["y"], expected, 1e-13)
    assert_array_equal(model.astype("float32").weights()["w"], w)


def test_a_mask_stays_finite_and_an_epsilon_positive():
    graph = "g (float[2] x) => (float[2] y, float[2] z) { y = Mul(x, lowest) z = Max(x, tiny) }"
    model = parse(graph, lowest=np.finfo(np.float32).min, tiny=np.float32(1e-12))
    got = run(loaded(model).astype("float16"), x=np.float16([0, 1]))
    assert_array_equal(got["y"], [0, -65504])
    assert_array_equal(got["z"], [2**-24, 1])


def test_a_derivative_and_a_part_follow():
    inner = parse("g (float[N, 3] x) => (float[N, 3] y) { y = MatMul(x, w) }", w=normal(3, 3))
    b = regrad.Builder()
    b.output("y", b.call(inner, {"x": b.input("x", "float32", ["N", 3])}, name="inner")["y"])
    model = regrad.grad(b.build(), "y", ["x"]).astype("float64")
    assert model.part("inner").weights()["w"].dtype == np.float64
    expected = normal(3, 3).astype(np.float64).sum(1)[None]
    assert_close(run(model, x=np.ones((1, 3)))["x.grad"], expected, 1e-15)


@pytest.mark.parametrize(
    ("dtype", "opset", "message"),
    [
        ("int8", 17, "must be float64, float32, float16 or bfloat16, not int8"),
        ("real", 17, "'real' is no element type"),
        ("float16", 17, "'w' holds 100000, which is beyond the range of float16"),
        ("bfloat16", 12, "needs opset 13 or later, and the model has opset 12"),
    ],
)
def test_what_cannot_be_converted_is_refused(dtype, opset, message):
    w = floats(1e5, 1, 2, 3).reshape(2, 2)
    model = parse("g (float[1, 2] x) => (float[1, 2] y) { y = MatMul(x, w) }", opset, w=w)
    with pytest.raises(regrad.Error, match=message):
        loaded(model).astype(dtype)
