"""A node that breaks the rules of its op is refused, and named with its fault."""

import numpy as np
import pytest
from onnx import TensorProto

import regrad
from support.graphs import assert_all_close, normal, parse, run_onnxruntime
from support.op_case import case, fed, real
from support.sessions import each_device, run


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (case("Sqrt", fed([4])), "input 0 .* is int64, but opset 21 allows only"),
        (case("Relu", fed([4]), opset=13), "is int64, but opset 13 allows only"),
        (case("Add", real(2), fed([1, 2])), "must have one type, but are float32 and int64"),
        (case("Add", real(2)), "input 1 is required"),
        (case("Add", real(2), real(3)), r"\[2\] and \[3\] do not broadcast"),
        (case("Relu", real(2), real(2)), "has 2 inputs, but takes at most 1"),
        (case("Relu", real(2), outputs=2), "has 2 outputs"),
        (case("Relu", real(2), alpha=1.0), "no attribute 'alpha'"),
        (case("Elu", real(2), alpha=1), "'alpha' must be float, not int"),
        (case("Concat", real(2)), "'axis' is required"),
        (case("Squeeze", real(1), axes=[0]), "opset 21 has no attribute 'axes'"),
        (case("Softmax", real(2), axis=3), "axis 3 is out of range"),
        (case("Gelu", real(2), approximate="fast"), "must be one of 'none', 'tanh'"),
        (case("Cast", real(2), to=TensorProto.BFLOAT16, opset=12), "opset 12 allows only"),
        (case("Cast", real(2), to=TensorProto.STRING, opset=7), "opset 7 allows only"),
        (case("Cast", real(2), to=TensorProto.COMPLEX64), "complex64, but opset 21 allows only"),
        (case("Cast", real(2), to=99), "99, which is no element type"),
        (case("Reshape", real(6), [-1, -1]), "more than one -1"),
        (case("Reshape", real(6), [4, -1]), "cannot reshape"),
        (case("Slice", real(6), [0], [3], [0], [0]), "step must not be 0"),
        (case("Split", real(6), [2, 2], outputs=2), "do not add up"),
        (case("Gather", real(3), fed([3])), "index 3 is out of range"),
        (case("GatherND", real(3, 3), fed([[0, 3]])), "index 3 is out of range"),
        (case("TopK", real(3), [4], outputs=2), "cannot take 4 of the 3 elements"),
        (case("Conv", real(1, 2, 3), real(1, 2, 5)), "does not fit"),
        (case("Conv", real(1, 2, 3), real(1, 2, 1), strides=[0]), "strides must be"),
        (case("Resize", real(3), None, np.float32([-1])), "scale -1 is not positive"),
        (case("Einsum", real(2, 3), equation="ijk"), "does not fit an input of 2 axes"),
        (case("SoftmaxCrossEntropyLoss", real(1, 3), fed([3])), "label 3 is out of range"),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_an_invalid_node_is_named_with_its_fault(row, message):
    with pytest.raises(regrad.Error, match=f"{row.op} node with output 'y0': .*{message}"):
        run(row.model(), row.feed())


def ctc(*changed):
    return case("ai.graphcore.Ctc", real(3, 1, 4), *map(fed, changed), reduction="Sum")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (case("NonMaxSuppression", real(1, 3, 4), real(1, 1, 2)), "'boxes' has shape"),
        (case("NonMaxSuppression", real(1, 2, 4), real(1, 1, 2), 1, 2.0), "not in \\[0, 1\\]"),
        (case("Det", real(2, 3)), "the input has shape"),
        (case("DFT", real(2, 4, 3)), "must have 1 or 2 elements"),
        (case("DFT", real(2, 4, 1), 0), "cannot have the length 0"),
        (case("STFT", real(1, 8, 1), 0, real(4)), "frame_step must be positive"),
        (case("GridSample", real(1, 1, 2, 2), real(1, 2, 2, 3)), "the grid has shape"),
        (case("RoiAlign", real(1, 1, 2, 2), real(1, 4), fed([1])), "batch index 1 is out of"),
        (case("Col2Im", real(1, 4, 5), [3, 3], [2, 2]), "the input has shape"),
        (case("Pad", real(3), [-3, -1]), "remove more than axis 0"),
        (case("ScatterND", real(2), [[0]], real(1), reduction="mean"), "needs opset 29"),
        (case("RegexFullMatch", fed(["a"], object), pattern="("), "not a regular expression"),
        (case("StringNormalizer", fed([b"\xff"], object), case_change_action="LOWER"), "not UTF-8"),
        (ctc([[4]], [3], [1]), "the label 4 is out of range"),
        (ctc([[1]], [4], [1]), "the input length 4 is out of range"),
        (ctc([[1]], [3], [2]), "the target length 2 is out of range"),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_an_input_that_an_op_cannot_take_is_named(row, message):
    with pytest.raises(regrad.Error, match=f"node with output 'y0': .*{message}"):
        run(row.model(), **row.feed())


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "row",
    [
        case("STFT", real(1, 6, 1), np.int64(2), None, np.int64(8)),
        case("com.microsoft.UnfoldTensor", real(6), size=8, step=4),
    ],
    ids=str,
)
def test_a_frame_longer_than_its_signal_is_refused(row, dynamic):
    with pytest.raises(regrad.Error, match=f"{row.op.split('.')[-1]} node.*(frame|window)"):
        run(row.model(dynamic=dynamic), **row.feed())


@pytest.mark.parametrize("length", [4, "L"])
@pytest.mark.parametrize(
    "node",
    [
        "Conv(x, w)",
        "Conv<strides=[3]>(x, w)",
        "MaxPool<kernel_shape=[3], dilations=[2]>(x)",
        "AveragePool<kernel_shape=[7], pads=[1, 1], strides=[2]>(x)",
        "MaxPool<kernel_shape=[6], strides=[2], ceil_mode=1>(x)",
        "LpPool<kernel_shape=[5]>(x)",
    ],
)
def test_a_window_larger_than_its_input_is_refused(node, length):
    def model(size):
        graph = f"g (float[N, 2, {size}] x) => (float[] y) {{ c = {node} y = ReduceSum(c) }}"
        return parse(graph, w=normal(4, 2, 5))

    with pytest.raises(regrad.Error, match=r"does not fit in the input, whose axis has only 4"):
        regrad.InferenceSession(model(length)).run({"x": normal(1, 2, 4)})
    feed = {"x": normal(1, 2, 5)}
    got = regrad.InferenceSession(model("L")).run(feed)
    assert_all_close(got, run_onnxruntime(model("L"), feed))


@each_device
@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_an_index_out_of_range_is_an_error(device, index):
    model = parse("g (int64[2] i) => (float[2, 3] y) { y = Gather(w, i) }", w=normal(5, 3))
    with pytest.raises(regrad.Error, match=f"Gather.*{index}"):
        regrad.InferenceSession(model, device=device).run({"i": np.array([0, index])})
