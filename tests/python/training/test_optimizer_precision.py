"""Optimizer state in bfloat16 and in 8 bits: its rounding, its training and its checkpoints."""

import json
import multiprocessing
import os
import struct
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support import embeddings
from support.graphs import assert_all_close, normal, parse
from support.paths import TESTS
from support.sessions import each_device

each_precision = pytest.mark.parametrize("precision", ["bfloat16", "int8"])
SPACING = {"bfloat16": 2.0**-7, "int8": 2.0**-3}  # of the numbers from 1 to 2
OPTIMIZERS = [
    regrad.AdamW(0.01),
    regrad.Adam(0.01, amsgrad=True, weight_decay=1e-4),
    regrad.SGD(0.05, momentum=0.9),
    regrad.Adamax(0.01),
    regrad.Adagrad(0.05),
    regrad.Adadelta(),
    regrad.RMSprop(0.001, momentum=0.5),
    regrad.LAMB(0.01),
    regrad.Muon(0.01),
]
each_optimizer = pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda o: type(o).__name__)


def holder(count, optimizer, precision, dtype=np.float32, **options):
    """A session of one vector, for `apply_gradients`."""
    kind = "float" if dtype == np.float32 else "double"
    graph = f"g ({kind}[{count}] x) => ({kind}[{count}] y) {{ y = Mul(x, w) }}"
    model = parse(graph, w=np.zeros(count, dtype))
    return regrad.TrainingSession(
        model, "y", optimizer, train="w", optimizer_precision=precision, **options
    )


def stored(trainer, folder):
    """The slots in its checkpoint, in their own types."""
    trainer.save_checkpoint(folder / "slots")
    data = (folder / "slots").read_bytes()
    start = 8 + struct.unpack("<Q", data[:8])[0]
    types = {"BF16": ml_dtypes.bfloat16, "F32": np.float32, "F64": np.float64}
    return {
        name: np.frombuffer(data[start:][slice(*entry["data_offsets"])], types[entry["dtype"]])
        for name, entry in json.loads(data[8:start]).items()
        if name.endswith(":w") and name != "weight:w"
    }


def slots(trainer, folder):
    return {name: array.astype("d") for name, array in stored(trainer, folder).items()}


def forgetful(count, precision, **options):
    """Its slots are the last gradient and its square, rounded."""
    return holder(count, regrad.Adam(0, betas=(0, 0)), precision, **options)


@each_device
@each_precision
def test_each_element_rounds_to_a_neighbour_without_bias(device, precision, tmp_path):
    g = (np.linspace(1, 7.9, 100) * (-1) ** np.arange(100)).astype("f")
    trainer, draws = forgetful(100, precision, device=device), []
    for _ in range(200):
        trainer.apply_gradients({"w": g})
        draws.append(slots(trainer, tmp_path))
    for name, exact in [("exp_avg:w", g), ("exp_avg_sq:w", g * g)]:
        unit = SPACING[precision] * 2 ** np.floor(np.log2(np.abs(exact)))
        errors = np.array([(draw[name] - exact) / unit for draw in draws])
        assert np.abs(errors).max() < 1
        # An error's deviation is at most 1/2. Rounding to nearest leaves means of up to 1/2.
        assert np.abs(errors.mean(0)).max() < 4.5 * 0.5 / np.sqrt(200)
        assert abs((errors * np.sign(exact)).mean()) < 4 * 0.5 / np.sqrt(errors.size)


@each_precision
@pytest.mark.parametrize("optimizer", [regrad.Adam(0), regrad.RMSprop(0, alpha=0.999)])
def test_an_average_decays_by_steps_far_below_the_spacing(precision, optimizer, tmp_path):
    trainer = holder(20_000, optimizer, precision)
    for step in range(700):
        trainer.apply_gradients({"w": np.full(20_000, 30 * (step == 0), "f")})
    squares = [v for name, v in slots(trainer, tmp_path).items() if name != "exp_avg:w"]
    assert_allclose(squares[0].mean(), 0.9 * 0.999**699, rtol=0.01)


