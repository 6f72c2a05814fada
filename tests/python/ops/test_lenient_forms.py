"""Forms that the specification forbids or leaves open, and that ONNX Runtime runs."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import assert_all_close, floats, normal, parse, run_onnxruntime
from support.op_case import case, fed, real


def assert_as_in_onnxruntime(model, *feeds):
    session = regrad.InferenceSession(model, threads=1)
    for feed in feeds:
        assert_all_close(session.run(feed), run_onnxruntime(model, feed))


@pytest.mark.parametrize(
    "row",
    [
        case("ReduceSum", real(2, 3), fed([1, -1])),
        case("ReduceSum", real(), fed([0])),
        case("Squeeze", real(1, 3), [0, 0]),
        case("Pad", real(2, 3), fed([[0, 1, 2, 0]])),
        case("Split", real(4), outputs=2),
        case("Compress", real(3), fed([True, False, True, True]), axis=0),
        case("ScatterND", real(3), fed([[1]]), real(1), reduction="max", opset=16),
        case("DequantizeLinear", fed([[1, 2, 3]], np.uint8), fed([0.5], np.float32)),
        case("Constant", value_float=2.0, opset=11),
    ],
    ids=str,
)
def test_a_lenient_node(row):
    assert_as_in_onnxruntime(row.model(dynamic=True), row.feed())


@pytest.mark.parametrize("parts", ["cache, x", "x, cache", "cache, h", "h, cache, x", "none, h"])
def test_an_empty_part_may_have_any_shape(parts):
    model = parse(
        f"""g (float[A, B, C] cache, float[N, T, D] x) => (float[E, F, G] y) {{
          h = Neg(x) all = Concat<axis = 1>({parts}) y = Softmax(all) }}""",
        none=normal(0, 0, 0),
    )
    feeds = [
        {"cache": normal(*shape), "x": normal(2, 1, 3)}
        for shape in [(0, 0, 0), (2, 4, 3), (5, 0, 7), (2, 0, 3)]
    ]
    assert_as_in_onnxruntime(model, *feeds)


def test_a_part_with_elements_must_still_fit():
    model = parse(
        "g (float[A, B] a, float[C, D] b) => (float[E, F] y) { y = Concat<axis=1>(a, b) }"
    )
    with pytest.raises(regrad.Error, match=r"has shape \[.*\], but \[.*\] is expected"):
        regrad.InferenceSession(model).run({"a": normal(2, 3), "b": normal(3, 2)})


@pytest.mark.parametrize("rank", ["", "[1]"])
@pytest.mark.parametrize("inputs", ['"", ""', "n, go"])
def test_a_loop_obeys_its_body(inputs, rank):
    model = parse(
        f"""g (int64 n, bool{rank} go) => (int64[] counts) {{
          counts = Loop({inputs}) <body = b (int64{rank} i, bool{rank} c)
                                   => (bool{rank} more, int64{rank} seen) {{
            more = Less(i, three) seen = Identity(i) }}> }}""",
        three=3,
    )
    assert_as_in_onnxruntime(
        model, *({"n": np.array(n), "go": np.ones([1] * bool(rank), bool)} for n in (2, 9))
    )


@pytest.mark.parametrize(
    "graph",
    [
        "<float[2] w = {1, 2}, float[2] w = {3, 4}> { y = Mul(x, w) }",
        "<float[2] w = {1, 2}> { w = Constant<value = float[2] {3, 4}>() y = Mul(x, w) }",
        "{ w = Constant<value = float[2] {1, 2}>() w = Constant<value = float[2] {3, 4}>()"
        "  y = Mul(x, w) }",
        "{ y = com.microsoft.Gelu(x) }",
        "{ y = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(x) }",
    ],
)
def test_an_irregular_file_runs(graph):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) {graph}'
    )
    assert_as_in_onnxruntime(model, {"x": floats(1, -2)})


def test_an_irregular_file_trains_and_is_saved_as_a_valid_one(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[2] x) => (float[2] y) <float[2] w = {1, 2}, float[2] w = {3, 4}> {
          h = Mul(x, w) y = com.microsoft.QuickGelu<alpha = 0.0>(h) }""")
    feed = {"x": floats(1, 2)}
    trainer = regrad.TrainingSession(model, "y", regrad.SGD(1))
    (gradient,) = trainer.gradients(feed).values()
    trainer.step(feed)
    trainer.save(tmp_path / "trained.onnx")
    saved = onnx.load(tmp_path / "trained.onnx")
    onnx.checker.check_model(saved)
    assert gradient.all()
    assert_allclose(run_onnxruntime(saved, feed)["y"], feed["x"] * (floats(3, 4) - gradient) / 2)


def test_a_tensor_within_a_function_never_hides_one_of_the_graph():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17, "local": 1]>
        g (float[1] x) => (float[1] z) { "y/h" = Neg(x) y = local.Four(x) z = Add(y, "y/h") }
        <domain: "local", opset_import: ["": 17]>
        Four (a) => (b) { h = Add(a, a) b = Add(h, h) }""")
    assert_array_equal(regrad.InferenceSession(model).run({"x": floats(1)})["z"], [3])


def test_a_layout_for_one_processor_is_refused_with_its_remedy():
    model = case("com.microsoft.nchwc.ReorderInput", real(1, 16, 2, 2)).model()
    with pytest.raises(regrad.Error, match="ORT_ENABLE_EXTENDED"):
        regrad.InferenceSession(model)
