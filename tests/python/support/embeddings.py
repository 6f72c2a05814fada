"""A model that looks up one table twice, with its gradients and SparseAdam in NumPy."""

import numpy as np

import regrad
from support.graphs import normal, parse

ROWS = 60
TABLE, W = normal(ROWS, 5), normal(5, 3, seed=1)
BY_ROWS = [regrad.SGD(0.1), regrad.Adagrad(0.1), regrad.SparseAdam(0.1)]


def trainer_of(optimizer, dtype=np.float32, table=TABLE, threads=1, **options):
    kind = {"float32": "float", "float64": "double"}.get(np.dtype(dtype).name, np.dtype(dtype).name)
    model = parse(
        f"""g (int64[N] a, int32[N, 2] b, {kind}[N, 1] gate) => ({kind}[N, 3] y) {{
            first = Gather(table, a)
            same = Identity(table)
            pair = Gather<axis=-2>(same, b)
            second = ReduceMean<axes=[1], keepdims=0>(pair)
            both = Add(first, second)
            gated = Mul(both, gate)
            y = MatMul(gated, w)
        }}""",
        table=table.astype(dtype),
        w=W.astype(dtype),
    )
    return regrad.TrainingSession(model, regrad.MSE("y"), optimizer, threads=threads, **options)


def lookups(count, seed, dtype=np.float32, rows=ROWS):
    """Ids repeat, within a lookup and across the two, and some count from the end."""
    random = np.random.default_rng(seed)
    a, b = random.integers(-rows, rows, count), random.integers(-rows, rows, (count, 2), np.int32)
    a[-1], b[0, 0] = a[0], a[0] % rows - (rows if a[0] >= 0 else 0)
    target = normal(count, 3, seed=seed).astype(dtype)
    return {"a": a, "b": b, "gate": np.ones((count, 1), dtype), "target": target}


def lookup(ids):
    """Of these rows alone."""
    return lookups(len(ids), 0) | {"a": np.array(ids), "b": np.array([ids, ids], np.int32).T}


def gradients(table, w, feed):
    gated = (table[feed["a"]] + table[feed["b"]].mean(1)) * feed["gate"]
    slope = 2 * (gated @ w - feed["target"]) / feed["target"].size
    rows, g = slope @ w.T * feed["gate"], np.zeros_like(table)
    np.add.at(g, feed["a"], rows)
    np.add.at(g, feed["b"], rows[:, None] / 2)
    return g, gated.T @ slope


def sparse_adam(w, g, read, state, step, lr, betas=(0.9, 0.999), eps=1e-8):
    w, m, v = w.astype("d"), *(state.setdefault(name, np.zeros(w.shape)) for name in "mv")
    rows = np.unique(np.asarray(read) % len(w))
    m[rows] += (1 - betas[0]) * (g[rows] - m[rows])
    v[rows] += (1 - betas[1]) * (g[rows] ** 2 - v[rows])
    rate = lr * np.sqrt(1 - betas[1] ** (step + 1)) / (1 - betas[0] ** (step + 1))
    w[rows] -= rate * m[rows] / (np.sqrt(v[rows]) + eps)
    return w


def adam(w, g, state, step, lr, betas, eps):
    """It corrects the squares before it adds eps."""
    eps *= np.sqrt(1 - betas[1] ** (step + 1))
    return sparse_adam(w, g, range(len(w)), state, step, lr, betas, eps)
