"""Running a model."""

from typing import Any, overload

from . import _arguments, _arrays, _native, _patterns
from ._arguments import Names
from ._arrays import Array, Arrays, Feed
from ._model import Source, native_of
from ._patterns import Patterns
from ._session import Session

__all__ = ["InferenceSession"]


class InferenceSession(Session[_native.InferenceSession]):
    """Runs a model. Each new set of input shapes is planned once.

    Args:
        model: A `Model`, or whatever `load` takes.
        threads: By default, the cores that the process may use.
        device: "cpu", "cuda", "cuda:1", or "reference" for plain loops with no fusion.
        anchors: Tensors of the model to return beside its outputs.
        patterns: The rewrites to apply; by default, the level "default".
        profile: Whether to time each kernel, for `report`.
    """

    def __init__(
        self,
        model: Source,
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
        super().__init__(_native.InferenceSession(native_of(model), options))
        self._results = self._outputs + anchors

    @overload
    def run(self, feed: Feed, /) -> Arrays: ...

    @overload
    def run(self, names: Names | None, /, feed: Feed) -> list[Array]: ...

    def run(self, first: Any, /, feed: Feed | None = None) -> Arrays | list[Array]:
        """Runs the model, with the GIL released. Several threads may call it at once.

        `run(feed)` returns the outputs, in the model's order, and the anchors, by name.
        `run(names, feed)` returns a list, as in ONNX Runtime; `names=None` means all outputs.
        """
        results: Arrays | list[Array]
        if feed is None:
            results = _arrays.in_order(self._native.run(_arrays.lend(first)), self._results)
        else:
            names = [] if first is None else _arguments.names("names", first)
            results = self._native.run_named(names, _arrays.lend(feed))
        self._warn()
        return results
