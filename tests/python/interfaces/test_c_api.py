"""The functions of regrad.h, against those of Python."""

import ctypes
import re
from ctypes import POINTER, Structure, byref, c_char_p, c_double, c_int64, c_size_t, c_void_p

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.c_library import HEADER, Failure, Library, array_of
from support.decoders import Network
from support.dlpack import DLTensor, inside
from support.graphs import parse

CROSS_ENTROPY = [("loss", "CrossEntropy"), ("loss.tensor", "y")]


class Progress(Structure):
    _fields_ = (
        *((n, c_int64) for n in ["epoch", "epochs", "batch", "batches"]),
        ("loss", c_double),
    )


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        assert_array_equal(found[name], expected[name], strict=True)


def step(c, trainer, feed):
    loss = c_double()
    c.training_step(trainer, feed, byref(loss), None)
    return loss.value


@pytest.fixture(scope="module")
def c():
    return Library()


@pytest.fixture
def model(c, classifier):
    model = c.model(classifier)
    yield model
    c.raw.regrad_model_free(model)


def test_version(c):
    assert c.raw.regrad_version().decode() == regrad.__version__


def test_a_model_describes_itself_and_saves(c, model, classifier, tmp_path):
    for side, name, shape in [("inputs", "x", [-1, 4]), ("outputs", "y", [-1, 3])]:
        infos = c.new(f"model_{side}", model)
        info = c.raw.regrad_tensors_find(infos, name.encode())[0]
        assert (info.shape[: info.ndim], info.code, info.bits, info.data) == (shape, 2, 32, None)
        assert not c.raw.regrad_tensors_find(infos, b"other")
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in classifier.graph.initializer}
    assert_same(c.arrays("model_weights", model), stored)

    c.model_save(model, str(tmp_path / "saved.onnx"))
    data, size = c_void_p(), c_size_t()
    c.model_to_bytes(c.new("load", str(tmp_path / "saved.onnx")), byref(data), byref(size))
    assert onnx.load_from_string(ctypes.string_at(data, size.value)) == classifier
    c.raw.regrad_free(data)


@pytest.mark.parametrize("rows", [np.s_[:, :4], np.s_[::-2, 1::2], np.s_[:1, :4], np.s_[:0, :4]])
def test_run_takes_any_strides(c, model, classifier, rows):
    x = np.random.default_rng(0).normal(size=(5, 8)).astype(np.float32)[rows]
    session = c.new("inference_create", model, [("threads", 1), ("anchors", "h")])
    results = c.arrays("inference_run", session, {"x": x})
    (y,) = onnxruntime.InferenceSession(classifier.SerializeToString()).run(None, {"x": x})
    assert list(results) == ["h", "y"]
    assert_allclose(results["y"], y, atol=1e-6)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint64", "float16", "float64"])
def test_types_and_byte_offsets(c, dtype):
    name = dtype.replace("float64", "double")
    model = c.model(parse(f"g ({name}[3] x) => ({name}[3] y) {{ y = Identity(x) }}"))
    x = np.array([1, 0, 9], dtype)
    capsule, memory = x.__dlpack__(), np.frombuffer(b"\0" + x.tobytes(), np.uint8)
    tensor = DLTensor.from_buffer_copy(inside(capsule))
    tensor.data, tensor.byte_offset, tensor.strides = memory.ctypes.data, 1, None
    session = c.new("inference_create", model, [])
    assert_same(c.arrays("inference_run", session, {"x": tensor}), {"y": x})


def test_named_results_need_only_their_inputs(c):
    graph = "g (float[2] a, float[2] b) => (float[2] y, float[2] z) { y = Neg(a) z = Neg(b) }"
    session, a = c.new("inference_create", c.model(parse(graph)), []), np.ones(2, np.float32)
    assert_same(c.arrays("inference_run_named", session, ["y"], {"a": a}), {"y": -a})
    y = np.zeros_like(a)
    c.inference_run_into(session, {"a": a}, {"y": y})
    assert_same({"y": y}, {"y": -a})
    with pytest.raises(Failure, match="at least one"):
        c.arrays("inference_run_named", session, [], {"a": a})


