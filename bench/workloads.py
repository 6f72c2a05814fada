"""The workloads that speed and memory are judged on.

Each is an ordinary PyTorch module with seeded random weights, one batch, a loss
and an optimizer, so that every system under test does the same arithmetic.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F
from torch import nn


@dataclass
class Workload:
    model: nn.Module
    x: torch.Tensor  # the graph input "x"; the graph output is "y"
    target: torch.Tensor
    loss: str  # "cross_entropy" (classes on the last axis) or "mse"
    optimizer: str  # "sgd" (momentum 0.9) or "adamw" (weight decay 0.01)
    lr: float = 1e-3
    dynamo: bool = False  # export through torch.export rather than TorchScript

    def torch_loss(self, y: torch.Tensor) -> torch.Tensor:
        if self.loss == "mse":
            return F.mse_loss(y, self.target)
        return F.cross_entropy(y.flatten(0, -2), self.target.flatten())

    def torch_optimizer(self) -> torch.optim.Optimizer:
        weights = self.model.parameters()
        if self.optimizer == "sgd":
            return torch.optim.SGD(weights, self.lr, momentum=0.9, fused=True)
        return torch.optim.AdamW(weights, self.lr, weight_decay=0.01, fused=True)

    def export(self, path: Path, training: bool) -> None:
        """A training export keeps PyTorch's weights, by name, and batch statistics."""
        options: dict[str, object]
        if self.dynamo:
            options = {"optimize": not training, "external_data": False, "verbose": False}
        else:
            modes = torch.onnx.TrainingMode
            options = {
                "opset_version": 17,
                "do_constant_folding": not training,
                "training": modes.TRAINING if training else modes.EVAL,
            }
        torch.onnx.export(
            self.model.train(training),
            (self.x,),
            str(path),
            input_names=["x"],
            output_names=["y"],
            dynamo=self.dynamo,
            **options,
        )


class Logits(nn.Module):
    """Gives a Hugging Face model one tensor in and one tensor out."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.inner(input_ids=x).logits


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(5000, 128)
        self.lstm = nn.LSTM(128, 128, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(256, 16)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(self.embed(x))[0])


class UNet(nn.Module):
    """Strided Slice on the way down, linear Resize on the way up."""

    def __init__(self) -> None:
        super().__init__()

        def block(i: int, o: int) -> nn.Module:
            return nn.Sequential(nn.Conv2d(i, o, 3, padding=1), nn.GroupNorm(8, o), nn.SiLU())

        self.down = nn.ModuleList([block(3, 16), block(16, 32), block(32, 64)])
        self.up = nn.ModuleList([block(96, 32), block(48, 16)])
        self.head = nn.Conv2d(16, 1, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for layer in self.down[:-1]:
            skips.append(layer(x))
            x = skips[-1][:, :, ::2, ::2]
        x = self.down[-1](x)
        for layer in self.up:
            x = F.interpolate(x, scale_factor=2.0, mode="bilinear")
            x = layer(torch.cat([x, skips.pop()], 1))
        return self.head(x)


class Field(nn.Module):
    """A coordinate network: narrow layers and many element-wise functions."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(3, 64), *(nn.Linear(64, 64) for _ in range(3))])
        self.head = nn.Linear(64, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            h = layer(x)
            x = torch.cos(h) + torch.log1p(h * h)
        return self.head(x)


def _classes(n: int, *shape: int) -> torch.Tensor:
    return torch.randint(n, shape)


def mlp() -> Workload:
    model = nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
    )
    return Workload(model, torch.randn(64, 784), _classes(10, 64), "cross_entropy", "adamw")


def field() -> Workload:
    return Workload(Field(), torch.randn(4096, 3), torch.randn(4096, 1), "mse", "adamw")


def cnn() -> Workload:
    model = nn.Sequential(
        nn.Conv2d(1, 32, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(1600, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    )
    return Workload(model, torch.randn(64, 1, 28, 28), _classes(10, 64), "cross_entropy", "sgd")


def resnet18() -> Workload:
    import torchvision

    model = torchvision.models.resnet18(num_classes=100)
    return Workload(model, torch.randn(8, 3, 224, 224), _classes(100, 8), "cross_entropy", "sgd")


def mobilenet_v2() -> Workload:
    import torchvision

    model = torchvision.models.mobilenet_v2(num_classes=100, dropout=0.0)
    return Workload(model, torch.randn(8, 3, 224, 224), _classes(100, 8), "cross_entropy", "sgd")


def unet() -> Workload:
    return Workload(
        UNet(), torch.randn(4, 3, 128, 128), torch.randn(4, 1, 128, 128), "mse", "adamw"
    )


def lstm() -> Workload:
    return Workload(
        Tagger(), _classes(5000, 32, 64), _classes(16, 32, 64), "cross_entropy", "adamw"
    )


def bert() -> Workload:
    """The shape of all-MiniLM-L6-v2, with a classifier on top."""
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(
        hidden_size=384,
        num_hidden_layers=6,
        num_attention_heads=12,
        intermediate_size=1536,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        num_labels=4,
    )
    model = Logits(BertForSequenceClassification(config))
    return Workload(model, _classes(30522, 8, 128), _classes(4, 8), "cross_entropy", "adamw", 1e-5)


def llama() -> Workload:
    """A 10M-weight decoder: RMS norm, rotary positions, grouped queries, tied embedding."""
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=16384,
        hidden_size=256,
        num_hidden_layers=8,
        num_attention_heads=8,
        num_key_value_heads=4,
        intermediate_size=704,
        tie_word_embeddings=True,
        use_cache=False,
    )
    model = Logits(LlamaForCausalLM(config))
    x, target = _classes(16384, 4, 256), _classes(16384, 4, 256)
    return Workload(model, x, target, "cross_entropy", "adamw", 1e-4, dynamo=True)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    f.__name__: f for f in (mlp, field, cnn, resnet18, mobilenet_v2, unet, lstm, bert, llama)
}


def build(name: str) -> Workload:
    torch.manual_seed(0)
    return WORKLOADS[name]()


def exported_weights(w: Workload, path: Path) -> list[str]:
    """The initializers of an export that are PyTorch's parameters, not its buffers."""
    names = dict(w.model.named_parameters(remove_duplicate=False))
    return [tensor.name for tensor in onnx.load(path).graph.initializer if tensor.name in names]
