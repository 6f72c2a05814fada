"""Folders of images, and models that only declare what they take and give."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from PIL import Image

from support.graphs import parse


def model_of(x: str, classes: int = 3, dtype: str = "float") -> onnx.ModelProto:
    return parse(
        f"""g ({dtype}[{x}] x) => (float[N, {classes}] y) {{
          rows = Shape<end = 1>(x)  shape = Concat<axis = 0>(rows, classes)
          y = ConstantOfShape(shape) }}""",
        classes=np.array([classes]),
    )


def photo(height: int = 20, width: int = 30, seed: int = 0, channels: int = 3) -> Image.Image:
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)
    return Image.fromarray(pixels)


def folder_of(root: Path, images: Mapping[str, Image.Image], **saving: Any) -> Path:
    for name, image in images.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / name, **saving)
    return root
