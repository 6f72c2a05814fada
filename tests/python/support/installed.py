"""Programs built against the library, as `cmake --install` lays it down."""

import os
import shlex
import subprocess
import sys

from support.paths import BUILD, ROOT

WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def run(folder, *command, **variables):
    """The standard output of a command that must succeed. It does not see this build's package."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        command, cwd=folder, env=environment | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def write_small_model(folder):
    run(folder, sys.executable, ROOT / "examples/small_model.py", "model.onnx", "train.csv")


def exported_symbols(library):
    return [
        line.split()[-1] for line in run(".", "nm", "-D", "--defined-only", library).splitlines()
    ]


class Installed:
    def __init__(self, prefix):
        run(".", "cmake", "--install", BUILD, "--prefix", prefix)
        self.prefix = prefix
        (self.library,) = prefix.rglob("libregrad.so")

    def pkg_config(self, *flags):
        path = self.library.parent / "pkgconfig"
        return shlex.split(run(".", "pkg-config", *flags, "regrad", PKG_CONFIG_PATH=path))

    def build(self, folder, *compiler):
        """Compiles with the flags of pkg-config, and returns a function that runs the result."""
        flags = self.pkg_config("--libs", *([] if compiler[0] == "rustc" else ["--cflags"]))
        run(folder, *compiler, *flags, "-o", "program")
        return lambda *arguments: run(
            folder, "./program", *arguments, LD_LIBRARY_PATH=self.library.parent
        )