def test_what_dlpack_cannot_describe_is_null(c):
    model = c.model(parse("g (float[2] x) => (string[2] y) { y = Cast<to = 8>(x) }"))
    session, feed = c.new("inference_create", model, []), {"x": np.ones(2, np.float32)}
    assert c.arrays("inference_run", session, feed) == {"y": None}
    with pytest.raises(Failure, match="'y' is not a tensor of numbers"):
        c.inference_run_into(session, feed, {"y": np.ones(2)})


def test_generating(c, tmp_path):
    net, prompt = Network(), ((c_int64 * 3)(4, 5, 6), c_size_t(3))
    want = net.greedy([4, 5, 6], 5)
    onnx.save(net.model("grouped"), tmp_path / "model.onnx")
    opened = c.new("generator_open", str(tmp_path), [("threads", 1)])
    reply = c.arrays("generate", opened, *prompt, [("max_tokens", 5)], None, None)
    assert reply["tokens"].tolist() == want
    with pytest.raises(Failure, match="did you mean 'top_k'"):
        c.generate(opened, *prompt, [("topk", 5)], None, None, None)

    decoder, seen = c.model(net.model("pieces")), []
    created = c.new("generator_create", decoder, None, [])
    c.raw.regrad_model_free(decoder)
    callback = ctypes.CFUNCTYPE(ctypes.c_int, c_int64, c_void_p)
    c.generate(
        created, *prompt, [], callback(lambda t, _: seen.append(t) or len(seen) < 2), None, None
    )
    assert seen == want[:2]
    for generator in (opened, created):
        c.raw.regrad_generator_free(generator)


def test_buffers_are_written_only_when_all_fit(c, model):
    session, feed = (
        c.new("inference_create", model, [("anchors", "h")]),
        {"x": np.eye(4, dtype="f")},
    )
    h, y = np.zeros((2, 4, 3), np.float32)
    for wrong, message in [
        ({"y": y[:2]}, r"'y' is float32\[4, 3\], but its buffer is float32\[2, 3\]"),
        ({"y": y.astype(np.float64)}, "its buffer is float64"),
        ({"y": np.asfortranarray(y)}, "'y' must be dense"),
        ({"z": y}, "'z' is neither an output nor an anchor"),
    ]:
        with pytest.raises(Failure, match=message):
            c.inference_run_into(session, feed, {"h": h} | wrong)
        assert not h.any()
    c.inference_run_into(session, feed, {"h": h, "y": y})
    weights = c.arrays("model_weights", model)
    assert_same({"h": h, "y": y}, {"h": weights["w"], "y": weights["w"] + weights["b"]})


@pytest.mark.parametrize(
    ("options", "seed", "result", "formula"),
    [
        ([], None, "x.grad", lambda x: 3 * x**2),
        ([("name", "slope")], None, "slope", lambda x: 3 * x**2),
        ([("kind", "vjp")], "y.grad", "x.grad", lambda x: 3 * x**3),
        ([("kind", "jvp")], "x.tangent", "y.tangent", lambda x: 3 * x**3),
        ([("kind", "hvp")], "x.tangent", "x.hvp", lambda x: 6 * x**2),
        ([("kind", "jacobian")], None, "x.jacobian", lambda x: np.diag(3 * x**2)),
        ([("kind", "hessian"), ("batch_axis", 0)], None, "x.hessian", lambda x: 6 * x),
    ],
)
def test_derivatives(c, options, seed, result, formula):
    cube = c.model(parse("g (float[N] x) => (float[N] y) { s = Mul(x, x) \n y = Mul(s, x) }"))
    session = c.new("inference_create", c.new("grad", cube, "y", ["x"], options), [])
    x = np.float32([1, -2, 3])
    assert_array_equal(
        c.arrays("inference_run", session, {"x": x, seed or "x": x})[result], formula(x)
    )


