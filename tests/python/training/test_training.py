"""TrainingSession: state, modes, failures and saving."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import assert_all_close, floats, normal, parse, run_onnxruntime, weights_in
from support.sessions import each_device


def trainer_for(model, optimizer=None, loss=None, **options):
    loss, optimizer = loss or regrad.CrossEntropy("y"), optimizer or regrad.AdamW(lr=0.01)
    return regrad.TrainingSession(model, loss=loss, optimizer=optimizer, **options)


def assert_same_bits(got, want):
    assert got.keys() == want.keys()
    for name in want:
        assert_array_equal(got[name], want[name], err_msg=name)


def convnet(momentum=0.9, ratio=0.0, batch="N"):
    return parse(
        f"""g (float[{batch}, 3, 12, 12] x) => (float[{batch}, 4] y) {{
          c = Conv<pads=[1, 1, 1, 1]>(x, filter)
          n, m1, v1 = BatchNormalization<training_mode=1, momentum={momentum:f}>(
            c, scale, shift, mean, var)
          r = Relu(n)
          d = Conv<pads=[1, 1, 1, 1]>(r, inner)
          p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(d)
          f = Flatten(p)
          k = Dropout(f, ratio, yes)
          y = Gemm<transB=1>(k, head, bias)
        }}""",
        filter=normal(32, 3, 3, 3, scale=0.3), inner=normal(32, 32, 3, 3, scale=0.05),
        scale=np.ones(32, np.float32), shift=normal(32, scale=0.1),
        mean=np.zeros(32, np.float32), var=np.ones(32, np.float32),
        head=normal(4, 1152, scale=0.03), bias=normal(4), ratio=np.float32(ratio), yes=True,
    )  # fmt: skip


IMAGES = {"x": normal(8, 3, 12, 12), "target": np.arange(8) % 4}


def saved_tensors(trainer, path):
    trainer.save(path)
    return weights_in(path)


@pytest.mark.parametrize("level", ["minimal", "default", "all"])
def test_cpu_trains_as_the_reference_does(level):
    optimizer = regrad.SGD(lr=0.01, momentum=0.9)
    tuned = trainer_for(convnet(), optimizer, patterns=regrad.Patterns(level))
    plain = trainer_for(
        convnet(), optimizer, device="reference", patterns=regrad.Patterns("minimal")
    )
    assert_all_close(tuned.gradients(IMAGES), plain.gradients(IMAGES))
    for _ in range(2):
        assert_all_close(tuned.step(IMAGES), plain.step(IMAGES))
    assert_all_close(tuned.weights(), plain.weights())


def test_the_same_bits_for_any_thread_count():
    def trained(threads):
        trainer = trainer_for(convnet(ratio=0.2), threads=threads)
        for _ in range(3):
            trainer.step(IMAGES)
        return trainer.weights()

    for threads in (2, 3, 7):
        assert_same_bits(trained(threads), trained(1))


@pytest.mark.parametrize("momentum", [0, 0.5, 1])
def test_running_statistics_follow_the_data_and_are_saved(momentum, tmp_path):
    trainer = trainer_for(convnet(momentum), anchors=["c", "n"])
    assert not {"mean", "var"} & trainer.weights().keys()
    results = trainer.step(IMAGES)
    c = results["c"].astype(np.float64)
    mean, var = c.mean((0, 2, 3), keepdims=True), c.var((0, 2, 3), keepdims=True)
    want = (c - mean) / np.sqrt(var + 1e-5) + normal(32, scale=0.1)[:, None, None]
    assert_allclose(results["n"], want, atol=1e-5)
    saved = saved_tensors(trainer, tmp_path / "tuned.onnx")
    assert_allclose(saved["mean"], (1 - momentum) * mean.ravel(), atol=1e-6)
    assert_allclose(saved["var"], momentum + (1 - momentum) * c.var((0, 2, 3), ddof=1), rtol=1e-5)


def two_norms(opset, training):
    """Each opset has its own way to say that a BatchNormalization is in training mode."""
    flag = f"<training_mode={int(training)}>" if opset >= 14 else ""
    nodes, arrays = "", {}
    for i, (x, y) in enumerate([("x", "h"), ("h", "y")]):
        extra = f", m{i}, v{i}" + f", sm{i}, sv{i}" * (opset < 14) if training else ""
        nodes += f"{y}{extra} = BatchNormalization{flag}({x}, bn{i}_w, bn{i}_b, mean{i}, var{i})\n"
        arrays |= {f"bn{i}_w": normal(3, seed=i), f"bn{i}_b": normal(3, seed=2 + i)}
        arrays |= {f"mean{i}": normal(3, seed=4 + i), f"var{i}": 1 + normal(3, seed=6 + i) ** 2}
    return parse(f"g (float[N, 3] x) => (float[N, 3] y) {{ {nodes} }}", opset, **arrays), arrays


@pytest.mark.parametrize("opset", [7, 9, 15])
@pytest.mark.parametrize(
    ("filed", "batch_norm", "training"),
    [
        (False, "file", [False, False]),
        (True, "file", [True, True]),
        (False, "train", [True, True]),
        (True, "frozen", [False, False]),
        (True, {"bn0*": "frozen"}, [False, True]),
        (False, {"y": "frozen", "*": "train"}, [True, False]),
    ],
)
def test_batch_norm_modes(opset, filed, batch_norm, training, tmp_path):
    (model, want), x = two_norms(opset, filed), normal(5, 3)
    trainer = trainer_for(model, regrad.SGD(0), "y", batch_norm=batch_norm, anchors="y")
    got, y = trainer.step({"x": x})["y"], x
    for i in (0, 1):
        mean, var = (y.mean(0), y.var(0)) if training[i] else (want[f"mean{i}"], want[f"var{i}"])
        if training[i]:
            want[f"mean{i}"] = 0.9 * want[f"mean{i}"] + 0.1 * mean
            want[f"var{i}"] = 0.9 * want[f"var{i}"] + 0.1 * y.var(0, ddof=1)
        y = (y - mean) / np.sqrt(var + 1e-5) * want[f"bn{i}_w"] + want[f"bn{i}_b"]
    assert_allclose(got, y, atol=1e-5)
    assert_all_close(saved_tensors(trainer, tmp_path / "tuned.onnx"), want)
    assert_all_close(trainer.run({"x": x}), run_onnxruntime(tmp_path / "tuned.onnx", {"x": x}))


def test_batch_norm_inside_a_function_is_switched():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17, "local": 1]>
        g (float[N, 3] x) => (float[N, 3] y) { y = local.Norm(x, w, b, mean, var) }
        <domain: "local", opset_import: ["": 17]>
        Norm (a, s, t, m, v) => (r) { r = BatchNormalization(a, s, t, m, v) }"""
    )
    for name, value in {"w": 1, "b": 0, "mean": 0, "var": 1}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(floats(*[value] * 3), name))
    trainer, x = trainer_for(model, loss="y", batch_norm="train", anchors="y"), normal(5, 3)
    assert_allclose(trainer.step({"x": x})["y"], (x - x.mean(0)) / x.std(0), atol=1e-4)


