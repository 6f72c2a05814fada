"""Whole jobs that the CPU has kernels of its own for. See support/fake_gpu.py."""

import numpy as np
import pytest

import regrad
from support import text_models as tiny
from support.decoders import Network, tokens
from support.graphs import assert_all_close, normal, parse, run_onnxruntime
from support.random_graphs.paths import forcing

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.filterwarnings("ignore::regrad.Warning")]


@pytest.mark.parametrize("style", ["grouped", "pieces"])
def test_generation(style):
    network, prompt = Network(), tokens(12)
    generator = regrad.Generator(network.model(style), device="cuda")
    assert generator.generate(prompt, 6, temperature=0) == network.greedy(prompt, 6)


def test_a_chat_model_trains_with_lora_and_is_saved(tmp_path):
    pytest.importorskip("tokenizers")
    folder = tiny.decoder(tmp_path / "model")
    chats = [tiny.chat("red", "one cat"), tiny.chat("green is good", "two dog dog")]
    losses = {}
    for device in ("cuda", "cpu"):
        trainer = regrad.TrainingSession(
            folder, optimizer=regrad.SGD(0.01), lora=regrad.LoRA(rank=2), device=device
        )
        losses[device] = [epoch["loss"] for epoch in trainer.fit(chats, epochs=3, progress=False)]
        trainer.save(f"{tmp_path / device}/")
        losses[device].append(regrad.evaluate(tmp_path / device, chats)["loss"])
    assert losses["cuda"] == pytest.approx(losses["cpu"], rel=1e-4)
    assert losses["cuda"][-1] < losses["cuda"][0]


def test_a_loss_over_many_classes_that_the_cpu_fuses_with_its_projection():
    model = parse(
        "g (float[N, 8] x) => (float[N, 4100] y) { y = MatMul(x, w) }", w=normal(8, 4100, scale=0.3)
    )
    ours = regrad.TrainingSession(model, regrad.CrossEntropy("y"), regrad.SGD(1), device="cuda")
    with forcing(["blocks"]):
        oracle = regrad.TrainingSession(model, regrad.CrossEntropy("y"), regrad.SGD(1))
    feed = {"x": normal(12, 8), "target": np.where(np.arange(12) % 3, np.arange(12) * 300, -100)}
    assert_all_close(ours.step(feed), oracle.step(feed))
    assert_all_close(ours.weights(), oracle.weights())
    assert "FuseLossWithProjection" in oracle.report().patterns


CELL = "p = MatMul(h, w) s = Add(p, row) next = Tanh(s) out = Mul(next, next)"
LOOPS = {
    "Scan": f"""last, all = Scan<num_scan_inputs=1, body=cell (REAL[2, 4] h, REAL[2, 4] row)
        => (REAL[2, 4] next, REAL[2, 4] out) {{ {CELL} }}>(start, x)""",
    "Loop": f"""sizes = Shape(x) trips = Gather(sizes, zero)
        last, all = Loop<body=cell (int64 i, bool go, REAL[2, 4] h)
        => (bool more, REAL[2, 4] next, REAL[2, 4] out) {{
            more = Identity(go) row = Gather(x, i) {CELL} }}>(trips, yes, start)""",
    "Loop that stops itself": f"""sizes = Shape(x) trips = Gather(sizes, zero)
        last, all = Loop<body=cell (int64 i, bool go, REAL[2, 4] h)
        => (bool more, REAL[2, 4] next, REAL[2, 4] out) {{
            row = Gather(x, i) top = ReduceMax<keepdims=0>(row) more = Less(top, limit)
            {CELL} }}>(trips, yes, start)""",
}


def looping(form, dtype):
    text = f"""g (REAL[T, 2, 4] x, REAL[2, 4] start) => (REAL[2, 4] y) {{
        {LOOPS[form]} total = ReduceSum<keepdims=0>(all, first) y = Add(last, total) }}"""
    text = text.replace("REAL", "double" if dtype == np.float64 else "float")
    w = dtype(normal(4, 4, scale=0.4))
    return parse(text, w=w, zero=0, first=[0], yes=True, limit=dtype(9))


def feed_of(trips, dtype):
    x = dtype(normal(trips, 2, 4))
    x[-2, 0, 0] = 10  # which stops the last form one trip early
    return {"x": x, "start": dtype(normal(2, 4))}


@pytest.mark.parametrize("form", LOOPS)
def test_loops_and_their_gradients(form):
    model = looping(form, np.float32)
    derived = regrad.vjp(model, ["y"], ["x", "start", "w"])
    ours, oracle = (regrad.InferenceSession(derived, device=d) for d in ("cuda", "reference"))
    for trips in (3, 70, 70, 9):
        feed = feed_of(trips, np.float32)
        results = ours.run(feed | {"y.grad": normal(2, 4)})
        assert_all_close({"y": results["y"]}, run_onnxruntime(model, feed))
        assert_all_close(results, oracle.run(feed | {"y.grad": normal(2, 4)}))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_training_through_a_loop(dtype, tolerance):
    ours, oracle = (
        regrad.TrainingSession(looping("Scan", dtype), regrad.MSE("y"), device=device, train=["w"])
        for device in ("cuda", "reference")
    )
    feed = feed_of(40, dtype) | {"target": dtype(normal(2, 4, seed=1))}
    for _ in range(3):
        assert_all_close(ours.step(feed), oracle.step(feed), tolerance)
    assert_all_close(ours.weights(), oracle.weights(), tolerance)
    assert ours.weights()["w"].dtype == dtype
