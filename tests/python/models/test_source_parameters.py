"""What trains is what the source framework had as parameters."""

import numpy as np
import onnx
import onnx.inliner
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

import regrad
from support.exports import from_dynamo, from_torchscript
from support.graphs import assert_all_close, floats, normal, parse, run_onnxruntime

pytestmark = pytest.mark.filterwarnings("error:.*(merged|depend)")

X, ONES = normal(5, 4), np.ones(4, np.float32)
ROWS = "g (float[N, 4] x) => (float[N, 4] y)"


def names(model):
    return set(regrad.load(model).weights())


def after_steps(model, feed, **options):
    """The output after two steps, once the saved model is seen to give it and to train alike."""
    trainer = regrad.TrainingSession(model, "y", regrad.SGD(lr=0.5), threads=1, **options)
    trainer.steps([feed] * 2)
    saved = onnx.load_from_string(trainer.model().to_bytes())
    assert_all_close(run_onnxruntime(saved, feed), trainer.run(feed))
    assert names(saved) == names(model)
    return trainer.run(feed)


def test_the_exporters_record_outranks_roles_values_and_names():
    model = from_dynamo(
        ROWS
        + """{ a = Sub(x, mean) b = MatMul(a, projection) c = MatMul(b, val_1) d = Mul(c, tril)
               e = Add(d, val_2) f = Mul(e, gate) g = Abs(f) h = Pow(g, p) i = Add(h, zeros)
               y = Mul(i, val_3) }""",
        parameters=["mean", "fc.weight", "gate", "p"],
        buffers=["projection", "shift"],
        folded={"val_1": ["fc.weight"], "tril": ["ones"], "val_2": ["shift"]}
        | {"zeros": ["fc.weight", "val_9"]},
        **{name: normal(4) for name in ("mean", "tril", "val_2")},
        projection=normal(4, 4),
        val_1=normal(4, 4, seed=1),
        gate=np.float32(0),
        p=np.float32(3),
        zeros=0 * ONES,
        val_3=np.float32(2),
    )
    assert names(model) == {"mean", "val_1", "gate", "p"}
    assert regrad.load(model).non_weights() == {
        "projection": "a buffer",
        "tril": "folded from constants",
        "val_2": "folded from a buffer",
        "zeros": "folded from constants",
        "val_3": "a single constant",
    }


def test_parameters_and_buffers_that_torchscript_does_not_tell_apart():
    model = from_torchscript(
        ROWS
        + """{ a = Sub(x, centre) b = Div(a, spread) c = MatMul(b, w) d = Mul(c, gate)
               e = Mul(d, bias) f = Abs(e) g = Pow(f, p) h = Pow(c, order) i = Add(g, h)
               j = Mul(i, "onnx::Mul_7") k = Mul(j, units) y = Mul(k, gamma) }""",
        **{name: normal(4) for name in ("centre", "spread", "units", "gamma")},
        w=normal(4, 4),
        gate=np.float32(0),
        bias=floats(1, 1, 0, 0),
        p=floats(3),
        order=floats(2),
        **{"onnx::Mul_7": np.float32(2)},
    )
    assert names(model) == {"w", "gate", "p", "gamma"}


@pytest.mark.parametrize(
    ("nodes", "trained"),
    [
        ("c = Sub(x, a) h = Mul(c, b)", ""),
        ("c = Mul(x, a) h = Add(c, b)", ""),
        ("c = Sub(x, a) d = Div(c, b) h = Tanh(d)", ""),
        ("c = Mul(x, a) d = Add(c, b) h = Tanh(d)", "ab"),
        ("m = MatMul(x, w) c = Sub(m, a) h = Mul(c, b)", "ab"),
    ],
)
def test_what_standardises_an_input_does_not_train(nodes, trained):
    graph = ROWS + f"{{ {nodes} y = MatMul(h, w) }}"
    assert names(parse(graph, a=normal(1, 4), b=normal(4), w=normal(4, 4))) == {"w", *trained}


def test_a_deviation_does_not_train_where_the_mean_is_fed():
    graph = "g (float[N, 4] x, float[4] m) => (float[N, 4] y)"
    graph += "{ c = Sub(x, m) h = Mul(c, a) y = MatMul(h, w) }"
    assert names(parse(graph, a=normal(4), w=normal(4, 4))) == {"w"}


