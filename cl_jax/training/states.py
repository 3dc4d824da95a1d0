"""Making a method's first state, and moving a state to the devices."""

import inspect

import jax
import numpy as np

from cl_jax.core.arrays import Params
from cl_jax.core.memory import Memory
from cl_jax.method import Prototypes, Setup, Sizes, State
from cl_jax.models.heads.head import Head
from cl_jax.training.devices import Devices


def blank(setup: Setup, sizes: Sizes, width: int, trained: Params, max_length: int) -> State:
    """Makes a state that has learnt nothing, without its optimizers."""
    prototypes = Prototypes.empty(sizes.classes, width, setup.metric)
    memory = Memory.empty(setup.memory, max_length)
    auxiliary = jax.tree.map(np.array, setup.auxiliary)  # A copy, since training consumes it.
    extra = setup.extra(trained) if inspect.isroutine(setup.extra) else setup.extra
    return State(trained, prototypes, {}, memory, extra, auxiliary)


def place(state: State, devices: Devices) -> State:
    """Moves all but the memory and any head, which the host edits."""
    on_host = {"memory": state.memory}
    if isinstance(state.extra, Head):
        on_host |= {"extra": state.extra}  # type: ignore[dict-item]
    return devices.replicate(state.replace(**dict.fromkeys(on_host))).replace(**on_host)
