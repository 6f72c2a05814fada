"""An ONNX model as a PyTorch module. `import regrad` loads this, and PyTorch, only on first use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _arguments
from ._arguments import FilePath, Names
from ._errors import Error, MissingPackage
from ._lora import LoRA
from ._model import Model, ModelLike, load
from ._optimizers import SGD
from ._patterns import Patterns, Report
from ._training import TrainingSession

try:
    import torch
except ImportError as error:
    raise MissingPackage(f"regrad.torch needs PyTorch: pip install torch ({error})") from error

__all__ = ["Module"]

# PyTorch does not say in public whether a backward pass retains its graph. Without this answer the
# activations are held until the graph is dropped.
_retains_graph = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)


class Module(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """An ONNX model as a `torch.nn.Module`, which Regrad runs and differentiates.

    Its parameters are the weights that a `TrainingSession` would train, under the same names, and
    its buffers are the running statistics. Call it with the model's inputs, in order or by name. It
    returns a tensor, or a tuple if there are several outputs.

    Args:
        model: A `Model`, a path, the bytes of an ONNX file, or an `onnx.ModelProto`.
        outputs: The tensors to return. By default, the model's outputs.
        train: The weights that become parameters. This and the rest are as in `TrainingSession`.
        freeze: The weights to leave out of `train`. They stay constants of the model.
        lora: LoRA adapters, which are then the parameters.
        batch_norm: The mode of BatchNormalization after `train()`.
        dropout: Whether the model's Dropout nodes are on after `train()`.
        precision: Mixed precision after `train()`: "bfloat16" or "float16".
        seed: The random seed for new adapters. Dropout follows `torch.manual_seed`.
        threads: The number of threads. By default, `torch.get_num_threads()`.
        device: Regrad's device.
        patterns: The graph optimisations to apply.
        profile: Whether to time each kernel, for `report`.
    """

    def __init__(
        self,
        model: ModelLike,
        outputs: Names | None = None,
        *,
        train: Names | None = None,
        freeze: Names = (),
        lora: LoRA | None = None,
        batch_norm: str | Mapping[str, str] = "file",
        dropout: bool = True,
        precision: str = "float32",
        seed: int = 0,
        threads: int | None = None,
        device: str = "cpu",
        patterns: Patterns | None = None,
        profile: bool = False,
    ) -> None:
        super().__init__()
        self._options: dict[str, Any] = {
            "model": load(model),
            "train": _arguments.optional(_arguments.names, "train", train),
            "freeze": _arguments.names("freeze", freeze),
            "lora": lora,
            "batch_norm": batch_norm,
            "dropout": dropout,
            "precision": precision,
            "seed": seed,
            "threads": threads,
            "device": device,
            "patterns": patterns,
            "profile": profile,
        }
        self._open()
        self._inputs = [info.name for info in self._session.get_inputs()]
        own = [info.name for info in self._session.get_outputs()]
        self._outputs = own if outputs is None else _arguments.names("outputs", outputs)
        self._weights = [info.name for info in self._session.weight_info()]
        self._statistics: list[str] = []
        for name, array in self._session.state().items():
            self._register(name, _to_torch(array))

    def _open(self) -> None:
        # Plain SGD has no state, and the session never makes an update.
        self._session = TrainingSession(
            optimizer=SGD(),
            **{"threads": torch.get_num_threads()}
            | {name: value for name, value in self._options.items() if value is not None},
        )

    def _register(self, name: str, tensor: torch.Tensor) -> None:
        """A dot starts a submodule. A file's names may also be a module's own, such as "model"."""
        *path, leaf = name.split(".")
        owner: torch.nn.Module = self
        for part in path:
            owner = owner._modules.setdefault(part, torch.nn.Module())
        if name in self._weights:
            owner._parameters[leaf] = torch.nn.Parameter(tensor)
        else:
            owner._buffers[leaf] = tensor
            self._statistics.append(name)

    def get_submodule(self, target: str) -> torch.nn.Module:
        """As PyTorch's, but it also finds one that has the name of a method."""
        owner: torch.nn.Module = self
        for part in target.split(".") if target else ():
            child = owner._modules.get(part)
            if child is None:
                raise AttributeError(f"the module has no submodule '{target}'")
            owner = child
        return owner

    def _state(self) -> dict[str, torch.Tensor]:
        """Looked up for each call, since any of them may have been replaced."""
        state = {}
        for name in self._weights + self._statistics:
            path, _, leaf = name.rpartition(".")
            owner = self.get_submodule(path)
            held = owner._parameters.get(leaf, owner._buffers.get(leaf))
            state[name] = getattr(owner, leaf) if held is None else held
        return state

    def forward(self, /, *inputs: Any, **named: Any) -> Any:
        """Runs the model, in training mode after `train()` and in inference mode after `eval()`."""
        if len(inputs) > len(self._inputs):
            raise Error(f"{len(inputs)} inputs are given, but the model has {self._inputs}")
        feed = dict(zip(self._inputs, inputs, strict=False))
        if twice := [name for name in named if name in feed]:
            raise Error(f"the input '{twice[0]}' is given both by position and by name")
        feed |= named
        state = self._state()
        wrt = {
            name: tensor
            for name, tensor in (feed | state).items()
            if torch.is_grad_enabled() and getattr(tensor, "requires_grad", False)
        }
        run = self._session.forward(
            _lent(feed),
            self._outputs,
            input_gradients=[name for name in wrt if name in feed],
            weight_gradients=[name for name in wrt if name not in feed],
            training=self.training,
            state=_lent(state),
            # Checkpointing runs a pass again after it has restored PyTorch's generator.
            seed=int(torch.randint(2**62, (), device="cpu")) if self.training or wrt else None,
        )
        with torch.no_grad():
            for name, array in run.statistics.items():
                state[name].copy_(_to_torch(array))
        if wrt:
            weights = [state[name] for name in self._weights]
            results = _Pass.apply(run, list(wrt), weights, *wrt.values())
        else:
            results = tuple(map(_to_torch, run.outputs.values()))
        return results[0] if len(results) == 1 else results

    def _tuned(self) -> TrainingSession:
        self._session.load_state(_lent(self._state()))
        return self._session

    def model(self) -> Model:
        """Returns the original model with the current parameters and buffers, for inference."""
        return self._tuned().model()

    def save(self, path: FilePath) -> None:
        """Writes `model()` as a standard ONNX file."""
        self._tuned().save(path)

    def report(self) -> Report:
        """Describes the last forward or backward pass."""
        return self._session.report()

    def extra_repr(self) -> str:
        return f"ONNX model from {self._inputs} to {self._outputs}"

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        del state["_session"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._open()


class _Pass(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Puts a forward pass that has run into PyTorch's graph."""

    @staticmethod
    def forward(
        ctx: Any, run: Any, names: list[str], weights: list[torch.Tensor], *wrt: torch.Tensor
    ) -> tuple[Any, ...]:
        ctx.run, ctx.names, ctx.devices = run, names, [tensor.device for tensor in wrt]
        ctx.save_for_backward(*weights)  # so that PyTorch notices a change in place
        ctx.set_materialize_grads(False)
        return tuple(map(_to_torch, run.outputs.values()))

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise Error(
                "a regrad.torch.Module has no double backward (create_graph=True); add the first "
                "derivative to the model's outputs with regrad.grad, and wrap that model"
            )
        _ = ctx.saved_tensors
        given = {n: g for n, g in zip(ctx.run.outputs, gradients, strict=True) if g is not None}
        found = ctx.run.backward(_lent(given)) if given else {}
        if not _retains_graph():
            ctx.run = None
        results = [
            _to_torch(found[name]).to(device) if name in found else None
            for name, device in zip(ctx.names, ctx.devices, strict=True)
        ]
        return None, None, None, *results


def _lent(values: Mapping[str, Any]) -> dict[str, Any]:
    """For DLPack, which takes no tensor that needs a gradient. Dense ones are not copied."""
    return {
        name: value.detach().resolve_neg().contiguous() if torch.is_tensor(value) else value
        for name, value in values.items()
    }


def _to_torch(result: Any) -> Any:
    """Shares its memory. Strings, sequences and maps stay as they are."""
    if not isinstance(result, np.ndarray):
        return torch.from_dlpack(result) if hasattr(result, "__dlpack__") else result
    if result.dtype == object:
        return result
    if result.dtype.type.__module__.startswith("ml_dtypes"):
        bits = torch.from_numpy(result.view(f"i{result.itemsize}"))
        return bits.view(getattr(torch, result.dtype.name))
    return torch.from_numpy(result)