def test_the_saved_model_is_ready_for_inference(tmp_path):
    trainer = trainer_for(convnet(ratio=0.5))
    for _ in range(3):
        trainer.step(IMAGES)
    path = tmp_path / "tuned.onnx"
    saved = saved_tensors(trainer, path)
    onnx.checker.check_model(path, full_check=True)
    assert_same_bits({name: saved[name] for name in trainer.weights()}, trainer.weights())
    assert_all_close(trainer.run(IMAGES), run_onnxruntime(path, {"x": IMAGES["x"]}))


@pytest.mark.parametrize(
    ("opset", "inputs"), [(17, "h, ratio, yes"), (17, "h, ratio"), (17, "h"), (7, "h")]
)
def test_dropout_has_a_fresh_mask_each_step_and_the_same_one_backward(opset, inputs):
    graph = f"g (float[4000] x) => (float[4000] y) {{ h = Mul(x, w) y = Dropout({inputs}) }}"
    ones = np.ones(4000, np.float32)
    model = parse(graph, opset, w=ones, ratio=np.float32(0.5), yes=True)

    def masks(seed):
        anchors = ["y", regrad.Grad("w")]
        trainer = trainer_for(model, regrad.SGD(lr=0), "y", anchors=anchors, seed=seed)
        steps = [trainer.step({"x": ones}) for _ in range(2)]
        for step in steps:
            assert set(step["y"]) == {0, 2}
            assert_allclose(step[regrad.Grad("w")], step["y"] / 4000, rtol=1e-6)
        assert_array_equal(trainer.run({"x": ones})["y"], ones)
        return [step["y"] > 0 for step in steps]

    first, second = masks(seed=0)
    assert 0.45 < first.mean() < 0.55
    assert 0.45 < (first == second).mean() < 0.55
    assert 0.45 < (first == masks(seed=1)[0]).mean() < 0.55
    assert_array_equal(masks(seed=0), [first, second])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": np.arange(8)}, "label 4"),
        ({"x": IMAGES["x"] * np.nan}, "loss is not finite"),
        ({"x": IMAGES["x"][:4]}, "'target' has shape"),
        ({"label": IMAGES["target"]}, "'label' is not an input"),
    ],
)
def test_a_failed_step_leaves_no_trace(change, message, tmp_path):
    def outcome(fails):
        trainer = trainer_for(convnet(ratio=0.2))
        trainer.step(IMAGES)
        if fails:
            with pytest.raises(regrad.Error, match=message):
                trainer.step(IMAGES | change)
            trainer.gradients(IMAGES)
            trainer.run(IMAGES)
        trainer.step(IMAGES)
        return saved_tensors(trainer, tmp_path / "tuned.onnx")

    assert_same_bits(outcome(fails=True), outcome(fails=False))


