"""Saved gradients of every op at several sizes, and gradients of ONNX's backend suite."""

import contextlib
import re

import numpy as np
import onnx
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

import regrad
from support import backend_suite
from support.op_case import onnx_runtime_session
from support.op_gradients import (
    SAVED,
    assert_saved_gradients_match,
    has_fed_steps,
    opset_for_runtime,
)

pytestmark = pytest.mark.filterwarnings("ignore::regrad.Warning")

REFUSALS = (
    regrad.Error,
    runtime.Fail,
    runtime.InvalidArgument,
    runtime.InvalidGraph,
    runtime.NotImplemented,
    runtime.RuntimeException,
)
# Their lowerings repeat a step for each position along some axis, or need its size in an attribute.
NEED_SIZES = {
    "CausalConvWithState",
    "LinearAttention",
    "CumProd",
    "LogCumSumExp",
    "DFT",
    "STFT",
    "Det",
    "ai.graphcore.Ctc",
    "com.microsoft.CausalConvWithState",
    "com.microsoft.GatedDeltaNet",
    "com.microsoft.Inverse",
    "com.microsoft.LinearAttention",
    "com.microsoft.QMoE",
}


def needs_a_feed(row):
    if row.op == "Squeeze":
        return len(row.inputs) == 1 and "axes" not in row.attributes
    if row.op == "com.microsoft.RotaryEmbedding":
        return len(row.reals[0].shape) == 3 and "num_heads" not in row.attributes
    if row.op == "com.microsoft.MRotaryEmbedding":
        return "rotary_embedding_dim" not in row.attributes
    return has_fed_steps(row) or row.op in NEED_SIZES or (row.op, row.opset) == ("Scan", 8)


def feeds_of_several_sizes(row, model, folder):
    """The case's feed, and that with one size changed throughout, where the op itself takes it."""
    sessions = [regrad.InferenceSession(model, threads=1)]
    with contextlib.suppress(*REFUSALS):
        regrad.load(model).save(folder / "forward.onnx", opset_for_runtime(row))
        sessions.append(onnx_runtime_session(onnx.load(folder / "forward.onnx")))
    sizes = {size for given in row.reals for size in given.shape}
    if row.op in ("RNN", "GRU", "LSTM"):  # their attributes fix the sizes of the gates
        sizes = set(row.reals[0].shape)
    for old, new in [(0, 0), *((size, new) for size in sizes for new in (1, size + 2))]:
        feed = row.feed()
        for name, given in zip(row.real_inputs, row.reals, strict=True):
            shape = [new if size == old else size for size in given.shape]
            values = np.random.default_rng(4).uniform(given.low, given.high, shape)
            feed[name] = np.asarray(values, np.float32) if old != new else feed[name]
        with contextlib.suppress(*REFUSALS):
            if len({session.run(None, feed)[0].shape for session in sessions}) == 1:
                yield feed


@pytest.mark.parametrize("row", SAVED, ids=str)
def test_saved_gradients_keep_dynamic_axes(row, tmp_path):
    model = row.model(dynamic=row.real_inputs)
    if needs_a_feed(row):
        with pytest.raises(regrad.Error, match="only from a feed"):
            assert_saved_gradients_match(row, model, [])
    else:
        assert_saved_gradients_match(row, model, list(feeds_of_several_sizes(row, model, tmp_path)))


# Inputs that say how an op works, and by convention get no gradient.
SETTINGS = {"scales", "roi", "depth", "limit", "r", "ratio"}
# Quantisation passes gradients straight through its steps.
NO_SLOPE = r"quantizelinear|qlinear"
# These take the softmax of a row of -inf, and then select around it. As in PyTorch, that gives NaN.
NAN_GRADIENT = (
    r"attention_.*(nan_robustness|structural_empty|fullymasked.*|mode3_softmax_precision"
    r"|gqa_rank4_mask)_expanded"
)


def floating_feed(case):
    """The case's model and feed, if it has floating inputs and results and all are finite."""
    model, [(inputs, outputs), *_] = backend_suite.contents(case)
    arrays = [np.asarray(x) for x in (*inputs, *outputs) if isinstance(x, np.ndarray | np.generic)]
    floats = [x for x in arrays if x.dtype.kind == "f"]
    if len(arrays) < len(inputs) + len(outputs) or not all(np.isfinite(x).all() for x in floats):
        return None
    feed = dict(zip((info.name for info in model.graph.input), arrays[: len(inputs)], strict=False))
    wrt = [name for name, x in feed.items() if x.dtype.kind == "f" and name not in SETTINGS]
    return (
        (model, feed, wrt)
        if wrt and any(y.dtype.kind == "f" for y in arrays[len(inputs) :])
        else None
    )


FLOATING = {
    case.name: found
    for case in backend_suite.CASES
    if not backend_suite.is_failing(case)
    and not re.search(f"{NO_SLOPE}|{NAN_GRADIENT}", case.name)
    and (found := floating_feed(case))
}


@pytest.mark.parametrize("name", FLOATING)
def test_gradients_of_the_backend_suite(name):
    model, feed, wrt = FLOATING[name]
    # The cases' round numbers sit on ties and kinks. Shrinking them leaves few domains.
    random = np.random.default_rng(0)
    for x in wrt:
        factor = random.uniform(0.93, 0.97, feed[x].shape) + (
            0.1 if re.search("acosh|range", name) else 0
        )
        moved = feed[x] * factor + random.uniform(0.01, 0.02, feed[x].shape)
        feed = feed | {x: np.asarray(moved, feed[x].dtype)}
    found = regrad.check_model(model, feed, wrt, threads=1)
    comparisons = [c for c in found if c.tensor.endswith(".grad")]
    assert "differences" in {c.against for c in comparisons}
    assert [c for c in comparisons if not c.passed] == []
