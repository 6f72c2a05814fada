"""Training a model."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar, cast

from . import _arguments, _arrays, _batches, _losses, _native, _optimizers, _patterns
from ._arguments import FilePath, Names, integer, optional
from ._arrays import Array, Arrays, Feed
from ._batches import Data, RowWeights
from ._forward_pass import ForwardPass
from ._lora import LoRA
from ._losses import Loss
from ._model import Model, ModelLike, TensorInfo, describe, load
from ._optimizers import AdamW, Average, Optimizer, WeightGroup
from ._patterns import Patterns
from ._predicting import evaluate_options
from ._progress import Progress, progress_bar, progress_of
from ._schedules import LearningRate, Rate
from ._session import Session

__all__ = ["Grad", "TrainingSession", "rank", "world_size"]

T = TypeVar("T")


def Grad(tensor: str) -> str:
    """Names the gradient of the loss with respect to a tensor.

    List it in a session's `anchors`, and use it as the key in the results of `step`.
    """
    return _native.Grad(_arguments.text("tensor", tensor))


def rank() -> int:
    """Returns this process's rank under mpirun or srun, or 0 without a launcher.

    Under a launcher, the first call starts MPI and waits for the other processes.
    """
    return _native.rank()


def world_size() -> int:
    """Returns the number of processes under mpirun or srun, or 1 without a launcher."""
    return _native.world_size()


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


class TrainingSession(Session):
    """Trains a model. Forward pass, backward pass and optimizer are compiled into one step.

    Args:
        model: A `Model`, a path, the bytes of an ONNX file, or an `onnx.ModelProto`.
        loss: A loss such as `CrossEntropy("y")`, or the name of a tensor whose mean is the loss.
            By default, the one that the model was trained with, or one that suits the data.
        optimizer: The optimizer. By default `AdamW()`, on text with a rate that suits the model.
        train: The weights to train, as names or globs of weights or of the nodes that use them.
            By default, all of `Model.weights()`; with `lora`, only the adapters.
        freeze: The weights to leave out of `train`, named in the same way.
        lora: LoRA adapters to train instead of the weights.
        batch_norm: The mode of BatchNormalization: "file" (as exported), "train" or "frozen". A
            dict maps globs of node or tensor names to modes, and the narrowest match wins.
        dropout: Whether the model's Dropout nodes are on during a step. A node whose
            `training_mode` is an input follows that input.
        accumulate: Gradient accumulation: the number of steps for each update. The update equals
            one on all of their batches together.
        clip_norm: Gradient clipping: the greatest norm of all gradients together.
        precision: Mixed precision: "bfloat16" or "float16" is used for matrix products and
            convolutions. The weights stay in float32.
        optimizer_precision: "bfloat16" or "int8" keeps the optimizer's state in 16 or 8 bits, with
            stochastic rounding.
        memory_limit: Activation checkpointing: the most bytes for a step's activations and
            gradients. Activations are recomputed to fit, and the results do not change.
        distributed: Whether to train data parallel with the other processes of mpirun or srun.
            All must make the same calls. Each passes its own batch to `step`, while `fit` splits
            every batch among them. Only rank 0 writes files.
        shard_optimizer: Whether each rank keeps and updates only a part of the optimizer's state.
        sync_batch_norm: Whether BatchNormalization uses the statistics of all ranks' rows.
        seed: The random seed for dropout, shuffling, augmentation and new adapters.
        threads: The number of threads. By default, one for each core that the process may use.
        device: "cpu", "cuda", "cuda:1", or "reference" for plain loops with no fusion.
        anchors: Intermediate tensors, or `Grad`s of tensors, for `step` to return with the loss.
        patterns: The graph optimisations to apply. By default, `Patterns("default")`.
        groups: Parameter groups: other optimizer settings for some weights. A weight belongs to
            the first group that names it.
        average: A moving average of the weights (EMA), to use for inference and saving.
        profile: Whether to time each kernel, for `report`.
    """

    def __init__(
        self,
        model: ModelLike,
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
        optimizer_precision: str = "float32",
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
        native = _optimizers.unwrap(AdamW() if optimizer is None else optimizer, rates)
        if optimizer is not None:
            options.optimizer = native
        options.train = optional(_arguments.names, "train", train)
        options.freeze = _arguments.names("freeze", freeze)
        if lora is not None:
            options.lora = _instance(LoRA, "lora", lora)._native()
        options.batch_norm = _modes(batch_norm)
        options.dropout = bool(dropout)
        options.accumulate = integer("accumulate", accumulate)
        options.clip_norm = optional(_arguments.real, "clip_norm", clip_norm)
        options.precision = _arguments.text("precision", precision)
        options.optimizer_precision = _arguments.text("optimizer_precision", optimizer_precision)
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
        self._native: _native.TrainingSession
        source = load(model)._native
        super().__init__(_native.TrainingSession(source, options), device)
        self._takes_text = _native.takes_tokens(source)
        self._prints = not distributed or rank() == 0
        self._step_results = ["loss", *options.anchors]
        self._targets = ["target"] if loss is None else options.loss.targets()
        self._note_model()
        self._loss, self._optimizer_name = loss, type(optimizer or AdamW()).__name__

    def _note_model(self) -> None:
        """Follows each call that may load a file or read text, which may change what trains."""
        inputs = [info.name for info in self._native.get_inputs()]
        self._batch_order = list(dict.fromkeys(inputs + self._targets))
        self._outputs = [info.name for info in self._native.get_outputs()]
        weights = self._native.weight_info()
        self._weight_order = [info.name for info in weights]
        self._values = sum(math.prod(cast(list[int], info.shape)) for info in weights)

    def _lend(self, data: Data, argument: str, passes: int = 1) -> object:
        return _batches.lend(data, argument, self._batch_order, self._takes_text, passes)

    def __repr__(self) -> str:
        # It makes no call to the library, which a schedule or a signal handler may not do.
        count = len(self._weight_order)
        weights = f"{count} weight{'s' * (count != 1)} ({self._values:,} values)"
        loss = "the loss chosen from the data" if self._loss is None else f"loss {self._loss!r}"
        how = f"{self._optimizer_name} and {loss}"
        return f"<regrad.TrainingSession of {weights} on {self._device}, with {how}>"

    def step(self, feed: Feed) -> Arrays:
        """Trains on one batch. Returns "loss", as it was before the update, and the anchors.

        A step that fails changes nothing.
        """
        results = self._native.step(_batches.lend_batch(feed, self._batch_order))
        self._warn()
        return _arrays.in_order(results, self._step_results)

    def steps(
        self, data: Data, keep: str | int | Mapping[str, str | int] = "all", batch_size: int = 32
    ) -> dict[str, Array | list[Array]]:
        """Runs `step` on each batch of `data`, and returns the loss and the anchors.

        Args:
            data: The same forms as in `fit`. Rows are not shuffled.
            keep: What to return of each result: "last" or "sum" gives an array, and "all", or n for
                every n-th step, gives a list. A dict chooses by result, with "all" for the rest.
            batch_size: The rows in a step, unless `data` is in batches already.
        """
        by_name: dict[str, str | int] = {}
        if isinstance(keep, Mapping):
            by_name = {_arguments.text("a result", name): _keep(k) for name, k in keep.items()}
        others = "all" if isinstance(keep, Mapping) else _keep(keep)
        batches = self._lend(data, "data")
        kept = self._native.steps(batches, others, by_name, integer("batch_size", batch_size))
        self._note_model()
        self._warn()
        return {
            name: kept[name][0]
            if kept[name] and by_name.get(name, others) in ("last", "sum")
            else kept[name]
            for name in self._step_results
        }

    def gradients(self, feed: Feed, *, per_sample: bool = False) -> Arrays:
        """Returns the unclipped gradient of each trained weight, and changes nothing.

        With `per_sample`, each has a first axis for the rows of the batch, and holds the gradient
        of the loss that each row would have alone. Rows that affect each other are an error.
        """
        batch = _batches.lend_batch(feed, self._batch_order)
        results = self._native.gradients(batch, bool(per_sample))
        self._warn()
        return _arrays.in_order(results, self._weight_order)

    def value_and_gradients(self, feed: Feed) -> tuple[float, Arrays]:
        """Returns the loss and `gradients(feed)`, from one pass."""
        batch = _batches.lend_batch(feed, self._batch_order)
        loss, results = self._native.value_and_gradients(batch)
        self._warn()
        return loss, _arrays.in_order(results, self._weight_order)

    def forward(
        self,
        feed: Feed,
        outputs: Names | None = None,
        *,
        input_gradients: Names = (),
        weight_gradients: Names | None = None,
        training: bool = True,
        state: Feed | None = None,
        seed: int | None = None,
    ) -> ForwardPass:
        """Runs the forward pass alone, for a loss that you compute, and moves running statistics.

        The result has the `outputs`, and a method `backward`. Any number of passes may be open.

        Args:
            feed: The model's inputs.
            outputs: The tensors to compute. By default, the model's outputs.
            input_gradients: The floating inputs whose gradients `backward` returns.
            weight_gradients: The same of the trained weights. By default, all of them.
            training: With False, dropout is off and running statistics are only read.
            state: Trained weights and running statistics to use in place of the session's. The
                weights are not copied, and must not change until the last `backward`.
            seed: The random seed of this pass. By default, each pass draws new random numbers.
        """
        options = _native.ForwardOptions()
        options.outputs = chosen = optional(_arguments.names, "outputs", outputs)
        options.input_gradients = _arguments.names("input_gradients", input_gradients)
        options.weight_gradients = optional(_arguments.names, "weight_gradients", weight_gradients)
        options.training = bool(training)
        options.seed = None if seed is None else integer("seed", seed, 0, 2**64 - 1)
        lent = {} if state is None else _arrays.lend(state, "state")
        native = _native.forward(self._native, _arrays.lend(feed), lent, options)
        self._warn()
        return ForwardPass(native, chosen or self._outputs, self._warn)

    def apply_gradients(self, gradients: Feed | Array) -> None:
        """Makes one optimizer update from these gradients, after clipping them by `clip_norm`.

        `gradients` is a dict by weight name, or a vector from `flatten`. A weight that has no
        gradient is left as it is.
        """
        self._native.apply_gradients(self._by_weight(gradients, "gradients"))

    def run(self, feed: Feed) -> Arrays:
        """Returns the model's outputs in inference mode, with the current weights."""
        results = self._native.run(_arrays.lend(feed))
        self._warn()
        return _arrays.in_order(results, self._outputs)

    def fit(
        self,
        data: Data,
        epochs: int | None = None,
        batch_size: int | None = None,
        validation: Data | float | None = None,
        shuffle: bool = True,
        *,
        target: Names = (),
        sample_weight: RowWeights | None = None,
        metrics: Names | None = None,
        monitor: str | None = None,
        progress: bool = True,
        callback: Callable[[Progress], bool | None] | None = None,
        patience: int | None = None,
        checkpoint: FilePath | None = None,
        checkpoint_every: int | None = None,
        resume: bool = False,
        log: FilePath | None = None,
        log_every: int | None = None,
        plot: FilePath | None = None,
    ) -> list[dict[str, float]]:
        """Trains on `data`, and returns the metrics of each epoch.

        Those are "loss", "accuracy" if the loss has classes, and the `metrics`. With `validation`,
        each is also there after "val_". Ctrl-C stops training and keeps the steps made so far.

        Args:
            data: A feed whose arrays hold all rows along their first axis, a path, a pandas or
                Polars frame, or a `Dataset`. It may also be ready batches, such as a PyTorch
                DataLoader: any iterable of feeds, or of tuples of the inputs and then the targets.
            epochs: The number of passes over `data`. By default 1, and for little text more.
            batch_size: The rows in a step, on all ranks together. A short last batch is used too.
                By default 32; for `LBFGS`, all rows; and for text, what suits the task.
            validation: Data to evaluate after each epoch, in the same forms as `data`. A number
                such as 0.2 holds out that share of the rows, at random.
            shuffle: Whether each epoch takes the rows in a new order.
            target: The array, column or columns to predict. By default it is detected.
            sample_weight: The array or column that weighs the rows, or the weights themselves.
            metrics: Any of "f1", "precision", "recall", "auc", "iou" and "perplexity" for classes,
                or of "mae", "rmse" and "r2" for values.
            monitor: The metric that decides the best epoch, such as "val_auc". That epoch's weights
                are restored at the end.
            progress: Whether to show a progress bar on standard error.
            callback: Called after each step and each epoch. If it returns False, training stops.
            patience: Early stopping: stop after this many epochs without a better `monitor`, by
                default "val_loss" or else "loss". The best epoch's weights are restored.
            checkpoint: A file to write after each epoch, and when training is interrupted.
            checkpoint_every: Also write the checkpoint after this many steps.
            resume: Whether to load `checkpoint`, if it exists, and continue its run up to `epochs`
                epochs in all. Other data than that run's is then an error. A session continues its
                own interrupted run without this, given the same epochs, batch size and data.
            log: A file to which a line of JSON is appended after each epoch.
            log_every: Also append a line after this many steps.
            plot: An SVG file for the training curves, redrawn after each epoch.
        """
        if callback is not None and not callable(callback):
            _arguments.refuse("callback", "a function", callback)
        options = _native.FitOptions(
            epochs=(epochs := optional(integer, "epochs", epochs)),
            batch_size=optional(integer, "batch_size", batch_size),
            shuffle=bool(shuffle),
            patience=optional(integer, "patience", patience),
            checkpoint=optional(_arguments.path, "checkpoint", checkpoint),
            checkpoint_every=optional(integer, "checkpoint_every", checkpoint_every),
            resume=bool(resume),
            log=optional(_arguments.path, "log", log),
            log_every=optional(integer, "log_every", log_every),
            plot=optional(_arguments.path, "plot", plot),
        )
        rows = self._lend(data, "data", epochs or 1)
        options.target = _arguments.names("target", target)
        options.sample_weight = _batches.weigh(rows, sample_weight)
        options.metrics = optional(_arguments.names, "metrics", metrics) or []
        options.monitor = optional(_arguments.text, "monitor", monitor) or ""
        held_out: object = None
        if isinstance(validation, numbers.Real):
            held_out = float(validation)
        elif validation is not None:
            held_out = self._lend(cast(Data, validation), "validation", epochs or 1)

        def goes_on(state: _native.Progress) -> bool:
            if state.steps == 1:
                self._note_model()
                self._warn()
            show(state)
            answer = callback(progress_of(state)) if callback else None
            return answer is None or bool(answer)

        with progress_bar(progress and self._prints) as show:
            try:
                history = self._native.fit(rows, held_out, options, goes_on)
            finally:
                self._note_model()
        self._warn()
        return history

    def evaluate(
        self,
        data: Data,
        batch_size: int | None = None,
        *,
        metrics: Names | None = None,
        target: Names = (),
        sample_weight: RowWeights | None = None,
        plot: FilePath | None = None,
        progress: bool = True,
    ) -> dict[str, float]:
        """As `regrad.evaluate`, with the session's loss and its current weights."""
        rows = self._lend(data, "data")
        with progress_bar(progress and self._prints) as show:
            options = evaluate_options(rows, metrics, target, sample_weight, batch_size, plot, show)
            results = self._native.evaluate(rows, options)
        self._note_model()
        self._warn()
        return results

    def weight_info(self) -> list[TensorInfo]:
        """Returns the name, type and shape of each trained weight, in the file's order."""
        return describe(self._native.weight_info())

    def weights(self) -> Arrays:
        """Returns copies of the trained weights, in the file's order."""
        return _arrays.in_order(self._native.weights(), self._weight_order)

    def set_weights(self, weights: Feed | Array) -> None:
        """Replaces trained weights, given as a dict by name or as a vector from `flatten`.

        A call that fails changes none of them.
        """
        self._native.set_weights(self._by_weight(weights, "weights"))

    def state(self) -> Arrays:
        """Returns copies of the trained weights and of BatchNormalization's running statistics.

        The optimizer's state is only in a checkpoint.
        """
        return _arrays.in_order(self._native.state(), self._weight_order)

    def load_state(self, state: Feed) -> None:
        """Replaces all that `state` returns. A call that fails changes nothing."""
        self._native.load_state(_arrays.lend(state, "state"))

    def flatten(self, arrays: Feed) -> Array:
        """Joins one array for each trained weight into a vector, in the order of `weight_info`."""
        return self._native.flatten(_arrays.lend(arrays, "arrays"))

    def unflatten(self, flat: Array) -> Arrays:
        """Splits a vector from `flatten` into arrays by weight name."""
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
        """The learning rate of the next update.

        It can be set to a number or a schedule at any time, without recompiling.
        """
        return self._native.lr()

    @lr.setter
    def lr(self, lr: LearningRate) -> None:
        rate = Rate(lr)
        self._native.set_lr(rate.native)
        self._rates[0] = rate

    @property
    def loss_scale(self) -> float:
        """The factor that keeps float16 gradients in range. It is 1 without float16."""
        return self._native.loss_scale()

    @property
    def overflows(self) -> int:
        """How many times a step overflowed float16 and was repeated at half the loss scale."""
        return self._native.overflows()

    def model(self, part: str | None = None, *, requantize: bool = False) -> Model:
        """Returns the original model with the current weights and the task, ready for inference.

        LoRA adapters are merged into their weights. Beside a weight that is quantised, or is also
        used in another way, the adapter stays as separate nodes.

        Args:
            part: Returns only the model that `Builder.call` was given under this name.
            requantize: Merge adapters into the codes of MatMulNBits too, which rounds them.
        """
        part = optional(_arguments.text, "part", part) or ""
        model = Model(self._native.model(part, bool(requantize)))
        self._warn()
        return model

    def save(self, path: FilePath, part: str | None = None, *, requantize: bool = False) -> None:
        """Writes `model()` as a standard ONNX file, or as a folder, as `Model.save` does."""
        part = optional(_arguments.text, "part", part) or ""
        self._native.save(_arguments.path("path", path), part, bool(requantize))
        self._warn()

    def save_checkpoint(self, path: FilePath) -> None:
        """Writes a safetensors file from which training can resume with identical results."""
        self._native.save_checkpoint(_arguments.path("path", path))

    def load_checkpoint(self, path: FilePath) -> None:
        """Restores a checkpoint that was saved with the same model and options.

        A call that fails changes nothing.
        """
        self._native.load_checkpoint(_arguments.path("path", path))
        self._note_model()
        self._warn()

    def save_adapter(self, path: FilePath, format: str | None = None) -> None:
        """Writes the LoRA adapters, and any other trained weights.

        Args:
            path: A file or a folder.
            format: `"regrad"` for a safetensors file, or `"peft"` for a folder that PEFT loads. By
                default it is `"peft"` if the path is a folder or ends in a slash.
        """
        chosen = "" if format is None else _arguments.text("format", format)
        self._native.save_adapter(_arguments.path("path", path), chosen)

    def load_adapter(self, path: FilePath) -> None:
        """Loads a file from `save_adapter`, or a folder of PEFT's, into a session with `lora`.

        The session takes the rank, alpha and targets of a folder. It takes those of a file if it
        was made with a plain `LoRA()`, and must otherwise have the same `lora` and `train`.

        A call that fails changes nothing.
        """
        self._native.load_adapter(_arguments.path("path", path))
        self._note_model()
        self._warn()
