"""Exports loops as users of PyTorch write them, with results and gradients, to a folder."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn


class Appends(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(6, 3)

    def forward(self, x):
        h, states = torch.zeros(x.size(1), 3), []
        for t in range(x.size(0)):
            h = torch.tanh(self.cell(torch.cat([x[t], h], 1)))
            states.append(h)
        return torch.stack(states)


class Fills(Appends):
    def forward(self, x):
        h, states = torch.zeros(x.size(1), 3), torch.zeros_like(x)
        for t in range(x.size(0)):
            h = torch.tanh(self.cell(torch.cat([x[t], h], 1)))
            states[t] = h
        return states


class Settles(Appends):
    def forward(self, x):
        h, change = x[0], torch.ones(())
        while bool(change > 1e-3):
            after = torch.tanh(self.cell(torch.cat([x.mean(0), h], 1)))
            h, change = after, (after - h).abs().max()
        return h


class Branches(Appends):
    def forward(self, x):
        h = x[0]
        for t in range(x.size(0)):
            h = self.cell(torch.cat([x[t], h], 1))
            h = torch.sin(h) if bool(h.sum() > 0) else h * 0.5
        return h


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTM(3, 3, bidirectional=True)

    def forward(self, x):
        lengths = (x[0, :, 0].abs() * x.size(0)).long().clamp(1, x.size(0))
        lengths = lengths.sort(descending=True).values
        y, (h, c) = self.cell(nn.utils.rnn.pack_padded_sequence(x, lengths))
        return nn.utils.rnn.pad_packed_sequence(y)[0].square().sum(0) + (h * c).sum()


folder = Path(sys.argv[1])
torch.manual_seed(0)
for kind in (Appends, Fills, Settles, Branches, Packed):
    module, arrays = kind(), {}
    torch.onnx.export(
        module if kind is Packed else torch.jit.script(module),
        (torch.randn(4, 2, 3),),
        folder / f"{kind.__name__}.onnx",
        input_names=["x"],
        output_names=["y"],
        dynamic_axes={"x": {0: "time", 1: "batch"}},
        dynamo=False,
    )
    for length in (20, 50):
        x = torch.randn(length, 2, 3, requires_grad=True)
        (y := module(x)).sum().backward()
        arrays |= {f"x{length}": x.detach(), f"y{length}": y.detach(), f"dx{length}": x.grad}
    np.savez(folder / f"{kind.__name__}.npz", **arrays)