def test_a_step_of_sgd_is_the_formula(c, model, labelled_rows):
    options = [*CROSS_ENTROPY, ("optimizer", "SGD"), ("optimizer.lr", 0.5), ("anchors", "Grad(b)")]
    trainer = c.new("training_create", model, options)
    x, target = labelled_rows.values()
    before = c.arrays("training_weights", trainer)
    p = np.exp(x @ before["w"] + before["b"])
    p /= p.sum(axis=1, keepdims=True)
    dy = (p - np.eye(3)[target]) / len(x)

    gradients = c.arrays("training_gradients", trainer, labelled_rows)
    results = c.arrays("training_step", trainer, labelled_rows, None)
    assert_allclose(results["loss"], -np.log(p[range(100), target]).mean(), rtol=1e-5)
    assert_allclose(results["Grad(b)"], dy.sum(axis=0), atol=1e-6)
    assert_allclose(
        c.arrays("training_weights", trainer)["w"], before["w"] - x.T @ dy / 2, atol=1e-6
    )

    lr = c_double()
    c.training_set_weights(trainer, {name: array.copy() for name, array in before.items()})
    c.training_set_lr(trainer, c_double(2))
    c.training_lr(trainer, byref(lr))
    c.training_apply_gradients(trainer, {"w": gradients["w"].copy()})
    y = c.arrays("training_run", trainer, {"x": x})["y"]
    assert_allclose(y, x @ (before["w"] - lr.value * x.T @ dy) + before["b"], atol=1e-5)
    assert lr.value == 2


def as_options(prefix, keywords):
    return [
        (prefix + name, str(item).lower() if type(item) is bool else item)
        for name, value in keywords.items()
        for item in (value if isinstance(value, list | tuple) else [value])
    ]


def assert_trains_as_python(c, model, feed, options, python):
    trainer = c.new("training_create", model, options)
    for _ in range(3):
        assert step(c, trainer, feed) == python.step(feed)["loss"]
    assert_same(c.arrays("training_weights", trainer), python.weights())
    c.raw.regrad_training_free(trainer)


def test_the_loss_comes_beside_the_gradients(c, model, classifier, labelled_rows):
    python = regrad.TrainingSession(classifier, regrad.CrossEntropy("y"))
    value, gradients = python.value_and_gradients(labelled_rows)
    trainer, loss = c.new("training_create", model, CROSS_ENTROPY), c_double()
    found = c.arrays("training_value_and_gradients", trainer, labelled_rows, byref(loss))
    assert_same(found, gradients)
    assert loss.value == value

    buffers, loss = {"b": np.zeros(3, np.float32)}, c_double()
    c.training_gradients_into(trainer, labelled_rows, byref(loss), buffers)
    assert_same(buffers, {"b": gradients["b"]})
    assert loss.value == value
    for name, message in [("bb", "not a trained weight"), ("w", "but its buffer is")]:
        with pytest.raises(Failure, match=message):
            c.training_gradients_into(trainer, labelled_rows, None, {name: buffers["b"]})
    c.raw.regrad_training_free(trainer)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("AdamW", {"betas": (0.5, 0.6), "amsgrad": True, "eps": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("SGD", {"momentum": 0.9, "dampening": 0.5}),
        ("Adam", {}),
        ("Adamax", {}),
        ("Adagrad", {"lr_decay": 0.5, "initial_accumulator_value": 1}),
        ("Adadelta", {"rho": 0.5}),
        ("RMSprop", {"alpha": 0.5, "centered": True}),
        ("Muon", {"ns_coefficients": (3, -4, 2), "ns_steps": 2, "adjust_lr_fn": "match_rms_adamw"}),
        ("LAMB", {}),
        ("SparseAdam", {"betas": (0.5, 0.6), "eps": 0.1}),
        ("LBFGS", {"max_iter": 3, "history_size": 2, "line_search_fn": "strong_wolfe"}),
    ],
)
@pytest.mark.filterwarnings("ignore::regrad.Warning")
def test_optimizers(c, model, classifier, labelled_rows, name, keywords):
    decay = {} if name in ("SparseAdam", "LBFGS") else {"weight_decay": 0.2}
    keywords = keywords | {"lr": 0.05} | decay
    optimizer = getattr(regrad, name)(**keywords)
    python = regrad.TrainingSession(classifier, regrad.CrossEntropy("y"), optimizer)
    options = [*CROSS_ENTROPY, ("optimizer", name), *as_options("optimizer.", keywords)]
    assert_trains_as_python(c, model, labelled_rows, options, python)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("CrossEntropy", {"label_smoothing": 0.1, "weight": [1, 2, 3], "axis": 1}),
        ("NLL", {"ignore_index": 1}),
        ("MSE", {"reduction": "sum"}),
        ("L1", {}),
        ("Huber", {"delta": 0.1}),
        ("BCEWithLogits", {"pos_weight": [1, 2, 3]}),
        ("KLDiv", {"log_target": True}),
    ],
)
def test_sums_of_losses(c, model, classifier, labelled_rows, name, keywords):
    x, target = labelled_rows.values()
    feed = {
        "x": x,
        "t": target if name in ["CrossEntropy", "NLL"] else np.eye(3, dtype="f")[target],
    }
    keywords = keywords | {"target": "t"}
    python = regrad.TrainingSession(classifier, 0.5 * getattr(regrad, name)("y", **keywords) + "h")
    options = [("loss", name), *as_options("loss.", keywords | {"tensor": "y", "factor": 0.5})]
    assert_trains_as_python(
        c, model, feed, [*options, ("loss", "mean"), ("loss.tensor", "h")], python
    )