def test_a_gradient_that_is_not_finite_is_named():
    w = np.float32([0, 1])
    model = parse("g (float[2] x) => (float[2] y) { r = Sqrt(w) y = Mul(r, x) }", w=w)
    trainer = trainer_for(model, loss="y")
    with pytest.raises(regrad.Error, match="gradient for 'w' is not finite"):
        trainer.step({"x": normal(2)})
    assert_array_equal(trainer.weights()["w"], w)


@pytest.mark.parametrize(
    ("nodes", "x", "message"),
    [
        ("h = Mul(x, w) l = Log(h) y = Tanh(l)", [-1, 1], "NaN arose in Log node .*'l'"),
        ("h = Mul(x, w) e = Exp(h) y = Sub(e, e)", [99, 1], "infinity arose in Exp node .*'e'"),
        ("h = Mul(x, w) y = Tanh(h)", [np.nan, 1], "input 'x' holds NaN, and Mul node .*'h'"),
        ("h = Mul(x, w) r = Sqrt(h) y = Sin(r)", [0, 1], "in the gradient of Sqrt node .*'r'"),
        # The mask's infinity comes earlier, and does no harm.
        ("m = Add(w, mask) p = Softmax(m) d = Sub(p, x) y = Sqrt(d)", [2, 2], "in Sqrt node .*'y'"),
    ],
)
@each_device
def test_the_node_that_first_gave_no_finite_value_is_named(nodes, x, message, device):
    graph = f"g (float[N] x) => (float[N] y) {{ {nodes} }}"
    model = parse(graph, w=floats(1, 2), mask=floats(0, -np.inf))
    trainer = regrad.TrainingSession(model, "y", train=["w"], device=device, threads=1)
    with pytest.raises(regrad.Error, match=f"nothing was changed.*{message}"):
        trainer.step({"x": floats(*x)})
    assert_all_close(trainer.weights(), {"w": floats(1, 2)}, 0)


