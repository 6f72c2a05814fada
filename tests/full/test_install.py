"""The ways to install the package, each into an empty environment outside the checkout."""

import sys
import tarfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import regrad
from support.installed import Installed, exported_symbols, run, write_small_model
from support.paths import ROOT

TRAIN_FROM_PYTHON = """
import pathlib, sys, regrad
package = pathlib.Path(regrad.__file__).parent
assert package.is_relative_to(sys.prefix)
assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
trainer = regrad.TrainingSession("model.onnx", regrad.CrossEntropy("y"), regrad.AdamW(lr=0.05))
trainer.fit("train.csv", epochs=10)
trainer.save("tuned.onnx")
"""

TRAIN_FROM_SHELL = ["env/bin/regrad", "train", "model.onnx", "--data", "train.csv"]
TRAIN_FROM_SHELL += ["--epochs", "10", "--lr", "0.05", "-o", "tuned.onnx"]

LIBRARIES_AFTER_DECODING = """
import regrad
regrad.open_dataset("photos").read(range(4))
print(open("/proc/self/maps").read())
"""


def environment(folder, source):
    """Installs `source` into env/, beside a model and rows that it can learn."""
    run(folder, sys.executable, "-m", "venv", "env")
    run(folder, "env/bin/pip", "install", source)
    write_small_model(folder)
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(folder, ROOT / "scripts/wheel", ".", PYTHON=sys.executable)
    (built,) = folder.glob("regrad-*manylinux_2_17_x86_64*.whl")
    return environment(folder, built)


@pytest.fixture(scope="module")
def git(tmp_path_factory):
    return environment(tmp_path_factory.mktemp("git"), f"git+file://{ROOT}")


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    build = f"from scikit_build_core.build import build_sdist; build_sdist({str(folder)!r})"
    run(ROOT, sys.executable, "-c", build)
    (built,) = folder.glob("regrad-*.tar.gz")
    with tarfile.open(built) as archive:
        assert sum(member.size for member in archive) < 5e6
    return environment(folder, built)


@pytest.fixture(params=["wheel", "git", "sdist"])
def folder(request):
    folder = request.getfixturevalue(request.param)
    (folder / "tuned.onnx").unlink(missing_ok=True)
    return folder


def accuracy(folder):
    table = np.loadtxt(folder / "train.csv", np.float32, delimiter=",", skiprows=1)
    (y,) = onnxruntime.InferenceSession(str(folder / "tuned.onnx")).run(None, {"x": table[:, :6]})
    return np.mean(y.argmax(axis=1) == table[:, 6])


def test_numpy_is_the_only_requirement(folder):
    installed = run(folder, "env/bin/pip", "list", "--format=freeze").split()
    names = {line.split("==")[0] for line in installed}
    assert names - {"pip", "setuptools"} == {"numpy", "regrad"}


def test_the_package_trains(folder):
    run(folder, "env/bin/python", "-c", TRAIN_FROM_PYTHON)
    assert accuracy(folder) > 0.9


def test_the_native_command_trains(folder):
    assert (folder / "env/bin/regrad").read_bytes().startswith(b"\x7fELF")
    run(folder, *TRAIN_FROM_SHELL)
    assert accuracy(folder) > 0.9


def test_the_wheel_trains_on_its_oldest_glibc(wheel):
    conda = ROOT / "build/wheel-root/usr"
    old = conda / "x86_64-conda-linux-gnu/sysroot/lib64"
    loader = [old / "ld-2.17.so", "--inhibit-cache", "--library-path", f"{old}:{conda}/lib"]
    assert f"{old}/libc.so.6" in run(wheel, *loader, "--list", "env/bin/regrad")
    (wheel / "tuned.onnx").unlink(missing_ok=True)
    run(wheel, *loader, *TRAIN_FROM_SHELL)
    assert accuracy(wheel) > 0.9


def test_the_wheel_is_small_and_exports_one_symbol(wheel):
    files = [path for path in (wheel / "env").rglob("*") if path.is_file()]
    ours = [path for path in files if "regrad" in str(path.relative_to(wheel))]
    assert sum(path.stat().st_size for path in ours) < 30e6
    (extension,) = (path for path in ours if path.match("_native.*.so"))
    assert exported_symbols(extension) == ["PyInit__native"]


def test_the_wheel_has_the_licences_of_what_it_holds(wheel):
    names = " ".join(path.name for path in wheel.glob("env/lib/*/*/regrad-*/licenses/*"))
    for library in ["hwy", "fmt", "re2", "utf8", "xbyak", "nanobind", "jpeg", "webp"]:
        assert library in names


def test_the_wheel_brings_its_own_libraries(wheel):
    (wheel / "photos/a").mkdir(parents=True)
    for ending in ["jpg", "png", "webp", "jp2"]:
        Image.new("RGB", (8, 8)).save(wheel / f"photos/a/1.{ending}")
    linked = ["libregrad", "libutf8proc"]
    for printed, names in [
        (run(wheel, "ldd", "env/bin/regrad"), linked),
        (
            run(wheel, "env/bin/python", "-c", LIBRARIES_AFTER_DECODING),
            [*linked, "libjpeg", "libpng", "libwebp", "libopenjp2"],
        ),
    ]:
        for name in names:
            paths = [Path(word) for word in printed.split() if f"/{name}" in word]
            assert paths and all(path.is_relative_to(wheel) for path in paths), name


def test_pip_installs_into_a_conda_environment(tmp_path):
    run(
        tmp_path,
        "micromamba",
        "create",
        "-qy",
        "-p",
        tmp_path / "env",
        "-f",
        ROOT / "environment.yml",
    )
    run(tmp_path, "micromamba", "run", "-p", tmp_path / "env", "pip", "install", ROOT)
    write_small_model(tmp_path)
    run(tmp_path, "env/bin/python", "-c", TRAIN_FROM_PYTHON)
    assert accuracy(tmp_path) > 0.9


def test_rust_trains_through_the_installed_library(tmp_path):
    write_small_model(tmp_path)
    compiler = ["rustc", "--edition=2021", "-Dwarnings", ROOT / "examples/train.rs"]
    printed = Installed(tmp_path / "prefix").build(tmp_path, *compiler)("model.onnx", "tuned.onnx")

    x = (np.arange(48, dtype=np.float32) ** 2 % 53 / 26 - 1).reshape(8, 6)
    feed = {"x": x, "target": np.arange(8) % 3}
    python = regrad.TrainingSession(
        tmp_path / "model.onnx", regrad.CrossEntropy("y"), regrad.AdamW(lr=0.02)
    )
    losses = [f"{python.step(feed)['loss']:.4f}" for _ in range(101)]
    assert printed.split()[3::4] == losses[::25]
    assert (tmp_path / "tuned.onnx").read_bytes() == python.model().to_bytes()


def test_the_wheel_works_from_a_target_folder(wheel, tmp_path):
    (built,) = wheel.glob("regrad-*.whl")
    run(wheel, "env/bin/pip", "install", "--no-deps", "--target", tmp_path, built)
    assert regrad.__version__ in run(wheel, tmp_path / "bin/regrad", "--version")
    where = "import regrad; print(regrad.__file__)"
    assert str(tmp_path) in run(wheel, "env/bin/python", "-c", where, PYTHONPATH=tmp_path)
