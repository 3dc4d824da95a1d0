"""How work is cut up. On a CPU padding is dear; on an accelerator compiling and waiting are."""

import dataclasses
import os

import jax

from cl_jax.runtime.errors import UserError


@dataclasses.dataclass(frozen=True)
class Plan:
    """Both plans compute the same results, within rounding and but for dropout's masks.

    Attributes:
      accelerated: whether batches are padded to one or two shapes, which compile ahead of need,
        and whether the devices run on without waiting for the host or the disk.
      steps: how many training steps go to the devices in one call.
      inference_tokens: the size of a batch for inference, on each device.
      learning_cache, evaluation_cache: for how many tokens the output of frozen lower layers is
        kept, while a task is learnt and between evaluations.
    """

    name: str
    accelerated: bool
    steps: int
    inference_tokens: int
    learning_cache: int
    evaluation_cache: int


PLANS = {
    "cpu": Plan("cpu", False, 1, 1024, 3 * 2**14, 6 * 2**14),
    "accelerator": Plan("accelerator", True, 128, 16384, 2**16, 2**18),
}


def current() -> Plan:
    """The plan that `CL_JAX_PLAN` names, or else the one for the devices."""
    name = os.environ.get("CL_JAX_PLAN") or (
        "cpu" if jax.default_backend() == "cpu" else "accelerator"
    )
    if name not in PLANS:
        raise UserError(f"CL_JAX_PLAN must be {' or '.join(PLANS)}, not {name!r}.")
    return PLANS[name]