def test_anchors_are_from_before_the_update(classifier, labelled_rows):
    anchors = ["w", "h", regrad.Grad("h"), regrad.Grad("w"), regrad.Grad("x")]
    trainer = trainer_for(classifier, regrad.SGD(lr=0.5), anchors=anchors)
    x, w = labelled_rows["x"], trainer.weights()["w"]
    got = trainer.step(labelled_rows)
    dh = got[regrad.Grad("h")]
    assert_array_equal(got["w"], w)
    assert_allclose(got["h"], x @ w, atol=1e-6)
    assert_allclose(got[regrad.Grad("w")], x.T @ dh, atol=1e-6)
    assert_allclose(got[regrad.Grad("x")], dh @ w.T, atol=1e-7)
    assert_allclose(trainer.weights()["w"], w - 0.5 * x.T @ dh, atol=1e-6)


def test_a_weight_used_twice_sums_its_gradients():
    graph = (
        "g (int64[4] i) => (float[4, 5] y) { e = Gather(w, i) t = Transpose(w) y = MatMul(e, t) }"
    )
    w, rows = normal(5, 3), np.array([1, 1, 4, 0])
    want = np.tile(w[rows].sum(0), (5, 1))
    np.add.at(want, rows, w.sum(0))
    got = trainer_for(parse(graph, w=w), loss="y").gradients({"i": rows})
    assert_all_close(got, {"w": want / 20})


@pytest.mark.parametrize(
    ("options", "trained"),
    [
        ({}, {"filter", "scale", "shift", "inner", "head", "bias"}),
        ({"train": ["s*", "head"]}, {"scale", "shift", "head"}),
        ({"train": ["/fc/*"]}, {"head", "bias"}),
        ({"freeze": ["*er", "/fc/Gemm"]}, {"scale", "shift"}),
    ],
)
def test_train_and_freeze(options, trained, tmp_path):
    model = convnet()
    model.graph.node[-1].name = "/fc/Gemm"
    trainer = trainer_for(model, **options)
    before = saved_tensors(trainer, tmp_path / "before.onnx")
    trainer.step(IMAGES)
    after = saved_tensors(trainer, tmp_path / "after.onnx")
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert changed == trained | {"mean", "var"}
    assert trainer.weights().keys() == trained


def test_a_weight_that_the_loss_does_not_use_is_not_decayed():
    graph = "g (float[2] x) => (float[2] y, float[2] z) { y = Mul(x, a) z = Mul(x, b) }"
    trainer = trainer_for(parse(graph, a=normal(2), b=normal(2)), loss="y")
    with pytest.warns(regrad.Warning, match="stay as they are: 'b'"):
        trainer.step({"x": normal(2)})
    assert_array_equal(trainer.weights()["b"], normal(2))


def test_float16_weights_keep_updates_that_float16_would_lose():
    graph = "g (float16[2] x) => (float16[2] y) { y = Mul(x, w) }"
    trainer = trainer_for(parse(graph, w=np.ones(2, np.float16)), regrad.SGD(lr=2e-4), "y")
    for _ in range(100):
        trainer.step({"x": np.ones(2, np.float16)})
    assert_array_equal(trainer.weights()["w"], np.full(2, 0.99, np.float16), strict=True)


def test_accumulated_steps_draw_masks_of_their_own():
    model = parse("g (float[99] x) => (float[99] y) { h = Mul(x, w) y = Dropout(h) }", w=normal(99))
    trainer = trainer_for(model, regrad.SGD(0), "y", accumulate=2, anchors="y")
    masks = trainer.steps([{"x": normal(99)}] * 4)["y"]
    assert len({(y == 0).tobytes() for y in masks}) == 4


PRODUCT = "g (float[N, 5] x) => (float[N, 3] y) { y = MatMul(x, w) }"


