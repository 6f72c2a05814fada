"""The types of the extension's sessions."""

from collections.abc import Callable

from ._arrays import Array, Arrays
from ._native import Model, TensorInfo
from ._native_derivatives import Patterns, Report

_Lent = dict[str, object]

class _Session:
    def run(self, feed: _Lent, /) -> Arrays: ...
    def get_inputs(self) -> list[TensorInfo]: ...
    def get_outputs(self) -> list[TensorInfo]: ...
    def report(self) -> Report: ...
    def take_warnings(self) -> list[str]: ...

class InferenceOptions:
    def __init__(
        self, threads: int | None, device: str, anchors: list[str], patterns: Patterns
    ) -> None: ...

class InferenceSession(_Session):
    def __init__(self, model: Model, options: InferenceOptions, /) -> None: ...
    def run_named(self, names: list[str], feed: _Lent, /) -> list[Array]: ...

class Loss:
    def __init__(self, tensor: str, /) -> None: ...
    def plus(self, other: Loss, /) -> Loss: ...
    def times(self, factor: float, /) -> Loss: ...

class CrossEntropyOptions:
    def __init__(
        self,
        target: str,
        axis: int | None,
        ignore_index: int,
        label_smoothing: float,
        reduction: str,
    ) -> None: ...

class MSEOptions:
    def __init__(self, target: str, reduction: str) -> None: ...

def CrossEntropy(logits: str, options: CrossEntropyOptions, /) -> Loss: ...
def MSE(prediction: str, options: MSEOptions, /) -> Loss: ...

class LearningRate:
    def __init__(self, rate: float | Callable[[int], float], /) -> None: ...

class SGD:
    def __init__(
        self,
        lr: LearningRate,
        momentum: float,
        dampening: float,
        weight_decay: float,
        nesterov: bool,
    ) -> None: ...

class AdamW:
    def __init__(
        self, lr: LearningRate, betas: list[float], eps: float, weight_decay: float
    ) -> None: ...

class Progress:
    epoch: int
    epochs: int
    batch: int
    batches: int
    rows: int
    seconds: float
    loss: float
    metrics: dict[str, float] | None

def progress_line(progress: Progress, columns: int, /) -> str: ...
def Grad(tensor: str, /) -> str: ...

class TrainingOptions:
    def __init__(
        self,
        loss: Loss,
        optimizer: SGD | AdamW,
        train: list[str] | None,
        freeze: list[str],
        seed: int,
        threads: int | None,
        device: str,
        anchors: list[str],
        patterns: Patterns,
    ) -> None: ...

class TrainingSession(_Session):
    def __init__(self, model: Model, options: TrainingOptions, /) -> None: ...
    def step(self, feed: _Lent, /) -> Arrays: ...
    def gradients(self, feed: _Lent, /) -> Arrays: ...
    def fit(
        self,
        data: _Lent,
        epochs: int,
        batch_size: int,
        validation: _Lent | None,
        shuffle: bool,
        callback: Callable[[Progress], bool],
    ) -> list[dict[str, float]]: ...
    def evaluate(self, data: _Lent, batch_size: int | None) -> dict[str, float]: ...
    def weights(self) -> Arrays: ...
    def set_weights(self, weights: _Lent, /) -> None: ...
    def lr(self) -> float: ...
    def set_lr(self, rate: LearningRate, /) -> None: ...
    def model(self) -> Model: ...
    def save(self, path: str, /) -> None: ...
