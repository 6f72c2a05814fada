"""Each optimizer, loss and schedule follows PyTorch for 12 steps."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import regrad
from support.pytorch import torch_python

HERE = Path(__file__).parent
STEPS = 12
SCHEDULES = {
    "Cosine": regrad.Cosine(0.1, STEPS, warmup=3),
    "Linear": regrad.Linear(0.1, STEPS, warmup=3),
    "Step": regrad.Step(0.1, 5),
    "OneCycle": regrad.OneCycle(0.1, STEPS),
}
PLAIN = {"optimizer": "SGD", "settings": {"lr": 0.1}, "loss": "MSE", "loss_options": {}}
OPTIMIZERS = {
    "SGD": {"lr": 0.1, "momentum": 0.9, "nesterov": True},
    "Adam": {"lr": 0.02, "betas": (0.8, 0.6), "amsgrad": True},
    "AdamW": {"lr": 0.02, "betas": (0.8, 0.6), "amsgrad": True},
    "Adamax": {"lr": 0.02, "betas": (0.8, 0.6), "eps": 1e-3},
    "Adagrad": {"lr": 0.05, "lr_decay": 0.1, "initial_accumulator_value": 0.1},
    "Adadelta": {"rho": 0.7, "eps": 1e-3},
    "RMSprop": {"alpha": 0.8, "momentum": 0.5, "centered": True},
    "Muon": {"nesterov": False, "adjust_lr_fn": "match_rms_adamw", "ns_steps": 3},
}
WEIGHTS = [0.5, 2.0, 1.0, 0.1]
LOSSES = {
    "CrossEntropy": {"weight": WEIGHTS, "label_smoothing": 0.2},
    "NLL": {"weight": WEIGHTS},
    "MSE": {"reduction": "sum"},
    "L1": {"reduction": "sum"},
    "Huber": {"delta": 0.2},
    "BCEWithLogits": {"weight": WEIGHTS[::-1], "pos_weight": WEIGHTS},
    "KLDiv": {"reduction": "batchmean"},
    "CTC": {"reduction": "sum"},
}
CHANGES = {"clip_norm": {"clip_norm": 0.1}, "batch_norm": {"batch_norm": "train"}}
CHANGES |= {name: {"schedule": name} for name in SCHEDULES}
for name, settings in OPTIMIZERS.items():
    CHANGES[name] = {"optimizer": name, "settings": {}}
    CHANGES[f"{name}-set"] = {"optimizer": name, "settings": settings | {"weight_decay": 0.2}}
for name, options in LOSSES.items():
    CHANGES[name] = {"loss": name}
    CHANGES[f"{name}-set"] = {"loss": name, "loss_options": options}
CASES = {name: PLAIN | change for name, change in CHANGES.items()}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    python = torch_python()
    folder = tmp_path_factory.mktemp("trajectories")
    (folder / "cases.json").write_text(json.dumps(CASES))
    script = HERE / "torch_trajectories.py"
    subprocess.run([python, "-B", script, folder / "cases.json", folder], check=True)
    return folder


@pytest.mark.parametrize("name", CASES)
def test_trajectory(records, name):
    case, folder = CASES[name], records / name
    schedule = {"lr": SCHEDULES[case["schedule"]]} if "schedule" in case else {}
    trainer = regrad.TrainingSession(
        folder / "model.onnx",
        getattr(regrad, case["loss"])("y", **case["loss_options"]),
        getattr(regrad, case["optimizer"])(**case["settings"] | schedule),
        threads=1,
        **{option: case[option] for option in ("clip_norm", "batch_norm") if option in case},
    )
    start = trainer.weights()
    losses = trainer.steps(dict(np.load(folder / f"feed{i}.npz")) for i in range(STEPS))["loss"]
    np.testing.assert_allclose(losses, np.load(folder / "losses.npy"), rtol=2e-5)

    want = np.load(folder / "state.npz")
    saved = onnx.load_from_string(trainer.model().to_bytes()).graph.initializer
    for tensor in saved:
        change = np.abs(want[tensor.name] - start.get(tensor.name, 0)).max()
        error = np.abs(onnx.numpy_helper.to_array(tensor) - want[tensor.name]).max()
        assert error < 1e-4 * change + 2e-7, tensor.name
