"""Published and exported models give ONNX Runtime's results, at several sizes in one session."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.numpy_helper import from_array, to_array
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import regrad

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir()) / "regrad-real-models"
NAMES = [
    "minilm",
    "minilm_optimised",
    "minilm_4bit",
    "piper",
    "resnet18",
    "resnet18_dynamo",
    "vit",
    "detr",
    "whisper",
    "t5",
    "distilgpt2",
    "flax_convnet",
    "sklearn_ensemble",
]


def folder_of(name):
    folder = CACHE / name
    if not (folder / "feed1.npz").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        python = subprocess.check_output([HERE / "exporters"], text=True).strip()
        subprocess.run([python, "-B", HERE / "real_models.py", name, folder], check=True)
    return folder


def as_array(result):
    """A list of maps, as a classifier of scikit-learn gives, becomes their keys and values."""
    return np.array([sorted(row.items()) for row in result]) if isinstance(result, list) else result


def feeds_in(folder):
    return [dict(np.load(path)) for path in sorted(folder.glob("feed*.npz"))]


def assert_agree(results, expected):
    for got, want in zip(map(as_array, results), map(as_array, expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert np.abs(got - want).max() <= 1e-3 * np.abs(want).max()


@pytest.mark.parametrize("name", NAMES)
def test_results_are_those_of_onnxruntime(name):
    folder = folder_of(name)
    session = regrad.InferenceSession(folder / "model.onnx")
    oracle = onnxruntime.InferenceSession(folder / "model.onnx")
    for feed in feeds_in(folder):
        assert_agree(session.run(None, feed), oracle.run(None, feed))


def test_int8_is_as_near_to_float32_as_in_onnxruntime():
    """One activation that rounds the other way changes all that follow, in any runtime."""
    path = folder_of("minilm_int8") / "model.onnx"
    sessions = [regrad.InferenceSession(path), onnxruntime.InferenceSession(path)]
    exact = onnxruntime.InferenceSession(folder_of("minilm") / "model.onnx")
    for feed in feeds_in(path.parent):
        want = exact.run(None, feed)[0]
        ours, theirs = (np.linalg.norm(session.run(None, feed)[0] - want) for session in sessions)
        assert ours <= 1.1 * theirs


KOKORO_PITCH = "/encoder/Reshape_output_0"


def feed_in_place_of(model, name, shape):
    """Makes a tensor an input. What the model computed for it becomes its last output."""
    (node,) = (node for node in model.graph.node if name in node.output)
    node.output[0] = "own " + name
    model.graph.output.add(name=node.output[0])
    model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, shape))


def test_kokoro_on_either_side_of_its_phases():
    """Two of its steps magnify rounding. It sums the pitch into phases of thousands of radians, and
    it takes the angle of Fourier terms that are real but for rounding, which decides between pi and
    -pi. So the pitch and the terms are compared, and the rest goes on from ONNX Runtime's."""
    folder, prefix = folder_of("kokoro"), "/decoder/decoder/generator/"
    terms, angles = prefix + "STFT_output_0", prefix + "Where_1_output_0"
    model = onnx.load(folder / "model.onnx")
    for name in [terms, KOKORO_PITCH, angles]:
        model.graph.output.add(name=name)
    oracle = onnxruntime.InferenceSession(model.SerializeToString())
    del model.graph.output[-2:]
    feed_in_place_of(model, KOKORO_PITCH, [1, "pitches"])
    feed_in_place_of(model, angles, [1, 11, "frames"])
    del model.graph.output[-1]
    session = regrad.InferenceSession(model)
    for feed in feeds_in(folder):
        *expected, angle = oracle.run(None, feed)
        given = {KOKORO_PITCH: expected[-1], angles: angle}
        assert_agree(session.run(None, feed | given), expected)


def test_quantised_kokoro_from_each_quantiser_to_the_next():
    """A code that rounds the other way changes all that follows, even the length of the speech. So
    what each quantiser is given is compared, and it goes on from ONNX Runtime's."""
    folder = folder_of("kokoro_int8")
    model = onnx.load(folder / "model.onnx")
    made = {name for node in model.graph.node for name in node.output[:1]}
    quantisers = [node for node in model.graph.node if node.op_type.startswith("DynamicQuantize")]
    angles = "/decoder/decoder/generator/Where_1_output_0"
    cuts = [*sorted({node.input[0] for node in quantisers} & made - {angles}), angles]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in cuts)
    oracle = onnxruntime.InferenceSession(model.SerializeToString())
    del model.graph.output[1:]
    for name in cuts:
        feed_in_place_of(model, name, None)
    del model.graph.output[-1]
    session = regrad.InferenceSession(model)
    for feed in feeds_in(folder):
        expected = oracle.run(None, feed)
        given = dict(zip(cuts, expected[1:], strict=True))
        assert_agree(session.run(None, feed | given), expected[:-1])


class ConvTranspose(OpRun):
    """Kokoro's depthwise one. The reference evaluator's own adds a wrong bias to groups."""

    def _run(self, x, w, bias, **_):
        assert (self.strides, self.pads, self.output_padding) == ([2], [1, 1], [1])
        y = np.zeros((*x.shape[:2], 2 * x.shape[2] + 1))
        for tap in range(3):
            y[..., tap : tap + 2 * x.shape[2] : 2] += x * w[..., tap]
        return (y[..., 1:] + bias[:, None],)


def part_that_computes(model, name):
    needed, nodes = {name}, []
    for node in reversed(model.graph.node):
        if not needed.isdisjoint(node.output):
            nodes.insert(0, node)
            needed.update(node.input)
    weights = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    output = onnx.ValueInfoProto(name=name)
    graph = onnx.helper.make_graph(nodes, "part", model.graph.input, [output], weights)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=9)


def widened(array):
    return np.float64(array) if array.dtype == np.float32 else array


def run_in_float64(model, feed):
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in [*model.graph.initializer, *(a.t for a in attributes if a.HasField("t"))]:
        tensor.CopyFrom(from_array(widened(to_array(tensor)), tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == onnx.TensorProto.FLOAT:
            attribute.i = onnx.TensorProto.DOUBLE
    evaluator = ReferenceEvaluator(model, new_ops=[ConvTranspose])
    return evaluator.run(None, {name: widened(array) for name, array in feed.items()})


def test_the_pitch_of_kokoro_is_as_near_to_float64_as_in_onnxruntime():
    folder = folder_of("kokoro")
    model = part_that_computes(onnx.load(folder / "model.onnx"), KOKORO_PITCH)
    data = model.SerializeToString()
    sessions = [regrad.InferenceSession(data), onnxruntime.InferenceSession(data)]
    for feed in feeds_in(folder):
        (exact,) = run_in_float64(model, feed)
        ours, theirs = (np.linalg.norm(session.run(None, feed)[0] - exact) for session in sessions)
        assert theirs <= 1e-4 * np.linalg.norm(exact)
        assert ours <= 2 * theirs