def test_a_small_element_beside_a_large_one_keeps_its_mean_and_a_divisor(tmp_path):
    g = np.tile(np.array([1, 3e-6, -3e-5, 1e-12, 0], "f"), 10_000)
    trainer = forgetful(len(g), "int8")
    trainer.apply_gradients({"w": g})
    state = slots(trainer, tmp_path)
    assert_allclose(state["exp_avg:w"].reshape(-1, 5).mean(0), g[:5], atol=2e-7)
    assert_array_equal(state["exp_avg_sq:w"] > 0, g != 0)


def wide_range(count, seed=0):
    """Blocks from 1e-45 to 1e17, in each of which the sizes differ by many powers of ten."""
    scales = np.repeat(np.linspace(-38, 13, -(-count // 64)), 64)[:count]
    return (normal(count, seed=seed) * 10 ** (scales + 1.5 * normal(count, seed=9))).astype("f")


@each_precision
@pytest.mark.parametrize("count", [1, 63, 130, 20_001])
@pytest.mark.parametrize(
    "optimizer",
    [
        regrad.Adam(0, betas=(0.5, 0)),
        regrad.SGD(0, momentum=0.5),
        regrad.Adamax(0, betas=(0.5, 0.5), eps=1e-30),
    ],
)
def test_kernels_round_as_the_definition_does(precision, count, optimizer, tmp_path):
    states = []
    for device in ["cpu", "reference"]:
        trainer = holder(count, optimizer, precision, device=device)
        for seed in range(2):
            trainer.apply_gradients({"w": wide_range(count, seed)})
        states.append(slots(trainer, tmp_path))
    assert_equal_slots(*states)


def assert_equal_slots(got, want):
    assert got.keys() == want.keys()
    for name in want:
        assert_array_equal(got[name], want[name], name)


def test_kernels_round_alike_with_the_portable_instruction_set():
    test = f"{__file__}::{test_kernels_round_as_the_definition_does.__name__}"
    call = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", test]
    subprocess.run(call, cwd=TESTS, env=os.environ | {"REGRAD_ISA": "portable"}, check=True)


def network(optimizer, precision, hidden=50, **options):
    model = parse(
        "g (float[N, 9] x) => (float[N, 3] y) { a = MatMul(x, u) h = Tanh(a) y = MatMul(h, v) }",
        u=normal(9, hidden, scale=0.3),
        v=normal(hidden, 3, scale=hidden**-0.5),
    )
    return regrad.TrainingSession(
        model, regrad.MSE("y"), optimizer, optimizer_precision=precision, **options
    )


def batch(seed, rows=32):
    x = normal(rows, 9, seed=seed)
    noise = normal(rows, 3, seed=seed + 10**6, scale=0.2)
    return {"x": x, "target": np.sin(x[:, :3] + x[:, 3:6] / 2) + noise}


@each_optimizer
@each_precision
def test_training_reaches_the_loss_of_float32(optimizer, precision):
    full, compact = (network(optimizer, p, threads=1) for p in ["float32", precision])
    held_out = batch(5000, 2000)
    start = full.evaluate(held_out)["loss"]
    for seed in range(1000):
        feed = batch(seed)
        full.step(feed)
        compact.step(feed)
    want = full.evaluate(held_out)["loss"]
    assert want < start / 4
    assert compact.evaluate(held_out)["loss"] < 1.05 * want
    assert np.any(compact.weights()["u"] != full.weights()["u"])


@each_optimizer
@each_precision
def test_a_resumed_run_on_other_threads_has_the_same_bits(optimizer, precision, tmp_path):
    def new(threads):
        return network(optimizer, precision, hidden=3001, threads=threads, accumulate=2)

    one, resumed = new(1), new(2)
    for seed in range(8):
        one.step(batch(seed, 4))
        resumed.step(batch(seed, 4))
        if seed in (2, 5):
            resumed.save_checkpoint(tmp_path / "run")
            resumed = new(3)
            resumed.load_checkpoint(tmp_path / "run")
    assert_all_close(resumed.weights(), one.weights(), 0)


@pytest.mark.parametrize("saved", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("loaded", ["float32", "bfloat16", "int8"])
def test_a_checkpoint_loads_in_any_precision(saved, loaded, tmp_path):
    first, second = forgetful(20_001, saved), forgetful(20_001, loaded)
    first.apply_gradients({"w": wide_range(20_001)})
    first.save_checkpoint(tmp_path / "run")
    second.load_checkpoint(tmp_path / "run")
    kind = np.float32 if loaded == "float32" else ml_dtypes.bfloat16
    assert all(slot.dtype == kind for slot in stored(second, tmp_path).values())
    got, want = slots(second, tmp_path), slots(first, tmp_path)
    if SPACING.get(loaded, 0) <= SPACING.get(saved, 0):
        return assert_equal_slots(got, want)
    for name, exact in want.items():
        tops = np.repeat(np.maximum.reduceat(np.abs(exact), range(0, len(exact), 64)), 64)
        least = np.maximum(tops[: len(exact)] * 2.0**-16, 2.0**-126)
        assert np.all(abs(got[name] - exact) <= np.maximum(SPACING[loaded] * abs(exact), least))


def bytes_of_state_for_each_weight():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    count, kept, grown = 9 << 20, [], {}
    model = parse(f"g () => (float[{count}] y) {{ y = Neg(w) }}", w=np.zeros(count, "f"))
    model = regrad.load(model)
    for precision in ["float32", "bfloat16", "int8"]:
        before = resident()
        kept.append(regrad.TrainingSession(model, "y", train="w", optimizer_precision=precision))
        grown[precision] = (resident() - before) / count
    return grown


def test_the_state_takes_less_memory():
    # In a new process, where no memory that earlier tests freed can hide the slots.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        grown = pool.apply(bytes_of_state_for_each_weight)
    assert grown["bfloat16"] < grown["float32"] - 3.5
    assert grown["int8"] < grown["float32"] - 5.5


@each_precision
def test_an_update_of_adam_holds_no_float32_copy_of_the_state(precision):
    trainer = holder(100_000, regrad.Adam(), precision)
    trainer.apply_gradients({"w": normal(100_000)})
    assert trainer.report().arena_bytes < 10_000


@each_precision
@pytest.mark.parametrize("optimizer", embeddings.BY_ROWS[1:])
def test_tables_are_still_updated_by_rows(precision, optimizer):
    full, compact = (
        embeddings.trainer_of(optimizer, train="table", optimizer_precision=p)
        for p in ["float32", precision]
    )
    for seed, count in enumerate([6, embeddings.ROWS, 6, 6]):
        full.step(embeddings.lookups(count, seed))
        compact.step(embeddings.lookups(count, seed))
    assert "SumRowsLookedUp" in compact.report().patterns
    assert_all_close(compact.weights(), full.weights(), 0.001)


def test_a_float64_weight_keeps_its_state(tmp_path):
    trainer = holder(5, regrad.Adam(), "int8", np.float64)
    trainer.apply_gradients({"w": np.full(5, np.pi)})
    assert_allclose(stored(trainer, tmp_path)["exp_avg:w"], 0.1 * np.pi, rtol=1e-14)


@pytest.mark.parametrize(
    ("optimizer", "precision", "message"),
    [
        (regrad.Adam(), "float16", "must be 'float32', 'bfloat16' or 'int8', not 'float16'"),
        (regrad.RMSprop(centered=True), "int8", "centered RMSprop"),
    ],
)
def test_what_is_refused(optimizer, precision, message):
    with pytest.raises(regrad.Error, match=message):
        holder(5, optimizer, precision)
