"""L-BFGS against PyTorch's, step for step."""

import json
import subprocess

import numpy as np

import regrad
from support.curve_fit import WEIGHTS, curve, curve_trainer
from support.pytorch import torch_python

WOLFE = {"line_search_fn": "strong_wolfe"}
SETTINGS = [
    {"lr": 0.3, "max_iter": 5},
    {"lr": 0.1, "max_iter": 1},
    {"lr": 0.5, "max_iter": 20, "max_eval": 3, "history_size": 2},
    {"lr": 0.3, "tolerance_change": 1e-3},
    {"max_iter": 5} | WOLFE,
    {"max_iter": 1} | WOLFE,
    {"max_iter": 20, "max_eval": 4, "history_size": 3} | WOLFE,
    {"lr": 1e-3, "max_iter": 4, "max_eval": 30} | WOLFE,
    {"lr": 300, "max_iter": 4, "max_eval": 30} | WOLFE,
    {"lr": 300, "max_iter": 4} | WOLFE,
    {"tolerance_grad": 3e-2} | WOLFE,
]
STEPS = 6

SCRIPT = """
import json, sys, numpy as np, torch
given, paths = {k: torch.tensor(v).double() for k, v in np.load(sys.argv[1]).items()}, []
for settings in json.loads(sys.argv[2]):
    w, b, v = weights = [given[name].clone().requires_grad_() for name in "wbv"]
    optimizer = torch.optim.LBFGS(weights, **settings)

    def closure():
        optimizer.zero_grad()
        loss = ((given["x"] @ w + b).tanh() @ v - given["target"]).square().mean()
        loss.backward()
        return loss.detach()

    step = lambda: [optimizer.step(closure).item(), *torch.cat([w[0], b, v[:, 0]]).tolist()]
    paths.append([step() for _ in range(int(sys.argv[3]))])
print(json.dumps(paths))
"""


def test_lbfgs_follows_pytorch(tmp_path):
    feed = curve()[1]
    np.savez(tmp_path / "run.npz", **WEIGHTS, **feed)
    call = [torch_python(), "-c", SCRIPT, tmp_path / "run.npz", json.dumps(SETTINGS), str(STEPS)]
    for settings, path in zip(SETTINGS, json.loads(subprocess.check_output(call)), strict=True):
        trainer = curve_trainer(regrad.LBFGS(**settings))
        ours = [[trainer.step(feed)["loss"], *trainer.flatten(trainer.weights())] for _ in path]
        np.testing.assert_allclose(ours, path, rtol=0, atol=1e-8, err_msg=str(settings))
