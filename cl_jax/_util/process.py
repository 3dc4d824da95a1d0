"""Settings of the whole process. The command line applies them; importing cl_jax does not."""

import _thread
import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from cl_jax._util import heap
from cl_jax.runtime.errors import UserError

_cache_lock = threading.Lock()
_cache_users: list[dict[str, object]] = []  # For each, the settings to restore after the last.
_first_process: list[int] = []
_interrupted = threading.Event()


def cache_dir() -> Path:
    """Where downloads, prepared data sets and compiled programs are kept."""
    return Path(os.environ.get("CL_JAX_CACHE") or platformdirs.user_cache_dir("cl_jax"))


def configure(for_learner: bool = False) -> None:
    """Turns on the compile cache and memory reuse, and quiets Hugging Face's libraries.

    Call it before using JAX. Those libraries read their settings when they are imported.

    Args:
      for_learner: takes a GPU's memory as it is needed, rather than 75% of it at once. It also
        leaves JAX unimported, and the cache to each program as it compiles.
    """
    if for_learner:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # They show for cached files too.
    heap.keep_freed_memory()
    gc.set_threshold(500_000)  # Imports and large models make many objects, and few cycles.
    if not for_learner:
        _turn_on_cache()


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Makes Ctrl-C stop a command even if it arrives in a callback, whose errors Python drops.

    JAX has such a callback in the garbage collector, which runs much of the time during imports.
    """

    pending: list[threading.Timer] = []

    def interrupt(*_: object) -> None:
        _interrupted.set()
        raise KeyboardInterrupt

    def interrupt_again(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is KeyboardInterrupt:
            again = threading.Timer(0.01, _thread.interrupt_main)
            again.daemon = True
            again.start()
            pending.append(again)
        else:
            usual_hook(dropped)

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    usual_hook = sys.unraisablehook
    sys.unraisablehook = interrupt_again
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except Exception:
        stop_if_interrupted()  # An import that was interrupted may raise anything.
        raise
    finally:
        for timer in pending:
            timer.cancel()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = usual_hook
        _interrupted.clear()


def stop_if_interrupted() -> None:
    """Call it before a commit, in case a library has swallowed the interrupt."""
    if _interrupted.is_set():
        raise KeyboardInterrupt


@contextlib.contextmanager
def compile_cache() -> Iterator[None]:
    """Turns the cache on while one of our programs compiles, if the process has none."""
    with _cache_lock:
        _cache_users.append(_cache_users[0] if _cache_users else _turn_on_cache())
    try:
        yield
    finally:
        with _cache_lock:
            before = _cache_users.pop()
            if before and not _cache_users:
                _set_cache(before)


def require_unforked() -> None:
    """Call it before using JAX, whose threads a forked process lacks and would wait for."""
    if not _first_process:
        _first_process.append(os.getpid())
    if _first_process[0] != os.getpid():
        raise UserError(
            "This process was forked after cl_jax was first used, and JAX would hang in it. Start "
            'processes with multiprocessing.get_context("spawn"), or load the model after the fork.'
        )


def _turn_on_cache() -> dict[str, object]:
    """Returns the settings that it replaced."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return {}
    ours: dict[str, object] = {
        "jax_compilation_cache_dir": str(cache_dir() / "compiled"),
        "jax_persistent_cache_min_compile_time_secs": 0.2,
    }
    before = {key: jax.config.values[key] for key in ours}
    _set_cache(ours)
    return before


def _set_cache(settings: dict[str, object]) -> None:
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    for key, value in settings.items():
        jax.config.update(key, value)
    compilation_cache.reset_cache()
