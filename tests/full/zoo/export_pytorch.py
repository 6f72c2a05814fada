"""export_pytorch.py FOLDER NAME... exports each model as it starts, and with its parameters moved.

It writes FOLDER/<name>-<exporter>/{fresh.onnx,moved.onnx,feed.npz}, unless the last is there.
"""

import sys
import traceback
from operator import attrgetter
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
import transformers
from pytorch_models import LIBRARIES
from torch import nn

IMAGES = (2, 3, 32, 32)
SHAPES = {"pixel_values": IMAGES, "input_features": (2, 8, 12), "input_values": (2, 64)}


class FirstOutput(nn.Module):
    def __init__(self, model, keywords):
        super().__init__()
        self.model, self.keywords = model, keywords

    def forward(self, *inputs):
        y = self.model(inputs[0], **dict(zip(self.keywords, inputs[1:], strict=True)))
        return next(iter(y.values())) if isinstance(y, dict) else y


def build(name):
    """The model and its feed."""
    library, architecture = name.split(".")
    entry = LIBRARIES[library][architecture]
    if library == "torchvision":
        return entry(torchvision.models), {"x": torch.randn(IMAGES)}
    kind, settings = entry
    if library == "timm":
        model = attrgetter(kind)(timm.models)(num_classes=5, **settings)
        return model, {"x": torch.randn(IMAGES)}
    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**settings, use_cache=False))
    if model.main_input_name in SHAPES:
        return model, {"x": torch.randn(SHAPES[model.main_input_name])}
    feed = {"x": torch.randint(3, 50, (2, 6)), "attention_mask": torch.ones(2, 6, dtype=int)}
    if model.config.is_encoder_decoder:
        feed["decoder_input_ids"] = torch.randint(3, 50, (2, 5))
    return model, feed


def export(name, exporter, folder):
    torch.manual_seed(0)
    model, feed = build(name)
    model = FirstOutput(model, list(feed)[1:]).eval()
    model(*feed.values())  # some make their tables in the first call
    folder.mkdir(parents=True, exist_ok=True)
    for state in ("fresh", "moved"):
        torch.onnx.export(
            *(model, tuple(feed.values()), folder / f"{state}.onnx"),
            dynamo=exporter == "dynamo",
            input_names=list(feed),
            output_names=["y"],
        )
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data += 0.02 * torch.randn_like(parameter)
    np.savez(folder / "feed.npz", **feed)


def main(root, cases):
    torch.set_num_threads(1)
    for case in cases:
        try:
            export(*case.split("-"), root / case)
        except Exception:  # its own test fails, for want of the files
            traceback.print_exc()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
