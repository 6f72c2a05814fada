"""The table in cmake/Dependencies.cmake, and what CMake says of libraries that are missing."""

import re
import subprocess

from support.paths import ROOT

TABLE = (ROOT / "cmake/Dependencies.cmake").read_text()
ROWS = [row.split() for row in re.findall(r'^  "(.*)"', TABLE, re.MULTILINE)]


def test_missing_libraries_are_named_for_each_package_manager(tmp_path):
    """A package is disabled, and libraries and headers are looked for in an empty folder."""
    flags = ["-DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON", f"-DCMAKE_FIND_ROOT_PATH={tmp_path}/empty"]
    flags += [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ["LIBRARY", "INCLUDE"]]
    result = subprocess.run(
        ["cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path, *flags], capture_output=True, text=True
    )
    assert result.returncode != 0 and result.stderr.count("CMake Error") == 1, result.stderr
    lines = [line.split() for line in result.stderr.splitlines()]
    commands = {words[0]: set(words) for words in lines if words[1:2] == ["install"]}
    assert commands["apt"] >= {"libhwy-dev", "libutf8proc-dev", "libjpeg-dev"}
    assert commands["conda"] >= {"libhwy", "libutf8proc", "libjpeg-turbo"}
    assert commands["brew"] >= {"highway", "utf8proc", "jpeg-turbo"}
    assert commands["vcpkg"] >= {"highway", "utf8proc", "libjpeg-turbo"}
    assert "fmt" not in result.stderr


def test_the_table_has_the_packages_that_are_installed():
    setup = (ROOT / "scripts/setup").read_text().split()
    environment = re.findall(r"- ([\w-]+)", (ROOT / "environment.yml").read_text())
    assert len(ROWS) > 10
    for name, _, _, apt, conda, _, _ in ROWS:
        assert apt in setup
        assert conda in environment or name == "GTest"
