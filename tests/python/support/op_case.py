"""One node with its inputs, and the models and expected results that tests make from it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
import onnx.reference
import onnxruntime
from onnx import helper, numpy_helper


@dataclass(frozen=True)
class Real:
    """A floating input that is fed, and that gradients are taken with respect to."""

    shape: tuple[int, ...]
    low: float
    high: float


@dataclass(frozen=True)
class Fed:
    """An input that is fed as it is."""

    array: np.ndarray


def real(*shape, low=-2.0, high=2.0):
    return Real(shape, low, high)


def positive(*shape):
    return Real(shape, 0.5, 2.0)


def fed(values, dtype=None):
    return Fed(np.asarray(values, dtype))


def onnx_runtime_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model if isinstance(model, bytes) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options)


def with_unsigned_weights(model):
    """The same products with no int8 beside a uint8, which ONNX Runtime saturates on AVX2."""
    model = copy.deepcopy(model)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type not in ("QLinearConv", "QLinearMatMul", "QGemm"):
            continue
        zero, *weights = (tensors.get(node.input[i]) for i in (2, 3, 5))
        kinds = [tensor and tensor.data_type for tensor in (zero, *weights)]
        if kinds == [onnx.TensorProto.UINT8, onnx.TensorProto.INT8, onnx.TensorProto.INT8]:
            for tensor in weights:
                shifted = numpy_helper.to_array(tensor).view(np.uint8) ^ np.uint8(128)
                tensor.CopyFrom(numpy_helper.from_array(shifted, tensor.name))
    return model


def onnx_runtime(model, feed):
    source = model if isinstance(model, bytes) else with_unsigned_weights(model)
    return onnx_runtime_session(source).run(None, feed)


def onnx_reference(model, feed):
    return onnx.reference.ReferenceEvaluator(model).run(None, feed)


def formula(function):
    """An oracle from a NumPy function of the fed inputs."""
    return lambda model, feed: [function(*feed.values())]


@dataclass(frozen=True)
class Case:
    op: str
    inputs: tuple
    attributes: dict
    opset: int
    outputs: int
    oracle: Callable
    smooth: bool

    def __str__(self):
        return f"{self.op}-{self.opset}"

    @property
    def pattern(self):
        *domain, op = self.op.split(".")
        return "Lower" + "".join(domain[-1:]).capitalize() + op

    @property
    def output_names(self):
        return [f"y{i}" for i in range(self.outputs)]

    @property
    def real_inputs(self):
        return [f"x{i}" for i, given in enumerate(self.inputs) if isinstance(given, Real)]

    @property
    def reals(self):
        return [given for given in self.inputs if isinstance(given, Real)]

    def feed(self, dtype=np.float32):
        """The same numbers in either precision."""
        random = np.random.default_rng(0)
        feed = {}
        for i, given in enumerate(self.inputs):
            if isinstance(given, Real):
                values = random.uniform(given.low, given.high, given.shape)
                feed[f"x{i}"] = values.astype(np.float32).astype(dtype)
            elif isinstance(given, Fed):
                feed[f"x{i}"] = given.array
        return feed

    def initializers(self, dtype):
        """Python's floats take the model's precision, and NumPy's arrays keep their own."""
        for i, given in enumerate(self.inputs):
            if given is None or isinstance(given, Real | Fed):
                continue
            array = np.asarray(given)
            if array.dtype == np.float64 and not isinstance(given, np.ndarray):
                array = array.astype(dtype)
            yield numpy_helper.from_array(array, f"x{i}")

    def model(self, dtype=np.float32, dynamic=False):
        """With `dynamic`, each axis of each fed input, or of those listed, has its own name."""
        symbolic = list(self.feed()) if dynamic is True else dynamic or ()
        domain, _, op = self.op.rpartition(".")
        names = ["" if given is None else f"x{i}" for i, given in enumerate(self.inputs)]
        node = helper.make_node(op, names, self.output_names, domain=domain, **self.attributes)
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(array.dtype),
                [f"{name}_{axis}" for axis in range(array.ndim)]
                if name in symbolic
                else array.shape,
            )
            for name, array in self.feed(dtype).items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.output_names]
        graph = helper.make_graph([node], "case", inputs, outputs, list(self.initializers(dtype)))
        imports = {domain: 1, "": self.opset}
        return helper.make_model(
            graph,
            ir_version=10,
            opset_imports=[helper.make_opsetid(*entry) for entry in imports.items()],
        )

    def expected(self):
        return [np.asarray(result) for result in self.oracle(self.model(), self.feed())]


def case(op, *inputs, opset=21, outputs=1, oracle=onnx_runtime, smooth=True, **attributes):
    """A row of the table.

    An input is `real`, `positive` or `fed`; None where it is left out; or else an initializer.
    `smooth=False` marks a case whose finite differences mean nothing, since it rounds.
    """
    return Case(op, inputs, attributes, opset, outputs, oracle, smooth)
