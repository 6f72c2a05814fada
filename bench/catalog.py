"""The workloads by name. `resnet18@1` is resnet18 with a batch of 1."""

from dataclasses import replace

import torch

from other_workloads import OTHERS
from workloads import WORKLOADS, Workload


def expand(names: list[str]) -> list[str]:
    """No name stands for the nine workloads, and `others` for the thirteen others."""
    groups = [list(OTHERS) if name == "others" else [name] for name in names]
    return [name for group in groups for name in group] or list(WORKLOADS)


def build(name: str) -> Workload:
    model, _, batch = name.partition("@")
    torch.manual_seed(0)
    w = (WORKLOADS | OTHERS)[model]()
    if not batch:
        return w
    rows = torch.arange(int(batch)) % len(w.x)
    return replace(w, x=w.x[rows], target=w.target[rows])
