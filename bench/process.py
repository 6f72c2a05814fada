"""The memory of a process that is being measured."""

import re
from pathlib import Path

# The environment under which glibc keeps freed memory, on huge pages: PyTorch's fast path.
KEEP_PAGES = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0"
    ":glibc.malloc.trim_threshold=17179869184"
}


def peak_mib() -> float:
    """The most that this process has had resident, with the pages of mapped files."""
    (kib,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kib) / 1024
