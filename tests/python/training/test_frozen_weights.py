"""Frozen weights are held once, and a step keeps to the memory that there is."""

import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import regrad
from support.graphs import assert_all_close, normal, parse
from support.random_graphs.paths import forcing

pytestmark = pytest.mark.filterwarnings("ignore:REGRAD_FORCE_PATHS")

TYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("turned", [0, 1])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 700, 403), (13, 1031, 517), (40, 33, 3), (5, 1, 70)])
def test_a_16_bit_matrix_is_widened_as_it_is_packed(name, turned, m, k, n):
    dtype, shape = TYPES[name], (n, k) if turned else (k, n)
    random = np.random.default_rng(0)
    x, w = (random.integers(-3, 4, size).astype(dtype) for size in [(m, k), shape])
    exact = x.astype(np.float64) @ (w.T if turned else w).astype(np.float64)
    body = f"=> ({name}[{m}, {n}] y) {{ y = Gemm<transB={turned}>(x, w) }}"
    constant = parse(f"g ({name}[{m}, {k}] x) {body}", w=w)
    fed = parse(f"g ({name}[{m}, {k}] x, {name}{list(shape)} w) {body}")
    for model, feed in [(constant, {"x": x}), (fed, {"x": x, "w": w})]:
        y = regrad.InferenceSession(model, threads=2).run(feed)["y"]
        np.testing.assert_array_equal(y.astype(np.float32), exact.astype(dtype).astype(np.float32))


@pytest.mark.parametrize(
    ("name", "dtype", "size"),
    [("float", np.float32, 4096), ("float", np.float32, 70001), ("float16", np.float16, 70001)],
)
def test_a_table_that_is_tied_by_a_transpose_is_not_copied(name, dtype, size):
    w = np.random.default_rng(0).integers(-3, 4, (64, size)).astype(dtype)
    ids = np.array([[5, size - 1, -18]])
    graph = f"""g (int64[B, S] ids) => ({name}[B, S, {size}] y) {{
        table = Transpose(w) rows = Gather(table, ids) y = MatMul(rows, w) }}"""
    session = regrad.InferenceSession(parse(graph, w=w), threads=1)
    assert_all_close(session.run({"ids": ids}), {"y": w.T[ids].astype(np.float32) @ w}, 0)
    assert session.report().arena_bytes < w.nbytes / 4
    with pytest.raises(regrad.Error, match=f"index {size} is out of range"):
        session.run({"ids": np.array([[0, size]])})


def layers(count, width):
    weights = {f"w{i}": normal(width, width, seed=i, scale=width**-0.5) for i in range(count)}
    nodes = " ".join(f"p{i} = MatMul(h{i}, w{i}) h{i + 1} = Tanh(p{i})" for i in range(count))
    graph = f"""g (float[N, S, {width}] x) => (float[N, S, {width}] h{count}) {{
        h0 = Mul(x, gain) {nodes} }}"""
    return parse(graph, gain=np.ones(width, np.float32), **weights)


@pytest.mark.parametrize("paths", [["packing"], ["packing", "slabs"]], ids="+".join)
def test_weights_that_are_read_in_place_give_the_gradients_of_the_reference(paths):
    model, feed = layers(3, 24), {"x": normal(6, 5, 24)}
    with forcing(paths):
        trainer = regrad.TrainingSession(model, "h3", train=["gain"], threads=2)
    plain = regrad.TrainingSession(model, "h3", train=["gain"], device="reference")
    assert_all_close(trainer.gradients(feed), plain.gradients(feed), 1e-6)


PRELUDE = """
import json, re, resource, sys, warnings
import numpy as np
import regrad

def status(name):
    return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10

model = regrad.load(sys.argv[1])
"""


def in_new_process(path, code):
    command = [sys.executable, "-c", PRELUDE + code, str(path)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


needs_plain_allocator = pytest.mark.skipif(
    "libasan" in Path("/proc/self/maps").read_text(),
    reason="a sanitizer has memory of its own",
)
WEIGHT_BYTES = 24 * 4 << 20


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    path = tmp_path_factory.mktemp("mapped") / "model.onnx"
    onnx.save(layers(24, 1024), path, save_as_external_data=True)
    return path


@needs_plain_allocator
def test_a_mapped_weight_is_resident_once_or_not_at_all(mapped):
    def growth(session, call):
        code = f"""
before = status("VmRSS")
session = regrad.{session}
result = session.{call}({{"x": np.ones((1, 4, 1024), np.float32)}})
print(json.dumps([status("VmRSS") - before, [x.tolist() for x in result.values()]]))"""
        grown, results = in_new_process(mapped, code)
        return grown / WEIGHT_BYTES, results

    training = "TrainingSession(model, 'h24', train=['gain'], threads=1"
    held, gradients = growth(training + ")", "gradients")
    streamed, same = growth(training + ", memory_limit=1 << 24)", "gradients")
    assert growth("InferenceSession(model, threads=1)", "run")[0] < 1.4
    assert held < 1.4
    assert streamed < 0.4
    assert same == gradients


@needs_plain_allocator
def test_a_step_that_would_not_fit_recomputes_by_itself(tmp_path):
    onnx.save(layers(40, 16), tmp_path / "deep.onnx")
    code = """
feed = {"x": np.random.default_rng(0).standard_normal((1, 1 << 16, 16), np.float32)}
def step():
    trainer = regrad.TrainingSession(model, "h40", train=["gain"], threads=1)
    with warnings.catch_warnings(record=True) as said:
        gradient = trainer.gradients(feed)["gain"].tolist()
    return trainer.report().arena_bytes, gradient, [str(warning.message) for warning in said]
free = step()
resource.setrlimit(resource.RLIMIT_DATA, (status("VmData") + free[0] // 2, -1))
print(json.dumps([free, step()]))"""
    (whole, gradient, silence), (part, same, said) = in_new_process(tmp_path / "deep.onnx", code)
    assert part < whole / 2
    assert same == gradient
    assert not silence
    assert "computed twice" in said[0]
