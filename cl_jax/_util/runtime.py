"""Settings of the whole process. The command line applies them; importing cl_jax does not."""

import ctypes
import gc
import os
import platform
from pathlib import Path

import platformdirs

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def cache_dir() -> Path:
    """Where downloads, prepared data sets and compiled programs are kept."""
    return Path(os.environ.get("CL_JAX_CACHE") or platformdirs.user_cache_dir("cl_jax"))


def configure(share_gpu: bool = False) -> None:
    """Turns on the compile cache and memory reuse, and quiets Hugging Face's libraries.

    Call it before using JAX. Those libraries read their settings when they are imported.

    Args:
      share_gpu: whether to take a GPU's memory as it is needed, rather than 75% of it at once.
    """
    if share_gpu:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # They show for cached files too.
    _keep_freed_memory()
    gc.set_threshold(200_000)  # Imports and large models make many objects, and few cycles.
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _keep_freed_memory() -> None:
    """Stops glibc from handing XLA's scratch buffers back to the kernel after every CPU step.

    Each step would otherwise fault hundreds of megabytes in again. All three settings are needed:
    XLA allocates in worker threads, whose own arenas map any large block afresh.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            libc.mallopt(option, value)