def test_the_options_of_a_session(c, model, classifier, labelled_rows):
    lora = {"rank": 2, "alpha": 3, "targets": ["w"], "dropout": 0.25}
    keywords = {"train": ["b"], "accumulate": 2, "clip_norm": 0.01, "seed": 2**64 - 1}
    keywords |= {"precision": "bfloat16", "device": "reference", "memory_limit": 10**6}
    keywords |= {"optimizer_precision": "int8"}
    python = regrad.TrainingSession(
        classifier, regrad.CrossEntropy("y"), lora=regrad.LoRA(**lora), **keywords
    )
    options = CROSS_ENTROPY + as_options("", keywords) + as_options("lora.", lora)
    assert_trains_as_python(c, model, labelled_rows, options, python)


def test_without_a_launcher_there_is_one_rank(c, model, classifier, labelled_rows):
    rank, size = ctypes.c_int(-1), ctypes.c_int(-1)
    c.rank(byref(rank))
    c.world_size(byref(size))
    assert (rank.value, size.value) == (0, 1)
    options = [(name, "true") for name in ["distributed", "shard_optimizer", "sync_batch_norm"]]
    python = regrad.TrainingSession(classifier, regrad.CrossEntropy("y"))
    assert_trains_as_python(c, model, labelled_rows, CROSS_ENTROPY + options, python)


@pytest.mark.parametrize("kind", ["checkpoint", "adapter"])
def test_training_goes_on_from_a_file(c, model, labelled_rows, tmp_path, kind):
    options = [*CROSS_ENTROPY, ("lora.rank", 2), ("optimizer.lr", 0.1)]
    first, second = (c.new("training_create", model, options) for _ in range(2))
    start = step(c, first, labelled_rows)
    getattr(c, f"training_save_{kind}")(first, str(tmp_path / kind))
    getattr(c, f"training_load_{kind}")(second, str(tmp_path / kind))
    assert step(c, second, labelled_rows) == step(c, first, labelled_rows) < start
    same = step(c, second, labelled_rows) == step(c, first, labelled_rows)
    assert same == (kind == "checkpoint")  # an adapter has no state of the optimizer


