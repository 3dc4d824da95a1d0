"""The files, software and hardware behind a figure."""

import hashlib
import json
import os
import platform
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

import cl_jax
from cl_jax.runtime.errors import UserError

_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "transformers", "numpy")


def sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from error


def versions() -> dict[str, str]:
    ours = {"cl_jax": cl_jax.__version__, "python": platform.python_version()}
    return ours | {name: metadata.version(name) for name in _PACKAGES}


def hardware() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": os.cpu_count(),
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "processes": jax.process_count(),
    }


def publish(figures: dict[str, Any], path: Path | None) -> None:
    """Prints a benchmark's figures, and saves them with the hardware and versions behind them."""
    print(json.dumps(figures, indent=1))
    if path:
        record = figures | {"hardware": hardware(), "versions": versions()}
        path.write_text(json.dumps(record, indent=1) + "\n")


def peak_memory_gb() -> float | None:
    """The most host memory that this process has held, where the system tells."""
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9, 2)
