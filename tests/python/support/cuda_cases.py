"""Models that reach the GPU's kernels, each with a feed."""

import os

import numpy as np
from onnx import helper

import regrad
from support.graphs import assert_close, normal, parse
from support.number_types import HALVES, NARROW, every_value
from support.op_case import case, fed, real
from support.op_tables import CASES

# Compiling for the double is slow, so the default tests take a sample of the op table.
IS_WHOLE = os.environ.get("REGRAD_TEST_SWEEP") == "1"
TABLE = CASES if IS_WHOLE else CASES[::12]

RANDOM = np.random.default_rng(0)
TIES = np.where(RANDOM.random((3, 700)) < 0.002, np.nan, RANDOM.integers(0, 9, (3, 700)))
SIGNED = np.array([-(2**63), -7, -1, 0, 3, 2**63 - 1])
REALS = np.array([np.nan, -np.inf, -1e30, -2.5, -0.0, 0.5, 1.5, 300.7, 3e9, 1e19, np.inf])


def recurrent(op, times, rows, hidden, **attributes):
    width, ways = hidden * (4 if op == "LSTM" else 3), 2 if "direction" in attributes else 1
    small = {"low": -(hidden**-0.5), "high": hidden**-0.5}
    weights = real(ways, width, 3), real(ways, width, hidden, **small), real(ways, 2 * width)
    states = [real(ways, rows, hidden)] * (2 if op == "LSTM" else 1)
    return case(op, real(times, rows, 3), *weights, None, *states, hidden_size=hidden, **attributes)


def batch_norm(*shape, low=-2.0):
    image, each = real(*shape, low=low, high=low + 4), real(shape[1], low=0.5)
    return case("BatchNormalization", image, *[each] * 4, outputs=3, training_mode=1)