def test_fit_reports_and_stops(c, model, classifier, labelled_rows, tmp_path):
    path, seen = tmp_path / "rows.npz", []
    np.savez(path, **labelled_rows)
    options = [("epochs", 3), ("batch_size", 50), ("validation", path)]
    python = regrad.TrainingSession(classifier, regrad.CrossEntropy("y"))
    expected = python.fit(labelled_rows, 3, 50, validation=path, progress=False)
    trainer = c.new("training_create", model, CROSS_ENTROPY)
    history = c.arrays("training_fit", trainer, labelled_rows, options, None, None)
    assert_same(history, {name: np.array([e[name] for e in expected]) for name in expected[0]})
    metrics = c.arrays("training_evaluate", trainer, {}, [("data", path), ("batch_size", 50)])
    assert metrics["loss"] == history["val_loss"][-1]

    @ctypes.CFUNCTYPE(ctypes.c_int, POINTER(Progress), c_void_p)
    def callback(progress, context):
        seen.append((*(getattr(progress[0], name) for name, _ in Progress._fields_[:4]), context))
        return len(seen) < 2

    c.training_fit(trainer, {}, [("data", path), ("epochs", 5)], callback, c_void_p(7), None)
    assert seen == [(1, 5, 1, 4, 7), (1, 5, 2, 4, 7)]


def test_tables_are_read_in_the_given_encoding(c, model, tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("a,b,c,d,label\n1,2,3,4,thé\n4,3,2,1,café\n", "cp1252")
    trainer = c.new("training_create", model, CROSS_ENTROPY)
    with pytest.raises(Failure, match=r"line 2 is not valid UTF-8.*encoding"):
        c.arrays("training_evaluate", trainer, {}, [("data", path)])
    options = [("data", path), ("encoding", "cp1252")]
    history = c.arrays("training_fit", trainer, {}, [*options, ("validation", path)], None, None)
    assert c.arrays("training_evaluate", trainer, {}, options)["loss"] == history["val_loss"][-1]


def test_warnings_are_taken_once_and_never_printed(c, model, labelled_rows, capfd):
    trainer = c.new("training_create", model, [])
    step(c, trainer, labelled_rows)
    text = c.new("training_take_warnings", trainer)
    assert b"CrossEntropy" in ctypes.string_at(text)
    c.raw.regrad_free(text)
    assert not c.new("training_take_warnings", trainer)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([("thread", 1)], "no option 'thread' here; did you mean 'threads'"),
        ([("optimizer.momentum", 0.9)], "no option 'optimizer.momentum' here; those are"),
        ([("optimiser.lr", 1)], "did you mean 'optimizer.lr'"),
        ([("optimizer", "adamw")], "not 'adamw'; did you mean 'AdamW'"),
        ([("optimizer.lr", "0,1")], "'optimizer.lr' must be a number, not '0,1'"),
        ([("optimizer.lr", "nan")], "lr|rate"),
        ([("optimizer.betas", 0.9)], "takes 2 values, but has 1"),
        ([("optimizer.amsgrad", 1)], "must be 'true' or 'false'"),
        ([("seed", -1)], "an integer of at least 0"),
        ([("seed", 1), ("seed", 2)], "takes 1 value, but has 2"),
        ([("threads", 2**40)], "'threads' must be an integer"),
        ([("threads", 0)], "threads"),
        ([("loss.tensor", "y")], "must come after 'loss'"),
        ([("loss", "mean")], "needs a 'loss.tensor'"),
        ([("freeze", "nothing")], "nothing"),
        ([("batch_norm", "sometimes")], "sometimes"),
        ([("patterns.disable", "CosGradOp")], "mandatory"),
    ],
)
def test_wrong_options(c, model, options, message):
    trainer = c_void_p(1)
    with pytest.raises(Failure, match=message):
        c.training_create(model, options, byref(trainer))
    assert not trainer


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("data", None, "'x': a tensor of 8 elements has a null pointer"),
        ("shape", None, "the shape of 'x' is NULL"),
        ("shape", (c_int64 * 2)(-2, 4), "'x': .* has a negative size"),
        ("ndim", -1, "'x' has -1 axes"),
        ("device_type", 8, "'x' is on the DLPack device type 8"),
        ("device_type", 2, "GPU"),
        ("lanes", 4, "lanes 4}, which is not supported"),
        ("code", 0, "int32"),
    ],
)
def test_wrong_tensors(c, model, field, value, message):
    capsule = np.ones((2, 4), np.float32).__dlpack__()
    tensor = DLTensor.from_buffer_copy(inside(capsule))
    setattr(tensor, field, value)
    with pytest.raises(Failure, match=message):
        c.arrays("inference_run", c.new("inference_create", model, []), {"x": tensor})


