"""Exports small, untrained models of well-known architectures, with their results after a step.

architectures.py FOLDER [MODEL...] writes FOLDER/<model>-<exporter>.onnx and FOLDER/<model>.npz.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers
from torch import nn

RATE = 0.5
TEXT = {
    "vocab_size": 50,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 6,
}


class FirstOutput(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        mask = {} if x.is_floating_point() else {"attention_mask": torch.ones_like(x)}
        return self.model(x, **mask)[0]


def language(kind, **settings):
    model_class = getattr(transformers, kind)
    config = model_class.config_class(**TEXT, use_cache=False, **settings)
    return FirstOutput(model_class(config)), torch.randint(3, 50, (2, 6))


def vision(kind, **settings):
    model_class = getattr(transformers, kind)
    return FirstOutput(model_class(model_class.config_class(**settings))), torch.randn(2, 3, 16, 16)


def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), torch.randn(2, 5, 8)


def convnext():
    blocks = [torchvision.models.convnext.CNBlockConfig(*c) for c in [(4, 8, 2), (8, None, 1)]]
    return torchvision.models.ConvNeXt(blocks, num_classes=3), torch.randn(2, 3, 16, 16)


def norms():
    norms = [nn.GroupNorm(4, 4), nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.BatchNorm2d(4)]
    layers = [layer for norm in norms for layer in (nn.Conv2d(4, 4, 1), nn.PReLU(), norm)]
    return nn.Sequential(*layers), torch.randn(2, 4, 5, 5)


MODELS = {
    "bert": lambda: language("BertForMaskedLM"),
    "gpt2": lambda: language("GPT2LMHeadModel"),
    "llama": lambda: language("LlamaForCausalLM", tie_word_embeddings=True),
    "gpt_neox": lambda: language("GPTNeoXForCausalLM"),
    "albert": lambda: language("AlbertForMaskedLM", embedding_size=8),
    "vit": lambda: vision("ViTForImageClassification", **TEXT, image_size=16, patch_size=8),
    "convnext": convnext,
    "encoder": encoder,
    "norms": norms,
}


def main(folder, names):
    for name in names:
        torch.manual_seed(0)
        model, x = MODELS[name]()
        for exporter in ("torchscript", "dynamo"):
            path = folder / f"{name}-{exporter}.onnx"
            ends = {"input_names": ["x"], "output_names": ["y"]}
            torch.onnx.export(model.eval(), (x,), path, dynamo=exporter == "dynamo", **ends)
        target = torch.randn_like(model(x))
        nn.functional.mse_loss(model(x), target).backward()
        torch.optim.SGD(model.parameters(), RATE).step()
        np.savez(folder / name, x=x, target=target, y=model(x).detach(), rate=RATE)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or MODELS)
