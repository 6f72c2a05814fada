"""Training a model."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from . import _arguments, _arrays, _batches, _losses, _native, _optimizers, _patterns
from ._arguments import Names, Path, integer
from ._arrays import Array, Arrays, Feed
from ._batches import Data
from ._losses import Loss
from ._model import Model, Source, TensorInfo, describe, load
from ._native import Progress
from ._optimizers import AdamW, Average, Optimizer, WeightGroup
from ._patterns import Patterns
from ._progress import ProgressBar
from ._schedules import LearningRate, Rate
from ._session import Session

__all__ = ["Grad", "LoRA", "Progress", "TrainingSession", "rank", "world_size"]

T = TypeVar("T")


def Grad(tensor: str) -> str:
    """The anchor, and the key in the results of `step`, of the loss's gradient for a tensor."""
    return _native.Grad(_arguments.text("tensor", tensor))


def rank() -> int:
    """This process's number among those that mpirun or srun has started; 0 without a launcher.

    Under a launcher, the first call starts MPI and waits for the other processes.
    """
    return _native.rank()


def world_size() -> int:
    """The count of the processes that mpirun or srun has started; 1 without a launcher."""
    return _native.world_size()


@dataclass(frozen=True)
class LoRA:
    """Low-rank adapters: a layer's weight W acts as W + (alpha / rank) B A, and A and B train.

    Args:
        targets: Names or globs, of weights or of the nodes that use them. By default, every
            MatMul, Gemm and MatMulNBits by a weight. A Conv is adapted only where it is named.
        dropout: The share of each adapter's input that a training step drops.
    """

    rank: int = 8
    alpha: float = 16.0
    targets: Names | None = None
    dropout: float = 0.0

    def _native(self) -> _native.LoRA:
        targets = _optional(_arguments.names, "targets", self.targets) or []
        alpha = _arguments.real("alpha", self.alpha)
        dropout = _arguments.real("dropout", self.dropout)
        return _native.LoRA(integer("rank", self.rank), alpha, targets, dropout)


def _optional(check: Callable[[str, object], T], argument: str, value: object) -> T | None:
    return None if value is None else check(argument, value)


def _instance(kind: type[T], argument: str, value: object) -> T:
    if not isinstance(value, kind):
        _arguments.refuse(argument, f"a regrad.{kind.__name__}", value)
    return value


def _modes(batch_norm: object) -> str | dict[str, str]:
    if isinstance(batch_norm, Mapping):
        text = _arguments.text
        return {text("a glob", glob): text("a mode", mode) for glob, mode in batch_norm.items()}
    return _arguments.text("batch_norm", batch_norm)


def _keep(keep: object) -> str | int:
    return keep if isinstance(keep, str) else integer("keep", keep)


