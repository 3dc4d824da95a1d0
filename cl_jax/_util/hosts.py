"""Joining the other processes of a run on several hosts."""

import os
import re
from collections.abc import Mapping

from cl_jax.runtime.errors import UserError


def join(
    coordinator: str | None, processes: int | None, process_id: int | None, peer_timeout: int
) -> None:
    """Starts `jax.distributed`, from the given values or else from the cluster's environment.

    A given coordinator listens on its own address alone, rather than on every interface.
    `JAX_COORDINATOR_BIND_ADDRESS` names another, for an address that the host cannot bind.
    """
    import jax

    # That service would swallow SIGTERM. A run can stop at any moment, so it needs no warning.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            local_device_ids=None if coordinator else slurm_gpus(os.environ),
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or coordinator,
            heartbeat_timeout_seconds=peer_timeout,
            shutdown_timeout_seconds=peer_timeout,
        )
    except (ValueError, RuntimeError) as error:
        raise UserError(f"Could not join the other hosts: {error}") from error


def slurm_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """This task's share of the GPUs that it can see, where JAX would take just one.

    None leaves the choice to JAX: outside Slurm, without GPUs, or if the user has chosen.
    """
    layout = environment.get("SLURM_STEP_TASKS_PER_NODE")  # Such as "2(x3),1".
    listed = re.findall(r"[^,]+", environment.get("CUDA_VISIBLE_DEVICES", ""))
    on_node = int(environment.get("SLURM_GPUS_ON_NODE", len(listed)))
    if not layout or not on_node or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", layout)
    by_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    tasks, visible = by_node[int(environment["SLURM_NODEID"])], len(listed) or on_node
    if visible < max(on_node, tasks):  # Slurm has bound GPUs to each task already.
        return list(range(visible))
    share, task = visible // tasks, int(environment["SLURM_LOCALID"])
    return list(range(task * share, (task + 1) * share))
