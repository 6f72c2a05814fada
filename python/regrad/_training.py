"""Training a model."""

import sys
from collections.abc import Callable
from functools import cached_property

from . import _arguments, _arrays, _data, _losses, _native, _patterns
from ._arguments import Names, Path
from ._arrays import Arrays, Feed
from ._data import Data
from ._losses import Loss
from ._model import Model, Source, load
from ._native import Progress
from ._optimizers import AdamW, LearningRate, Optimizer, Rate
from ._patterns import Patterns
from ._progress import ProgressBar
from ._session import Session

__all__ = ["Grad", "Progress", "TrainingSession"]


def Grad(tensor: str) -> str:
    """The anchor, and the key in the results of `step`, of the loss's gradient for a tensor."""
    return _native.Grad(_arguments.text("tensor", tensor))


class TrainingSession(Session[_native.TrainingSession]):
    """Trains a model. Forward pass, backward pass and optimizer are compiled into one step.

    Args:
        model: A `Model`, or whatever `load` takes.
        loss: A loss such as `CrossEntropy("y")`, or the name of a tensor whose mean is the loss.
        optimizer: By default, `AdamW()`.
        train: Names or globs, of weights or of the nodes that use them. By default, all of
            `Model.weights()`.
        freeze: Likewise, to take out of `train`.
        seed: Of dropout masks and shuffling.
        threads: By default, the cores that the process may use.
        device: "cpu", or "reference" for plain loops with no fusion.
        anchors: Tensors of the model, or `Grad`s of them, for `step` to return beside the loss.
        patterns: The rewrites to apply; by default, the level "default".
    """

    def __init__(
        self,
        model: Source,
        loss: Loss | str,
        optimizer: Optimizer | None = None,
        *,
        train: Names | None = None,
        freeze: Names = (),
        seed: int = 0,
        threads: int | None = None,
        device: str = "cpu",
        anchors: Names = (),
        patterns: Patterns | None = None,
    ) -> None:
        optimizer = AdamW() if optimizer is None else optimizer
        if not isinstance(optimizer, Optimizer):
            _arguments.refuse("optimizer", "one such as regrad.AdamW(lr=1e-3)", optimizer)
        anchors = _arguments.names("anchors", anchors)
        self._rate = Rate(optimizer.lr)
        options = _native.TrainingOptions(
            loss=_losses.unwrap(loss),
            optimizer=optimizer._native(self._rate),
            train=None if train is None else _arguments.names("train", train),
            freeze=_arguments.names("freeze", freeze),
            seed=_arguments.integer("seed", seed, 0, 2**64 - 1),
            threads=_arguments.threads(threads),
            device=_arguments.text("device", device),
            anchors=anchors,
            patterns=_patterns.chosen(patterns),
        )
        self._source = load(model)._native
        super().__init__(_native.TrainingSession(self._source, options))
        self._step_results = ["loss", *anchors]

    def step(self, feed: Feed) -> Arrays:
        """Updates the weights once. Returns "loss", from before the update, and the anchors.

        A step that fails changes nothing.
        """
        results = self._native.step(_arrays.lend(feed))
        self._warn()
        return _arrays.in_order(results, self._step_results)

    def gradients(self, feed: Feed) -> Arrays:
        """The loss's gradient for each trained weight. Changes nothing."""
        results = self._native.gradients(_arrays.lend(feed))
        self._warn()
        return _arrays.in_order(results, self._weight_order)

    def run(self, feed: Feed) -> Arrays:
        """The model's outputs in inference mode, with the current weights."""
        results = self._native.run(_arrays.lend(feed))
        self._warn()
        return _arrays.in_order(results, self._outputs)

    def fit(
        self,
        data: Data,
        epochs: int = 1,
        batch_size: int = 32,
        validation: Data | None = None,
        shuffle: bool = True,
        *,
        progress: bool = True,
        callback: Callable[[Progress], bool | None] | None = None,
    ) -> list[dict[str, float]]:
        """Trains on `data`, and returns the metrics of each epoch.

        These are "loss", "accuracy" where the loss has class indices, and with `validation`,
        "val_loss" and "val_accuracy". Ctrl-C ends training within a step, and keeps the steps made.

        Args:
            data: A feed whose arrays hold all rows along their first axis, or an npz file of one.
            epochs: The passes over `data`.
            batch_size: The rows of a step. A short last batch is used.
            validation: Like `data`; evaluated after each epoch.
            shuffle: Whether each epoch takes the rows in a new order.
            progress: Whether to show a bar on standard error.
            callback: Called after each step and each epoch. Returning False ends training.
        """
        if callback is not None and not callable(callback):
            _arguments.refuse("callback", "a function", callback)
        bar = ProgressBar(sys.stderr) if progress and sys.stderr else None

        def goes_on(state: Progress) -> bool:
            if bar:
                bar.show(state)
            answer = callback(state) if callback else None
            return answer is None or bool(answer)

        try:
            history = self._native.fit(
                data=_data.lend_rows(data, "data"),
                epochs=_arguments.integer("epochs", epochs),
                batch_size=_arguments.integer("batch_size", batch_size),
                validation=None
                if validation is None
                else _data.lend_rows(validation, "validation"),
                shuffle=bool(shuffle),
                callback=goes_on,
            )
        finally:
            if bar:
                bar.close()
        self._warn()
        return history

    def evaluate(self, data: Data, batch_size: int | None = None) -> dict[str, float]:
        """The "loss" of `data` in inference mode, and its "accuracy" where there are classes."""
        if batch_size is not None:
            batch_size = _arguments.integer("batch_size", batch_size)
        metrics = self._native.evaluate(_data.lend_rows(data, "data"), batch_size)
        self._warn()
        return metrics

    def weights(self) -> Arrays:
        """Copies of the trained weights, in the file's order."""
        return _arrays.in_order(self._native.weights(), self._weight_order)

    def set_weights(self, weights: Feed) -> None:
        """Replaces some or all of the trained weights. A call that fails changes none."""
        self._native.set_weights(_arrays.lend(weights, "weights"))

    @property
    def lr(self) -> float:
        """The rate of the next step. Setting it, to a number or a schedule, compiles nothing."""
        return self._native.lr()

    @lr.setter
    def lr(self, lr: LearningRate) -> None:
        rate = Rate(lr)
        self._native.set_lr(rate.native)
        self._rate = rate

    def model(self) -> Model:
        """The model as it came, with the current weights, ready for inference."""
        return Model(self._native.model())

    def save(self, path: Path) -> None:
        """Writes `model()` as an ONNX file."""
        self._native.save(_arguments.path("path", path))

    @cached_property
    def _weight_order(self) -> list[str]:
        return [info.name for info in self._source.weight_info()]
