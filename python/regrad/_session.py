"""What the two kinds of session share."""

from __future__ import annotations

from typing import Any

from . import _native
from ._errors import warn
from ._model import TensorInfo, describe
from ._patterns import KernelReport, Report

__all__ = ["Session"]


class Session:
    """The base class of `InferenceSession` and `TrainingSession`. It is not made directly."""

    def __init__(self, native: Any, device: str) -> None:
        self._native: _native.InferenceSession | _native.TrainingSession = native
        self._device = device
        self._outputs = [info.name for info in native.get_outputs()]
        self._warn()

    def get_inputs(self) -> list[TensorInfo]:
        """Returns the name, type and shape of each input of the model."""
        return describe(self._native.get_inputs())

    def get_outputs(self) -> list[TensorInfo]:
        """Returns the name, type and shape of each output of the model."""
        return describe(self._native.get_outputs())

    def report(self) -> Report:
        """Describes the last run: its optimised graph, its memory, and any profile."""
        return report_of(self._native.report())

    def __getstate__(self) -> dict[str, Any]:
        """Pickling then meets the session itself first, and names that as what it cannot take."""
        return {"_native": self._native} | vars(self)

    def _warn(self) -> None:
        """Follows each call that may plan, since planning may have something to say."""
        if messages := self._native.take_warnings():
            warn(messages)


def report_of(report: _native.Report) -> Report:
    kernels = [
        KernelReport(k.node, k.phase, k.kernel, k.seconds, k.multiply_adds, k.bytes)
        for k in report.kernels
    ]
    return Report(
        report.patterns, report.graph, report.arena_bytes, report.dot, kernels, report.peak
    )