@pytest.mark.parametrize(
    ("name", "parameters"), re.findall(r"regrad_error\* regrad_(\w+)\(([^)]*)\)", HEADER)
)
def test_null_arguments_are_errors(c, name, parameters):
    with pytest.raises(Failure, match=r"is NULL|give either"):
        getattr(c, name)(*[None] * (parameters.count(",") + 1))


def test_freeing_null_does_nothing(c):
    names = re.findall(r"void (regrad_\w*free)\(", HEADER)
    assert len(names) == 7
    for name in names:
        getattr(c.raw, name)(None)


def test_files_that_are_no_models(c, tmp_path):
    with pytest.raises(Failure, match=r"absent\.onnx"):
        c.new("load", str(tmp_path / "absent.onnx"))
    with pytest.raises(Failure, match="damaged or cut short"):
        c.new("load_bytes", b"\xff" * 9, c_size_t(9))


@pytest.mark.filterwarnings("ignore::regrad.Warning")
def test_a_table_from_a_new_head_to_its_labels(c, model, classifier, labelled_rows, tmp_path):
    path, words = tmp_path / "t.csv", np.where(labelled_rows["target"] > 0, "yes", "no")
    table = np.column_stack([words, np.arange(100), labelled_rows["x"]])
    np.savetxt(path, table, "%s", ";", header="risk;w;a;b;c;d", comments="")
    options = {"target": "risk", "sample_weight": "w", "validation": 0.2, "monitor": "val_auc"}
    expected = regrad.TrainingSession(regrad.load(classifier).with_head(2, seed=3))
    history = expected.fit(path, **options)

    trainer = c.new(
        "training_create", c.new("model_with_head", model, c_int64(2), [("seed", 3)]), []
    )
    data = [("data", path), ("separator", ";")]
    found = c.arrays("training_fit", trainer, {}, [*data, *options.items()], None, None)
    assert {name: values[0] for name, values in found.items()} == history[0]
    tuned, results, warnings = c.new("training_model", trainer), c_void_p(), c_char_p()
    c.evaluate(tuned, {}, [*data, ("metrics", "f1")], byref(results), byref(warnings))
    metrics = {name: array_of(tensor) for name, tensor in c.items(results).items()}
    assert (metrics, warnings.value) == (expected.evaluate(path, metrics="f1"), None)
    c.predict(tuned, {}, data, byref(results), None)
    c.raw.regrad_tensors_string.restype = c_char_p
    *labels, end = (c.raw.regrad_tensors_string(results, b"label", c_size_t(i)) for i in range(101))
    assert [label.decode() for label in labels] == list(
        regrad.predict(expected.model(), path)["label"]
    )
    assert end is None


def test_state_goes_from_session_to_session(c, model, labelled_rows):
    first, second = (c.new("training_create", model, [("loss", "CrossEntropy")]) for _ in range(2))
    step(c, first, labelled_rows)
    state = {name: array.copy() for name, array in c.arrays("training_state", first).items()}
    session, feed = c.new("inference_create", model, []), {"x": labelled_rows["x"]}
    c.training_load_state(second, state)
    c.inference_set_weights(session, state)
    want = c.arrays("training_run", first, feed)
    assert_same(c.arrays("training_run", second, feed), want)
    assert_allclose(c.arrays("inference_run", session, feed)["y"], want["y"], atol=1e-6)
