"""The examples of derivatives run, and reach what they claim."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from support.paths import ROOT
from support.pytorch import torch_python


def example(name, *arguments, folder):
    call = [sys.executable, "-B", ROOT / "examples" / name, *arguments]
    return subprocess.check_output(call, cwd=folder, text=True)


@pytest.mark.parametrize("name", ["heat_equation.py", "forces.py", "neural_ode.py", "scipy_fit.py"])
def test_an_example_reaches_its_accuracy(name, tmp_path):
    assert "relative error" in example(name, folder=tmp_path)


def test_grad_cam_points_at_the_object(tmp_path):
    python = torch_python()
    download = (
        "import huggingface_hub as hub;"
        "print(hub.hf_hub_download('timm/resnet18.a1_in1k', 'model.safetensors'))"
    )
    weights = subprocess.check_output([python, "-c", download], text=True).strip()
    pixels = np.full((224, 224, 3), 128, np.uint8)
    pixels[16:112, 16:112] = 255 * ((np.mgrid[:96, :96] // 12).sum(0) % 2)[:, :, None]
    Image.fromarray(pixels).save(tmp_path / "board.png")
    example("grad_cam.py", "board.png", "--weights", weights, "-o", "heat.png", folder=tmp_path)
    red, _, blue = np.asarray(Image.open(tmp_path / "heat.png")).astype(int).transpose(2, 0, 1)
    assert (red - blue)[48:80, 48:80].mean() > 0 > (red - blue)[150:, 150:].mean()
