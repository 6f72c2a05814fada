"""Running a model."""

from __future__ import annotations

from typing import Any, overload

from . import _arguments, _arrays, _help, _native, _patterns
from ._arguments import Names
from ._arrays import Array, Arrays, Feed
from ._model import ModelLike, native_of
from ._patterns import Patterns
from ._session import Session

__all__ = ["InferenceSession"]


class InferenceSession(Session):
    """Runs a model for inference. The model is compiled once for each new set of input shapes.

    Args:
        model: A `Model`, a path, the bytes of an ONNX file, or an `onnx.ModelProto`.
        threads: The number of threads. By default, one for each core that the process may use.
        device: "cpu", "cuda", "cuda:1", or "reference" for plain loops with no fusion.
        anchors: The names of intermediate tensors to return with the outputs.
        patterns: The graph optimisations to apply. By default, `Patterns("default")`.
        profile: Whether to time each kernel, for `report`.
    """

    def __init__(
        self,
        model: ModelLike,
        threads: int | None = None,
        device: str = "cpu",
        anchors: Names = (),
        patterns: Patterns | None = None,
        *,
        profile: bool = False,
    ) -> None:
        anchors = _arguments.names("anchors", anchors)
        options = _native.InferenceOptions(
            threads=_arguments.threads(threads),
            device=_arguments.text("device", device),
            anchors=anchors,
            patterns=_patterns.chosen(patterns),
            profile=bool(profile),
        )
        self._native: _native.InferenceSession
        super().__init__(_native.InferenceSession(native_of(model), options), device)
        self._results = self._outputs + anchors

    def __repr__(self) -> str:
        inputs = _help.brief([info.name for info in self._native.get_inputs()])
        results = _help.brief(self._results)
        return f"<regrad.InferenceSession from {inputs} to {results} on {self._device}>"

    @overload
    def run(self, feed: Feed, /) -> Arrays: ...

    @overload
    def run(self, names: Names | None, /, feed: Feed) -> list[Array]: ...

    def run(self, feed_or_names: Any, /, feed: Feed | None = None) -> Arrays | list[Array]:
        """Runs the model, with the GIL released. Several threads may call it at once.

        `run(feed)` returns a dict of the outputs, in the model's order, and then the anchors.

        `run(names, feed)` returns a list, as in ONNX Runtime. `names=None` means all outputs.
        It computes only what those results need, and the feed may lack the other inputs.
        """
        results: Arrays | list[Array]
        if feed is None:
            results = _arrays.in_order(self._native.run(_arrays.lend(feed_or_names)), self._results)
        else:
            names = [] if feed_or_names is None else _arguments.names("names", feed_or_names)
            results = self._native.run_named(names, _arrays.lend(feed))
        self._warn()
        return results

    def set_weights(self, weights: Feed) -> None:
        """Replaces weights by name, such as those of `TrainingSession.state`.

        The first call that names a weight has the model compiled again, since its value was folded
        into the plans. Later calls only copy. A call that fails changes none of them.
        """
        self._native.set_weights(_arrays.lend(weights, "weights"))
