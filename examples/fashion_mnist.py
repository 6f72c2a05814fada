"""Trains a convolutional ONNX model on Fashion-MNIST, and checks the result in ONNX Runtime."""

import argparse
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import regrad

DEBIAN_DATA = Path("/usr/share/datasets/fashion-mnist")
BATCH_SIZE = 128
PEAK_RATE = 4e-3
REQUIRED_ACCURACY = 0.90
# Rounding differs between runtimes, and may flip an image whose two best classes nearly tie.
ACCURACY_TOLERANCE = 0.0005

Rows = dict[str, NDArray[Any]]


class Network:
    """Writes a chain of layers as ONNX nodes, with random weights."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.last = "image"

    def tensor(self, name: str, values: NDArray[Any]) -> str:
        self.initializers.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def weight(self, name: str, *shape: int) -> str:
        bound = 1 / math.sqrt(math.prod(shape[1:]))
        return self.tensor(name, self.random.uniform(-bound, bound, shape))

    def add(self, op: str, name: str, *operands: str, **attributes: Any) -> None:
        self.nodes.append(helper.make_node(op, [self.last, *operands], [name], name, **attributes))
        self.last = name

    def batch_norm(self, name: str, channels: int) -> None:
        starts = {"scale": 1.0, "bias": 0.0, "mean": 0.0, "variance": 1.0}
        operands = [self.tensor(f"{name}.{key}", np.full(channels, starts[key])) for key in starts]
        self.add("BatchNormalization", name, *operands, training_mode=1)
        self.nodes[-1].output.extend([f"{name}.next_mean", f"{name}.next_variance"])

    def block(self, name: str, inputs: int, outputs: int) -> None:
        kernel = self.weight(f"{name}.weight", outputs, inputs, 3, 3)
        self.add("Conv", f"{name}.conv", kernel, pads=[1, 1, 1, 1])
        self.batch_norm(f"{name}.norm", outputs)
        self.add("MaxPool", f"{name}.pool", kernel_shape=[2, 2], strides=[2, 2])
        self.add("Relu", f"{name}.relu")  # commutes with the pool, which leaves it less to do

    def dense(self, name: str, inputs: int, outputs: int) -> None:
        matrix = self.weight(f"{name}.weight", outputs, inputs)
        self.add("Gemm", name, matrix, self.tensor(f"{name}.bias", np.zeros(outputs)), transB=1)


def make_model(seed: int) -> onnx.ModelProto:
    net = Network(seed)
    net.block("block1", 1, 16)
    net.block("block2", 16, 32)
    net.add("Flatten", "features")
    net.dense("hidden", 32 * 7 * 7, 128)
    net.add("Relu", "hidden.relu")
    net.dense("logits", 128, 10)

    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["N", 1, 28, 28])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["N", 10])
    graph = helper.make_graph(net.nodes, "fashion_mnist", [image], [logits], net.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def read_split(folder: Path, split: str) -> Rows:
    images = regrad.read_array(folder / f"{split}-images-idx3-ubyte.gz")
    labels = regrad.read_array(folder / f"{split}-labels-idx1-ubyte.gz")
    return {"image": images[:, None] / np.float32(255), "target": labels.astype(np.int64)}


def triangle(steps: int) -> Callable[[int], float]:
    """A rate that rises over the first tenth of training, and then falls to zero."""
    rise = 0.1 * steps
    return lambda step: PEAK_RATE * min((step + 1) / rise, (steps - step) / (steps - rise))


def onnxruntime_accuracy(path: Path, rows: Rows) -> float:
    session = onnxruntime.InferenceSession(str(path))
    batches = np.array_split(rows["image"], 40)
    logits = np.concatenate([session.run(None, {"image": batch})[0] for batch in batches])
    return float(np.mean(logits.argmax(axis=1) == rows["target"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEBIAN_DATA, help="the four IDX files' folder")
    parser.add_argument("--output", type=Path, default=Path("fashion_mnist.onnx"))
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    train, test = read_split(args.data, "train"), read_split(args.data, "t10k")
    steps = args.epochs * math.ceil(len(train["target"]) / BATCH_SIZE)
    print(f"Training on {len(train['target'])} images of Fashion-MNIST", flush=True)

    began = time.perf_counter()
    trainer = regrad.TrainingSession(
        make_model(args.seed),
        loss=regrad.CrossEntropy("logits"),
        optimizer=regrad.AdamW(lr=triangle(steps), weight_decay=0.05),
        seed=args.seed,
    )
    trainer.fit(train, epochs=args.epochs, batch_size=BATCH_SIZE)
    trainer.save(args.output)
    print(f"Trained in {time.perf_counter() - began:.1f} s, and saved {args.output}")

    ours, theirs = trainer.evaluate(test)["accuracy"], onnxruntime_accuracy(args.output, test)
    print(f"Test accuracy in Regrad:       {ours:.2%}")
    print(f"Test accuracy in ONNX Runtime: {theirs:.2%}")
    if ours < REQUIRED_ACCURACY:
        sys.exit(f"The accuracy is under {REQUIRED_ACCURACY:.0%}.")
    if abs(ours - theirs) > ACCURACY_TOLERANCE:
        sys.exit("ONNX Runtime does not get the same accuracy from the saved file.")


if __name__ == "__main__":
    main()
