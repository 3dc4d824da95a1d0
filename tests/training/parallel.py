"""Programs that `test_parallel.py` starts in a process with four simulated devices."""

import functools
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
from tests.transforms.helpers import moved_by_an_update, normal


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
    """One step of IBCA under gradient correction, on one device and on four in each way."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8, 5, 16)).astype(np.float32)
    mask = np.arange(5) < rng.integers(1, 6, (8, 1)) * (np.arange(8) < real_rows)[:, None]
    params = jax.device_get(IBCA(heads=2).init(jax.random.key(0), x, mask)["params"])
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
    with jax.set_mesh(jax.make_mesh((4,), ("batch",))):
        rows = jax.device_put((x, mask), PartitionSpec("batch"))
        outputs.append(jax.jit(program(None))(jax.device_put(params, PartitionSpec()), *rows))
        for context in ("empty", "neighbour", "saved"):
            answer = functools.partial(
                IBCA(heads=2, test_context=context).apply, saved=(x[:1], mask[:1])
            )
            both = [jax.jit(answer)({"params": params}, *batch) for batch in (rows, (x, mask))]
            np.testing.assert_allclose(*both, atol=1e-5)
    for output in (*outputs, jax.jit(sharded)(params, x, mask)):
        chex.assert_trees_all_close(jax.device_get(output), expected, atol=1e-5, rtol=1e-5)


def sharded_models():
    """Inputs are collected from a model on the default mesh, and from one that maps itself."""
    spec, where = PartitionSpec, np.arange(3) < np.array([[3], [2], [1], [3]])

    def layers(params, x):
        hidden = jnp.tanh(x @ params["up"])
        return jnp.matmul(hidden, params["down"], out_sharding=spec("batch"))

    def in_shard_map(params, x):
        def of_device(params, x):
            return jax.lax.psum(jnp.tanh(x @ params["up"]) @ params["down"], "model")

        return jax.shard_map(of_device, in_specs=(specs, spec("batch")), out_specs=spec("batch"))(
            params, x
        )

    specs = {"up": spec(None, "model"), "down": spec("model")}
    with jax.set_mesh(jax.make_mesh((2, 2), ("batch", "model"))):
        params = jax.device_put({"up": normal(32, 64), "down": normal(64, 8)}, specs)
        old = jax.device_put(normal(4, 3, 32), spec("batch"))
        for apply in (layers, in_shard_map):
            moved = np.asarray(moved_by_an_update(apply, params, old, where=where))
            assert moved[where].max() < 1e-3 < 0.1 < moved[~where].mean()


if __name__ == "__main__":
    if sys.argv[1] == "own-map":
        assert jax.device_count() == 4
        in_a_users_own_map(real_rows=5)
        sharded_models()
    else:
        sys.exit(run(sys.argv[1:]))
