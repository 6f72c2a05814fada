"""NVIDIA's own compiler, where the toolkit is installed."""

import ctypes
import os
from pathlib import Path

import pytest

from support.paths import ROOT

TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
BACK_END = ROOT / "src/backends/cuda"
NVRTC = TOOLKIT / "lib64/libnvrtc.so.13"

needs_toolkit = pytest.mark.skipif(not NVRTC.exists(), reason="needs the CUDA 13 toolkit")


def assert_compiles(kernels, architecture):
    """To machine code, with the back end's options, and with no warning but of unused values."""
    library = ctypes.CDLL(str(NVRTC))
    options = [f"-arch={architecture}", "-std=c++17", "-default-device", "-fmad=false",
               f"-I{BACK_END / 'device'}", "--diag-suppress=177"]  # fmt: skip
    listed = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    for first in range(0, len(kernels), 100):
        program, size = ctypes.c_void_p(), ctypes.c_size_t()
        source = "".join(kernels[first : first + 100]).encode()
        assert library.nvrtcCreateProgram(ctypes.byref(program), source, b"all.cu", 0, 0, 0) == 0
        status = library.nvrtcCompileProgram(program, len(options), listed)
        library.nvrtcGetProgramLogSize(program, ctypes.byref(size))
        log = ctypes.create_string_buffer(size.value)
        library.nvrtcGetProgramLog(program, log)
        library.nvrtcGetCUBINSize(program, ctypes.byref(size))
        library.nvrtcDestroyProgram(ctypes.byref(program))
        assert (status, log.value.decode()) == (0, "")
        assert size.value > 0
