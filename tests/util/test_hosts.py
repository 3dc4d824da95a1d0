import jax
import pytest

from cl_jax._util import hosts

FOUR = {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_GPUS_ON_NODE": "4"}


def slurm(layout, node=0, task=0):
    return {
        "SLURM_STEP_TASKS_PER_NODE": layout,
        "SLURM_NODEID": str(node),
        "SLURM_LOCALID": str(task),
    }


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (slurm("1(x2)", node=1) | FOUR, [0, 1, 2, 3]),
        (slurm("2(x2),1", node=1, task=1) | FOUR, [2, 3]),
        (slurm("2(x2),1", node=2) | FOUR, [0, 1, 2, 3]),
        (slurm("4", task=3) | FOUR, [3]),
        (slurm("2", task=1) | FOUR | {"CUDA_VISIBLE_DEVICES": "2,3"}, [0, 1]),
        (slurm("1") | FOUR | {"JAX_LOCAL_DEVICE_IDS": "1"}, None),
        (slurm("1"), None),
        (FOUR, None),
    ],
)
def test_slurm_tasks_share_all_of_a_nodes_gpus(environment, expected):
    assert hosts.slurm_gpus(environment) == expected


def test_joining_passes_that_share_to_jax(monkeypatch):
    asked = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **named: asked.update(named))
    for name, value in (slurm("1(x2)") | FOUR).items():
        monkeypatch.setenv(name, value)
    hosts.join(None, None, None, 100)
    assert asked["local_device_ids"] == [0, 1, 2, 3]


@pytest.mark.parametrize("asked", [None, "127.0.0.2:1"])
def test_the_coordinator_binds_its_own_address_unless_told_another(monkeypatch, asked):
    seen = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: seen.update(options))
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", asked or "")
    hosts.join("127.0.0.1:1", 2, 0, 10)
    assert seen["coordinator_bind_address"] == (asked or "127.0.0.1:1")
