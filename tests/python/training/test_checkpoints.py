"""Checkpoints resume to the same bits, and their format stays."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import regrad
from support.exports import from_dynamo
from support.graphs import assert_all_close, floats, normal, parse
from support.paths import FIXTURES, PYTHONPATH
from support.safetensors_file import safetensors

OPTIONS = {
    "Adam": {"optimizer": regrad.Adam(regrad.Cosine(0.01, 10, warmup=2))},
    "accumulating": {"accumulate": 3, "clip_norm": 1, "average": regrad.Average(0.5)},
    "float16": {"optimizer": regrad.RMSprop(momentum=0.5), "precision": "float16"},
    "LoRA": {"lora": regrad.LoRA(2, targets=["filter", "head"])},
}


def trainer_for(seed=7, **options):
    graph = """g (float[N, 2, 5] x) => (float[N, 3] y) {
      c = Conv(x, filter) n = BatchNormalization(c, scale, shift, mean, var)
      f = Flatten(n) d = Dropout(f) y = MatMul(d, head) }"""
    vectors = {name: 1 + normal(4, seed=len(name)) ** 2 for name in ("scale", "mean", "var")}
    model = parse(graph, filter=normal(4, 2, 3), shift=normal(4), head=normal(12, 3), **vectors)
    return regrad.TrainingSession(
        model, regrad.CrossEntropy("y"), batch_norm="train", seed=seed, threads=1, **options
    )


def batches(steps):
    return [{"x": normal(4, 2, 5, seed=step), "target": np.arange(4) % 3} for step in steps]


def finish(name, folder):
    trainer = trainer_for(seed=0, **OPTIONS[name])
    trainer.load_checkpoint(Path(folder, "half"))
    trainer.steps(batches(range(5, 10)))
    trainer.save_checkpoint(Path(folder, "resumed"))


@pytest.mark.parametrize("name", OPTIONS)
def test_five_steps_a_checkpoint_and_five_more_are_ten(name, tmp_path):
    trainer = trainer_for(**OPTIONS[name])
    trainer.steps(batches(range(4)))
    if name == "LoRA":
        trainer.lr = 0.02
    trainer.steps(batches([4]))
    trainer.save_checkpoint(tmp_path / "half")
    trainer.steps(batches(range(5, 10)))
    trainer.save_checkpoint(tmp_path / "whole")
    if name == "Adam":
        code = f"import test_checkpoints as t; t.finish('Adam', {str(tmp_path)!r})"
        call, env = [sys.executable, "-B", "-c", code], os.environ | {"PYTHONPATH": PYTHONPATH}
        subprocess.run(call, cwd=Path(__file__).parent, env=env, check=True)
    else:
        finish(name, tmp_path)
    whole = (tmp_path / "whole").read_bytes()
    assert (tmp_path / "resumed").read_bytes() == whole != (tmp_path / "half").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": regrad.SGD(momentum=0.9)}, "lacks 'momentum:filter'"),
        ({"freeze": "head"}, "nothing here takes its 'exp_avg:head'"),
        ({"lora": regrad.LoRA()}, "it has no adapters"),
    ],
)
def test_a_checkpoint_of_another_session_changes_nothing(options, message, tmp_path):
    trainer, other = trainer_for(), trainer_for(**options)
    trainer.steps(batches(range(2)))
    trainer.save_checkpoint(tmp_path / "checkpoint")
    before = other.weights()
    with pytest.raises(regrad.Error, match=message):
        other.load_checkpoint(tmp_path / "checkpoint")
    assert_all_close(other.weights(), before, 0)


EVERYTHING = """
<ir_version: 8, opset_import: ["": 17, "own": 1]>
g (int64[N] i, bool c) => (float[N, 4] y) {
  g = Gather(table, i) a = LeakyRelu <alpha = 0.1> (g) h = MatMul(a, w) s = Sub(h, shift)
  half = Constant <value = float {0.5}> () on = Constant <value = bool {1}> ()
  d = Dropout(s, half, on) f = own.F <p = 0.25> (d)
  y = If (c) <then_branch = t () => (float[N, 4] u) <float[1] k = {3}> { u = Mul(f, k) },
              else_branch = e () => (float[N, 4] v) { v = Neg(f) }> }
