"""A small network on a curve, for L-BFGS."""

import numpy as np

import regrad
from support.graphs import normal, parse

WEIGHTS = {"w": normal(1, 6), "b": normal(6), "v": normal(6, 1, scale=0.3)}
X = np.linspace(-2, 2, 40)[:, None]


def curve(dtype=np.float64):
    """The model, and its one batch."""
    name = "double" if dtype == np.float64 else "float"
    text = f"""g ({name}[N, 1] x) => ({name}[N, 1] y) {{
        h = Gemm(x, w, b) \n t = Tanh(h) \n y = MatMul(t, v) }}"""
    model = parse(text, **{key: value.astype(dtype) for key, value in WEIGHTS.items()})
    return model, {"x": X.astype(dtype), "target": np.sin(2 * X).astype(dtype)}


def curve_trainer(optimizer, dtype=np.float64, **options):
    return regrad.TrainingSession(curve(dtype)[0], regrad.MSE("y"), optimizer, threads=1, **options)
