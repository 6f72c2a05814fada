"""Regrad as an `onnx.backend`, for ONNX's own test runner.

Pass it to the runner as `onnx.backend.test.BackendTest(regrad.backend)`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._errors import Error
from ._inference import InferenceSession
from ._model import ModelLike, load

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class Outputs(tuple[Any, ...]):
    """The outputs of a run, by position or by name."""

    names: list[str]

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)


class Prepared:
    """A session, as an `onnx.backend.base.BackendRep`."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def __repr__(self) -> str:
        return f"<regrad.backend.Prepared of {self._session!r}>"

    def run(self, inputs: Any, **ignored: object) -> Outputs:
        """Runs the model on a feed, a list in the order of its inputs, or one array."""
        if not isinstance(inputs, Mapping):
            names = [info.name for info in self._session.get_inputs()]
            values = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(values) > len(names):
                raise Error(f"the model has {len(names)} inputs, but {len(values)} are given")
            inputs = dict(zip(names, values, strict=False))
        outputs = Outputs(self._session.run(None, {n: _fed(v) for n, v in inputs.items()}))
        outputs.names = [info.name for info in self._session.get_outputs()]
        return outputs


def _fed(value: Any) -> Any:
    """ONNX's test cases also hold Python numbers and TensorProtos."""
    if hasattr(value, "raw_data"):
        from onnx import numpy_helper

        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, int | float | str) else value


def supports_device(device: str) -> bool:
    """Returns whether `device` is "CPU", the only one that this interface reports."""
    return device.upper().partition(":")[0] == "CPU"


def is_compatible(model: ModelLike, device: str = "CPU", **ignored: object) -> bool:
    """Returns whether the device and every op of the model are supported."""
    return supports_device(device) and not load(model).unsupported_ops()


def prepare(model: ModelLike, device: str = "CPU", **ignored: object) -> Prepared:
    """Loads a model, and returns an object whose `run(inputs)` gives its outputs."""
    return Prepared(InferenceSession(model, device=device.lower().removesuffix(":0")))


def run_model(model: ModelLike, inputs: Any, device: str = "CPU", **ignored: object) -> Outputs:
    """Runs a model once. The outputs can be indexed by position or by name."""
    return prepare(model, device).run(inputs)


def run_node(
    node: Any,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: object = None,
    opset_version: int | None = None,
) -> Outputs:
    """Runs one `onnx.NodeProto` on arrays, by default in the newest opset that onnx defines."""
    from onnx import defs, helper

    feed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=False))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opsets = {node.domain: 1, "": opset_version or defs.onnx_opset_version()}
    model = helper.make_model(
        helper.make_graph([node], "node", declared, results),
        opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()],
    )
    return run_model(model, feed, device)
