"""Models of the workloads' classes, with odd sizes, other kernels and other activations.

They show whether the speed is general.
"""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import nn

from workloads import Logits, Workload


class Apply(nn.Module):
    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x)


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(40, 200, num_layers=2, batch_first=True)
        self.head = nn.Linear(200, 35)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.gru(x)[0][:, -1])


def classifier(model: nn.Module, classes: int, optimizer: str, *shape: int) -> Workload:
    labels = torch.randint(classes, shape[:1])
    return Workload(model, torch.randn(shape), labels, "cross_entropy", optimizer, 1e-4)


def tabular() -> Workload:
    model = nn.Sequential()
    for i, o in pairwise((137, 500, 300, 90)):
        model.extend([nn.Linear(i, o), nn.BatchNorm1d(o), nn.GELU()])
    return classifier(model.append(nn.Linear(90, 7)), 7, "adamw", 250, 137)


def siren() -> Workload:
    model = nn.Sequential()
    for i, o in pairwise((2, 100, 100, 100)):
        model.extend([nn.Linear(i, o), Apply(torch.sin)])
    model.extend([nn.Linear(100, 3), nn.Softplus()])
    return Workload(model, torch.randn(3000, 2), torch.rand(3000, 3), "mse", "adamw")


def lenet() -> Workload:
    model = nn.Sequential()
    for i, o in pairwise((3, 20, 50)):
        model.extend([nn.Conv2d(i, o, 5), nn.Tanh(), nn.AvgPool2d(2)])
    model.extend([nn.Flatten(), nn.Linear(1250, 120), nn.Tanh(), nn.Linear(120, 10)])
    return classifier(model, 10, "sgd", 50, 3, 32, 32)


def audio() -> Workload:
    model = nn.Sequential()
    for i, o, kernel, stride in ((1, 48, 80, 4), (48, 48, 9, 1), (48, 96, 7, 1), (96, 96, 3, 1)):
        model.extend([nn.Conv1d(i, o, kernel, stride), nn.BatchNorm1d(o), nn.ELU()])
        model.append(nn.MaxPool1d(4))
    model.extend([nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(96, 35)])
    return classifier(model, 35, "adamw", 16, 1, 16000)


def dilated() -> Workload:
    model = nn.Sequential(nn.Conv1d(9, 72, 1))
    for step in (1, 2, 4, 8, 16):
        wide = nn.Conv1d(72, 144, 3, padding=step, dilation=step)
        model.append(Residual(wide, nn.GLU(1), nn.Conv1d(72, 72, 1)))
    model.append(nn.Conv1d(72, 2, 1))
    return Workload(model, torch.randn(8, 9, 500), torch.randn(8, 2, 500), "mse", "adamw")


def autoencoder() -> Workload:
    model, widths = nn.Sequential(), (3, 24, 48, 96)
    for i, o in pairwise(widths):
        model.extend([nn.Conv2d(i, o, 4, 2, 1), nn.InstanceNorm2d(o, affine=True)])
        model.append(nn.LeakyReLU(0.2))
    for i, o in pairwise(reversed(widths)):
        model.extend([nn.ConvTranspose2d(i, o, 4, 2, 1), nn.PReLU(o) if o > 3 else nn.Sigmoid()])
    return Workload(model, torch.randn(6, 3, 104, 88), torch.rand(6, 3, 104, 88), "mse", "adamw")


def resnext() -> Workload:
    from torchvision.models.resnet import Bottleneck, ResNet

    model = ResNet(Bottleneck, [1, 1, 1, 1], num_classes=37, groups=32, width_per_group=4)
    return classifier(model, 37, "sgd", 6, 3, 150, 150)


def densenet() -> Workload:
    from torchvision.models import DenseNet

    return classifier(DenseNet(24, (4, 6, 6), 48, num_classes=37), 37, "sgd", 6, 3, 160, 160)


def mobilenet_v3() -> Workload:
    from torchvision.models import mobilenet_v3_small

    return classifier(mobilenet_v3_small(num_classes=37, dropout=0.0), 37, "sgd", 12, 3, 176, 176)


def convnext() -> Workload:
    from torchvision.models.convnext import CNBlockConfig, ConvNeXt

    stages = [CNBlockConfig(40, 80, 2), CNBlockConfig(80, 160, 2), CNBlockConfig(160, None, 3)]
    return classifier(ConvNeXt(stages, num_classes=37), 37, "adamw", 6, 3, 160, 160)


def gru() -> Workload:
    return classifier(Recurrent(), 35, "adamw", 20, 81, 40)


def vit() -> Workload:
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig(
        hidden_size=192, num_hidden_layers=4, num_attention_heads=3, intermediate_size=768
    )
    model = nn.Sequential(ViTForImageClassification(config), Apply(lambda out: out.logits))
    return classifier(model, 2, "adamw", 6, 3, 224, 224)


def gpt2() -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=5003, n_embd=320, n_layer=4, n_head=5, use_cache=False)
    config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = 0.0
    x, target = torch.randint(5003, (2, 5, 150))
    model = Logits(GPT2LMHeadModel(config))
    return Workload(model, x, target, "cross_entropy", "adamw", 1e-4, dynamo=True)


OTHERS: dict[str, Callable[[], Workload]] = {
    f.__name__: f
    for f in (
        *(tabular, siren, lenet, audio, dilated, autoencoder, gru),
        *(resnext, densenet, mobilenet_v3, convnext, vit, gpt2),
    )
}
