"""SparseAdam against PyTorch's, with Adam for the dense weight."""

import subprocess

import numpy as np

import regrad
from support.embeddings import TABLE, W, lookups, trainer_of
from support.graphs import assert_all_close
from support.pytorch import torch_python

SCRIPT = """
import sys, numpy as np, torch
from torch.nn.functional import embedding, mse_loss
given = {name: torch.tensor(array) for name, array in np.load(sys.argv[1]).items()}
table, w = given["table"].requires_grad_(), given["w"].requires_grad_()
optimizers = [torch.optim.SparseAdam([table], 0.05), torch.optim.Adam([w], 0.05)]
for a, b, gate, target in zip(*(given[name] for name in ["a", "b", "gate", "target"])):
    first, pair = (embedding(ids % len(table), table, sparse=True) for ids in (a, b))
    mse_loss((first + pair.mean(1)) * gate @ w, target).backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
np.savez(sys.argv[1], table=table.detach(), w=w.detach())
"""


def test_sparse_adam_follows_pytorch(tmp_path):
    trainer, feeds = trainer_of(regrad.SparseAdam(0.05)), [lookups(6, seed) for seed in range(20)]
    for feed in feeds:
        feed["gate"][2] = 0  # rows that are looked up, and have no gradient
        trainer.step(feed)
    stacked = {name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]}
    np.savez(tmp_path / "run.npz", table=TABLE, w=W, **stacked)
    subprocess.run([torch_python(), "-c", SCRIPT, tmp_path / "run.npz"], check=True)
    assert_all_close(trainer.weights(), dict(np.load(tmp_path / "run.npz")))
