"""What the two kinds of session share."""

from typing import Generic, TypeVar

from . import _native
from ._errors import warn
from ._model import TensorInfo, describe
from ._patterns import KernelReport, Report

Native = TypeVar("Native", _native.InferenceSession, _native.TrainingSession)


class Session(Generic[Native]):
    def __init__(self, native: Native) -> None:
        self._native: Native = native
        self._outputs = [info.name for info in native.get_outputs()]
        self._warn()

    def get_inputs(self) -> list[TensorInfo]:
        """The inputs of the model."""
        return describe(self._native.get_inputs())

    def get_outputs(self) -> list[TensorInfo]:
        """The outputs of the model."""
        return describe(self._native.get_outputs())

    def report(self) -> Report:
        """The patterns, graph and memory of the plan that ran last."""
        report = self._native.report()
        kernels = [
            KernelReport(k.node, k.phase, k.kernel, k.seconds, k.multiply_adds, k.bytes)
            for k in report.kernels
        ]
        return Report(
            report.patterns, report.graph, report.arena_bytes, report.dot, kernels, report.peak
        )

    def _warn(self) -> None:
        """Follows each call that may plan, since planning may have something to say."""
        if messages := self._native.take_warnings():
            warn(messages)
