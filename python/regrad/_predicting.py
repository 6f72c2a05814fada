"""Using a model on whole data sets."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from . import _arguments, _arrays, _batches, _losses, _native
from ._arguments import FilePath, Names, integer, optional
from ._arrays import Array, Arrays
from ._batches import Data, RowWeights
from ._errors import warn
from ._losses import Loss
from ._model import ModelLike, load
from ._progress import progress_bar

__all__ = ["evaluate", "predict"]


def predict(
    model: ModelLike,
    data: Data | Array,
    batch_size: int = 32,
    *,
    top: int | None = None,
    keep: Names = (),
    prediction: str | None = None,
    max_tokens: int = 256,
    progress: bool = True,
    threads: int | None = None,
    device: str = "cpu",
) -> Arrays:
    """Returns each of a model's outputs over all rows, and "label" where there are classes.

    Files are read as the model's data was in training: with its columns, image size, mean and std.
    For a folder of images, "file" names the image of each row. From text, an embedder gives unit
    vectors, and a model that generates gives its greedy "completion".

    Args:
        model: A `Model`, a path, the bytes of an ONNX file, or an `onnx.ModelProto`.
        data: All that `TrainingSession.fit` takes, with or without a target; the path of an image,
            or a list of them; or an array, for a model of one input.
        batch_size: The rows that run at once.
        top: Gives "label" and "probability" for this many classes of each row, the likeliest first.
        keep: Columns or arrays of the data to return too. A table gives the text of its cells.
        prediction: The tensor that holds the scores of the classes, if the model has several.
        max_tokens: The most tokens of each completion.
        progress: Whether to show a progress bar, if standard error is a terminal.
        threads: The number of threads. By default, one for each core that the process may use.
        device: "cpu", "cuda", "cuda:1", or "reference" for plain loops with no fusion.
    """
    native = load(model)._native
    inputs = [info.name for info in native.inputs()]
    if isinstance(data, np.ndarray):
        if len(inputs) != 1:
            _arguments.refuse("data", f"a feed of {inputs}", data)
        data = {inputs[0]: data}
    rows = _batches.lend(data, "data", inputs, _native.takes_tokens(native), may_hold_more=True)
    keep = _arguments.names("keep", keep)
    with progress_bar(progress) as show:
        options = _native.PredictOptions(
            integer("batch_size", batch_size),
            keep,
            optional(integer, "top", top),
            show,
            integer("max_tokens", max_tokens, 1),
        )
        run = _run_options(threads, device, None, prediction)
        arrays = _native.predict(native, rows, options, run)
    return _arrays.in_order(arrays, ["file", *keep, *(info.name for info in native.outputs())])


def evaluate(
    model: ModelLike,
    data: Data,
    metrics: Names | None = None,
    *,
    target: Names = (),
    sample_weight: RowWeights | None = None,
    loss: Loss | str | None = None,
    plot: FilePath | None = None,
    batch_size: int | None = None,
    progress: bool = True,
    threads: int | None = None,
    device: str = "cpu",
) -> dict[str, float]:
    """Returns a model's "loss" on `data`, the "accuracy" of a classifier, and the `metrics`.

    The data is read as in training, and the model need have no trainable weights.

    Args:
        model: A `Model`, a path, the bytes of an ONNX file, or an `onnx.ModelProto`.
        data: All that `TrainingSession.fit` takes.
        metrics: Any of "f1", "precision", "recall", "auc", "iou" and "perplexity" for classes, or
            of "mae", "rmse" and "r2" for values.
        target: The array, column or columns to predict. By default, as in training.
        sample_weight: The array or column that weighs the rows, or the weights themselves.
        loss: By default, the one that the model was trained with, or one that suits the data.
        plot: An SVG file for the confusion matrix.
        batch_size: The rows that run at once.
        progress: Whether to show a progress bar, if standard error is a terminal.
        threads: The number of threads. By default, one for each core that the process may use.
        device: "cpu", "cuda", "cuda:1", or "reference" for plain loops with no fusion.
    """
    native = load(model)._native
    targets = ["target"] if loss is None else _losses.unwrap(loss).targets()
    order = list(dict.fromkeys([info.name for info in native.inputs()] + targets))
    rows = _batches.lend(data, "data", order, _native.takes_tokens(native))
    with progress_bar(progress) as show:
        options = evaluate_options(rows, metrics, target, sample_weight, batch_size, plot, show)
        return _native.evaluate(native, rows, options, _run_options(threads, device, loss, None))


def evaluate_options(
    rows: object,
    metrics: Names | None,
    target: Names,
    sample_weight: RowWeights | None,
    batch_size: int | None,
    plot: FilePath | None,
    show: Callable[[_native.Progress], None],
) -> _native.EvaluateOptions:
    return _native.EvaluateOptions(
        optional(_arguments.names, "metrics", metrics) or [],
        _arguments.names("target", target),
        _batches.weigh(rows, sample_weight),
        optional(integer, "batch_size", batch_size),
        optional(_arguments.path, "plot", plot),
        show,
    )


def _run_options(
    threads: int | None, device: str, loss: Loss | str | None, prediction: str | None
) -> _native.RunOptions:
    return _native.RunOptions(
        _arguments.threads(threads),
        _arguments.text("device", device),
        _native.Loss() if loss is None else _losses.unwrap(loss),
        optional(_arguments.text, "prediction", prediction) or "",
        lambda message: warn([message]),
    )
