"""Exports untrained PyTorch models for inference, with their results after one step of SGD.

fresh_exports.py FOLDER writes FOLDER/<model>-<exporter>.onnx and FOLDER/<model>.npz.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

RATE = 0.1


class Convolutional(nn.Module):
    """Buffers that normalise the image, equal biases, GroupNorms and a Resize."""

    def __init__(self):
        super().__init__()
        self.register_buffer("pixel_mean", torch.rand(1, 3, 1, 1))
        self.register_buffer("std", 1 + torch.rand(1, 3, 1, 1))
        convs = [nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3)]
        for conv in convs:
            nn.init.constant_(conv.bias, 0.25)
        norms = [nn.GroupNorm(2, 4), nn.GroupNorm(2, 4)]
        self.body = nn.Sequential(
            convs[0], norms[0], nn.Upsample(scale_factor=2), nn.Tanh(), convs[1], norms[1]
        )
        self.head = nn.Linear(4, 5)

    def forward(self, x):
        return self.head(self.body((x - self.pixel_mean) / self.std).tanh().mean((2, 3)))


class Language(nn.Module):
    """A tied embedding, tables of positions, a causal mask and an epsilon."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 8)
        self.norms = nn.ModuleList([nn.LayerNorm(8), nn.LayerNorm(8)])
        self.query = nn.Linear(8, 8)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.embedding.weight
        angles = torch.outer(torch.arange(6.0), 100 ** -torch.linspace(0, 1, 8))
        pairs = torch.stack([angles.sin(), angles.cos()], -1)[:, ::2]
        self.register_buffer("positions", pairs.flatten(1))
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())
        self.register_buffer("causal", torch.full((6, 6), -torch.inf).triu(1))

    def forward(self, x):
        h = self.norms[0](self.embedding(x) + self.positions)
        q = self.query(h)
        q = q * self.cos + q.flip(-1) * self.sin
        h = (q @ h.transpose(1, 2) + self.causal).softmax(-1) @ h
        return self.head(self.norms[1](h * torch.rsqrt(h.square().mean(-1, True) + 1e-6)))


def main(folder):
    torch.manual_seed(0)
    cases = {
        "convolutional": (Convolutional(), torch.randn(2, 3, 7, 7)),
        "language": (Language(), torch.randint(11, (2, 6))),
    }
    for name, (model, x) in cases.items():
        for exporter in ("torchscript", "dynamo"):
            path = folder / f"{name}-{exporter}.onnx"
            names = {"input_names": ["x"], "output_names": ["y"]}
            torch.onnx.export(model.eval(), (x,), path, dynamo=exporter == "dynamo", **names)
        target = torch.randn_like(model(x))
        nn.functional.mse_loss(model(x), target).backward()
        torch.optim.SGD(model.parameters(), RATE).step()
        values = sum(weight.numel() for weight in model.parameters())
        np.savez(folder / name, x=x, target=target, y=model(x).detach(), values=values, rate=RATE)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