<domain: "own", opset_import: ["": 17]> F <p> (q) => (r) { r = Elu <alpha: float = @p> (q) }"""


def everything(old="", new="", **changed):
    assert old in EVERYTHING
    model = onnx.parser.parse_model(EVERYTHING.replace(old, new))
    tensors = {"table": normal(3000, 4), "w": normal(4, 4), "shift": normal(4)} | changed
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in tensors.items())
    return model


def nudged(array):
    array.flat[-1] = np.nextafter(array.flat[-1], np.float32(9))
    return array


@pytest.fixture(params=["checkpoint", "adapter"])
def load_into(request, tmp_path):
    """Loads what a session of `everything()` has written into one of another model."""
    options = {"train": ["w"]} if request.param == "checkpoint" else {"lora": regrad.LoRA(2)}
    trainer = regrad.TrainingSession(everything(), "y", threads=1, **options)
    trainer.step({"i": np.arange(3), "c": np.array(True)})
    getattr(trainer, f"save_{request.param}")(tmp_path / "file")

    def load(model):
        other = regrad.TrainingSession(model, "y", threads=1, **options)
        getattr(other, f"load_{request.param}")(tmp_path / "file")
        assert_all_close(other.weights(), trainer.weights(), 0)

    return load


OTHERS = {
    "op": everything("LeakyRelu", "Elu"),
    "attribute": everything("0.1", "0.1000001"),
    "wiring": everything("h, shift", "shift, h"),
    "constant": everything("{0.5}", "{0.6}"),
    "mode": everything("bool {1}", "bool {0}"),
    "subgraph": everything("Neg", "Abs"),
    "weight of a subgraph": everything("{3}", "{4}"),
    "function": everything("r = Elu", "r = Celu"),
    "argument": everything("0.25", "0.5"),
    "opset": everything("17", "18"),
    "last frozen bit": everything(table=nudged(normal(3000, 4))),
    "small frozen weight": everything(shift=nudged(normal(4))),
}


@pytest.mark.parametrize("difference", OTHERS)
def test_any_other_model_is_refused(load_into, difference):
    with pytest.raises(regrad.Error, match="another model"):
        load_into(OTHERS[difference])


def test_the_same_model_in_another_spelling_is_accepted(load_into, tmp_path):
    model = onnx.shape_inference.infer_shapes(everything())
    model.producer_name = model.graph.node[0].name = "other"
    model.graph.node.reverse()
    model.graph.initializer.reverse()
    model.graph.initializer[0].CopyFrom(onnx.helper.make_tensor("shift", 1, [4], normal(4)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    load_into(tmp_path / "m.onnx")
    (tmp_path / "m.data").write_bytes((tmp_path / "m.data").read_bytes()[:-1] + b"\0")
    with pytest.raises(regrad.Error, match="another model"):
        load_into(tmp_path / "m.onnx")


@pytest.mark.filterwarnings("ignore:the loss does not depend")
@pytest.mark.parametrize("accumulate", [1, 2])
def test_each_weight_keeps_its_own_count_of_updates_in_any_order(accumulate, tmp_path):
    graph = """g (float[2] x, bool c) => (float[2] y) { h = Mul(x, b) y = If (c) <
      then_branch = t () => (float[2] u) { u = Mul(h, a) },
      else_branch = e () => (float[2] v) { v = Mul(h, z) }> }"""
    weights = {name: normal(2, seed=ord(name)) for name in "abz"}
    whole, resumed = (
        regrad.TrainingSession(
            parse(graph, **{name: weights[name] for name in order}), "y", accumulate=accumulate
        )
        for order in ("bza", "zab")
    )
    feeds = [{"x": normal(2, seed=i), "c": np.array(i > 4)} for i in range(8)]
    whole.steps(feeds[:5])
    whole.save_checkpoint(tmp_path / "checkpoint")
    resumed.load_checkpoint(tmp_path / "checkpoint")
    for trainer in (whole, resumed):
        trainer.steps(feeds[5:])
    assert_all_close(resumed.weights(), whole.weights(), 0)


def test_a_model_and_what_its_session_saves_take_each_others_checkpoints(tmp_path):
    graph = """g (float[N, 4] x) => (float[N, 4] y) {
      y, m, v = BatchNormalization <training_mode = 1> (x, scale, shift, mean, var) }"""
    model = parse(graph, **{name: 1 + normal(4) ** 2 for name in ("scale", "shift", "mean", "var")})
    first = regrad.TrainingSession(model, "y", batch_norm="train", freeze="scale")
    first.step({"x": normal(3, 4)})
    second = regrad.TrainingSession(first.model(), "y", batch_norm="train", freeze="scale")
    for writer, reader in [(first, second), (second, first)]:
        writer.step({"x": normal(3, 4)})
        writer.save_checkpoint(tmp_path / "checkpoint")
        reader.load_checkpoint(tmp_path / "checkpoint")
        assert_all_close(reader.weights(), writer.weights(), 0)


def write_by_hand(path, tensors, version="1"):
    path.write_bytes(safetensors(tensors, format="regrad checkpoint", version=version))


W, M = normal(3, 2, 4), normal(3, 2, 4, seed=1)

# A run of two epochs of two batches, stopped after its third step. Never edit this: add a version.
VERSION_1 = {
    "weight:w": W,
    "momentum:w": M,
    "state:updates": np.int64(3),
    "state:pending": np.int64(0),
    "state:seed": np.uint64(0),
    "state:loss_scale": np.float32(1),
    "state:loss_scale_age": np.int64(0),
    "fit:pass": np.int64(1),
    "fit:epochs": np.int64(2),
    "fit:rows": np.int64(2),
    "fit:batch_size": np.int64(1),
    "fit:batch": np.int64(1),
    "fit:steps": np.int64(3),
    "fit:over": np.uint8(0),
    "fit:tally": np.float64([6, 3, 0, 0]),
    "fit:ends": np.int64([2]),
    "fit:curve": np.float64([5, 3, 2]),
    "fit:history:loss": np.float64([4]),
}


def filter_trainer():
    model = parse("g (float[N, 2, 4] x) => (float[N, 3, 1] y) { y = Conv(x, w) }", w=W * 0)
    return regrad.TrainingSession(model, "y", regrad.SGD(lambda step: 0.1 * step, momentum=0.5))


def test_version_1_opens(tmp_path):
    write_by_hand(tmp_path / "old", VERSION_1)
    trainer, x = filter_trainer(), normal(2, 2, 4)
    history = trainer.fit({"x": x}, 2, 1, shuffle=False, checkpoint=tmp_path / "old", resume=True)
    assert history == [{"loss": 4}, {"loss": pytest.approx((6 + (W * x[1]).sum()) / 6)}]
    assert_all_close(trainer.weights(), {"w": W - 0.3 * (0.5 * M + x[1] / 3)})
    assert_all_close({"w": regrad.read_arrays(tmp_path / "old")["weight:w"]}, trainer.weights(), 0)


@pytest.mark.parametrize(
    ("change", "version", "message"),
    [
        ({}, "3", "format version 3"),
        ({"weight:w": floats(1)}, "1", r"'weight:w' is float32\[1\], not float32\[3, 2, 4\]"),
        ({"fit:batch": np.int64(-1)}, "1", "'fit:batch' is -1"),
        ({"fit:curve": np.float64([])}, "1", "'fit:curve' is"),
        ({"state:pending": np.int64(1)}, "1", "accumulated 1 steps"),
    ],
)
def test_damaged_checkpoints(change, version, message, tmp_path):
    write_by_hand(tmp_path / "bad", VERSION_1 | change, version)
    with pytest.raises(regrad.Error, match=message):
        filter_trainer().load_checkpoint(tmp_path / "bad")


def test_any_damaged_byte_of_a_checkpoint_is_refused_or_harmless(
    classifier, labelled_rows, tmp_path
):
    trainer = regrad.TrainingSession(classifier, regrad.CrossEntropy("y"), regrad.Adam())
    trainer.step(labelled_rows)
    good, bad, after = (tmp_path / name for name in ("good", "bad", "after"))
    trainer.save_checkpoint(good)
    whole, accepted = good.read_bytes(), []
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1
        bad.write_bytes(damaged)
        with contextlib.suppress(regrad.Error):
            trainer.load_checkpoint(bad)
            accepted.append(position)
    name = whole.index(b"crc32")
    assert accepted == list(range(name, name + 5))
    trainer.save_checkpoint(after)
    assert after.read_bytes() == whole


def two_layers(activation="Tanh", seed=0):
    graph = f"""g (float[N, 6] x) => (float[N, 3] y) {{
      h = MatMul(x, a) t = {activation}(h) y = MatMul(t, b) }}"""
    return parse(graph, a=normal(6, 4, seed=seed), b=normal(4, 3, seed=seed))


def test_a_checkpoint_that_release_0_1_wrote_opens():
    """The fixture is from three of these steps. Never write it anew: add another."""
    feed = {"x": normal(2, 6)}
    straight, resumed = (regrad.TrainingSession(two_layers(), "y", regrad.Adam(0.1)) for _ in "ab")
    straight.steps([feed] * 5)
    resumed.load_checkpoint(FIXTURES / "checkpoint_v1.safetensors")
    resumed.steps([feed] * 2)
    assert_all_close(resumed.weights(), straight.weights())


def test_a_run_and_an_adapter_that_release_0_1_wrote_open():
    """The fixtures are from the first four steps of this run. Never write them anew."""

    def start(model=None):
        lora = regrad.LoRA(2, targets=["b"])
        return regrad.TrainingSession(model or two_layers(), "y", regrad.Adam(0.1), lora=lora)

    def fit(trainer, **options):
        return trainer.fit({"x": normal(6, 6)}, 3, 2, progress=False, **options)

    straight, adapted, resumed = start(), start(), start()
    fit(straight, callback=lambda progress: progress.steps < 4)
    adapted.load_adapter(FIXTURES / "adapter_v1.safetensors")
    assert_all_close(adapted.weights(), straight.weights())
    resumed.load_checkpoint(FIXTURES / "run_v1.safetensors")
    assert fit(resumed, resume=True) == [pytest.approx(epoch, 1e-4) for epoch in fit(straight)]
    assert_all_close(resumed.weights(), straight.weights())
    for other in (two_layers("Relu"), two_layers(seed=1)):
        with pytest.raises(regrad.Error, match="another model"):
            start(other).load_checkpoint(FIXTURES / "run_v1.safetensors")


def run_of_everything(**options):
    trainer = regrad.TrainingSession(everything(), "y", train=["w"], dropout=False, threads=1)
    feeds = [{"i": np.arange(3) + step, "c": np.array(step > 0)} for step in range(3)]
    return trainer.fit(feeds, 2, progress=False, **options)


def test_version_2_resumes(tmp_path):
    """The fixture is from the first four steps, and pins the hashes. Never write it anew."""
    path = shutil.copy(FIXTURES / "run_v2.safetensors", tmp_path)
    seen = []
    history = run_of_everything(checkpoint=path, resume=True, callback=seen.append)
    assert seen[-1].steps == 2
    assert history == [pytest.approx(epoch, 1e-4) for epoch in run_of_everything()]


def doubtful_model():
    """Earlier releases trained its buffer and not its gate, and kept its tie and its merge."""
    graph = """g (int64[N] i) => (float[N, 6] y) {
      g = Gather(e, i) a = LayerNormalization(g, s) m = MatMul(a, w) b = LayerNormalization(m, s)
      c = Mul(b, units) d = Mul(c, gate) r = Reshape(flat, square) h = MatMul(d, r)
      z = MatMul(h, head) y = Tanh(z) }"""
    return from_dynamo(
        graph,
        parameters=["e", "s", "t", "w", "gate", "flat"],
        buffers=["units"],
        folded={"head": ["e"]},
        calls={"a": "layer_norm(%g, [4], %p_s)", "b": "layer_norm(%m, [4], %p_t)"},
        e=normal(6, 4),
        s=np.ones(4, np.float32),
        w=normal(4, 4),
        units=normal(4),
        gate=np.float32(0.5),
        flat=normal(16),
        square=[4, 4],
        head=normal(6, 4).T,
    )


def doubtful_run(trainer, **options):
    return trainer.fit({"i": np.arange(6)}, 3, 2, progress=False, **options)


def as_it_was_trained(**options):
    """A session that is told to train what those releases did."""
    model = doubtful_model()
    model.graph.ClearField("metadata_props")
    for tensor in model.graph.initializer:
        tensor.doc_string = "regrad: weight" * (tensor.name in ("s", "head"))
    return regrad.TrainingSession(model, "y", regrad.Adam(0.1), **options)


def test_a_run_resumes_with_the_weights_that_it_holds(tmp_path):
    """The fixture is from the first four steps. Never write it anew."""
    path = shutil.copy(FIXTURES / "run_v2_other_weights.safetensors", tmp_path)
    straight = as_it_was_trained(train=["e", "s", "w", "units", "flat", "head"])
    history = doubtful_run(straight)
    for _ in range(2):  # and from what the resumed run has written
        resumed = regrad.TrainingSession(doubtful_model(), "y", regrad.Adam(0.1))
        assert resumed.weights().keys() == {"e", "s", "t", "w", "gate", "flat"}
        with pytest.warns(regrad.Warning, match="'gate', 'head', 't', 'units'"):
            got = doubtful_run(resumed, checkpoint=path, resume=True)
        assert got == [pytest.approx(epoch, 1e-4) for epoch in history]
        assert list(resumed.weights()) == list(straight.weights())
        assert_all_close(resumed.weights(), straight.weights(), 1e-4)
    feed = {"i": np.arange(6)}
    assert_all_close(regrad.InferenceSession(resumed.model()).run(feed), straight.run(feed), 1e-4)


def test_an_adapter_loads_with_the_weights_that_it_holds():
    """The fixture is from that whole run. Never write it anew."""
    straight = as_it_was_trained(lora=regrad.LoRA(2, targets=["w", "head"]), train=["s"])
    doubtful_run(straight)
    options = {"lora": regrad.LoRA(2), "train": ["s"]}
    adapted = regrad.TrainingSession(doubtful_model(), "y", regrad.Adam(0.1), **options)
    with pytest.warns(regrad.Warning, match="flat.lora_A"):
        adapted.load_adapter(FIXTURES / "adapter_v2_other_weights.safetensors")
    assert_all_close(adapted.weights(), straight.weights(), 1e-4)
    assert_all_close(adapted.run({"i": np.arange(6)}), straight.run({"i": np.arange(6)}), 1e-4)


@pytest.mark.parametrize("options", [{"freeze": "units"}, {"train": ["w"]}])
def test_a_run_does_not_overrule_the_options(options):
    trainer = regrad.TrainingSession(doubtful_model(), "y", regrad.Adam(0.1), **options)
    with pytest.raises(regrad.Error, match="does not fit"):
        trainer.load_checkpoint(FIXTURES / "run_v2_other_weights.safetensors")


def test_a_run_that_froze_a_layer_does_not_freeze_it_in_another(tmp_path):
    trainer_for(freeze="head").save_checkpoint(tmp_path / "checkpoint")
    with pytest.raises(regrad.Error, match="lacks 'weight:head'"):
        trainer_for().load_checkpoint(tmp_path / "checkpoint")
