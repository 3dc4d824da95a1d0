"""Programs that `test_parallel.py` starts in a process with four simulated devices."""

import json
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import PartitionSpec

from cl_jax import cli, steps, transforms
from cl_jax.models.ibca import IBCA
from cl_jax.training.trainer import Trainer


def record_losses(losses):
    """A replacement for `Trainer.train` that also appends each step's loss to a list."""
    train = Trainer.train

    def recording(*args):
        for so_far in train(*args):
            losses.extend(so_far.losses)
            yield so_far

    return recording


def run(words):
    """`cl-jax run`, with each step's loss saved in the run folder."""
    losses, folder = [], Path(words[words.index("--workdir") + 1])
    Trainer.train = record_losses(losses)
    status = cli.main(words)
    (folder / f"losses_{jax.process_index()}.json").write_text(json.dumps(losses))
    return status


def in_a_users_own_map(real_rows):
    """One step of IBCA under gradient correction, on one device, in pmap and in shard_map."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8, 5, 16)).astype(np.float32)
    mask = np.arange(5) < rng.integers(1, 6, (8, 1)) * (np.arange(8) < real_rows)[:, None]
    params = IBCA(heads=2).init(jax.random.key(0), x, mask)["params"]
    tx = transforms.gradient_correction(optax.sgd(0.1), transforms.ffn_and_query, capacity=8)

    def program(axis_name):
        layer = IBCA(heads=2, context_rows=3, axis_name=axis_name)

        def loss(params, x, mask):
            rngs = {"context": jax.random.key(1)}
            y = layer.apply({"params": params}, x, mask, train=True, rngs=rngs)
            return jnp.square(y * mask[..., None]).sum(axis=(1, 2)), mask.any(axis=1)

        def step(params, x, mask):
            inputs = {"query": {"kernel": x[:, 0]}}
            state = transforms.protect(tx.init(params), inputs, axis_name=axis_name)
            params, _, value = steps.train_step(loss, tx, axis_name)(params, state, x, mask)
            return params, value

        return step

    expected = jax.jit(program(None))(params, x, mask)
    assert np.abs(expected[0]["query"]["kernel"] - params["query"]["kernel"]).max() > 1e-3

    stacked = jax.tree.map(lambda p: np.stack([p] * 4), params)
    parts = x.reshape(4, 2, 5, 16), mask.reshape(4, 2, 5)
    mapped = jax.tree.map(np.asarray, jax.pmap(program("batch"), "batch")(stacked, *parts))
    outputs = [jax.tree.map(lambda a, device=device: a[device], mapped) for device in range(4)]
    mesh = jax.sharding.Mesh(jax.devices(), "batch")
    specs = PartitionSpec(), PartitionSpec("batch"), PartitionSpec("batch")
    sharded = jax.shard_map(program("batch"), mesh=mesh, in_specs=specs, out_specs=PartitionSpec())
    for output in (*outputs, jax.jit(sharded)(params, x, mask)):
        chex.assert_trees_all_close(jax.device_get(output), expected, atol=1e-5, rtol=1e-5)


if __name__ == "__main__":
    if sys.argv[1] == "own-map":
        assert jax.device_count() == 4
        in_a_users_own_map(real_rows=5)
    else:
        sys.exit(run(sys.argv[1:]))
