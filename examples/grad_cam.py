"""Shows where a pretrained ResNet-18 looks in a photograph, by Grad-CAM.

    python examples/grad_cam.py photo.jpg -o heat.png

It needs Pillow, and huggingface_hub to download the weights.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

import regrad

SIZE = 224
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def resnet18(weights: dict[str, Any]) -> regrad.Model:
    b = regrad.Builder()

    def weight(name: str) -> regrad.Expression:
        return b.weight(name, weights[name])

    def layer(x: regrad.Expression, conv: str, norm: str, stride: int = 1) -> Any:
        margin = weights[f"{conv}.weight"].shape[-1] // 2
        x = b.op.Conv(x, weight(f"{conv}.weight"), strides=[stride] * 2, pads=[margin] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return b.op.BatchNormalization(x, *(weight(f"{norm}.{part}") for part in parts))

    x = b.op.Relu(layer(b.input("image", "float32", ["N", 3, SIZE, SIZE]), "conv1", "bn1", 2))
    x = b.op.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{i}" for stage in range(1, 5) for i in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = b.op.Relu(layer(x, f"{block}.conv1", f"{block}.bn1", stride))
        if stride > 1:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = b.op.Relu(x + layer(y, f"{block}.conv2", f"{block}.bn2"))
    b.output("features", x)
    pooled = b.op.Flatten(b.op.GlobalAveragePool(x))
    b.output("logits", b.op.Gemm(pooled, weight("fc.weight"), weight("fc.bias"), transB=1))
    return b.build()


def with_heat(classifier: regrad.Model) -> regrad.Model:
    """Weighs each feature map by the mean gradient that the best class's score has there."""
    b = regrad.Builder(classifier)
    (gradient,) = b.grad(b.op.ReduceMax(b["logits"], [1]), [b["features"]])
    heat = b.op.Relu(b.op.ReduceSum(b.op.GlobalAveragePool(gradient) * b["features"], [1]))
    b.output("heat", b.op.Resize(heat, None, None, [SIZE, SIZE], axes=[2, 3], mode="linear"))
    return b.build()


def downloaded_weights() -> str:
    import huggingface_hub  # type: ignore[import-not-found,unused-ignore]

    return str(huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", type=Path)
    parser.add_argument("-o", "--output", type=Path, default="grad_cam.png")
    parser.add_argument("--weights", help="a safetensors file of ResNet-18; by default, timm's")
    arguments = parser.parse_args()

    model = with_heat(resnet18(regrad.read_arrays(arguments.weights or downloaded_weights())))
    pixels = (
        np.asarray(ImageOps.fit(Image.open(arguments.photo).convert("RGB"), (SIZE, SIZE))) / 255
    )
    image = ((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None].astype(np.float32)
    results = regrad.InferenceSession(model).run({"image": image})

    heat = results["heat"][0, 0, :, :, None] / max(results["heat"].max(), 1e-12)
    colours = np.clip(1.5 - np.abs(4 * heat - [3, 2, 1]), 0, 1)  # from blue through green to red
    Image.fromarray(((pixels + colours) * 127.5).astype(np.uint8)).save(arguments.output)
    print(f"ImageNet class {results['logits'].argmax()}; wrote {arguments.output}")


if __name__ == "__main__":
    main()