WAVES = np.fft.rfft(np.eye(16), axis=0) * np.hanning(17)[:16]
TRIANGLES = np.maximum(0, 1 - np.abs(np.arange(16) - 2.7 * np.arange(1, 6)[:, None]) / 2.7)
MATRICES = {
    "stacked waves": (np.concatenate([WAVES.real, WAVES.imag]), False),
    "alternating waves": (np.stack([WAVES.real, WAVES.imag], 1).reshape(-1, 16), False),
    "sines": (WAVES.imag, False),
    "cosine transform": (np.cos(np.outer(np.arange(9), np.arange(16) + 0.5) * np.pi / 16), False),
    "band filters": (TRIANGLES, False),
    "bin numbers": (np.arange(16)[None], False),
    "differences": (np.diff(np.eye(16), axis=0), False),
    "noise": (normal(9, 16), True),
    "pruned": (normal(9, 16) * (normal(9, 16, seed=1) > 1), True),
    "ternary": (0.013 * np.sign(normal(9, 16).round()), True),
    "identity": (np.eye(16), True),
    "zeros": (np.zeros((9, 16)), True),
}


@pytest.mark.parametrize("op", ["Conv", "MatMul"])
@pytest.mark.parametrize("kind", MATRICES)
def test_a_designed_matrix_does_not_train(kind, op):
    w, trains = MATRICES[kind]
    graph = f"g (float[1, 1, 16] x) => (float[1, A, B] y) {{ y = {op}(x, w) }}"
    assert bool(names(parse(graph, w=np.float32(w[:, None] if op == "Conv" else w.T)))) == trains


@pytest.mark.parametrize(
    ("table", "trains"),
    [
        (np.repeat([[8, 16]], 4, 1), False),
        (np.arange(8) % 3 + 0.5, False),
        (np.linspace(-1, 1, 8), False),
        (0.7 ** np.arange(8), False),
        (np.hanning(8), False),
        (np.hamming(9)[:8], False),
        (np.ones(8), True),
        (1 + (normal(8) * 4).round() / 128, True),
    ],
)
def test_a_table_that_follows_a_formula_does_not_train(table, trains):
    graph = "g (float[N, 4] x) => (float[N, 8] y) { h = MatMul(x, w) y = Mul(h, t) }"
    assert ("t" in names(parse(graph, w=normal(4, 8), t=np.float32(table)))) == trains


@pytest.mark.parametrize(
    ("decision", "kind"), [("ArgMax <axis = 1> (z)", "int64"), ("Greater(z, limit)", "bool")]
)
def test_the_scores_under_a_decision_train(decision, kind):
    graph = f"g (float[N, 4] x) => ({kind}[N, K] y) {{ z = MatMul(x, w) y = {decision} }}"
    model = parse(graph, w=normal(4, 3), limit=normal(3))
    gradients = regrad.TrainingSession(model, "z").gradients({"x": X})
    assert_all_close(gradients, {"w": X.T @ np.ones((5, 3)) / 15})


NORMS = (
    ROWS
    + """{ a = LayerNormalization(x, %s) b = MatMul(a, w) c = LayerNormalization(b, %s)
           d = MatMul(c, w) e = LayerNormalization(d, %s) f = Mul(e, %s) y = Tanh(f) }"""
)


def merged_norms():
    """The second norm is a module of its own, and the third is the first again."""
    return from_dynamo(
        NORMS % ("s, t", "s, t", "s, t", "s"),
        parameters=["s", "t", "w", "u", "v"],
        buffers=["units"],
        calls={
            "a": "layer_norm(%x, [4], %p_s, %p_t, 1e-05)",
            "c": "layer_norm(%b, [4], %p_u, %p_v, 1e-05)",
            "e": "layer_norm(%d, [4], %p_s, %p_t, 1e-05)",
            "f": "mul(%e, %b_units)",
        },
        s=ONES,
        t=0 * ONES,
        w=normal(4, 4),
    )


def test_tensors_that_dynamo_merged_are_parted():
    fresh = {"s": ONES, "t": 0 * ONES, "u": ONES, "v": 0 * ONES, "w": normal(4, 4)}
    apart = parse(NORMS % ("s, t", "u, v", "s, t", "units"), units=ONES, **fresh)
    assert names(merged_norms()) == set(fresh)
    reference = regrad.TrainingSession(apart, "y", regrad.SGD(lr=0.5), freeze="units")
    reference.steps([{"x": X}] * 2)
    assert_all_close(after_steps(merged_norms(), {"x": X}), reference.run({"x": X}))

    derivatives = (regrad.grad(model, "y", ["s", "u"]) for model in (merged_norms(), apart))
    assert_all_close(*(regrad.InferenceSession(model).run({"x": X}) for model in derivatives))


