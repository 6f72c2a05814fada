"""The sizes that growth.py grows. Each function makes a model and data, and returns the work."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

import regrad

Work = Callable[[], object]
Prepare = Callable[[int], Work]
Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Case:
    """`time` and `memory` are the powers of the size that they may grow with."""

    prepare: Prepare
    usual: int
    time: int
    memory: int


CASES: dict[str, Case] = {}


def grows(usual: int, time: int = 1, memory: int = 1) -> Callable[[Prepare], Prepare]:
    def register(prepare: Prepare) -> Prepare:
        CASES[prepare.__name__] = Case(prepare, usual, time, memory)
        return prepare

    return register


def normal(*shape: int, scale: float = 0.1) -> NDArray[np.float32]:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) * np.float32(scale)


def model_of(graph: str, /, **weights: NDArray[Any]) -> bytes:
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 23]> g ' + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    return bytes(model.SerializeToString())


def training(model: bytes, loss: regrad.Loss | str, feed: Arrays, **options: Any) -> Work:
    """Loading, planning and two steps."""

    def work() -> object:
        trainer = regrad.TrainingSession(model, loss, regrad.AdamW(), threads=1, **options)
        return [trainer.step(feed) for _ in range(2)]

    return work


def running(model: bytes | regrad.Model, feed: Arrays, **options: Any) -> Work:
    return lambda: regrad.InferenceSession(model, threads=1, **options).run(feed)


def labels(rows: int, classes: int) -> NDArray[np.int64]:
    return np.arange(rows) * 7919 % classes


def perceptron(features: int, hidden: int, classes: int) -> bytes:
    return model_of(
        f"""(float[N, {features}] x) => (float[N, {classes}] y) {{
        a = MatMul(x, u)  b = Gelu(a)  y = MatMul(b, v) }}""",
        u=normal(features, hidden),
        v=normal(hidden, classes),
    )


def classifying(rows: int, hidden: int, classes: int) -> Work:
    feed: Arrays = {"x": normal(rows, 256), "target": labels(rows, classes)}
    return training(perceptron(256, hidden, classes), regrad.CrossEntropy("y"), feed)


@grows(4096)
def batch(n: int) -> Work:
    return classifying(n, 512, 10)


@grows(4096)
def width(n: int) -> Work:
    return classifying(128, n, 10)


@grows(10_000)
def classes(n: int) -> Work:
    return classifying(128, 128, n)


@grows(30_000)
def vocabulary(n: int) -> Work:
    """An embedding that is tied to the head."""
    model = model_of(
        f"""(int64[N] ids) => (float[N, {n}] y) {{
        h = Gather(table, ids)  head = Transpose(table)  y = MatMul(h, head) }}""",
        table=normal(n, 64),
    )
    return training(
        model, regrad.CrossEntropy("y"), {"ids": labels(64, n), "target": labels(64, n)}
    )


def attention(is_causal: int) -> bytes:
    return model_of(
        f"""(float[1, 2, T, 16] x) => (float[1, 2, T, 16] y) {{
        q = MatMul(x, w)  y = Attention<is_causal={is_causal}>(q, x, x) }}""",
        w=normal(16, 16),
    )


@grows(1024, time=2)
def sequence_length(n: int) -> Work:
    return training(attention(0), "y", {"x": normal(1, 2, n, 16)})


@grows(1024, time=2)
def causal_length(n: int) -> Work:
    return training(attention(1), "y", {"x": normal(1, 2, n, 16)})


@grows(80, memory=0)
def distinct_lengths(n: int) -> Work:
    """Spread over one range, so that their mean stays."""
    session = regrad.InferenceSession(attention(1), threads=1)
    x = normal(1, 2, 1200, 16)
    lengths = np.linspace(1200, 400, n).astype(int)
    return lambda: all(session.run({"x": x[:, :, :length].copy()}) for length in lengths)


@grows(500)
def recurrent_length(n: int) -> Work:
    model = model_of(
        "(float[T, 8, 32] x) => (float[T, 1, 8, 64] y) { y = LSTM<hidden_size=64>(x, w, r) }",
        w=normal(1, 256, 32),
        r=normal(1, 256, 64),
    )
    return training(model, "y", {"x": normal(n, 8, 32)})


@grows(224 * 224)
def image_pixels(n: int) -> Work:
    model = model_of(
        """(float[1, 3, H, W] x) => (float[1, 32, 1, 1] y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, u)  b = Relu(a)  c = Conv<pads=[1, 1, 1, 1]>(b, v)
        d = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(c)  y = GlobalAveragePool(d) }""",
        u=normal(32, 3, 3, 3),
        v=normal(32, 32, 3, 3),
    )
    return training(model, "y", {"x": normal(1, 3, round(n**0.5), round(n**0.5))})


def residual(layers: int) -> bytes:
    layer = "h{i} = MatMul(a{i}, w{i})  t{i} = Tanh(h{i})  a{j} = Add(a{i}, t{i}) "
    body = "".join(layer.format(i=i, j=i + 1) for i in range(layers))
    weight = normal(8, 8, scale=0.001)
    return model_of(
        f"(float[N, 8] a0) => (float[N, 8] a{layers}) {{ {body} }}",
        **{f"w{i}": weight * np.float32(1 + i / layers) for i in range(layers)},
    )


ROWS: Arrays = {"a0": normal(256, 8)}


@grows(500)
def depth(n: int) -> Work:
    return training(residual(n), f"a{n}", ROWS)


@grows(500)
def depth_under_memory_limit(n: int) -> Work:
    """A layer holds two activations, and has room for half of one."""
    return training(residual(n), f"a{n}", ROWS, memory_limit=n * ROWS["a0"].nbytes // 2)


@grows(500)
def depth_of_saved_gradient(n: int) -> Work:
    model = residual(n)
    return lambda: regrad.grad(model, f"a{n}", ["a0"]).to_bytes()


@grows(500)
def depth_of_hessian_product(n: int) -> Work:
    model = residual(n)
    return lambda: running(regrad.hvp(model, f"a{n}", ["a0"]), ROWS | {"a0.tangent": ROWS["a0"]})()


@grows(1000)
def builder_nodes(n: int) -> Work:
    def work() -> object:
        b = regrad.Builder()
        x = b.input("x", "float32", ["N", 8])
        for i in range(n):
            b.output(f"y{i}", x := b.op.Tanh(x))
        return b.build()

    return work


@grows(500)
def anchors(n: int) -> Work:
    names = [f"t{i}" for i in range(n)]
    return training(residual(n), f"a{n}", ROWS, anchors=[*names, *map(regrad.Grad, names)])


def side_by_side(n: int, are_inputs: bool) -> bytes:
    """The sum of n terms, each with an input or a weight of its own."""
    inputs = "".join(f", float[N, 8] v{i}" for i in range(n * are_inputs))
    terms = "".join(f"p{i} = Mul(x, v{i})  s{i + 1} = Add(s{i}, p{i}) " for i in range(n))
    weights = {} if are_inputs else {f"v{i}": normal(8) + np.float32(i) for i in range(n)}
    graph = f"(float[N, 8] x{inputs}) => (float[N, 8] s{n}) {{ s0 = MatMul(x, w) {terms} }}"
    return model_of(graph, w=normal(8, 8), **weights)


@grows(500)
def weights(n: int) -> Work:
    return training(side_by_side(n, False), f"s{n}", {"x": normal(4, 8)}, clip_norm=1.0)


@grows(500)
def weights_in_checkpoint(n: int) -> Work:
    trainer = regrad.TrainingSession(side_by_side(n, False), f"s{n}", regrad.AdamW(), threads=1)
    trainer.step({"x": normal(4, 8)})

    def work() -> None:
        trainer.save_checkpoint("checkpoint")
        trainer.load_checkpoint("checkpoint")
        trainer.save("tuned.onnx")

    return work


def many_inputs(n: int) -> Arrays:
    return dict.fromkeys(["x", *(f"v{i}" for i in range(n))], normal(4, 8))


@grows(500)
def inputs(n: int) -> Work:
    return running(side_by_side(n, True), many_inputs(n))


@grows(300)
def inputs_of_saved_gradient(n: int) -> Work:
    model = side_by_side(n, True)
    return lambda: regrad.grad(model, f"s{n}", list(many_inputs(n))).to_bytes()


@grows(1000)
def loop_trips(n: int) -> Work:
    model = model_of(
        """(int64 trips, float[4, 8] x) => (float[4, 8] y) {
        y = Loop(trips, , x) <body = b (int64 i, bool on, float[4, 8] s)
          => (bool on2, float[4, 8] s2) {
          on2 = Identity(on)  h = MatMul(s, w)  s2 = Tanh(h) }> }""",
        w=normal(8, 8),
    )
    return training(model, "y", {"trips": np.array(n), "x": normal(4, 8)})


@grows(16 << 20, memory=0)
def bytes_of_reduce_max(n: int) -> Work:
    model = model_of("(uint8[N] x) => (uint8[1] y) { y = ReduceMax(x) }")
    return running(model, {"x": np.ones(n, np.uint8)})


@grows(300_000)
def elements_of_top_k(n: int) -> Work:
    model = model_of(
        "(float[N] x) => (float[K] y, int64[K] i) { y, i = TopK(x, k) }", k=np.array([n // 2])
    )
    return running(model, {"x": normal(n)})


def fitting(data: Any, features: int = 16, **options: Any) -> Work:
    model = perceptron(features, 16, 3)
    return lambda: regrad.TrainingSession(model, regrad.CrossEntropy("y"), threads=1).fit(
        data, progress=False, **options
    )


@grows(200_000)
def rows(n: int) -> Work:
    return fitting({"x": normal(n, 16), "target": labels(n, 3)})


@grows(2000)
def epochs(n: int) -> Work:
    return fitting({"x": normal(8, 16), "target": labels(8, 3)}, epochs=n)


def table(rows: int, columns: int) -> list[str]:
    names = [f"gene_{i}" for i in range(columns)]
    lines = "".join("0.5," * columns + f"{i % 3}\n" for i in range(rows))
    Path("table.csv").write_text(",".join(names) + ",label\n" + lines)
    return names


@grows(50_000)
def table_rows(n: int) -> Work:
    table(n, 16)
    return fitting("table.csv")


@grows(3000)
def table_columns(n: int) -> Work:
    table(100, n)
    return fitting("table.csv", n)


@grows(3000)
def chosen_columns(n: int) -> Work:
    names = table(100, n)
    return lambda: regrad.open_dataset("table.csv", columns=names)


@grows(5000)
def class_words(n: int) -> Work:
    Path("table.csv").write_text("a,label\n" + "".join(f"0.5,word {i % n}\n" for i in range(4 * n)))
    return lambda: regrad.open_dataset("table.csv")


@grows(2000)
def image_files(n: int) -> Work:
    for i in range(n):
        path = Path(f"photos/{i % 3}/{i}.ppm")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"P6 8 8 255\n" + bytes([i % 256]) * 192)
    model = model_of(
        "(float[N, 3, 8, 8] x) => (float[N, 3] y) { f = Flatten(x)  y = MatMul(f, w) }",
        w=normal(192, 3),
    )
    trainer = regrad.TrainingSession(model, regrad.CrossEntropy("y"), threads=1)
    return lambda: trainer.fit("photos", progress=False)