class TrainingSession(Session[_native.TrainingSession]):
    """Trains a model. Forward pass, backward pass and optimizer are compiled into one step.

    Args:
        model: A `Model`, or whatever `load` takes.
        loss: A loss such as `CrossEntropy("y")`, or the name of a tensor whose mean is the loss.
            By default it is chosen from the first data.
        optimizer: By default, `AdamW()`.
        train: Names or globs, of weights or of the nodes that use them. By default, all of
            `Model.weights()`, or with `lora` nothing but the adapters.
        freeze: Likewise, to take out of `train`.
        lora: Adapters to train in place of the weights.
        batch_norm: "file", "train" or "frozen"; or these by globs over the names of
            BatchNormalization nodes and their tensors, of which the narrowest decides.
        dropout: Whether the model's Dropout nodes are on in a step. One whose `training_mode` is
            an input obeys the feed.
        accumulate: The steps that make one update, which equals one on their batches joined.
        clip_norm: The greatest norm of all gradients together.
        precision: "bfloat16" and "float16" round the operands and results of matrix products and
            convolutions. The weights stay in float32.
        memory_limit: The most bytes of arena. Activations are computed twice to fit, with the same
            results.
        distributed: Whether to train together with the other processes that mpirun or srun has
            started. All make the same calls. Each gives `step` its own batch, and the update is
            that of the batches joined. `fit` splits each batch among them. Rank 0 alone saves.
        shard_optimizer: Whether each rank keeps and updates only a part of the optimizer's state.
        sync_batch_norm: Whether BatchNormalization takes the statistics of the joined batch.
        seed: Of dropout masks, shuffling and adapters.
        threads: By default, the cores that the process may use.
        device: "cpu", "cuda", "cuda:1", or "reference" for plain loops with no fusion.
        anchors: Tensors of the model, or `Grad`s of them, for `step` to return beside the loss.
        patterns: The rewrites to apply; by default, the level "default".
        groups: Settings for some of the weights. A weight belongs to the first that names it.
        average: A running average of the weights, for inference.
        profile: Whether to time each kernel, for `report`.
    """

    def __init__(
        self,
        model: Source,
        loss: Loss | str | None = None,
        optimizer: Optimizer | None = None,
        *,
        train: Names | None = None,
        freeze: Names = (),
        lora: LoRA | None = None,
        batch_norm: str | Mapping[str, str] = "file",
        dropout: bool = True,
        accumulate: int = 1,
        clip_norm: float | None = None,
        precision: str = "float32",
        memory_limit: int | None = None,
        distributed: bool = False,
        shard_optimizer: bool = False,
        sync_batch_norm: bool = False,
        seed: int = 0,
        threads: int | None = None,
        device: str = "cpu",
        anchors: Names = (),
        patterns: Patterns | None = None,
        groups: Iterable[WeightGroup] = (),
        average: Average | None = None,
        profile: bool = False,
    ) -> None:
        if not isinstance(groups, Iterable):
            _arguments.refuse("groups", "a list of regrad.WeightGroup", groups)
        self._rates = rates = _optimizers.Rates()
        options = _native.TrainingOptions()
        if loss is not None:
            options.loss = _losses.unwrap(loss)
        options.optimizer = _optimizers.unwrap(AdamW() if optimizer is None else optimizer, rates)
        options.train = _optional(_arguments.names, "train", train)
        options.freeze = _arguments.names("freeze", freeze)
        if lora is not None:
            options.lora = _instance(LoRA, "lora", lora)._native()
        options.batch_norm = _modes(batch_norm)
        options.dropout = bool(dropout)
        options.accumulate = integer("accumulate", accumulate)
        options.clip_norm = _optional(_arguments.real, "clip_norm", clip_norm)
        options.precision = _arguments.text("precision", precision)
        if memory_limit is not None:
            options.memory_limit = _arguments.integer("memory_limit", memory_limit, 1)
        options.profile = bool(profile)
        options.distributed = bool(distributed)
        options.shard_optimizer = bool(shard_optimizer)
        options.sync_batch_norm = bool(sync_batch_norm)
        options.seed = integer("seed", seed, 0, 2**64 - 1)
        options.threads = _arguments.threads(threads)
        options.device = _arguments.text("device", device)
        options.anchors = _arguments.names("anchors", anchors)
        options.patterns = _patterns.chosen(patterns)
        options.groups = [_instance(WeightGroup, "a group", g)._native(rates) for g in groups]
        if average is not None:
            options.average = _instance(Average, "average", average)._native()
        super().__init__(_native.TrainingSession(load(model)._native, options))
        self._prints = not distributed or rank() == 0
        self._step_results = ["loss", *options.anchors]
        self._weight_order = [info.name for info in self._native.weight_info()]
        inputs = [info.name for info in self._native.get_inputs()]
        targets = ["target"] if loss is None else options.loss.targets()
        self._batch_order = list(dict.fromkeys(inputs + targets))

    def step(self, feed: Feed) -> Arrays:
        """Trains on one batch. Returns "loss", from before the update, and the anchors.

        A step that fails changes nothing.
        """
        results = self._native.step(_arrays.lend(feed))
        self._warn()
        return _arrays.in_order(results, self._step_results)

    def steps(
        self, data: Data, keep: str | int | Mapping[str, str | int] = "all", batch_size: int = 32
    ) -> dict[str, Array | list[Array]]:
        """A `step` on each batch of `data` in turn. Returns what is kept of each result.

        Args:
            data: As in `fit`. Rows are taken in order.
            keep: "last" or "sum" for an array; "all", or n for every n-th, for a list of them.
                A mapping chooses for each result, and keeps all of those that it leaves out.
            batch_size: The rows of a step, where `data` is not in batches already.
        """
        by_name: dict[str, str | int] = {}
        if isinstance(keep, Mapping):
            by_name = {_arguments.text("a result", name): _keep(k) for name, k in keep.items()}
        others = "all" if isinstance(keep, Mapping) else _keep(keep)
        batches = _batches.lend(data, "data", self._batch_order)
        kept = self._native.steps(batches, others, by_name, integer("batch_size", batch_size))
        self._warn()
        return {
            name: kept[name][0]
            if kept[name] and by_name.get(name, others) in ("last", "sum")
            else kept[name]
            for name in self._step_results
        }

    def gradients(self, feed: Feed) -> Arrays:
        """The loss's gradient for each trained weight, not clipped. Changes nothing."""
        results = self._native.gradients(_arrays.lend(feed))
        self._warn()
        return _arrays.in_order(results, self._weight_order)

    def apply_gradients(self, gradients: Feed | Array) -> None:
        """One update by these gradients, or by a `flatten` of them, clipped as a step's are.

        A weight without a gradient stays as it is.
        """
        self._native.apply_gradients(self._by_weight(gradients, "gradients"))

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
        patience: int | None = None,
        checkpoint: Path | None = None,
        checkpoint_every: int | None = None,
        resume: bool = False,
        log: Path | None = None,
        log_every: int | None = None,
        plot: Path | None = None,
    ) -> list[dict[str, float]]:
        """Trains on `data`, and returns the metrics of each epoch.

        These are "loss", "accuracy" where the loss has classes, and with `validation`, "val_loss"
        and "val_accuracy". Ctrl-C ends training within a step, and keeps the steps made.

        Args:
            data: Rows: a feed whose arrays hold them all along their first axis, a path, or a
                dataset. Or ready batches: any iterable of feeds, or of tuples of the inputs and
                then the targets, such as a PyTorch DataLoader.
            epochs: The passes over `data`.
            batch_size: The rows of a step, on all ranks together. A short last batch is used.
            validation: Like `data`; evaluated after each epoch.
            shuffle: Whether each epoch takes the rows in a new order.
            progress: Whether to show a bar on standard error.
            callback: Called after each step and each epoch. Returning False ends training.
            patience: Stops after this many epochs without a lower "val_loss", or "loss" where
                there is no validation. The session ends with the weights of the best epoch.
            checkpoint: A file to write after each epoch, and when training is cut short.
            checkpoint_every: Also writes it after this many steps.
            resume: Loads `checkpoint` if that exists, and goes on with the last run until it has
                `epochs` epochs in all. A run that was cut short is also continued without this, by
                a call with the same epochs, batch size and data. With this, other data is
                an error.
            log: A file to append a line of JSON to after each epoch.
            log_every: Also appends one after this many steps.
            plot: An SVG file of the curves, redrawn after each epoch.
        """
        if callback is not None and not callable(callback):
            _arguments.refuse("callback", "a function", callback)
        options = _native.FitOptions(
            epochs=(epochs := integer("epochs", epochs)),
            batch_size=integer("batch_size", batch_size),
            shuffle=bool(shuffle),
            patience=_optional(integer, "patience", patience),
            checkpoint=_optional(_arguments.path, "checkpoint", checkpoint),
            checkpoint_every=_optional(integer, "checkpoint_every", checkpoint_every),
            resume=bool(resume),
            log=_optional(_arguments.path, "log", log),
            log_every=_optional(integer, "log_every", log_every),
            plot=_optional(_arguments.path, "plot", plot),
        )
        rows = _batches.lend(data, "data", self._batch_order, epochs)
        held_out = None
        if validation is not None:
            held_out = _batches.lend(validation, "validation", self._batch_order, epochs)
        bar = ProgressBar(sys.stderr) if progress and self._prints and sys.stderr else None

        def goes_on(state: Progress) -> bool:
            if state.steps == 1:
                self._warn()
            if bar:
                bar.show(state)
            answer = callback(state) if callback else None
            return answer is None or bool(answer)

        try:
            history = self._native.fit(rows, held_out, options, goes_on)
        finally:
            if bar:
                bar.close()
        self._warn()
        return history

    def evaluate(self, data: Data, batch_size: int | None = None) -> dict[str, float]:
        """The "loss" of `data` in inference mode, and its "accuracy" where there are classes."""
        rows = _batches.lend(data, "data", self._batch_order)
        metrics = self._native.evaluate(rows, _optional(integer, "batch_size", batch_size))
        self._warn()
        return metrics

    def weight_info(self) -> list[TensorInfo]:
        """The names, types and shapes of the trained weights, in the file's order."""
        return describe(self._native.weight_info())

    def weights(self) -> Arrays:
        """Copies of the trained weights, in the file's order."""
        return _arrays.in_order(self._native.weights(), self._weight_order)

    def set_weights(self, weights: Feed | Array) -> None:
        """Replaces some or all of the trained weights. A call that fails changes none."""
        self._native.set_weights(self._by_weight(weights, "weights"))

    def flatten(self, arrays: Feed) -> Array:
        """An array for each trained weight, end to end in the file's order, as one vector."""
        return self._native.flatten(_arrays.lend(arrays, "arrays"))

    def unflatten(self, flat: Array) -> Arrays:
        """The inverse of `flatten`."""
        arrays = self._native.unflatten(_arrays.lend({"flat": flat}))
        return _arrays.in_order(arrays, self._weight_order)

    def _by_weight(self, arrays: Feed | Array, argument: str) -> dict[str, object]:
        if not isinstance(arrays, Mapping):
            if not hasattr(arrays, "__dlpack__"):
                _arguments.refuse(argument, "a mapping from names to arrays, or a vector", arrays)
            arrays = self.unflatten(arrays)
        return _arrays.lend(arrays, argument)

    @property
    def lr(self) -> float:
        """The rate of the next update. Setting it, to a number or a schedule, compiles nothing."""
        return self._native.lr()

    @lr.setter
    def lr(self, lr: LearningRate) -> None:
        rate = Rate(lr)
        self._native.set_lr(rate.native)
        self._rates[0] = rate

    @property
    def loss_scale(self) -> float:
        """The factor that keeps float16 gradients in range; 1 where there are none."""
        return self._native.loss_scale()

    @property
    def overflows(self) -> int:
        """How often a step of this session overflowed float16, and ran again at half the scale."""
        return self._native.overflows()

    def model(self) -> Model:
        """The model as it came, with the current weights, ready for inference.

        Adapters are merged into their weights, or stay beside those that are quantised or also
        used in other ways.
        """
        return Model(self._native.model())

    def save(self, path: Path) -> None:
        """Writes `model()` as an ONNX file."""
        self._native.save(_arguments.path("path", path))

    def save_checkpoint(self, path: Path) -> None:
        """Writes all that training needs to go on to the same bits, as a safetensors file."""
        self._native.save_checkpoint(_arguments.path("path", path))

    def load_checkpoint(self, path: Path) -> None:
        """Reads one into a session with the same model and options. A failure changes nothing."""
        self._native.load_checkpoint(_arguments.path("path", path))

    def save_adapter(self, path: Path) -> None:
        """Writes the adapters, with whatever else the session trains, as a safetensors file."""
        self._native.save_adapter(_arguments.path("path", path))

    def load_adapter(self, path: Path) -> None:
        """Reads them into a session with the same `lora`. A failure changes nothing."""
        self._native.load_adapter(_arguments.path("path", path))
