"""The test double of tests/cpp/fake_cuda in the place of NVIDIA's libraries.

With REGRAD_TEST_GPU=1 the tests use a real GPU instead, and skip what only the double can show.
"""

import ctypes
import functools
import os
import tempfile
from pathlib import Path

import pytest

from support.paths import BUILD

IS_REAL = os.environ.get("REGRAD_TEST_GPU") == "1"
FOLDER = BUILD / "tests/cpp/fake_cuda"
LIBRARIES = ["libcuda.so.1", "libnvrtc.so.13", "libcublasLt.so.13", "libcudnn.so.9", "libnccl.so.2"]
SETTINGS = {"memory": 2**30, "refuse": 0, "spoil captures": 0, "dry": 0, "cudnn": 91900}


def environment(folder, libraries=LIBRARIES):
    """The variables under which a process takes the double for those libraries."""
    (folder / "lib").mkdir(parents=True, exist_ok=True)
    for name in libraries:
        (folder / "lib" / name).symlink_to(FOLDER / "libfake_cuda.so")
    return {
        "REGRAD_CUDA_PATH": str(folder / "lib"),
        "REGRAD_CUDA_CACHE": str(folder / "cache"),
        "FAKE_CUDA_CACHE": str(FOLDER / "compiled"),
        "FAKE_CUDA_LINKS": str(folder / "links"),
    }


class Double:
    """Its counters and settings, by name."""

    def __init__(self):
        self.library = ctypes.CDLL(str(FOLDER / "libfake_cuda.so"))
        self.library.fake_get.restype = ctypes.c_int64
        self.library.fake_violation.restype = ctypes.c_char_p
        self.library.fake_descriptors.restype = ctypes.c_char_p
        self.library.fake_reach.restype = ctypes.c_void_p

    def __getitem__(self, name):
        return self.library.fake_get(name.encode())

    def __setitem__(self, name, value):
        self.library.fake_set(name.encode(), ctypes.c_int64(value))

    def counts(self, action, *names):
        """How far each counter moves during `action`."""
        before = [self[name] for name in names]
        action()
        return [self[name] - start for name, start in zip(names, before, strict=True)]

    def read(self, address, size):
        return ctypes.string_at(
            self.library.fake_reach(ctypes.c_void_p(address), ctypes.c_size_t(size)), size
        )


@functools.cache
def installed():
    """A process loads each library once, so the double stays for the rest of it."""
    double = Double()
    double.folder = tempfile.TemporaryDirectory()
    os.environ.update(environment(Path(double.folder.name)))
    return double


@pytest.fixture
def gpu():
    """The double, or None on a real GPU. A rule that a destructor broke fails the test too."""
    if IS_REAL:
        yield None
        return
    if not FOLDER.exists():
        pytest.skip("the double is part of a build folder, not of the installed package")
    double = installed()
    double["violations"] = 0
    yield double
    for name, value in SETTINGS.items():
        double[name] = value
    assert double["violations"] == 0, double.library.fake_violation().decode()


@pytest.fixture
def double(gpu):
    if gpu is None:
        pytest.skip("only the double counts and refuses")
    return gpu


def written_kernels():
    """The source of each kernel of this process: the double's images, less their digests."""
    cache = Path(os.environ["REGRAD_CUDA_CACHE"])
    return sorted(path.read_text()[:-32] for path in cache.glob("*.kernel"))
