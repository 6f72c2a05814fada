"""Exports one benchmark workload and records what PyTorch computes for it.

    torch_oracle.py WORKLOAD FOLDER

Gradients are recorded in float32 and in float64. The two differ where rounding flips a ReLU or a
maximum, which shows how closely any float32 system can be expected to agree.
"""

import copy
import json
import sys
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

import workloads


def gradients(w, dtype):
    def convert(tensor):
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    w = copy.deepcopy(w)
    w.x, w.target = convert(w.x), convert(w.target)
    w.torch_loss(w.model.to(dtype).train()(w.x)).backward()
    parameters = w.model.named_parameters(remove_duplicate=False)
    return {name: weight.grad.numpy() for name, weight in parameters}


def main(name, folder):
    for mode in ("train", "infer"):
        workloads.build(name).export(folder / f"{mode}.onnx", mode == "train")
    w = workloads.build(name)
    np.savez(folder / "feed.npz", x=w.x.numpy(), target=w.target.numpy())
    np.savez(folder / "gradients32.npz", **gradients(w, torch.float32))
    np.savez(folder / "gradients64.npz", **gradients(w, torch.float64))
    with torch.no_grad():
        np.save(folder / "y.npy", w.model.eval()(w.x).numpy())

    optimizer, losses = w.torch_optimizer(), []
    for _ in range(3):
        optimizer.zero_grad()
        loss = w.torch_loss(w.model.train()(w.x))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    spec = {"loss": w.loss, "optimizer": w.optimizer, "lr": w.lr, "losses": losses}
    spec["weights"] = workloads.exported_weights(w, folder / "train.onnx")
    (folder / "spec.json").write_text(json.dumps(spec))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
