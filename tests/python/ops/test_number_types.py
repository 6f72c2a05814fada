"""Narrow types, strings and 16-bit floats: in files, in casts and on the cpu's kernels."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import regrad
from support.graphs import parse
from support.number_types import HALVES, NARROW, NARROW_FLOATS, assert_same, every_value
from support.op_case import case, fed, onnx_reference, real
from support.sessions import each_device

code_of = helper.np_dtype_to_tensor_dtype


def run(row, device="cpu", dtype=np.float32):
    session = regrad.InferenceSession(row.model(dtype), device=device, threads=1)
    return session.run(row.feed(dtype))["y0"]


def cast(values, dtype, device="cpu", **attributes):
    to = TensorProto.STRING if dtype is str else code_of(np.dtype(dtype))
    return run(case("Cast", fed(values), to=to, opset=28, **attributes), device)


def around_every_rounding(dtype):
    """Each value, each midpoint, the float32 on both sides of that, and what overflows."""
    values = np.unique(every_value(dtype).astype(np.float32))
    values = values[np.isfinite(values)]
    middles = values[:-1] / 2 + values[1:] / 2
    near = [np.nextafter(middles, side) for side in np.float32([-np.inf, np.inf])]
    beyond = values[-1] + (values[-1] - values[-2]) * np.float32([0.49, 0.5, 0.51, 9])
    return np.concatenate([values, middles, *near, beyond, -beyond, np.float32([-0.0, np.inf])])


@each_device
@pytest.mark.parametrize("dtype", NARROW + HALVES, ids=str)
@np.errstate(invalid="ignore")
def test_every_code_is_read(dtype, device):
    values = every_value(dtype)
    assert_same(cast(values, np.float32, device), values.astype(np.float32))


@each_device
@pytest.mark.parametrize("dtype", NARROW_FLOATS + HALVES, ids=str)
@np.errstate(over="ignore", invalid="ignore")
def test_casts_round_to_nearest_even(dtype, device):
    values = around_every_rounding(dtype)
    assert_same(cast(values, dtype, device, saturate=0), values.astype(dtype))
    if dtype in NARROW:
        assert_same(cast(values, dtype, device), numpy_helper.saturate_cast(values, dtype))


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two_round_as_asked(mode):
    values = np.float32([0, 1e-44, 2.0**-127, 0.3, 1, 1.49, 1.5, 3e38, np.nan])
    expected = numpy_helper.to_float8e8m0(values, True, mode)
    assert_same(cast(values, expected.dtype, round_mode=mode), expected)


def test_integers_wrap():
    assert cast(np.int64([2**60 + 9, -9]), ml_dtypes.int4).tolist() == [-7, 7]
    values = np.float32([-129.5, 200.5, 2.0**31, np.nan] * 9)
    assert cast(values, np.int8).tolist() == [127, -56, 0, 0] * 9


@pytest.mark.parametrize("raw", [False, True], ids=["varints", "raw"])
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrow_initializers_are_unpacked(dtype, raw):
    values = np.resize(every_value(dtype)[1:], 7)
    model = case("Cast", values, to=TensorProto.FLOAT, opset=28).model()
    tensor = model.graph.initializer[0]
    if not raw:
        apart = "float6" in dtype.name
        tensor.int32_data.extend(values.tobytes() if apart else tensor.raw_data)
        tensor.ClearField("raw_data")
    assert_same(regrad.InferenceSession(model).run({})["y0"], values.astype(np.float32))
    tensor.dims[0] = 20
    with pytest.raises(regrad.Error, match=r"takes .* bytes, but it holds"):
        regrad.InferenceSession(model)


def test_numbers_become_strings_and_return():
    values = np.float32([0.1, -2, 1e20, np.inf, -np.inf, np.nan])
    texts = cast(values, str)
    assert texts.tolist() == ["0.1", "-2", "1e+20", "INF", "-INF", "NaN"]
    assert_same(cast(texts, np.float32), values)
    large = np.int64([2**62 + 1, -(2**63)])
    assert_same(cast(cast(large, str), np.int64) - large, np.int64([0, 0]))
    texts = np.array([" +1E2", "+inf", "1e999"], object)
    assert cast(texts, np.float64).tolist() == [100, np.inf, np.inf]
    with pytest.raises(regrad.Error, match="the string '1 kg' is not a number"):
        cast(np.array(["1 kg"], object), np.float32)


GGUF_BLOCKS = {
    32: {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36}
    | {"iq4_nl": 18, "mxfp4": 17},
    64: {"nvfp4": 36, "q2_0": 18},
    128: {"q1_0": 18},
    256: {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292}
    | {"iq4_xs": 136, "tq1_0": 54, "tq2_0": 66},
}


@pytest.mark.parametrize(
    ("name", "elements", "size"),
    [(name, count, size) for count, sizes in GGUF_BLOCKS.items() for name, size in sizes.items()],
)
@np.errstate(all="ignore")
def test_gguf_blocks_are_decoded(name, elements, size):
    blocks = np.random.default_rng(0).integers(0, 256, 40 * size, np.uint8)
    row = case(
        "DequantizePacked", fed(blocks), format=f"gguf:{name}", shape=[20, 2 * elements], opset=29
    )
    assert_same(run(row), onnx_reference(row.model(), row.feed())[0])


WEIGHTS = np.random.default_rng(0).normal(size=(40, 24)).tolist()
FILTER = np.random.default_rng(0).normal(size=(5, 3, 3, 3)).tolist()


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize(
    "row",
    [
        case("Add", real(3, 37), real(37)),
        case("HardSwish", real(70), opset=22),
        case("ReduceSum", real(50, 37), [0]),
        case("ReduceMax", real(3, 37), [1]),
        case("ArgMax", real(3, 37), axis=1),
        case("MatMul", real(2, 9, 40), WEIGHTS),
        case("Gemm", real(40, 9), real(24, 40), transA=1, transB=1),
        case("Conv", real(2, 3, 6, 6), FILTER, opset=22),
        case("MaxPool", real(1, 3, 6, 6), kernel_shape=[2, 2], opset=22),
        case("Softmax", real(3, 37)),
        case("LayerNormalization", real(3, 37), real(37)),
    ],
    ids=str,
)
def test_halves_on_the_cpu_are_within_a_step_of_the_reference(row, dtype):
    actual, expected = (run(row, device, dtype) for device in ("cpu", "reference"))
    assert actual.dtype == expected.dtype
    step = float(ml_dtypes.finfo(dtype).eps)
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), step, 1e-5)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_fused_chain_rounds_after_each_op(dtype):
    row = case("Sum", real(5, 67), real(67), real(5, 1), real())
    a, b, c, d = row.feed(dtype).values()
    assert_same(run(row, dtype=dtype), a + b + c + d)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint8])
@pytest.mark.parametrize(
    ("op", "function"),
    [("Sub", np.subtract), ("Mul", np.multiply), ("Max", np.maximum), ("Less", np.less)],
)
def test_integer_loops_broadcast_and_wrap(op, function, dtype):
    limits = np.iinfo(dtype)
    random = np.random.default_rng(0)
    a, b = (random.integers(limits.min, limits.max, s, dtype) for s in [(70, 1, 61), (5, 1)])
    np.testing.assert_array_equal(run(case(op, fed(a), fed(b))), function(a, b), strict=True)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64, np.int8])
def test_extremes_and_their_positions(dtype, axis):
    x = np.random.default_rng(0).integers(-20, 20, (3, 9, 37)).astype(dtype)
    if dtype == np.float32:
        x[1, 2, [5, 36]] = np.nan
    for name, extreme, position in [("Max", np.max, np.argmax), ("Min", np.min, np.argmin)]:
        found = run(case(f"Reduce{name}", fed(x), [axis], keepdims=0))
        np.testing.assert_array_equal(found, extreme(x, axis), strict=True)
        first, last = (
            run(case(f"Arg{name}", fed(x), axis=axis, keepdims=0, select_last_index=i))
            for i in (0, 1)
        )
        np.testing.assert_array_equal(first, position(x, axis))
        np.testing.assert_array_equal(last, x.shape[axis] - 1 - position(np.flip(x, axis), axis))


VIEWS = {
    "Transpose(x)": lambda x: x.T,
    "Slice(x, zero, far, one, two)": lambda x: x[:, ::2],
    "Slice(x, far, before, one, back)": lambda x: x[:, ::-1],
    "Slice(x, one, far, one)": lambda x: x[:, 1:],
    "Slice(x, one, two, one)": lambda x: x[:, 1:2],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [*HALVES, *map(np.dtype, "?bBhHiIqQfd")], ids=str)
def test_a_view_of_any_type_is_read_through_its_strides(dtype, view):
    name = TensorProto.DataType.Name(code_of(dtype)).lower()
    twice = "Or" if name == "bool" else "Add"
    graph = f"""g ({name}[?, ?] x) => (float[?, ?] y, {name}[?, ?] z) {{
      v = {view} y = Cast <to = 1> (v) z = {twice}(v, v) }}"""
    ends = {"zero": [0], "one": [1], "two": [2], "back": [-1], "far": [999], "before": [-999]}
    session = regrad.InferenceSession(parse(graph, **ends), threads=1)
    for shape in [(3, 5), (8, 16), (37, 67), (300, 3)]:
        x = np.random.default_rng(0).integers(0, 2 if name == "bool" else 60, shape).astype(dtype)
        got, v = session.run({"x": x}), VIEWS[view](x)
        assert_same(got["y"], v.astype(np.float32))
        assert_same(got["z"], v + v)


@pytest.mark.parametrize("axes", ["[-1]", "[1]", "[1, 2]"])
@pytest.mark.parametrize("epsilon", [1e-5, 1e-12])
@pytest.mark.parametrize(
    "ending",
    ["s = Sqrt(e) y = Div(d, s)", "s = Pow(e, root) y = Mul(d, s)"],
)
def test_a_spelled_out_norm_of_float16_sums_in_float32(ending, epsilon, axes):
    model = parse(
        f"""g (float16[N, 4, 6] x) => (float16[] y) {{
          m = ReduceMean<axes={axes}>(x) d = Sub(x, m) p = Pow(d, two)
          v = ReduceMean<axes={axes}>(p) e = Add(v, eps) {ending}
        }}""",
        two=np.float16(2),
        root=np.float16(-0.5),
        eps=np.float16(epsilon),
    )
    # Each mean is 100, which the model's float16 holds exactly.
    x = np.random.default_rng(0).integers(300, 1900, (2, 2, 3))
    x = (np.block([[x, -x], [-x, x]]) + 100).astype(np.float16)
    over = tuple(map(int, axes.strip("[]").split(",")))
    d = x - x.mean(over, np.float64, keepdims=True)
    want = d / d.std(over, keepdims=True)
    np.testing.assert_allclose(regrad.InferenceSession(model).run({"x": x})["y"], want, atol=4e-3)


@pytest.mark.parametrize("dtype", [np.dtype(np.uint8), np.dtype(np.int8), *HALVES], ids=str)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "ArgMax", "ArgMin"])
def test_extremes_need_no_wider_copy(op, axis, dtype):
    x = np.random.default_rng(0).normal(scale=30, size=(300, 400)).astype(np.int8).astype(dtype)
    if dtype in HALVES:
        x[0, 0], x[1, 1], x[2, 2] = np.nan, np.inf, -np.inf
    b = regrad.Builder(opset=17)
    where = {"axes": [axis]} if "Reduce" in op else {"axis": axis}
    b.output("y", b.op[op](b.input("x", dtype, x.shape), keepdims=0, **where))
    session = regrad.InferenceSession(b.build())
    want = getattr(x.astype(np.float32), op.removeprefix("Reduce").lower())(axis)
    np.testing.assert_array_equal(session.run({"x": x})["y"].astype(np.float32), want)
    assert session.report().arena_bytes < x.nbytes // 10


def product(weight, dtype="float32"):
    b = regrad.Builder()
    y = b.input("x", dtype, [1, 2]) @ b.weight("w", np.full((2, 2), weight, dtype))
    b.output("h", y)
    b.output("y", y)
    b.output("bounded", b.op.Tanh(y))
    return b.build()


def test_an_overflow_in_a_gradient_anchor_is_retried():
    anchor = regrad.Grad("x")
    trainer = regrad.TrainingSession(
        product(4), regrad.MSE("y"), precision="float16", anchors=[anchor]
    )
    feed = {"x": np.full((1, 2), 0.0625, np.float32), "target": np.zeros((1, 2), np.float32)}
    assert trainer.step(feed)[anchor].tolist() == [[4, 4]]
    assert trainer.overflows > 0


def test_an_overflow_in_an_anchor_is_an_error():
    trainer = regrad.TrainingSession(product(300), "bounded", precision="float16", anchors=["h"])
    with pytest.raises(regrad.Error, match="the anchor 'h' is not finite in float16"):
        trainer.step({"x": np.full((1, 2), 300, np.float32)})
    assert trainer.loss_scale == 65536 and (trainer.weights()["w"] == 300).all()


def test_a_weight_beyond_its_type_is_not_handed_out_as_infinity():
    trainer = regrad.TrainingSession(product(1, "float16"), "y", regrad.SGD(1.0))
    trainer.apply_gradients({"w": np.full((2, 2), 1e5, np.float32)})
    for call in (trainer.weights, trainer.model):
        with pytest.raises(regrad.Error, match="'w' is beyond the range of float16"):
            call()
