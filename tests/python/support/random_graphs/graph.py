"""A graph that grows a node at a time. ONNX Runtime computes each node as it is added."""

import copy

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from support.op_case import onnx_runtime

LARGEST = 300


class Rejected(Exception):
    """The proposed node is not valid, or its results are too large or not finite."""


def bodies(node):
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def reads(node):
    """The names that a node or its subgraphs read, with some that are their own."""
    inner = [name for body in bodies(node) for step in body.node for name in reads(step)]
    return [*filter(None, node.input), *inner]


def sharpen(node):
    """ONNX defines the variance of a group as a difference that float32 cannot hold."""
    if node.op_type == "GroupNormalization":
        node.attribute.append(helper.make_attribute("stash_type", TensorProto.DOUBLE))


def info(name, value, shape=None):
    code = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, code, value.shape if shape is None else shape)


class Graph:
    def __init__(self, seed):
        self.seed = seed
        self.random = np.random.default_rng(seed)
        self.opset = self.pick([21, 21, 23])
        self.is_large = seed % 31 == 30
        self.is_layered = self.is_large or seed % 3 == 1  # like a network, which slabs can cut
        self.most = 600_000 if self.is_large else 30_000  # elements of a tensor
        self.nodes = []
        self.values = {}  # of every tensor
        self.inputs = {}  # the declared shape of each
        self.weights = []  # the floating initializers that have gradients
        self.fixed = set()  # initializers that stay float32 in a model of float64
        self.outputs, self.anchors = [], []

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self, name):
        return self.values[name].shape

    def constant(self, value, prefix="k"):
        value = np.asarray(value)
        name = f"{prefix}{len(self.values)}"
        self.values[name] = value.astype(np.float32) if value.dtype == np.float64 else value
        return name

    def input(self, value):
        name = self.constant(value, "x")
        self.inputs[name] = [
            self.pick([size, size, f"n{size}", f"{name}_{axis}"])
            for axis, size in enumerate(self.shape(name))
        ]
        return name

    def weight(self, shape, scale=1.0):
        self.weights.append(self.constant(self.random.normal(0, scale, shape), "w"))
        return self.weights[-1]

    def given(self, value):
        """Integers or truths, which are known when the model is loaded or only when it runs."""
        if self.chance(0.75):
            return self.constant(value)
        name = self.constant(value, "x")
        self.inputs[name] = list(self.shape(name))
        return name

    def add(self, op, *inputs, outputs=1, **attributes):
        """An input that is no name becomes a constant. Attributes of None are left out."""
        domain, _, op = op.rpartition(".")
        names = [x if isinstance(x, str) else "" if x is None else self.constant(x) for x in inputs]
        made = [f"t{len(self.values) + i}" for i in range(outputs)]
        node = helper.make_node(op, names, made, domain=domain, **attributes)
        feed = {name: self.values[name] for name in reads(node) if name in self.values}
        declared = [info(name, value) for name, value in feed.items()]
        undeclared = [helper.make_empty_tensor_value_info(name) for name in made]
        alone = self.wrap([node], declared, undeclared)
        sharpen(alone.graph.node[0])
        try:
            results = onnx_runtime(alone, feed)
        except Exception as error:  # ONNX Runtime's errors have no base of their own
            raise Rejected(str(error)) from None
        for result in results:
            if not isinstance(result, np.ndarray) or result.size > self.most or result.ndim > 6:
                raise Rejected("too large")
            if result.dtype.kind == "f" and not (np.abs(result) < LARGEST).all():
                raise Rejected("out of range")
        self.nodes.append(node)
        self.values.update(zip(made, results, strict=True))
        return made[0] if outputs == 1 else made

    def wrap(self, nodes, inputs, outputs, initializers=()):
        imports = {node.domain: 1 for node in nodes} | {"": self.opset}
        return helper.make_model(
            helper.make_graph(nodes, "random", inputs, outputs, initializers),
            ir_version=10,
            opset_imports=[helper.make_opsetid(*entry) for entry in imports.items()],
        )

    def is_real(self, name):
        return self.values[name].dtype == np.float32 and name not in self.fixed

    def computes_integers(self):
        """Whether an output needs more of them than a shape or an index is."""
        tensors = (self.values[y] for node in self.cut(self.outputs).nodes for y in node.output)
        return any(value.dtype.kind in "iu" and value.size >= 16 for value in tensors)

    def sources(self):
        """What gradients are taken for."""
        return [name for name in [*self.inputs, *self.weights] if self.is_real(name)]

    def feed(self, dtype=np.float32, fed=()):
        return {name: self.typed(name, dtype) for name in [*self.inputs, *fed]}

    def typed(self, name, dtype):
        return self.values[name].astype(dtype) if self.is_real(name) else self.values[name]

    def weighing(self, name):
        random = np.random.default_rng([self.seed, int(name[1:])])
        return random.normal(size=self.shape(name)).astype(np.float32)

    def model(self, dtype=np.float32, fed=(), total=False):
        """`fed` lists weights to make inputs. `total` adds a random weighing of the outputs."""
        nodes = list(self.nodes)
        made = {name for node in nodes for name in node.output}
        constants = {
            name: self.typed(name, dtype)
            for name in self.values
            if name not in made and name not in self.inputs and name not in fed
        }
        inputs = [info(x, value, self.inputs.get(x)) for x, value in self.feed(dtype, fed).items()]
        outputs = [
            info(name, self.typed(name, dtype), [None] * self.values[name].ndim)
            for name in self.outputs
        ]
        if total:
            terms = [name for name in self.outputs if self.is_real(name)]
            for y in terms:
                constants[f"{y}_weighing"] = self.weighing(y).astype(dtype)
                nodes.append(helper.make_node("Mul", [y, f"{y}_weighing"], [f"{y}_weighed"]))
                nodes.append(
                    helper.make_node("ReduceSum", [f"{y}_weighed"], [f"{y}_sum"], keepdims=0)
                )
            nodes.append(helper.make_node("Sum", [f"{y}_sum" for y in terms], ["total"]))
            outputs.append(info("total", np.zeros((), dtype)))
        initializers = [numpy_helper.from_array(value, name) for name, value in constants.items()]
        model = self.wrap(nodes, inputs, outputs, initializers)
        if dtype == ml_dtypes.bfloat16:  # most ops take it from this opset on
            next(o for o in model.opset_import if not o.domain).version = max(self.opset, 22)
        for node in model.graph.node:
            if node.op_type == "Cast" and node.attribute[0].i == TensorProto.FLOAT:
                node.attribute[0].i = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            if dtype == np.float64:
                sharpen(node)
        return model

    def model_of_one_sample(self):
        """With a first axis of 1 on its floating inputs and its outputs; and those inputs."""
        feed = {x: value for x, value in self.feed().items() if self.is_real(x)}
        fixed = copy.copy(self)
        fixed.inputs = dict.fromkeys(feed)
        graph = fixed.model().graph
        nodes = [helper.make_node("Squeeze", [f"{x}_row", "first"], [x]) for x in feed]
        nodes += graph.node
        nodes += [helper.make_node("Unsqueeze", [y, "first"], [f"{y}_row"]) for y in self.outputs]
        inputs, outputs = (
            [info(f"{name}_row", self.values[name][None]) for name in names]
            for names in (feed, self.outputs)
        )
        first = numpy_helper.from_array(np.array([0]), "first")
        return self.wrap(nodes, inputs, outputs, [*graph.initializer, first]), feed

    def cut(self, outputs, dropped=None):
        """What `outputs` need of the graph, where the results of the node `dropped` are inputs."""
        small = copy.copy(self)
        small.outputs, small.nodes = outputs, []
        needed = set(outputs)
        for node in reversed(self.nodes):
            if node is not dropped and needed.intersection(node.output):
                small.nodes.insert(0, node)
                needed.update(node.output, reads(node))
        small.values = {name: value for name, value in self.values.items() if name in needed}
        freed = {name: list(self.shape(name)) for name in dropped.output} if dropped else {}
        small.inputs = {x: shape for x, shape in (self.inputs | freed).items() if x in needed}
        small.weights = [name for name in self.weights if name in needed]
        small.anchors = [name for name in self.anchors if name in needed]
        return small

    def __str__(self):
        model = self.model()
        for tensor in model.graph.initializer:
            if np.prod(tensor.dims) > 12:
                tensor.ClearField("raw_data")
        return onnx.printer.to_text(model)
