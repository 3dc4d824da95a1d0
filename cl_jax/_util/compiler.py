"""Compiling this package's own programs. Nothing here affects a user's JAX programs."""

import contextlib
import dataclasses
import os
import re
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

import jax

from cl_jax._util import process

Options = Mapping[str, bool | int | str]
Precision = Literal["default", "high", "highest"]

# Left to tune its kernels, XLA takes minutes over one program on an H100, and seconds without.
_GPU_OPTIONS: Options = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}
_PREFIX = "cl_jax_"
_QUIET_SECONDS = 5.0
_background = ThreadPoolExecutor(8, "cl_jax_compiler")
_unknown_options: set[str] = set()


def platform() -> str:
    return jax.default_backend()


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    """How programs compute.

    Attributes:
      precision: of a product of float32 arrays, by JAX's names.
      deterministic: whether a GPU must give the same bits on every run.
    """

    precision: Precision = "default"
    deterministic: bool = False

    def options(self) -> Options:
        if platform() != "gpu":
            return {}
        return {
            **_GPU_OPTIONS,
            **({"xla_gpu_deterministic_ops": True} if self.deterministic else {}),
        }

    def products(self) -> str:
        """The number format in which this machine really multiplies float32 arrays."""
        asked: str = self.precision
        if asked == "default":
            asked = jax.config.values["jax_default_matmul_precision"] or asked
        if platform() == "cpu" or asked in ("highest", "float32"):
            return "float32"
        if platform() == "tpu":
            return "bfloat16_3x" if asked in ("high", "tensorfloat32") else "bfloat16"
        capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
        return "float32" if re.fullmatch(r"[1-7]\.\d", capability) else "tensorfloat32"


class Program:
    """A function that is compiled once for each shape of its arguments, on demand or ahead.

    Args:
      name: what a progress message and the compile cache call it.
      stage: makes the function compilable: `jax.jit`, with any shardings and donation.
      options: for XLA. One that `XLA_FLAGS` sets, or that this XLA lacks, is left out.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        stage: Callable[..., Any] = jax.jit,
        arithmetic: Arithmetic | None = None,
        options: Options | None = None,
    ) -> None:
        arithmetic = arithmetic or Arithmetic()

        def named(*args: Any) -> Any:
            if arithmetic.precision == "default":
                return function(*args)
            with jax.default_matmul_precision(arithmetic.precision):
                return function(*args)

        named.__name__ = _PREFIX + name.replace(" ", "_")
        self._name, self._staged = name, stage(named)
        self._options = {**arithmetic.options(), **(options or {})}
        self._compiled: dict[Hashable, Future[jax.stages.Compiled]] = {}

    def __call__(self, *args: Any) -> Any:
        if (signature := _signature(args)) not in self._compiled:
            done: Future[jax.stages.Compiled] = Future()
            done.set_result(self._compile(args))
            self._compiled[signature] = done
        return self._compiled[signature].result()(*args)

    def prepare(self, *args: Any) -> None:
        """Starts to compile in the background. An argument may be a `jax.ShapeDtypeStruct`."""
        if (signature := _signature(args)) not in self._compiled:
            self._compiled[signature] = _background.submit(self._compile, args)

    def wait(self) -> None:
        """Until all that is being prepared has compiled."""
        for future in list(self._compiled.values()):
            future.result()

    def _compile(self, args: tuple[Any, ...]) -> jax.stages.Compiled:
        with _announced(self._name), process.compile_cache():
            lowered = self._staged.lower(*args)
            while True:
                left_out = _unknown_options | _users_flags()
                options = {k: value for k, value in self._options.items() if k not in left_out}
                try:
                    return lowered.compile(options or None)
                except jax.errors.JaxRuntimeError as error:
                    if not (refused := {name for name in options if name in str(error)}):
                        raise
                    _unknown_options.update(refused)


def _signature(args: tuple[Any, ...]) -> Hashable:
    leaves, structure = jax.tree.flatten(args)
    return structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)


def _users_flags() -> set[str]:
    flags = os.environ.get("XLA_FLAGS", "").strip()
    if flags and not flags.startswith("--") and os.path.isfile(flags):  # XLA takes a file too.
        flags = Path(flags).read_text(encoding="utf-8")
    return set(re.findall(r"--(\w+)", flags))


@contextlib.contextmanager
def _announced(name: str) -> Iterator[None]:
    message = f"Compiling the program for {name} ...\n"
    timer = threading.Timer(_QUIET_SECONDS, lambda: sys.stderr.write(message))
    if jax.process_index() == 0:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
