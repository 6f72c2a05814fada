"""The cases of the op tables that have gradients, and the check of those gradients once saved."""

import numpy as np

import regrad
from support.derivatives import saved
from support.graphs import assert_close
from support.op_case import Fed, onnx_runtime_session
from support.op_tables import CASES

SMOOTH = [row for row in CASES if row.smooth and row.real_inputs]
# ONNX Runtime has no GridSample along one axis.
SAVED = [row for row in SMOOTH if row.op != "GridSample" or len(row.reals[0].shape) > 3]


def has_fed_steps(row):
    steps = {"Slice": row.inputs[3:], "STFT": row.inputs[1:2]}.get(row.op, ())
    return any(isinstance(given, Fed) for given in steps)


def opset_for_runtime(row):
    """ONNX Runtime lags behind the newest opsets."""
    return 23 if row.opset > 23 else None


def assert_saved_gradients_match(row, model, feeds):
    forward = regrad.InferenceSession(model, threads=1)
    for of in [name for name, y in forward.run(row.feed()).items() if y.dtype.kind == "f"][:1]:
        derived = regrad.vjp(model, of, row.real_inputs)
        # ONNX's own inference of shapes is wrong for some of these ops.
        runtime = onnx_runtime_session(saved(derived, opset_for_runtime(row), full_check=False))
        session = regrad.InferenceSession(derived, threads=1)
        names = [f"{name}.grad" for name in row.real_inputs]
        for feed in feeds:
            y = forward.run(feed)[of]
            feed[f"{of}.grad"] = np.asarray(np.random.default_rng(5).normal(size=y.shape), y.dtype)
            for got, want in zip(runtime.run(names, feed), session.run(names, feed), strict=True):
                assert_close(got, want, 5e-5)