def exported(exporter, graph, **initializers):
    model = parse(graph, **initializers)
    model.producer_name = exporter
    return model


TOWERS = (
    ROWS
    + """{ a = MatMul(x, w) b = Add(a, %s) c = LayerNormalization(b, s, %s) d = MatMul(c, v)
           e = Add(d, %s) f = Tanh(e) g = MatMul(f, w) h = Add(g, %s)
           y = LayerNormalization(h, s, %s) }"""
)


def test_equal_vectors_are_one_only_where_a_layer_is_called_again():
    weights = {"w": normal(4, 4), "v": normal(4, 4, seed=1), "s": ONES, "t": 0 * ONES}
    merged = exported("tf2onnx", TOWERS % (("t",) * 5), **weights)
    apart = parse(TOWERS % tuple("tuztu"), u=0 * ONES, z=0 * ONES, **weights)
    assert names(merged) == {"w", "v", "s", "t", "t.1", "t.2"}
    assert_all_close(after_steps(merged, {"x": X}), after_steps(apart, {"x": X}))


def test_equal_vectors_in_functions_bring_a_warning():
    graph = ROWS + "{ h = local.Dense(x, w, b) y = local.Dense(h, v, b) }"
    model = exported("tf2onnx", graph, w=normal(4, 4), v=normal(4, 4, seed=1), b=0 * ONES)
    header = '<domain: "local", opset_import: ["" : 17]>'
    model.functions.append(
        onnx.parser.parse_function(header + "Dense (x, w, b) => (y) { y = Gemm(x, w, b) }")
    )
    model.opset_import.add(domain="local", version=1)
    with pytest.warns(regrad.Warning, match="'b'.*inline"):
        regrad.TrainingSession(model, "y")
    assert len(names(onnx.inliner.inline_local_functions(model))) == 4


@pytest.mark.parametrize(
    ("node", "call", "w", "size"),
    [
        ("Gemm <transB = 1> (r, w)", "linear(%r, %p_w, %p_b)", normal(3, 4), 3),
        ("Gemm(r, w)", "addmm(%p_b, %r, %p_w)", normal(4, 3), 3),
        ("Gemm(r, w)", "linear(%r, %p_w, None)", normal(4, 3), None),
        ("Conv(x, w)", "conv1d(%x, %p_w, %p_b, [1])", normal(3, 4, 1), 3),
        ("Conv(x, w)", "batch_norm(%conv1d, %p_scale, %p_b, 0.1)", normal(3, 4, 1), 3),
        (
            "ConvTranspose <group = 2> (x, w)",
            "conv_transpose1d(%x, %p_w, %p_b)",
            normal(4, 3, 1),
            6,
        ),
    ],
)
def test_a_bias_that_dynamo_left_out_trains(node, call, w, size):
    graph = (
        f"g (float[5, 4, 1] x) => (float[N, K] y) {{ r = Flatten(x) h = {node} y = Flatten(h) }}"
    )
    model, feed = (
        from_dynamo(graph, ["w", "b", "scale"], calls={"h": call}, w=w),
        {"x": X[..., None]},
    )
    assert names(model) == ({"w", "b"} if size else {"w"})
    if size:
        want = run_onnxruntime(model, feed)["y"] - 1 / size
        trainer = regrad.TrainingSession(model, "y", regrad.SGD(lr=1), train=["b"])
        trainer.step(feed)
        saved = onnx.load_from_string(trainer.model().to_bytes())
        assert_allclose(run_onnxruntime(saved, feed)["y"], want, atol=1e-5)


