"""How many cores this process may really use."""

import contextlib
import math
import os
from pathlib import Path


def available(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Gives the cores that it may run on, or a container's CPU quota if that is less."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    cores = len(allowed) or os.cpu_count() or 1
    # Version 2 of Linux's control groups has one file, and version 1 has two.
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(
                int, " ".join((cgroup / name).read_text() for name in names).split()
            )
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores
