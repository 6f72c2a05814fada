"""Each optional pattern applies where it should, and changes neither results nor gradients."""

import ast
import math

import numpy as np
import pytest

import regrad
from support.graphs import assert_all_close, floats, normal, parse, run_onnxruntime

CONSTANTS = {
    "gains": normal(16),
    "spreads": 1 + normal(16) ** 2,
    "square": normal(12, 12, scale=0.2),
    "zero": np.float32(0),
    "half": np.float32(0.5),
    "one": np.float32(1),
    "two": np.float32(2),
    "root2": np.float32(np.sqrt(2)),
    "eps": np.float32(1e-5),
    "filter": normal(16, 16, 3, 3, scale=0.1),
    "grouped": normal(24, 2, 3, 3, scale=0.2),
    "plane": normal(12, 12),
    "ones": np.ones(4, np.float32),
    "zeros": np.zeros(4, np.float32),
    "scales": floats(1, 1, 2, 2),
    "flat": [0, -1],
    "groups": [0, 4, -1],
    "wide": [3, 1, 1, 1, 1],
    "twice": [1, 1, 2, 1, 1],
    "image": [0, 16, 12, 12],
    "stack": [-1, 12, 12],
    "unstack": [-1, 16, 12, 12],
    "first": [1],
    "last": [-1],
    "end": [99],
    "step": [2],
    "rows": [1, 1, 0],
}
CONV = "c = Conv<pads=[1, 1, 1, 1]>(x, filter) "
RMS = "q = Mul(d, d) v = ReduceMean<axes=[-1]>(q) e = Add(v, eps) r = Sqrt(e) "

# The nodes that make `z` from x[N, 16, 12, 12].
CASES = {
    "OpToIdentity": "a = Mul(one, x) z = Add(a, zero)",
    "Slice2SliceSubsample": CONV + "z = Slice(c, first, end, last, step)",
    "ConstantFolding": "e = Exp(plane) z = Mul(x, e)",
    "UpsampleToResize": 'z = Upsample<mode="linear">(x, scales)',
    "PowToProduct": "z = Pow(x, two)",
    "MergeReshapes": "a = Reshape(x, groups) z = Reshape(a, flat)",
    "MergeTransposes": "a = Transpose<perm=[1, 2, 0, 3]>(x) z = Transpose<perm=[3, 0, 1, 2]>(a)",
    "ReshapeBeforeTranspose": "a = Reshape(x, stack) t = Transpose<perm=[0, 2, 1]>(a) "
    "z = Reshape(t, unstack)",
    "MergeSlices": "a = Slice(x, last, first, last, last) z = Slice(a, first, end, last, step)",
    "FactorOutOfSum": "a = Mul(x, half) z = ReduceSum(a, last)",
    "AddIntoScatter": "a = Gather<axis=1>(x, rows) b = ReduceSum(x, first) z = Mul(a, b)",
    "FoldIntoConv": CONV + "z = BatchNormalization(c, gains, gains, gains, spreads)",
    "MergeConvGroups": "c = Conv<group=8>(x, grouped) z = ConvTranspose<group=8>(c, grouped)",
    "Winograd": CONV + "z = Identity(c)",
    "RecogniseGelu": "a = Div(x, root2) e = Erf(a) p = Add(e, one) m = Mul(x, p) z = Mul(m, half)",
    "RecogniseSilu": "s = Sigmoid(x) z = Mul(s, x)",
    "RecogniseSoftmax": "m = ReduceMax<axes=[1]>(x) d = Sub(x, m) e = Exp(d) "
    "s = ReduceSum(e, first) z = Div(e, s)",
    "RecogniseAttention": "t = Transpose<perm=[0, 1, 3, 2]>(x) s = MatMul(x, t) d = Mul(s, half) "
    "p = Softmax(d) z = MatMul(p, x)",
    "ShareRepeatedHeads": "h = Slice(x, first, end, first, step) u = Unsqueeze(h, step) "
    "e = Expand(u, twice) k = Reshape(e, image) t = Transpose<perm=[0, 1, 3, 2]>(k) "
    "s = MatMul(x, t) p = Softmax(s) z = MatMul(p, k)",
    "ComputeOnlyRowsRead": "t = Transpose<perm=[0, 1, 3, 2]>(x) s = MatMul(x, t) d = Mul(s, half) "
    "p = Softmax(d) a = MatMul(p, x) r = Add(a, x) m = MatMul(r, square) "
    "z = Gather<axis=2>(m, last)",
    "RecogniseRmsNorm": "d = Identity(x) " + RMS + "i = Reciprocal(r) z = Mul(d, i)",
    "RecogniseLayerNorm": "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) " + RMS + "z = Div(d, r)",
    "SinkBroadcast": "a = Expand(x, wide) z = Tanh(a)",
    "SinkTranspose": CONV + "r = Tanh(c) j = Concat<axis=1>(r, c) z = ReduceMax<axes=[2]>(j)",
    "SinkReshape": "a = Reshape(x, flat) z = Tanh(a)",
    "ChannelsLastGroupNorm": CONV + "g = Reshape(c, groups) s = Shape(c) "
    "n = InstanceNormalization(g, ones, zeros) z = Reshape(n, s)",
    "PoolBeforeRelu": CONV + "r = Relu(c) p, i = MaxPool<kernel_shape=[2, 2]>(r) "
    "f = Cast<to=1>(i) o = Sin(f) z = Add(p, o)",
    "SumBeforeUnpooling": CONV + "m = ReduceMean<axes=[2, 3]>(x) a = Add(c, m) "
    "z = MaxPool<kernel_shape=[3, 3], strides=[2, 2]>(a)",
    "FuseElementwise": "a = Tanh(x) b = Mul(a, x) z = Add(b, a)",
}
X = normal(2, 16, 12, 12)


def model_of(name, batch=2):
    graph = f"g (float[{batch}, 16, 12, 12] x) => (float[] y) {{ {CASES[name]} y = Sin(z) }}"
    used = {key: value for key, value in CONSTANTS.items() if key in CASES[name]}
    return parse(graph, 9 if name == "UpsampleToResize" else 17, **used)


def test_every_optional_pattern_has_a_case():
    elsewhere = {"RunInSlabs", "CheckBeforeScatter"}  # see test_slabs.py and test_memory_limit.py
    elsewhere |= {"MaskAsRule"}  # test_attention_masks.py
    elsewhere |= {"SumRowsLookedUp", "GatherBeforeCast"}  # test_embeddings.py
    elsewhere |= {"MultiplyCodes"}  # test_qdq_products.py
    elsewhere |= {"RoundActivations"}  # test_rounded_products.py
    elsewhere |= {"WidenDeviation"}  # test_number_types.py
    elsewhere |= {"FuseLossWithProjection"}  # test_fused_loss.py
    elsewhere |= {"HoldInBfloat16"}  # test_bfloat16_storage.py
    elsewhere |= {"UpdateCacheInPlace"}  # test_decoders.py
    elsewhere |= {"TileAttention", "ScaleInAttention"}  # test_cuda_attention.py
    elsewhere |= {"BiasInProduct"}  # test_cuda_launches.py
    elsewhere |= {"PadProduct", "NarrowLogits", "UnflattenProduct", "SliceBeforeWidening",
                  "NarrowBeforeConcat", "DropWidening"}  # test_cuda_kernels.py  # fmt: skip
    assert {p.name for p in regrad.patterns() if not p.mandatory} == CASES.keys() | elsewhere


def test_names_are_unique_and_summarised():
    patterns = regrad.patterns()
    assert len({p.name for p in patterns}) == len(patterns)
    assert all(p.summary and (p.enabled or not p.mandatory) for p in patterns)


@pytest.mark.parametrize("batch", [2, "N"])
@pytest.mark.parametrize("name", CASES)
def test_pattern(name, batch):
    model = model_of(name, batch)
    differentiated = regrad.grad(model, of="y", wrt=["x"])
    plain = regrad.Patterns("minimal")
    want = regrad.InferenceSession(differentiated, device="reference", patterns=plain).run({"x": X})
    assert_all_close({"y": want["y"]}, run_onnxruntime(model, {"x": X}))

    for patterns, applies in [
        (regrad.Patterns("default", enable=[name]), True),
        (regrad.Patterns("all", disable=[name]), False),
        (plain, False),
    ]:
        session = regrad.InferenceSession(differentiated, patterns=patterns)
        assert_all_close(session.run({"x": X}), want, 2e-5)
        assert (name in session.report().patterns) == applies


@pytest.mark.parametrize("name", CASES)
def test_anchors_survive(name):
    model = model_of(name)
    anchors = [output for node in model.graph.node for output in node.output]
    exposed = model_of(name)
    for anchor in anchors[:-1]:
        exposed.graph.output.add(name=anchor)
    session = regrad.InferenceSession(model, anchors=anchors, patterns=regrad.Patterns("all"))
    assert_all_close(session.run({"x": X}), run_onnxruntime(exposed, {"x": X}), 2e-5)


def test_the_gradient_of_a_tensor_inside_a_recognised_op():
    model = regrad.grad(model_of("RecogniseSilu"), of="z", wrt=["s"])
    assert_all_close({"x": regrad.InferenceSession(model).run({"x": X})["s.grad"]}, {"x": X})


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Div(x, two) e = Erf(a) p = Add(e, one) m = Mul(x, p) y = Mul(m, half)",
        "a = Div(x, root2) e = Erf(a) p = Add(e, two) m = Mul(x, p) y = Mul(m, half)",
        "e = Exp(x) t = Tanh(e) s = ReduceSum(t, last) y = Div(e, s)",
        "d = Tanh(x) " + RMS + "y = Div(x, r)",
        "m = ReduceMean<axes=[2]>(x) d = Sub(x, m) " + RMS + "y = Div(d, r)",
    ],
)
def test_near_misses_keep_their_meaning(nodes):
    model = parse(f"g (float[2, 16, 12, 12] x) => (float[] y) {{ {nodes} }}", **CONSTANTS)
    got = regrad.InferenceSession(model).run({"x": X})
    assert_all_close(got, run_onnxruntime(model, {"x": X}))


def spelled_out(formula):
    """The model of a Python expression, with a node for each operator, as an exporter traces it."""
    operators = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div", ast.Pow: "Pow"}
    others = {"Mean": "ReduceMean<axes=[-1]>"}
    nodes, constants = [], {}

    def emit(tree):
        if isinstance(tree, ast.Name):
            return tree.id
        if isinstance(tree, ast.Constant):
            constants[name := f"c{len(constants)}"] = np.float32(tree.value)
            return name
        if isinstance(tree, ast.Call):
            call = f"{others.get(tree.func.id, tree.func.id)}({emit(tree.args[0])})"
        else:
            call = f"{operators[type(tree.op)]}({emit(tree.left)}, {emit(tree.right)})"
        nodes.append(f"v{len(nodes)} = {call}")
        return f"v{len(nodes) - 1}"

    last = emit(ast.parse(formula, mode="eval").body)
    graph = f"g (float[N, 12] x) => (float[N, 12] y) {{ {' '.join(nodes)} y = Identity({last}) }}"
    return parse(graph, **constants)


def by_numpy(formula, x):
    functions = {"Tanh": np.tanh, "Erf": np.vectorize(math.erf), "Sin": np.sin, "Sqrt": np.sqrt,
                 "Sigmoid": lambda v: 1 / (1 + np.exp(-v)),
                 "Mean": lambda v: v.mean(-1, keepdims=True)}  # fmt: skip
    return eval(formula, functions, {"x": x})


S = 0.7978845608028654
TANH_GELUS = [
    f"0.5 * x * (1 + Tanh({S} * (x + 0.044715 * x ** 3)))",  # Hugging Face's NewGELU, and Keras
    "0.5 * x * (1 + Tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))",  # its FastGELU
    "x * 0.5 * (1 + Tanh(0.79788456 * x * (1 + 0.044715 * x * x)))",  # Megatron and BLOOM
    f"x * (0.5 * (1 + Tanh({S} * (x + 0.044715 * (x * x * x)))))",  # JAX
    f"(Tanh((x * (x * x) * 0.044715 + x) * {S}) + 1) * x / 2",
    f"0.5 * x * (1 + Tanh(x * ({S} + 0.035677408136300125 * x ** 2)))",
]
FORMS = {
    "RecogniseGelu": [
        *TANH_GELUS,
        "x * (Erf(x / 1.4142135623730951) + 1) * 0.5",
        "x / 2 * (1 + Erf(0.7071067811865476 * x))",
        "(1 + Erf(x * 2 / 2.8284271247461903)) / 2 * x",
    ],
    "RecogniseSilu": ["Sigmoid(x) * x"],
    "RecogniseRmsNorm": ["x / Sqrt(Mean(x * x))", "1 / Sqrt(0.01 + Mean(x ** 2)) * x"],
    "RecogniseLayerNorm": ["(x - Mean(x)) / Sqrt(Mean((x - Mean(x)) ** 2) + 0.01)"],
}
NEAR_MISSES = [
    f"0.5 * x * (1 + Tanh({S} * (x + 0.0447 * x ** 3)))",
    "0.5 * x * (1 + Tanh(0.797885 * (x + 0.044715 * x ** 3)))",
    f"0.5 * x * (1 + Tanh({S} * (x + 0.044715 * x * x)))",
    f"0.5 * x * (1 + Tanh({S} * (x + 0.044715 * x * x * x * x)))",
    f"0.5 * x * (1 + Tanh({S} * (x - 0.044715 * x ** 3)))",
    f"0.5 * x * (1 + Tanh({S} * (1 + x + 0.044715 * x ** 3)))",
    f"0.5 * x * (2 + Tanh({S} * (x + 0.044715 * x ** 3)))",
    f"0.5 * Sin(x) * (1 + Tanh({S} * (x + 0.044715 * x ** 3)))",
    f"0.5 / x * (1 + Tanh({S} * (x + 0.044715 * x ** 3)))",
    f"x * (1 + Tanh({S} * (x + 0.044715 * x ** 3)))",
    "0.50000006 * x * (1 + Erf(x / 1.4142135623730951))",
    "0.5 * x * (1 + Erf(1.4142135623730951 / x))",
    "0.5 * x * (1 + x + Erf(x / 1.4142135623730951))",
    "x * Sigmoid(1.702 * x)",
    "x / Sigmoid(x)",
    "x / Sqrt(Mean(x * x) + Sigmoid(x))",
    "x * (2 / Sqrt(Mean(x * x)))",
]