@pytest.mark.parametrize("second", ["layer_norm_1", "layer_norm"])
def test_norms_of_one_input_that_dynamo_merged_are_parted(second):
    graph = (
        ROWS
        + """{ layer_norm = LayerNormalization(x, "a.weight") %s
        h = MatMul(layer_norm, w) t = Tanh(%s) y = Add(h, t) }"""
    )
    weights = {"a.weight": ONES, "w": normal(4, 4)}
    calls = {"layer_norm": "layer_norm(%x, [4], %p_a_weight)", "t": f"tanh(%{second},)"}
    model = from_dynamo(graph % ("", "layer_norm"), [*weights, "b.weight"], calls=calls, **weights)
    want = parse(graph % ("", "layer_norm"), **weights)
    if second != "layer_norm":
        weights["b.weight"] = ONES
        want = parse(graph % ('n = LayerNormalization(x, "b.weight")', "n"), **weights)
    assert names(model) == set(weights)
    assert_all_close(after_steps(model, {"x": X}), after_steps(want, {"x": X}))


def test_a_batch_norm_that_dynamo_merged_gets_statistics_of_its_own():
    graph = ROWS + "{ getitem = BatchNormalization(x, s, t, t, s) y = Mul(getitem, getitem) }"
    graph = graph.replace(" s", ' "a.s"').replace(" t,", ' "a.t",')
    calls = {"getitem": "batch_norm(%x, %p_a_s, %p_a_t, %b_a_m, %b_a_v)"}
    calls["y"] = "mul(%getitem, %getitem_3)"
    parameters, buffers = ["a.s", "a.t", "b.s", "b.t"], ["a.m", "a.v", "b.m", "b.v"]
    model = from_dynamo(graph, parameters, buffers, calls=calls, **{"a.s": ONES, "a.t": 0 * ONES})
    assert names(model) == set(parameters)
    assert regrad.load(model).non_weights().keys() == set(buffers)


def test_cloned_layers_whose_calls_are_not_recorded_are_parted_and_get_their_biases():
    graph = ROWS + '{ h = Gemm(x, "fc.0.weight") t = Tanh(h) y = Gemm(t, "fc.0.weight") }'
    parameters = [f"fc.{i}.{kind}" for i in range(2) for kind in ("weight", "bias")]
    for known in (parameters, parameters[:2], parameters[:1]):
        assert names(from_dynamo(graph, known, **{"fc.0.weight": normal(4, 4)})) == set(known)


def test_the_addend_and_the_factor_of_one_call_are_parted():
    graph = ROWS + "{ h = Mul(bias, x) y = Add(bias, h) }"
    calls = dict.fromkeys("hy", "addcmul(%p_bias, %p_weight, %x)")
    assert names(from_dynamo(graph, ["bias", "weight"], calls=calls, bias=0 * ONES)) == {
        "bias",
        "weight",
    }


def test_a_parameter_that_is_a_sinusoidal_table_does_not_train():
    angles = np.outer(np.arange(5), [1, 0.01])
    table = np.float32(np.hstack([np.sin(angles), np.cos(angles)]))
    for values, trained in [(table, set()), (table + normal(5, 4, scale=0.05), {"t"})]:
        assert names(from_dynamo(ROWS + "{ y = Add(x, t) }", ["t"], t=values)) == trained


def test_the_coordinates_that_a_layer_is_given_do_not_train():
    graph = "g (float[9, 4] x) => (float[9, 4] y) { h = MatMul(table, w) y = Add(x, h) }"
    grid = np.float32(np.stack(np.meshgrid([-1.3, 0, 1.3], [-1.3, 0, 1.3]), -1).reshape(9, 2))
    assert names(from_torchscript(graph, table=grid, w=normal(2, 4))) == {"w"}
    assert names(from_torchscript(graph, table=normal(9, 2), w=normal(2, 4))) == {"w", "table"}


def test_a_table_that_torchscript_folded_for_each_layer_is_one():
    graph = (
        ROWS
        + """{ "onnx::b" = Identity("onnx::a") c = MatMul("onnx::a", w)
        d = MatMul("onnx::b", v) h = Add(x, c) y = Mul(h, d) }"""
    )
    weights = {"onnx::a": normal(1, 4), "w": normal(4, 4), "v": normal(4, 4, seed=1)}
    assert names(from_torchscript(graph, **weights)) == set(weights)


@pytest.mark.parametrize(
    ("adder", "shape", "trains"),
    [("/Add", (1, 4), False), ("/Add", 4, True), ("/head/Add", (1, 4), True)],
)
def test_zeros_added_to_the_output_of_a_finished_layer_may_be_a_buffer(adder, shape, trains):
    graph = ROWS + f'{{ ["/head/MatMul"] h = MatMul(x, w) ["{adder}"] y = Add(h, bias) }}'
    model = from_torchscript(graph, w=normal(4, 4), bias=np.zeros(shape, np.float32))
    assert ("bias" in names(model)) == trains


