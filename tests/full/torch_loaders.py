"""Runs where both PyTorch and Regrad import: `fit` on a DataLoader follows PyTorch's own loop.

Usage: torch_loaders.py CASE
"""

import io
import sys

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset

import regrad

EPOCHS = 3
torch.manual_seed(0)
X, LABELS = torch.randn(50, 6), torch.randint(3, (50,))
ROWS = TensorDataset(X, LABELS)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, LABELS, strict=True)


def shuffled(**options):
    return DataLoader(ROWS, 8, shuffle=True, generator=torch.Generator().manual_seed(1), **options)


LOADERS = {
    "shuffled": shuffled,
    "workers": lambda: shuffled(num_workers=2, persistent_workers=True),
    "no_length": lambda: DataLoader(Stream(), 8),
    "dicts": lambda: DataLoader([{"x": x, "target": label} for x, label in ROWS], 8),
    # Two ranks take every other row, so their batches of 4 join to these.
    "ranks": lambda: DataLoader(ROWS, 8),
}


def follow_in_pytorch(model, loader):
    """Returns each epoch's mean loss."""
    optimizer, losses = torch.optim.AdamW(model.parameters(), 0.02), []
    for _ in range(EPOCHS):
        total = 0.0
        for batch in loader:
            x, target = batch.values() if isinstance(batch, dict) else batch
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x), target)
            loss.backward()
            optimizer.step()
            total += loss.item() * len(x)
        losses.append(total / len(X))
    return losses


def main(case):
    model = torch.nn.Sequential(torch.nn.Linear(6, 16), torch.nn.Tanh(), torch.nn.Linear(16, 3))
    file, names = io.BytesIO(), {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(model, (X,), file, dynamic_axes={"x": {0: "N"}}, dynamo=False, **names)
    trainer = regrad.TrainingSession(
        file.getvalue(), regrad.CrossEntropy("y"), regrad.AdamW(0.02), distributed=case == "ranks"
    )
    loader = LOADERS[case]()
    if case == "ranks":
        sampler = DistributedSampler(ROWS, regrad.world_size(), regrad.rank(), shuffle=False)
        loader = DataLoader(ROWS, 4, sampler=sampler, num_workers=1)
    history = trainer.fit(loader, EPOCHS, validation=DataLoader(ROWS, 16), progress=False)

    losses = follow_in_pytorch(model, LOADERS[case]())
    np.testing.assert_allclose([epoch["loss"] for epoch in history], losses, rtol=1e-5)
    for name, weight in model.named_parameters():
        np.testing.assert_allclose(trainer.weights()[name], weight.detach(), atol=1e-5)
    accuracy = (model(X).argmax(1) == LABELS).double().mean().item()
    assert history[-1]["val_accuracy"] == accuracy


if __name__ == "__main__":
    main(sys.argv[1])