@each_device
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_precision_rounds_products_and_keeps_float32_weights(dtype, device):
    def rounded(array):
        return array.astype(dtype).astype(np.float64)

    def near_one(array):
        """Sums of products of these, in bfloat16, are exact in float32."""
        return np.copysign(0.5 + np.abs(array) % 1, array)

    x, w, target = near_one(normal(4, 5)), near_one(normal(5, 3)), normal(4, 3)
    options = {"precision": np.dtype(dtype).name, "anchors": ["y", regrad.Grad("y")]}
    trainer = trainer_for(
        parse(PRODUCT, w=w), regrad.SGD(1e-3), regrad.MSE("y"), device=device, **options
    )
    got = trainer.step({"x": x, "target": target})
    keeps_sums = device == "cpu" and dtype is not np.float16
    result = np.float32 if keeps_sums else rounded
    y = result(rounded(x) @ rounded(w))
    dy = (y - target) / 6
    assert_array_equal(got["y"], y)
    assert_allclose(got[regrad.Grad("y")], dy, rtol=1e-6)
    tuned = trainer.weights()["w"]
    assert_allclose(tuned, w - 1e-3 * result(rounded(x).T @ rounded(dy)), rtol=3e-7)
    assert_allclose(trainer.run({"x": x})["y"], x @ tuned, atol=1e-6)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_convnet_in_16_bits_follows_float32(precision):
    narrow, wide = (
        trainer_for(convnet(), regrad.SGD(0.003), precision=p).steps([IMAGES] * 4)["loss"]
        for p in (precision, "float32")
    )
    assert narrow != wide
    assert_allclose(narrow, wide, rtol=0.03)


@pytest.mark.parametrize("batch", [4, 3])
def test_wide_convolutions_and_products_in_bfloat16_follow_float32(batch):
    """Each has enough channels for bfloat16 dot products, and an epilogue."""
    shapes = {"f": (32, 18, 3, 5), "b": (32,), "g": (32, 32, 1, 1), "t": (32, 20, 2, 2)}
    model = parse(
        """g (float[N, 18, 13, 13] x) => (float[N, 20, 12, 7] y) {
            c = Conv<strides=[2, 2]>(x, f, b)  s = Tanh(c)  p = Conv(s, g)  r = Add(p, s)
            u = ConvTranspose<strides=[2, 2]>(r, t)  y = MatMul(u, w) }""",
        w=normal(10, 7),
        **{name: normal(*shape, scale=0.1) for name, shape in shapes.items()},
    )
    feed = {"x": normal(batch, 18, 13, 13), "target": normal(batch, 20, 12, 7)}
    narrow, wide = (
        regrad.TrainingSession(model, regrad.MSE("y"), precision=p).gradients(feed)
        for p in ("bfloat16", "float32")
    )
    assert wide.keys() == {"w", *shapes}
    for name, want in wide.items():
        assert 1e-4 < np.linalg.norm(narrow[name] - want) / np.linalg.norm(want) < 1e-2, name


@pytest.mark.parametrize("size", [1e-8, 1e6])
@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_loss_scale_keeps_float16_gradients_in_range(size, accumulate):
    x, w = normal(4, 5), normal(5, 3)
    options = {"precision": "float16", "accumulate": accumulate}
    trainer = trainer_for(
        parse(PRODUCT, w=w), regrad.SGD(1 / size), size * regrad.Loss("y"), **options
    )
    want = np.tile(x.sum(0)[:, None], 3) / 12
    assert_allclose(trainer.gradients({"x": x})["w"] / size, want, atol=2e-3)
    assert (trainer.loss_scale, trainer.overflows) == (2**16, 0)
    trainer.steps([{"x": x}] * accumulate)
    assert_allclose(trainer.weights()["w"], w - want, atol=2e-3)
    assert (trainer.loss_scale < 1) == (size > 1)
    assert trainer.loss_scale == 2.0 ** (16 - trainer.overflows)


def test_the_loss_scale_grows_and_outlives_a_failed_step():
    model = parse(PRODUCT, w=normal(5, 3))
    trainer = trainer_for(model, regrad.SGD(0), 1e-3 * regrad.Loss("y"), precision="float16")
    trainer.steps([{"x": normal(4, 5)}] * 1999, "last")
    with pytest.raises(regrad.Error, match="loss is not finite"):
        trainer.step({"x": normal(4, 5) * 1e9})
    assert trainer.loss_scale == 2**16
    trainer.step({"x": normal(4, 5)})
    assert (trainer.loss_scale, trainer.overflows) == (2**17, 0)