def assert_means(formula):
    """Checks results and gradients, and gives the names of the patterns that were applied."""
    x = normal(5, 12)
    session = regrad.InferenceSession(regrad.grad(spelled_out(formula), of="y", wrt=["x"]))
    wide, steps = x.astype(np.float64), 1e-7 * np.eye(12)[:, None]
    rises = by_numpy(formula, wide + steps) - by_numpy(formula, wide - steps)
    want = {"y": by_numpy(formula, wide), "x.grad": rises.sum(-1).T / 2e-7}
    assert_all_close(session.run({"x": x}), want)
    return session.report().patterns.keys()


@pytest.mark.parametrize("operand", ["x", "(x + 1)", "(x / 3)", "(x * Sin(x))"])
@pytest.mark.parametrize(("name", "formula"), [(n, f) for n, forms in FORMS.items() for f in forms])
def test_a_formula_is_found_in_any_order_and_of_any_operand(name, formula, operand):
    assert name in assert_means(formula.replace("x", operand))


@pytest.mark.parametrize("formula", NEAR_MISSES)
def test_a_formula_that_differs_a_little_is_left(formula):
    assert not assert_means(formula) & FORMS.keys()


@pytest.mark.parametrize("formula", TANH_GELUS)
def test_a_spelled_out_gelu_has_the_bits_of_the_op(formula):
    op = parse('g (float[N, 12] x) => (float[N, 12] y) { y = Gelu<approximate="tanh">(x) }', 20)
    feed = {"x": normal(50, 12, scale=3)}
    got, want = (regrad.InferenceSession(model).run(feed) for model in (spelled_out(formula), op))
    np.testing.assert_array_equal(got["y"], want["y"])


def test_new_nodes_inherit_their_origin():
    model = model_of("RecogniseGelu")
    for node in model.graph.node:
        node.name = "makes_" + node.output[0]
    session = regrad.InferenceSession(regrad.grad(model, of="y", wrt=["x"]))
    lines = session.report().graph.splitlines()
    for op in ("= gelu(", "= gelu_slope("):
        (line,) = [line for line in lines if op in line]
        assert "makes_z" in line


def test_images_stay_channels_last_in_both_passes():
    nodes = CONV + "r = Relu(c) d = Conv<pads=[1, 1, 1, 1]>(r, filter) a = Add(d, c) y = Tanh(a)"
    model = parse(f"g (float[2, 16, 12, 12] x) => (float[] y) {{ {nodes} }}", **CONSTANTS)
    graph = regrad.InferenceSession(regrad.grad(model, of="y", wrt=["x"])).report().graph
    assert graph.count("= transpose(") == 3  # x, y and the gradient


@pytest.mark.parametrize(
    ("level", "options", "message"),
    [
        ("default", {"disable": ["CosGradOp"]}, "'CosGradOp' is mandatory"),
        ("default", {"disable": ["OpToIdentify"]}, "did you mean 'OpToIdentity'"),
        ("default", {"enable": ["Nothing"]}, "no pattern named 'Nothing'"),
        ("default", {"enable": ["Winograd"], "disable": ["Winograd"]}, "both"),
        ("most", {}, "not 'most'"),
    ],
)
def test_bad_choices(level, options, message):
    with pytest.raises(regrad.Error, match=message):
        regrad.Patterns(level, **options)