# The table's tensors are tiny. These fill several blocks, and reach packs, teams and split sums.
LARGE = [
    case("Add", real(3, 40, 64), real(40, 1)),
    case("Mul", real(5, 33, 36), real(36)),
    case("Transpose", real(8, 36, 20), perm=[0, 2, 1]),
    case("Slice", real(70, 132), [69, 4], [0, 128], [0, 1], [-1, 1]),
    case("Slice", real(70, 132), [1], [129], [1]),
    case("ReduceSum", real(70_000)),
    case("ReduceSum", real(900, 5), [0]),
    case("ReduceSum", real(7, 30, 11, 9), [1, 3]),
    case("ReduceSum", real(0, 5), [0]),
    case("ReduceMax", real(3, 9000), [1]),
    case("ReduceMin", fed(RANDOM.integers(-99, 99, (5000, 3)), np.int8), [0]),
    case("ReduceProd", real(600, 2, low=0.9, high=1.1), [0]),
    *(case("ArgMax", fed(TIES), axis=1, select_last_index=last) for last in (0, 1)),
    case("ArgMin", fed(TIES.T.copy()), axis=0),
    case("TopK", fed(TIES), [700], outputs=2),
    case("TopK", fed(TIES.T.copy()), [333], outputs=2, axis=0, largest=0),
    case("CumSum", real(3, 700), 1, exclusive=1, reverse=1),
    case("CumSum", real(300, 5), 0),
    case("Gather", real(50, 40), fed(RANDOM.integers(-50, 50, 300))),
    case("GatherElements", real(4, 9, 70), fed(RANDOM.integers(0, 9, (4, 30, 70))), axis=1),
    case("ScatterElements", real(9, 3), fed(RANDOM.integers(0, 9, (99, 3))), real(99, 3)),
    case("Softmax", real(5, 3000)),
    case("LogSoftmax", real(300, 7)),
    case("SoftmaxCrossEntropyLoss", real(40, 130), fed(RANDOM.integers(0, 130, 40))),
    case("LayerNormalization", real(20, 100), real(100), real(100)),
    case("RMSNormalization", real(20, 100), real(100), opset=23),
    case("MatMul", real(3, 33, 18), real(18, 35)),
    case("MatMul", real(2, 1, 17, 20), real(3, 20, 5)),
    case("MatMul", real(4, 0), real(0, 3)),
    case("MatMul", *(fed(RANDOM.integers(-9, 9, (18, 18))) for _ in range(2))),
    case("Gemm", real(20, 19), real(18, 20), real(18), transA=1, transB=1),
    case("Conv", real(2, 6, 9, 8), real(18, 3, 3, 2), real(18), group=2, strides=[2, 1]),
    case("Conv", real(1, 2, 8, 8), real(3, 2, 3, 3), auto_pad="SAME_UPPER", strides=[2, 2]),
    case("Conv", real(2, 3, 20), real(4, 3, 3), dilations=[2], pads=[2, 2]),
    case("Conv", real(1, 2, 4, 5, 3), real(2, 1, 2, 3, 1), group=2, pads=[0, 1, 0] * 2),
    case("MaxPool", real(2, 5, 9, 9), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    case("AveragePool", real(2, 5, 9, 9), kernel_shape=[3, 2], strides=[2, 2], pads=[1] * 4),
    case("MaxPool", real(2, 8, 9, 7), kernel_shape=[3, 2], strides=[2, 3], pads=[1] * 4),
    case("AveragePool", real(1, 4, 11), kernel_shape=[3], strides=[3], dilations=[2], pads=[2, 1]),
    case("Conv", real(3, 8, 13, 70), real(8, 1, 3, 3), group=8, strides=[1, 2], pads=[1] * 4),
    case("Conv", real(2, 3, 90), real(3, 1, 5), group=3, strides=[3], dilations=[2], pads=[5, 2]),
    case("Conv", real(2, 8, 5, 6), real(5, 8, 1, 1)),
    case("Conv", real(2, 8, 7, 6), real(6, 8, 3, 2), strides=[2, 1], pads=[1, 0, 0, 1]),
    case("Conv", real(2, 17, 7, 9), real(16, 17, 3, 3), pads=[1, 0, 2, 3]),
    case("ReduceSum", real(1100, 8), [0]),
    case("ReduceMax", real(3, 700, 12), [1]),
    case("Concat", *(real(3, 1 + i % 3) for i in range(45)), axis=1),
    case("Gather", real(2, 3, 8), fed(RANDOM.integers(-3, 3, 70)), axis=1),
    case("LogSoftmax", fed([[-np.inf, 1, -3e38], [-np.inf] * 3, [np.inf, 0, 1]], np.float32)),
    batch_norm(9, 8, 12, 11),
    batch_norm(700, 3),
    recurrent("LSTM", 4, 3, 7, direction="bidirectional"),
    recurrent("LSTM", 3, 2, 128),
    recurrent("GRU", 3, 2, 141, linear_before_reset=1, direction="bidirectional"),
    case("RandomUniform", shape=[1031]),
    *(case(op, fed(SIGNED[:, None]), fed(SIGNED[SIGNED != 0])) for op in ("Div", "Mod", "Pow")),
]


def with_gradients(row, dtype=np.float32):
    """The row's model and feed, and its gradients among the results where it has any."""
    model, feed = row.model(dtype), row.feed(dtype)
    if not (row.smooth and row.real_inputs):
        return model, feed
    results = regrad.InferenceSession(model, device="reference").run(feed)
    of = [name for name, y in results.items() if "float" in y.dtype.name][:1]
    seeds = {f"{y}.grad": normal(*results[y].shape).astype(results[y].dtype) for y in of}
    return (regrad.vjp(model, of, row.real_inputs) if of else model), feed | seeds


def casts():
    """Every value of each small type to float32, and hard numbers to every type."""
    others = map(np.dtype, ["bool", "int8", "uint16", "int32", "int64", "uint64", "float32"])
    near = np.concatenate([REALS, np.arange(-520, 520) / 16, 2.0 ** np.arange(-135, 130)])
    near = np.concatenate([near, [1 + 2.0**-8 + 2.0**-40, 1 + 2.0**-11 + 2.0**-40, 65520, 464]])
    for dtype in [*NARROW, *HALVES, *others]:
        to = helper.np_dtype_to_tensor_dtype(dtype)
        yield case("Cast", fed(near), to=to, opset=28)
        if dtype in NARROW or dtype in HALVES:
            yield case("Cast", fed(every_value(dtype)), to=1, opset=28)


CASTS = list(casts())


# The nodes that make the masked scores `m` from the scores `s`, and whether they hide later keys.
HIDE = "m = Where(seen, s, never)"
ADD = "added = Where(seen, zero, never) m = Add(s, added)"
ORDER = "i = Range(o, Q, one) j = Range(o, K, one) c = Unsqueeze(i, last) early = LessOrEqual(j, c)"
MASKS = {
    "none": ("m = Identity(s)", False),
    "any": ("m = Add(s, mask)", False),
    "padding": (f"seen = Identity(real) {ADD}", False),
    "positions": (f"{ORDER} seen = Identity(early) {HIDE}", True),
    "triangle": (f"seen = Trilu<upper=0>(ones) {ADD}", True),
    "finite": (f"seen = Trilu<upper=0>(ones) {ADD.replace('never', 'low')}", True),
    "padded causal": (f"{ORDER} seen = And(early, real) {ADD}", True),
    "one key ahead": (f"seen = Trilu<upper=0>(ones, one) {HIDE}", False),
    "causal or real": (f"{ORDER} seen = Or(early, real) {ADD}", False),
    "faint": (f"seen = Trilu<upper=0>(ones) {ADD.replace('never', 'faint')}", False),
}


def attention(mask, dtype, queries=128, keys=128, width=16, dropout=None, mask_shape=(2, 1)):
    """With its gradients, and a feed. `dropout` is a ratio, or "fed"."""
    shapes = {"q": (2, 2, queries, width), "k": (2, 2, keys, width), "v": (2, 2, keys, 8)}
    feed = {name: normal(*shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}
    nodes = f"""t = Transpose<perm=[0, 1, 3, 2]>(k) a = MatMul(q, t) s = Mul(a, scale)
        {MASKS[mask][0]} w = Softmax(m) bad = IsNaN(w) p = Where(bad, zero, w)
        d = {"Dropout(p, ratio, yes)" if dropout else "Identity(p)"} y = MatMul(d, v)"""
    if mask == "any":
        noise = normal(*mask_shape, queries, keys)
        feed["mask"] = np.where(noise < -0.5, -np.inf, noise)
        feed["mask"][..., 1, :] = -np.inf  # a query that sees no key
    feed = {name: x.astype(dtype) for name, x in feed.items()}
    if "real" in nodes:  # padded on the left, so that causal queries there see no key
        feed["real"] = np.arange(keys) >= np.reshape([0, 9], (2, 1, 1, 1))
    constants = {"scale": 0.25, "zero": 0, "never": -np.inf, "low": -3e4, "faint": -2}
    constants = {name: np.array(number, dtype) for name, number in constants.items()}
    constants |= {"o": 0, "one": 1, "Q": queries, "K": keys, "last": [1], "yes": True}
    constants["ones"] = np.ones((queries, keys), bool)
    (feed if dropout == "fed" else constants)["ratio"] = np.array(
        0.3 if dropout == "fed" else dropout or 0, np.float32
    )
    types = {name: "float" if x.dtype == np.float32 else x.dtype.name for name, x in feed.items()}
    inputs = ", ".join(f"{types[n]}{list(x.shape) or ''} {n}" for n, x in feed.items())
    model = parse(f"g ({inputs}) => ({types['q']}[] y) {{ {nodes} }}", **constants)
    feed["y.grad"] = normal(2, 2, queries, 8).astype(dtype)
    return regrad.vjp(model, ["y"], list(shapes)), feed


def transformer(device, layers=2, length=64, **options):
    """In bfloat16, GPT-2 as PyTorch's exporter writes it, and a feed."""
    nodes, weights = "x0 = Gather(table, x)", {"table": normal(40, 16)}
    for i in range(layers):
        nodes += """
            n@ = LayerNormalization(x@, gain@, shift@) p@ = MatMul(n@, in@) all@ = Add(p@, bias@)
            q@, k@, v@ = Split<axis=2>(all@, thirds)
            qh@ = Reshape(q@, heads) kh@ = Reshape(k@, heads) vh@ = Reshape(v@, heads)
            qt@ = Transpose<perm=[0, 2, 1, 3]>(qh@) kt@ = Transpose<perm=[0, 2, 3, 1]>(kh@)
            vt@ = Transpose<perm=[0, 2, 1, 3]>(vh@) qs@ = Mul(qt@, root) ks@ = Mul(kt@, root)
            s@ = MatMul(qs@, ks@) m@ = Add(s@, mask) w@ = Softmax(m@) a@ = MatMul(w@, vt@)
            t@ = Transpose<perm=[0, 2, 1, 3]>(a@) j@ = Reshape(t@, joined) o@ = MatMul(j@, out@)
            """.replace("@", str(i))
        nodes += f"x{i + 1} = Add(x{i}, o{i})"
        shapes = {"gain": (16,), "shift": (16,), "in": (16, 48), "bias": (48,), "out": (16, 16)}
        for seed, (name, shape) in enumerate(shapes.items(), 5 * i):
            weights[f"{name}{i}"] = normal(*shape, seed=seed, scale=0.3) + (name == "gain")
    model = parse(
        f"g (int64[2, {length}] x) => (float[2, {length}, 16] y) {{ {nodes} y = Tanh(x{layers}) }}",
        thirds=[16] * 3,
        heads=[2, length, 2, 8],
        joined=[2, length, 16],
        root=np.float32(8**-0.25),
        mask=np.triu(np.full((length, length), np.finfo(np.float32).min), 1),
        **weights,
    )
    options |= {"device": device, "precision": "bfloat16", "train": list(weights), "threads": 1}
    trainer = regrad.TrainingSession(model, regrad.CrossEntropy("y"), regrad.Adam(0.01), **options)
    tokens = np.arange(2 * length).reshape(2, length)
    return trainer, {"x": tokens * 7 % 40, "target": tokens % 16}


def assert_same_gradients(ours, oracle, feed, tolerance=1e-2):
    expected = oracle.gradients(feed)
    for _ in range(2):
        for name, gradient in ours.gradients(feed).items():
            scale = np.abs(expected[name]).max()
            assert_close(gradient / scale, expected[name] / scale, tolerance)


def language_model(device):
    """In bfloat16, with a tied embedding whose sizes are no multiples of 8."""
    model = parse(
        """g (int64[2, 40] x) => (float[2, 40, 77] y) {
            e = Gather(table, x) h = MatMul(e, w) t = Transpose(table) y = MatMul(h, t)
        }""",
        table=normal(77, 67, scale=0.3),
        w=normal(67, 67, scale=0.2),
    )
    loss = regrad.CrossEntropy("y")
    trainer = regrad.TrainingSession(model, loss, device=device, precision="bfloat16")
    return trainer, dict(zip(["x", "target"], np.arange(160).reshape(2, 2, 40) % 77, strict=True))


def split_projection(device):
    """In bfloat16, the first half of a GPT-2 block as exporters write it, and a feed."""
    model = parse(
        """g (float[2, 5, 8] x) => (float[2, 5, 8] y) {
            rows = Reshape(x, flat) p = Gemm(rows, w, b) all = Reshape(p, deep)
            q, k, v = Split<axis=2>(all, thirds) t = Transpose<perm=[0, 2, 1]>(k)
            s = MatMul(q, t) a = Softmax(s) h = MatMul(a, v) y = MatMul(h, out)
        }""",
        flat=[10, 8],
        deep=[2, 5, 24],
        thirds=[8, 8, 8],
        w=normal(8, 24, scale=0.3),
        b=normal(24, scale=0.3),
        out=normal(8, 8),
    )
    trainer = regrad.TrainingSession(model, regrad.MSE("y"), device=device, precision="bfloat16")
    return trainer, {"x": normal(2, 5, 8), "target": normal(2, 5, 8, seed=1)}


def network():
    """A convolution, batch statistics, pooling, dropout, a residual layer and a layer norm."""
    return parse(
        """g (float[N, 2, 6, 6] x) => (float[N, 3] y) {
            c = Conv<pads=[1, 1, 1, 1]>(x, filter)
            n, m, v = BatchNormalization<training_mode=1>(c, scale, shift, mean, variance)
            r = Relu(n) p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(r) f = Flatten(p)
            d = Dropout(f, ratio, training)
            h = Gemm<transB=1>(d, w, b) s = Add(h, f) l = LayerNormalization(s, gain)
            y = MatMul(l, head)
        }""",
        filter=normal(4, 2, 3, 3, scale=0.3),
        scale=np.ones(4, np.float32),
        shift=normal(4),
        mean=np.zeros(4, np.float32),
        variance=np.ones(4, np.float32),
        ratio=np.float32(0.2),
        training=np.array(True),
        w=normal(36, 36, scale=0.2),
        b=normal(36),
        gain=1 + normal(36, scale=0.1),
        head=normal(36, 3, scale=0.2),
    )


def batch(rows=5, seed=0):
    return {"x": normal(rows, 2, 6, 6, seed=seed), "target": (np.arange(rows) + seed) % 3}


def trainer_on(device, optimizer=None, **options):
    optimizer = optimizer or regrad.AdamW(lr=0.01, eps=1e-3)
    return regrad.TrainingSession(
        network(), regrad.CrossEntropy("y"), optimizer, device=device, threads=1, **options
    )