def test_set_weights_changes_all_or_none():
    trainer = trainer_for(convnet())
    before = trainer.weights()
    with pytest.raises(regrad.Error, match=r"'head' is float32\[4, 1152\]"):
        trainer.set_weights({"filter": before["filter"] * 2, "head": normal(4)})
    assert_same_bits(trainer.weights(), before)
    trainer.set_weights({"filter": before["filter"] * 2})
    assert_same_bits(trainer.weights(), before | {"filter": before["filter"] * 2})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": ["nothing*"]}, r"'nothing\*' in train matches no weight"),
        ({"freeze": ["*"]}, "every weight is frozen"),
        ({"batch_norm": "eval"}, "must be 'file', 'train' or 'frozen'"),
        ({"batch_norm": {"bn*": "train"}}, r"'bn\*' in batch_norm matches no"),
        ({"train": ["mean"]}, "running statistic"),
        ({"loss": "logits"}, "loss names 'logits'.*outputs are 'y'"),
        ({"anchors": [regrad.Grad("q9")]}, "anchor names 'q9'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(regrad.Error, match=message):
        trainer_for(convnet(), **options)


@pytest.mark.parametrize("batch", ["N", 3])
def test_fit_is_its_steps_with_the_short_last_batch(batch):
    fitted, stepped = trainer_for(convnet(batch=batch)), trainer_for(convnet())
    (metrics,) = fitted.fit(IMAGES, batch_size=3, shuffle=False)
    losses = [stepped.step({k: v[i : i + 3] for k, v in IMAGES.items()})["loss"] for i in (0, 3, 6)]
    assert_same_bits(fitted.weights(), stepped.weights())
    assert_allclose(metrics["loss"], np.average(losses, weights=[3, 3, 2]), rtol=1e-6)


def test_fit_refuses_a_batch_that_the_model_cannot_take_before_it_trains(labelled_rows):
    graph = "g (float[8, 4] x) => (float[8, 3] y) { r = Reshape(x, s) y = MatMul(r, w) }"
    trainer = trainer_for(parse(graph, s=[8, 4], w=normal(4, 3)))
    with pytest.raises(regrad.Error, match="4 rows, and the model was exported for 8"):
        trainer.fit(labelled_rows, batch_size=8)
    assert_array_equal(trainer.weights()["w"], normal(4, 3))


def test_evaluate_counts_every_row(classifier, labelled_rows):
    trainer = trainer_for(classifier)
    y = trainer.run(labelled_rows)["y"].astype(np.float64)
    losses = np.log(np.exp(y).sum(1)) - y[np.arange(100), labelled_rows["target"]]
    want = {"loss": losses.mean(), "accuracy": (y.argmax(1) == labelled_rows["target"]).mean()}
    assert trainer.evaluate(labelled_rows) == pytest.approx(want)


@pytest.mark.parametrize("batch", [1, "N"])
def test_batch_norm_refuses_one_value_for_each_channel(batch):
    one, zero = np.ones(3, np.float32), np.zeros(3, np.float32)
    model = parse(
        f"g (float[{batch}, 3] x) => (float[] y) {{ y = BatchNormalization(x, g, b, mean, var) }}",
        g=one,
        b=zero,
        mean=zero,
        var=one,
    )
    trainer = regrad.TrainingSession(model, regrad.MSE("y"), batch_norm="train")
    before = trainer.model().to_bytes()
    with pytest.raises(regrad.Error, match=r"BatchNormalization node.*more than one value"):
        trainer.step({"x": normal(1, 3), "target": normal(1, 3)})
    assert trainer.model().to_bytes() == before
    assert trainer.run({"x": normal(1, 3)})["y"].shape == (1, 3)
    # Two values normalise to 1 and -1.
    loss = trainer.step({"x": normal(2, 3, scale=9), "target": np.zeros((2, 3), np.float32)})[
        "loss"
    ]
    assert loss == pytest.approx(1, abs=1e-3)
