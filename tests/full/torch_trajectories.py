"""Records how PyTorch trains a small network under each case of test_trajectories.py.

torch_trajectories.py CASES.json FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import nn
from torch.optim import lr_scheduler

STEPS, ROWS, CLASSES = 12, 6, 4
LOSSES = {"BCEWithLogits": nn.BCEWithLogitsLoss}
SCHEDULES = {
    "Cosine": lambda o: transformers.get_cosine_schedule_with_warmup(o, 3, STEPS),
    "Linear": lambda o: transformers.get_linear_schedule_with_warmup(o, 3, STEPS),
    "Step": lambda o: lr_scheduler.StepLR(o, 5),
    "OneCycle": lambda o: lr_scheduler.OneCycleLR(o, 0.1, STEPS, cycle_momentum=False),
}


class Network(nn.Module):
    def __init__(self, case):
        super().__init__()
        self.first, self.second = nn.Linear(5, 8, bias=False), nn.Linear(8, CLASSES, bias=False)
        self.norm = nn.BatchNorm1d(8) if case.get("batch_norm") else nn.Identity()
        self.loss = case["loss"]

    def forward(self, x):
        y = self.second(torch.tanh(self.norm(self.first(x))))
        if self.loss == "CTC":
            y = y.reshape(-1, 2, CLASSES)
        return y.log_softmax(-1) if self.loss in ("NLL", "KLDiv", "CTC") else y


def targets_for(loss):
    if loss == "CTC":
        lengths = {"input_lengths": torch.tensor([3, 2]), "target_lengths": torch.tensor([2, 1])}
        return {"target": torch.randint(1, CLASSES, (2, 2)), **lengths}
    if loss in ("CrossEntropy", "NLL"):
        return {"target": torch.randint(CLASSES, (ROWS,)).index_fill(0, torch.tensor(1), -100)}
    return {"target": torch.randn(ROWS, CLASSES).softmax(1)}


def record(case, folder):
    torch.manual_seed(0)
    network = Network(case).eval()
    names = {"input_names": ["x"], "output_names": ["y"]}
    example, path = (torch.randn(ROWS, 5),), folder / "model.onnx"
    torch.onnx.export(network, example, path, dynamo=False, do_constant_folding=False, **names)
    network.train()

    kind = LOSSES.get(case["loss"]) or getattr(nn, case["loss"] + "Loss")
    options = case["loss_options"].items()
    criterion = kind(**{k: torch.tensor(v) if isinstance(v, list) else v for k, v in options})
    optimizer = getattr(torch.optim, case["optimizer"])(network.parameters(), **case["settings"])
    schedule = SCHEDULES[case["schedule"]](optimizer) if "schedule" in case else None
    losses = []
    for step in range(STEPS):
        x, targets = torch.randn(ROWS, 5), targets_for(case["loss"])
        np.savez(folder / f"feed{step}.npz", x=x, **targets)
        optimizer.zero_grad()
        loss = criterion(network(x), *targets.values())
        loss.backward()
        if "clip_norm" in case:
            nn.utils.clip_grad_norm_(network.parameters(), case["clip_norm"])
        optimizer.step()
        if schedule:
            schedule.step()
        losses.append(loss.item())
    np.save(folder / "losses.npy", losses)
    np.savez(folder / "state.npz", **network.state_dict())


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, case in json.loads(Path(sys.argv[1]).read_text()).items():
        Path(sys.argv[2], name).mkdir()
        record(case, Path(sys.argv[2], name))