def test_a_number_with_the_axes_of_an_image_is_a_literal():
    graph = "g (float[1, 4, 2, 2] x) => (float[1, 4, 2, 2] y) { h = Conv(x, w) y = Max(h, low) }"
    assert names(parse(graph, w=normal(4, 4, 1, 1), low=np.zeros((1, 1, 1, 1), "f"))) == {"w"}


def test_only_the_estimator_of_a_scikit_learn_pipeline_trains():
    graph = (
        ROWS
        + """{ p = MatMul(x, components) h = MatMul(p, w) s = Add(h, b) t = Sigmoid(s)
        y = Sub(unity, t) }"""
    )
    tensors = {"components": normal(4, 3), "w": normal(3, 4), "b": normal(4), "unity": floats(1)}
    assert names(exported("skl2onnx", graph, **tensors)) == {"w", "b"}


def test_the_scales_of_fused_norms_are_parted():
    graph = ROWS + "{ h = LayerNormalization(x, s) y = LayerNormalization(h, s) }"
    calls = {"h": "mul(%p_s, %mul_1)", "y": "mul(%p_t, %mul_2)"}
    assert names(from_dynamo(graph, ["s", "t"], calls=calls, s=ONES)) == {"s", "t"}


def test_scalars_that_torchscript_merged_are_parted():
    graph = ROWS + "{ second = Identity(first) h = Mul(x, first) y = Add(h, second) }"
    assert names(from_torchscript(graph, first=np.float32(0))) == {"first", "second"}


def test_a_parameter_that_was_stored_for_each_sample_is_one():
    graph, token = "g (float[5, 4] x) => (float[5, 4] y) { y = Mul(x, expand) }", normal(1, 4)
    folded = {"expand": ["token", "val_1"]}
    model = from_dynamo(graph, ["token"], folded=folded, expand=token.repeat(5, 0))
    assert_all_close(after_steps(model, {"x": X}), {"y": X * (token - X.mean(0) / 4)})


TWO_LAYERS = ROWS + "{ %s h = Gemm(x, a, c) t = Tanh(h) y = Gemm(t, %s, %s) }"


@pytest.mark.parametrize(
    ("bias", "d", "is_tied"),
    [("d", normal(4, seed=1), True), ("c", None, True), ("d", normal(4), False)],
    ids=["another bias", "the same bias", "a clone"],
)
def test_torchscripts_copy_of_a_matrix_is_tied_unless_its_layer_is_a_clone(bias, d, is_tied):
    weights = {"a": normal(4, 4), "c": normal(4)} | ({} if d is None else {"d": d})
    model = from_torchscript(TWO_LAYERS % ("b = Identity(a)", "b", bias), **weights)
    if not is_tied:
        weights["b"] = weights["a"]
    want = parse(TWO_LAYERS % ("", "a" if is_tied else "b", bias), **weights)
    assert_all_close(after_steps(model, {"x": X}), after_steps(want, {"x": X}))


def test_clones_stay_apart_once_their_biases_differ():
    graph = TWO_LAYERS % ("b = Identity(a) d = Identity(c)", "b", "d")
    after_steps(from_torchscript(graph, a=normal(4, 4), c=normal(4)), {"x": X}, train=["c", "d"])


@pytest.mark.parametrize(("source", "trained"), [("a", {"a"}), ("other", {"a", "b"})])
def test_dynamos_copies_are_tied_where_they_have_one_source(source, trained):
    graph, a = ROWS + "{ h = MatMul(x, a) y = MatMul(h, b) }", normal(4, 4)
    assert names(from_dynamo(graph, ["a", "other"], folded={"b": [source]}, a=a, b=a.T)) == trained


def test_an_embedding_is_not_tied_to_a_matrix_that_differs_in_one_element():
    graph = "g (int64[N] i) => (float[N, V] y) { h = Gather(e, i) y = MatMul(h, w) }"
    e, w = normal(300, 8), normal(300, 8).T.copy()
    assert regrad.load(parse(graph, e=e, w=w)).non_weights() == {"w": "tied to 'e'"}
    assert regrad.load(parse(graph, e=e, w=w)).untie("e").weights().keys() == {"e", "w"}
    w[5, 271] += 1
    assert names(parse(graph, e=e, w=w)) == {"e", "w"}


