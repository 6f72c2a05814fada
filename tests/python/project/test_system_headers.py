"""What depends on the operating system stays in one folder of the source."""

import re

from support.paths import ROOT


def test_system_headers_stay_in_one_folder():
    system = re.compile(r"#include <(sys/|linux/|(unistd|fcntl|dlfcn|pthread|sched|fnmatch)\.h)")
    source = ROOT / "src"
    users = {path.parent for path in source.rglob("*.[ch]pp") if system.search(path.read_text())}
    assert users == {source / "base/posix"}
