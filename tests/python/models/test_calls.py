"""Models that call models, and the way back to their parts."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.exports import from_dynamo, from_torchscript
from support.graphs import (
    assert_all_close,
    initial_weights,
    normal,
    parse,
    parse_importing,
    run_onnxruntime,
)
from support.sessions import run

ROWS = "g (float[N, 4] x) => (float[N, 4] y)"
X, ONES = normal(5, 4), np.ones(4, np.float32)
FEED = {"x": X, "target": normal(5, 4, seed=9)}


def layers(seed=0, opset=17):
    graph = ROWS + "{ a = MatMul(x, w) hidden = Tanh(a) c = MatMul(hidden, v) y = Add(c, b) }"
    weights = {"w": normal(4, 4, seed=seed), "v": normal(4, 4, seed=seed + 1), "b": normal(4)}
    return parse(graph, opset, **weights)


def builder(opset=None):
    b = regrad.Builder(opset=opset)
    return b, b.input("x", "float32", ["N", 4])


def around(model, name="p", **options):
    b, x = builder()
    b.output("y", b.call(model, {"x": x}, name, **options)["y"])
    return b.build()


def distilling(student, teacher):
    b, x = builder()
    y = b.call(student, {"x": x}, name="student")["y"]
    b.output("y", y + b.call(teacher, {"x": x}, name="teacher", train=False)["y"])
    return b.build()


def trained(model, feed=FEED, **options):
    trainer = regrad.TrainingSession(
        model, regrad.MSE("y"), regrad.SGD(lr=0.1), threads=1, **options
    )
    trainer.steps([feed] * 2)
    return trainer


def checked(model):
    proto = onnx.load_from_string(model.to_bytes())
    onnx.checker.check_model(proto, full_check=True)
    return proto


def assert_runs_as(model, expected, **feed):
    """Here, and once saved in ONNX Runtime."""
    assert_all_close(run(model, feed), expected)
    assert_all_close(run_onnxruntime(checked(model), feed), expected)


def test_a_student_learns_from_a_teacher_that_is_its_copy(tmp_path):
    model = layers(opset=11)
    model.metadata_props.add(key="author", value="someone")
    both = distilling(model, model)
    assert both.parts() == ["student", "teacher"]
    assert list(both.weights()) == ["student/w", "student/v", "student/b"]
    assert both.non_weights()["teacher/w"] == "in a frozen part"
    assert both.metadata() == {}

    trainer = trained(both)
    rest = {"x": X, "target": FEED["target"] - run_onnxruntime(model, {"x": X})["y"]}
    trainer.save(tmp_path / "student.onnx", part="student")
    saved = onnx.load(tmp_path / "student.onnx")
    assert_all_close(initial_weights(saved), trained(model, rest).weights())
    assert trainer.model(part="teacher").to_bytes() == model.SerializeToString()
    for proto in (saved, model):
        proto.graph.ClearField("initializer")
    assert saved == model


def test_calls_under_one_name_share_their_weights():
    model = layers()
    b, x = builder()
    first = b.call(model, {"x": x}, "tower")["y"]
    b.output("y", b.call(layers(), {"x": first}, "tower")["y"])
    assert b["tower#2/hidden"].shape == b["tower/hidden"].shape == ["N", 4]
    twice = parse(
        ROWS
        + """{ a = MatMul(x, w) h = Tanh(a) c = MatMul(h, v) d = Add(c, b)
               e = MatMul(d, w) f = Tanh(e) g = MatMul(f, v) y = Add(g, b) }""",
        **initial_weights(model),
    )
    assert_all_close(trained(b.build()).model("tower").weights(), trained(twice).weights())

    later = regrad.Builder(regrad.load(b.build().to_bytes()))
    later.output("z", later.call(model, {"x": later["y"]}, "tower")["y"])
    assert later["tower#3/y"].shape == ["N", 4]
    assert list(later.build().weights()) == ["tower/w", "tower/v", "tower/b"]


def test_each_model_gets_a_name_by_default():
    one, other = regrad.load(layers()), regrad.load(layers())
    b, x = builder()
    for model in (one, other, one):
        x = b.call(model, {"x": x})["y"]
    b.output("y", x)
    assert b.build().parts() == ["model", "model_2"]


def test_bad_calls_are_named_and_add_nothing():
    b, x = builder()
    y = b.call(layers(), {"x": x}, "p")["y"]
    b.weight("own/w", ONES)
    pair = parse("g (float[N, 4] x, float[N, 4] u, float[N] v) => (float[N, 4] y) {y = Add(x, u)}")
    loose = parse("g (float[N, M] x) => (float[N, 4] y) { y = MatMul(x, w) }", w=normal(3, 4))
    for message, arguments in {
        "another model has that name": (layers(seed=5), {"x": x}, "p"),
        "first call under that name trains": (layers(), {"x": x}, "p", False),
        "needs the inputs 'u'.* 'v'": (pair, {"x": x}, "q"),
        "no input 'z'": (layers(), {"x": x, "z": x}, "q"),
        r"'x' is float32\[N, 4\], but float32\[N, 2\]": (layers(), {"x": x[:, :2]}, "q"),
        "but int64": (layers(), {"x": b.op.Cast(x, to="int64")}, "q"),
        "cannot have '/'": (layers(), {"x": x}, "a/b"),
        "begin with 'own/'": (layers(), {"x": x}, "own"),
        "another builder": (layers(), {"x": builder()[1]}, "q"),
        "as 'q'.*MatMul": (loose, {"x": x}, "q"),
    }.items():
        with pytest.raises(regrad.Error, match=message):
            b.call(*arguments)
    with pytest.raises(regrad.Error, match="belong to that part"):
        b.weight("p/extra", ONES)
    with pytest.raises(regrad.Error, match="no tensor 'q/w'"):
        b["q/w"]
    b.output("y", b.call(layers(seed=5), {"x": y}, "q")["y"])
    assert checked(b.build())
    with pytest.raises(regrad.Error, match=r"no part 'r'; its parts are 'p'.* 'q'"):
        b.build().part("r")


CUBE = "g (float[N, 4] x) => (float[N, 4] y) <int64[3] s = {-1, 2, 2}, int64[2] t = {-1, 4}>"
SOFTMAX = CUBE + "{ a = Reshape(x, s) b = Softmax<axis = 1>(a) y = Reshape(b, t) }"
FUNCTION = """{ y = local.Twice(x, w) }
    <domain: "local", opset_import: ["": 13]>
    Twice (a, m) => (b) { c = MatMul(a, m) d = ReduceMean<axes = [1]>(c) b = Sub(c, d) }"""
BRANCHES = """{ total = ReduceSum<axes = [0, 1], keepdims = 0>(x) flag = Greater(total, zero)
    y = If(flag) <then_branch = a () => (float[N, 4] r) { r = MatMul(x, w) },
                  else_branch = b () => (float[N, 4] r) { m = ReduceSum<axes = [1]>(x)
                                                          r = Sub(x, m) }> }"""
FOREIGN = "{ a = MatMul(x, w) y = com.microsoft.Gelu(a) }"
KINDS = {
    "old softmax": parse(SOFTMAX, 11),
    "new softmax": parse(SOFTMAX, 13),
    "function": parse_importing(["local"], ROWS + FUNCTION, 13, w=normal(4, 4)),
    "branches": parse(ROWS + BRANCHES, 11, w=normal(4, 4), zero=np.float32(0)),
    "domain": parse_importing(["com.microsoft"], ROWS + FOREIGN, 12, w=normal(4, 4)),
    "newer": parse_importing([], ROWS + "{ y = RMSNormalization(x, s) }", 23, 11, s=normal(4)),
}


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize("sign", [1, -1])
def test_each_op_keeps_the_meaning_that_it_has_in_its_file(opset, sign):
    b, x = builder(opset)
    for name, model in KINDS.items():
        b.output(f"{name} y", b.call(model, {"x": x}, name)["y"])
    expected = {f"{k} y": run_onnxruntime(m, {"x": sign * X})["y"] for k, m in KINDS.items()}
    assert_runs_as(b.build(), expected, x=sign * X)
    loaded = regrad.load(b.build().to_bytes())
    assert loaded.op_counts()["com.microsoft.Gelu"] == 1
    for name, model in KINDS.items():
        assert loaded.part(name).to_bytes() == model.SerializeToString()


def test_a_call_in_a_subgraph():
    model = layers(opset=11)
    b, x = builder()
    then, otherwise = b.subgraph(), b.subgraph()
    then.output("r", then.call(KINDS["old softmax"], {"x": x}, "soft")["y"])
    otherwise.output("r", otherwise.call(model, {"x": x}, "p")["y"])
    b.output("y", b.op.If(b.input("flag", "bool", []), then_branch=then, else_branch=otherwise))
    for flag, called in ((True, KINDS["old softmax"]), (False, model)):
        assert_runs_as(b.build(), run_onnxruntime(called, {"x": X}), x=X, flag=np.array(flag))
    trainer = trained(b.build(), FEED | {"flag": np.array(False)})
    assert_all_close(trainer.model("p").weights(), trained(model).weights())


def test_parts_of_parts():
    inner = distilling(layers(opset=11), layers(seed=3))
    outer = around(inner, "pair")
    assert list(outer.weights()) == [f"pair/student/{name}" for name in "wvb"]
    tuned = regrad.load(trained(outer).model().to_bytes())
    assert tuned.part("pair").parts() == ["student", "teacher"]
    assert tuned.part("pair/student").opsets() == {"": 11}
    expected = trained(inner).model("student").weights()
    assert_all_close(tuned.part("pair/student").weights(), expected)


def test_inputs_with_defaults_and_optional_ones():
    model = parse(
        """g (float[N, 4] x, float[4] gain, optional(float[N, 4]) extra) => (float[N, 4] y) {
           a = Mul(x, gain) has = OptionalHasElement(extra)
           y = If(has) <then_branch = t () => (float[N, 4] r) { e = OptionalGetElement(extra)
                                                                r = Add(a, e) },
                        else_branch = f () => (float[N, 4] r) { r = Identity(a) }> }""",
        gain=2 * ONES,
    )
    b, x = builder(17)
    b.output("given", b.call(model, {"x": x, "gain": b.constant(3 * ONES), "extra": x}, "p")["y"])
    b.output("plain", b.call(model, {"x": x}, "p")["y"])
    assert_runs_as(b.build(), {"given": 4 * X, "plain": 2 * X}, x=X)
    assert b.build().part("p").to_bytes() == model.SerializeToString()


def noisy():
    return parse(
        ROWS
        + """{ a = MatMul(x, w) n, m2, v2 = BatchNormalization<training_mode = 1>(a, s, b, m, v)
               y = Dropout(n, ratio, on) }""",
        **{"w": normal(4, 4), "s": normal(4), "b": normal(4, seed=1), "m": 0 * ONES, "v": ONES},
        ratio=np.float32(0.5),
        on=np.array(True),
    )


@pytest.mark.parametrize("batch_norm", ["file", "train"])
def test_a_frozen_part_runs_in_inference_mode(batch_norm):
    both = distilling(noisy(), noisy())
    anchors = ["teacher/y", "student/y"]
    trainer = trained(both, anchors=anchors, batch_norm=batch_norm)
    results = trainer.step(FEED)
    weights = initial_weights(noisy())
    expected = X @ weights["w"] / np.sqrt(1 + 1e-5) * weights["s"] + weights["b"]
    assert_all_close({"y": results["teacher/y"]}, {"y": expected})
    assert (results["student/y"] == 0).any()
    assert not any(name.startswith("teacher") for name in trainer.state())
    assert both.part("teacher").to_bytes() == noisy().SerializeToString()


def test_a_part_is_saved_as_it_would_be_alone():
    alone = trained(noisy(), dropout=False).model().with_metadata({"regrad.task": ""})
    assert trained(around(noisy()), dropout=False).model("p").to_bytes() == alone.to_bytes()
    assert checked(around(noisy()))


TABLE = normal(6, 4)
EXPORTS = {
    "record": from_dynamo(
        ROWS + "{ a = Sub(x, mean) b = MatMul(a, fixed) c = Abs(b) y = Pow(c, p) }",
        parameters=["mean", "p"],
        buffers=["fixed"],
        mean=normal(4),
        fixed=normal(4, 4, scale=0.3),
        p=np.float32(2),
    ),
    "merged": from_torchscript(
        ROWS
        + """{ second = Identity(first) a = MatMul(x, w) b = Add(a, first) c = Tanh(b)
               y = Add(c, second) }""",
        w=normal(4, 4),
        first=0 * ONES,
    ),
    "standardised": parse(
        ROWS + "{ a = Sub(x, m) b = Div(a, s) y = MatMul(b, w) }",
        m=normal(4),
        s=2 + normal(4, scale=0.1),
        w=normal(4, 4),
    ),
    "tied": parse(
        ROWS
        + """{ i = ArgMax<axis = 1, keepdims = 0>(x) e = Gather(table, i) a = MatMul(e, head)
               y = MatMul(a, w) }""",
        table=TABLE,
        head=TABLE.T,
        w=normal(6, 4, scale=0.1),
    ),
}


@pytest.mark.parametrize("lora", [None, regrad.LoRA(2)])
@pytest.mark.parametrize("kind", EXPORTS)
def test_what_trains_alone_trains_in_a_part(kind, lora):
    model = regrad.load(EXPORTS[kind])
    b, x = builder()
    h = b.call(layers(), {"x": x}, "before", train=False)["y"]
    b.output("y", b.call(model, {"x": h}, "p")["y"])
    assert list(b.build().weights()) == [f"p/{name}" for name in model.weights()]

    hidden = run_onnxruntime(layers(), {"x": X})["y"]
    alone = trained(model, FEED | {"x": hidden}, lora=lora)
    trainer = trained(b.build(), lora=lora)
    assert_all_close(trainer.weights(), {f"p/{k}": v for k, v in alone.weights().items()})
    assert_runs_as(trainer.model("p"), alone.run({"x": X}), x=X)
    assert trainer.model("p").weights().keys() == alone.model().weights().keys()


def test_equal_weights_of_two_parts_stay_apart():
    b, x = builder()
    one, other = (b.call(EXPORTS["tied"], {"x": x}, name)["y"] for name in "ab")
    b.output("y", one - 2 * other)
    assert list(b.build().weights()) == ["a/table", "a/w", "b/table", "b/w"]


def test_a_tie_across_parts_gives_each_its_copy():
    b, x = builder()
    h = b.call(EXPORTS["tied"], {"x": x}, "encoder")["y"]
    b.output("y", h + b.call(EXPORTS["tied"], {"x": -x}, "decoder")["y"])
    tied = b.build().tie("encoder/table", "decoder/table")
    assert list(tied.weights()) == ["encoder/table", "encoder/w", "decoder/w"]
    trainer = trained(tied)
    table = trainer.weights()["encoder/table"]
    assert not np.allclose(table, TABLE)
    for whole in (trainer.model(), regrad.load(trainer.model().to_bytes())):
        encoder, decoder = (checked(whole.part(name)) for name in whole.parts())
        for part in (encoder, decoder):
            assert_array_equal(initial_weights(part)["table"], table)
            assert_array_equal(initial_weights(part)["head"], table.T)
        y = run_onnxruntime(encoder, {"x": X})["y"] + run_onnxruntime(decoder, {"x": -X})["y"]
        assert_all_close(trainer.run({"x": X}), {"y": y})


def quantised(opset):
    return parse(
        ROWS
        + """{ w = DequantizeLinear(codes, step) a = MatMul(x, w) m = ReduceMean<axes = [1]>(a)
               hidden = Sub(a, m) y = MatMul(hidden, v) }""",
        opset,
        codes=(20 * normal(4, 4)).astype(np.int8),
        step=np.float32(0.03),
        v=normal(4, 4),
    )


def test_adapters_stay_beside_quantised_weights():
    model, lora = quantised(13), regrad.LoRA(2)
    trainer = trained(distilling(model, model), lora=lora)
    assert {name.split("/")[0] for name in trainer.weights()} == {"student"}
    student = trainer.model("student")
    assert student.opsets() == {"": 13}
    assert "codes.lora_A" in student.weights()
    teacher = run_onnxruntime(model, {"x": X})["y"]
    assert_runs_as(student, {"y": trainer.run({"x": X})["y"] - teacher}, x=X)
    assert not np.allclose(run(student, x=X)["y"], teacher)


@pytest.mark.filterwarnings("ignore:the loss does not depend")
def test_a_part_with_adapters_in_a_branch_knows_its_file(tmp_path):
    graph = """g (float[N, 4] x, bool flag) => (float[N, 4] y) { y = If(flag) <
        then_branch = t () => (float[N, 4] r) {
            r = com.microsoft.MatMulNBits<K = 4, N = 4, bits = 4, block_size = 16>(x, codes, s) },
        else_branch = f () => (float[N, 4] r) { r = MatMul(x, v) }> }"""
    path, flag = tmp_path / "model.onnx", np.array(True)
    codes = np.arange(0, 224, 7, dtype=np.uint8).reshape(4, 1, 8)
    model = parse_importing(["com.microsoft"], graph, 13, codes=codes, s=ONES / 9, v=normal(4, 4))
    onnx.save(model, path)
    b, x = builder()
    b.output("y", b.call(path, {"x": x, "flag": b.input("flag", "bool", [])}, "p")["y"])
    trainer = trained(b.build(), FEED | {"flag": flag}, lora=regrad.LoRA(2))
    trainer.save(path, part="p")
    assert "codes.lora_A" in regrad.load(path).weights()
    assert_runs_as(regrad.load(path), trainer.run({"x": X, "flag": flag}), x=X, flag=flag)


def test_a_loop_keeps_the_meaning_of_its_body():
    model = parse(
        CUBE
        + """{ y = Loop(trips, , x) <body = g (int64 i, bool go, float[N, 4] v) =>
               (bool on, float[N, 4] r) { on = Identity(go) a = Reshape(v, s)
                                          b = Softmax<axis = 1>(a) r = Reshape(b, t) }> }""",
        11,
        trips=np.int64(2),
    )
    assert_runs_as(around(model), run_onnxruntime(model, {"x": X}), x=X)


def test_a_part_that_cannot_be_taken_out_is_refused():
    tuned = trained(around(quantised(13)), lora=regrad.LoRA(2)).model()
    with pytest.raises(regrad.Error, match="converted to another opset"):
        regrad.load(tuned.to_bytes()).part("p")
    with pytest.raises(regrad.Error, match="take the part before with_outputs"):
        tuned.with_outputs(["p/w"]).part("p")
    with pytest.raises(regrad.Error, match="'p/v' has changed its type or shape"):
        around(layers()).with_head(3).part("p")


def test_a_part_survives_edits_and_checkpoints(tmp_path):
    both = distilling(layers(), layers(seed=3))
    first = trained(both, freeze=["student/b"])
    first.save_checkpoint(tmp_path / "run")
    second = trained(both, freeze=["student/b"])
    second.step(FEED)
    second.load_checkpoint(tmp_path / "run")
    b = regrad.Builder(second.model().with_metadata({"a": "b"}))
    b.output("z", -b["student/hidden"])
    cut = b.build().with_outputs(["z"])
    assert cut.parts() == ["student"]
    assert list(cut.weights()) == ["student/w"]
    assert "teacher/w" not in cut.non_weights()
    assert cut.part("student").to_bytes() == first.model("student").to_bytes()


def test_a_saved_whole_holds_its_weights_once():
    model = parse("g (float[N, 4] x) => (float[N, 9000] y) { y = MatMul(x, w) }", w=normal(4, 9000))
    assert len(around(model).to_bytes()) < 1.01 * model.ByteSize()


def test_the_files_of_parts_are_protected(tmp_path):
    student, teacher = tmp_path / "student.onnx", tmp_path / "teacher.onnx"
    onnx.save(layers(), student)
    onnx.save(
        layers(seed=3), teacher, save_as_external_data=True, location="data", size_threshold=0
    )
    trainer = trained(distilling(student, teacher))
    with pytest.raises(regrad.Error, match="another part came from that file"):
        trainer.save(teacher, part="student")
    with pytest.raises(regrad.Error, match="is the model"):
        trainer.save_checkpoint(student)
    for model in (trainer.model(), trainer.model("teacher")):
        with pytest.raises(regrad.Error, match="external data"):
            model.save(tmp_path / "data")
    trainer.save(student, part="student")
    assert_array_equal(regrad.load(student).weights()["w"], trainer.weights()["student/w"])


def of_batch_1(nodes):
    header = "g (float[1, 4] x) => (float[1, 4] y) <int64[3] s = {1, 2, 2}, int64[2] t = {1, -1}>"
    return parse(f"{header} {{ a = MatMul(x, w) {nodes} }}", 11, w=normal(4, 4))


def test_a_model_of_batch_1_takes_any_batch():
    model = of_batch_1("b = Reshape(a, s) c = Softmax<axis = 2>(b) y = Reshape(c, t)")
    rows = [run_onnxruntime(model, {"x": row[None]})["y"][0] for row in X]
    assert_runs_as(around(model), {"y": np.stack(rows)}, x=X)
    assert around(model).part("p").to_bytes() == model.SerializeToString()
    assert_all_close(trained(around(model)).model("p").weights(), trained(model).weights())


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Softmax<axis = 0>(a)",
        "m = ReduceMean(a) y = Sub(a, m)",
        "b = Transpose(a) c = MatMul(b, a) y = MatMul(a, c)",
    ],
)
def test_a_model_of_batch_1_never_mixes_samples(nodes):
    model = of_batch_1(nodes)
    with pytest.raises(regrad.Error, match=r"exported for a batch of 1.*first axis of 1"):
        around(model)
    b = regrad.Builder()
    b.output("y", b.call(model, {"x": b.input("x", "float32", [1, 4])})["y"])
    rows = [run_onnxruntime(model, {"x": row[None]})["y"][0] for row in X]
    assert_all_close(run(b.build(), x=X), {"y": np.stack(rows)})


def classifier(keys="int64"):
    """Maps in and maps out, as in a pipeline of scikit-learn."""
    labels = {"int64": "int64s = [3, 7]", "string": 'strings = ["a", "b"]'}[keys]
    graph = f"""g (map(string, float) x) => (seq(map({keys}, float)) z) {{
        row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["u", "v"]>(x)
        z = ai.onnx.ml.ZipMap<classlabels_{labels}>(row) }}"""
    return parse_importing(["ai.onnx.ml"], graph)


@pytest.mark.parametrize("keys", ["int64", "string"])
def test_maps_go_into_a_part_and_come_out_of_it(keys):
    b = regrad.Builder(classifier())
    b.output("again", b.call(classifier(keys), {"x": b["x"]})["z"])
    model, feed = b.build(), {"x": {"u": 0.25, "v": 0.75}}
    want = run_onnxruntime(classifier(keys), feed)["z"]
    assert run_onnxruntime(checked(model), feed)["again"] == want
    assert run(model, feed)["again"] == want


def test_a_map_that_the_builder_makes_is_an_output_once():
    b, x = builder()
    z = b.op["ai.onnx.ml.ZipMap"](x, classlabels_int64s=[5, 6, 7, 8])
    b.output("z", z)
    with pytest.raises(regrad.Error, match="'z' cannot also be the output 'twin', as ONNX"):
        b.output("twin", z)
    rows = run_onnxruntime(checked(b.build()), {"x": X})["z"]
    assert rows == [dict(zip([5, 6, 7, 8], row, strict=True)) for row in X]