@pytest.mark.parametrize(
    "branch",
    [
        "() => (float[N, 1] u) { w = Constant <value = float[2, 1] {%s}> () u = MatMul(x, w) }",
        "() => (float[N, 1] u) <float[2, 1] w = {%s}> { u = MatMul(x, w) }",
    ],
)
def test_weights_in_subgraphs_train(branch):
    model = parse(
        f"""g (float[N, 2] x, bool c) => (float[N, 1] y) {{ y = If(c) <
            then_branch = a {branch % "0.3, 0.5"}, else_branch = b {branch % "0.7, 0.1"}> }}"""
    )
    feed = {"x": np.float32([[1, 2]]), "c": np.array(True)}
    with pytest.warns(regrad.Warning, match="does not depend"):
        assert_allclose(after_steps(model, feed)["y"], [[1.3 - 5]], 1e-6)


W, B = normal(3, 4), normal(3)


def linear_classifier(w, b, transform, labels):
    kind, attribute = (8, "strings") if isinstance(labels[0], str) else (7, "ints")
    model = parse("g (float[N, 4] x) => (float[N, K] y) {}")
    attributes = {"coefficients": w.ravel().tolist(), "intercepts": b.tolist()}
    attributes |= {"post_transform": transform, f"classlabels_{attribute}": labels}
    ml = {"domain": "ai.onnx.ml"}
    model.graph.node.extend(
        [
            helper.make_node("LinearClassifier", ["x"], ["label", "p"], **ml, **attributes),
            helper.make_node("Normalizer", ["p"], ["y"], **ml, norm="L1"),
        ]
    )
    model.graph.output.append(helper.make_tensor_value_info("label", kind, ["N"]))
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    return model


@pytest.mark.filterwarnings("ignore:.*takes logits")
@pytest.mark.parametrize("labels", [[3, 5, 7], ["no", "yes"]])
def test_logistic_regression_trains_as_in_scikit_learn(labels):
    target = np.arange(5) % len(labels)
    if len(labels) == 2:
        model = linear_classifier(W[0] * [[-1], [1]], B[0] * np.array([-1, 1]), "LOGISTIC", labels)
    else:
        model = linear_classifier(W, B, "SOFTMAX", labels)
    trainer = regrad.TrainingSession(model, regrad.CrossEntropy("y"))
    want = run_onnxruntime(model, {"x": X})
    got = run_onnxruntime(onnx.load_from_string(trainer.model().to_bytes()), {"x": X})
    assert_array_equal(got["label"], want["label"])
    assert_allclose(got["y"], want["y"], atol=1e-6)
    errors = (want["y"] - np.eye(len(labels))[target])[:, len(labels) == 2 :] / 5
    assert_all_close(
        trainer.gradients({"x": X, "target": target}),
        {"label.coefficients": errors.T @ X, "label.intercepts": errors.sum(0)},
    )


def test_one_class_against_the_rest_trains():
    model, feed = linear_classifier(W, B, "LOGISTIC", [3, 5, 7]), {"x": X}
    trainer = regrad.TrainingSession(model, regrad.MSE("y"))
    want = run_onnxruntime(model, feed)
    assert_all_close(run_onnxruntime(onnx.load_from_string(trainer.model().to_bytes()), feed), want)
    sigmoids = 1 / (1 + np.exp(-X @ W.T - B))
    p = sigmoids / sigmoids.sum(1, keepdims=True)
    errors = 2 / p.size * p * (p - (p * p).sum(1, keepdims=True)) * (1 - sigmoids)
    assert_all_close(
        trainer.gradients(feed | {"target": 0 * want["y"]}),
        {"label.coefficients": errors.T @ X, "label.intercepts": errors.sum(0)},
    )


def test_linear_regression_trains():
    model = parse("g (float[N, 4] x) => (float[N, 1] y) {}")
    node = helper.make_node("LinearRegressor", ["x"], ["y"], domain="ai.onnx.ml", coefficients=W[0])
    model.graph.node.append(node)
    model.opset_import[0].domain, model.opset_import[0].version = "ai.onnx.ml", 1
    assert_allclose(after_steps(model, {"x": X})["y"][:, 0], X @ (W[0] - X.mean(0)), atol=1e-5)
