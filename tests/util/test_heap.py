import platform
import subprocess
import sys

import pytest

PROGRAM = """
import os, pathlib
from cl_jax._util import heap

def print_resident_megabytes():
    pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
    print(pages * os.sysconf("SC_PAGE_SIZE") // 2**20)

heap.keep_freed_memory()
print_resident_megabytes()
for _ in range(2):
    scratch = b"x" * 200 * 2**20
    del scratch
    print_resident_megabytes()
    heap.trim_if_grown()
    print_resident_megabytes()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is set up.")
def test_freed_memory_is_kept_unless_the_heap_has_just_grown():
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM])
    at_start, *later = map(int, printed.split())
    assert [resident - at_start > 100 for resident in later] == [True, False, True, True]
