"""Fine-tunes an ImageNet ResNet-18, exported for inference, on a folder of images.

The images are a part of Fashion-MNIST, from Debian's dataset-fashion-mnist.
"""

import gzip
from pathlib import Path
from typing import Any

import finetuning
import numpy as np

FASHION = Path("/usr/share/datasets/fashion-mnist")
CLASSES = [
    "t-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
]
SPLITS = {"train": 1000, "t10k": 500}
SIZE, BATCH_SIZE, EPOCHS, RATE = 64, 25, 2, 1e-4
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def pretrained() -> Any:
    import huggingface_hub
    import safetensors.torch
    import torchvision

    model = torchvision.models.resnet18()
    weights = huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    model.load_state_dict(safetensors.torch.load_file(weights))
    return model.eval()


def prepare(folder: Path) -> None:
    import torch
    from PIL import Image

    for split, count in SPLITS.items():
        pixels = gzip.decompress((FASHION / f"{split}-images-idx3-ubyte.gz").read_bytes())[16:]
        labels = gzip.decompress((FASHION / f"{split}-labels-idx1-ubyte.gz").read_bytes())[8:]
        for i, image in enumerate(np.frombuffer(pixels, np.uint8).reshape(-1, 28, 28)[:count]):
            path = folder / split / CLASSES[labels[i]] / f"{i}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    sample = (torch.zeros(2, 3, SIZE, SIZE),)
    names = {"input_names": ["x"], "output_names": ["logits"]}
    axes = {"x": {0: "batch"}, "logits": {0: "batch"}}
    # The dynamo exporter, with onnxscript 0.5.6, gives this model a file with other results.
    path = folder / "model.onnx"
    torch.onnx.export(pretrained(), sample, path, dynamo=False, dynamic_axes=axes, **names)


def with_regrad(folder: Path, threads: int | None) -> None:
    import regrad

    model = regrad.load(folder / "model.onnx").with_head(classes=len(CLASSES))
    train, test = (
        regrad.open_dataset(folder / split, model, mean=MEAN, std=STD, flip=True)
        for split in SPLITS
    )
    trainer = regrad.TrainingSession(
        model, regrad.CrossEntropy("logits"), regrad.AdamW(lr=RATE), threads=threads
    )
    finetuning.report("before", trainer.evaluate(test, batch_size=BATCH_SIZE))
    trainer.fit(train, epochs=EPOCHS, batch_size=BATCH_SIZE)
    finetuning.report("after", trainer.evaluate(test, batch_size=BATCH_SIZE))
    trainer.save(folder / "tuned.onnx")
    rows = finetuning.batches(test.read(), BATCH_SIZE)
    finetuning.report_saved(folder / "tuned.onnx", rows, threads)


def with_pytorch(folder: Path, threads: int | None) -> None:
    import torch
    from torch.fx.experimental.optimization import fuse
    from torchvision import datasets, transforms

    def load(split: str, *augmentations: Any) -> list[finetuning.Rows]:
        steps = [transforms.Resize((SIZE, SIZE)), *augmentations, transforms.ToTensor()]
        images = datasets.ImageFolder(
            folder / split, transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])
        )
        loader = torch.utils.data.DataLoader(images, BATCH_SIZE, shuffle=True)
        return [{"x": x.numpy(), "target": target.numpy()} for x, target in loader]

    torch.manual_seed(0)
    model = fuse(pretrained())  # as the export folds each BatchNorm into its convolution
    model.fc = torch.nn.Linear(512, len(CLASSES))
    epochs = [load("train", transforms.RandomHorizontalFlip()) for _ in range(EPOCHS)]
    training = [batch for epoch in epochs for batch in epoch]
    finetuning.fit_in_pytorch(model, model.parameters(), RATE, training, load("t10k"), threads)


if __name__ == "__main__":
    call = finetuning.parser(__doc__).parse_args()
    finetuning.prepare_once(call.folder, prepare)
    (with_pytorch if call.pytorch else with_regrad)(call.folder, call.threads)
