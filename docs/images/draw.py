"""Draws the pictures of this folder, from real runs. After scripts/build, from the root:

.venv/bin/python docs/images/draw.py
"""

import json
import runpy
import subprocess
import sys
import tempfile
from html import escape
from pathlib import Path

import onnx

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parents[1] / "examples"
DATA = Path("/usr/share/datasets/fashion-mnist")
COLOURS = {"forward": "#1f77b4", "backward": "#ff7f0e", "update": "#2ca02c"}


def regrad(*arguments: object) -> str:
    command = [Path(sys.executable).with_name("regrad"), *map(str, arguments)]
    return subprocess.check_output(command, text=True)


def curves(cnn: Path) -> None:
    files = [
        f"--{flag}={DATA}/{split}-{name}-ubyte.gz"
        for flag, split in [("data", "train"), ("validation", "t10k")]
        for name in ["images-idx3", "labels-idx1"]
    ]
    recipe = ["--scale=1/255", "--epochs=6", "--batch-size=128", "--lr=3e-3", "--schedule=cosine"]
    tuned = cnn.with_name("tuned.onnx")
    regrad("train", cnn, *files, *recipe, "--plot", HERE / "curves.svg", "-o", tuned)


def profile(cnn: Path) -> None:
    """Each node's share of a step, as a bar with a part for each phase."""
    report = regrad("profile", cnn, "--train", "--size=N=128", "--threads=1", "--json")
    rows = json.loads(report)["rows"]
    total, longest = sum(row["seconds"] for row in rows), rows[0]["seconds"]
    shapes = []
    for i, row in enumerate(rows):
        x, y = 290.0, 10 + 22 * i
        shapes.append(f'<text x="282" y="{y + 13}" text-anchor="end">{escape(row["name"])}</text>')
        for phase, colour in COLOURS.items():
            width = 410 * row[phase] / longest
            box = f'x="{x:.1f}" y="{y}" width="{width:.1f}" height="17"'
            shapes.append(f'<rect {box} fill="{colour}"/>')
            x += width
        shapes.append(f'<text x="{x + 6:.1f}" y="{y + 13}">{row["seconds"] / total:.0%}</text>')
    height = 16 + 22 * len(rows)
    for i, (phase, colour) in enumerate(COLOURS.items()):
        y = height - 80 + 22 * i
        shapes.append(f'<rect x="630" y="{y}" width="14" height="14" fill="{colour}"/>')
        shapes.append(f'<text x="650" y="{y + 12}">{phase}</text>')
    (HERE / "profile.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="750" height="{height}" '
        'font-family="sans-serif" font-size="12">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def graph(model: Path) -> None:
    subprocess.run([sys.executable, EXAMPLES / "small_model.py", model], check=True)
    dot = regrad("graph", model, "--size=N=8", "--dot")
    style = ["-Nfontname=Helvetica", "-Nfontsize=10", "-Granksep=0.25", "-Nmargin=0.15,0.06"]
    command = ["dot", "-Tsvg", *style, "-o", HERE / "graph.svg"]
    subprocess.run(command, input=dot, text=True, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        cnn = Path(folder, "cnn.onnx")
        onnx.save(runpy.run_path(str(EXAMPLES / "fashion_mnist.py"))["make_model"](0), cnn)
        curves(cnn)
        profile(cnn)
        graph(Path(folder, "model.onnx"))
