"""Exports one benchmark workload and records what PyTorch computes for it.

    torch_oracle.py export WORKLOAD FOLDER
    torch_oracle.py gradients WORKLOAD FOLDER

One ReLU or maximum that rounding flips moves all earlier gradients by about 1e-3, between
PyTorch's own float32 and float64 too. So the gradients, in float64, are taken with each such op at
the operand that kinks.npz gives for it, once that is seen to agree with PyTorch's own.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

import workloads


class AtKinks(torch.overrides.TorchFunctionMode):
    def __init__(self, operands):
        super().__init__()
        self.operands = operands

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ in ("relu", "relu6", "hardtanh", "max_pool2d"):
            own, given = arguments[0], torch.from_numpy(self.operands.pop(0)).double()
            assert (given - own).abs().max() < 1e-3 * own.abs().max()
            arguments = (given + (own - own.detach()), *arguments[1:])
        if function.__name__ == "hardtanh":  # exported as Clip, which has a slope at its bounds
            return arguments[0].clamp(0, 6)
        return function(*arguments, **(options or {}))


def gradients(name, folder):
    w = workloads.build(name)
    w.x, w.target = (t.double() if t.is_floating_point() else t for t in (w.x, w.target))
    with AtKinks(list(np.load(folder / "kinks.npz").values())) as mode:
        y = w.model.double().train()(w.x)
    assert not mode.operands
    w.torch_loss(y).backward()
    parameters = w.model.named_parameters(remove_duplicate=False)
    np.savez(folder / "gradients.npz", **{name: weight.grad.numpy() for name, weight in parameters})


def export(name, folder):
    for mode in ("train", "infer"):
        workloads.build(name).export(folder / f"{mode}.onnx", mode == "train")
    w = workloads.build(name)
    np.savez(folder / "feed.npz", x=w.x.numpy(), target=w.target.numpy())
    with torch.no_grad():
        np.save(folder / "y.npy", w.model.eval()(w.x).numpy())

    optimizer, losses = w.torch_optimizer(), []
    for _ in range(3):
        optimizer.zero_grad()
        loss = w.torch_loss(w.model.train()(w.x))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    spec = {"name": name, "loss": w.loss, "optimizer": w.optimizer, "lr": w.lr, "losses": losses}
    spec["weights"] = workloads.exported_weights(w, folder / "train.onnx")
    (folder / "spec.json").write_text(json.dumps(spec))


if __name__ == "__main__":
    {"export": export, "gradients": gradients}[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))
