"""The transforms among the libraries and optax tools that people use them with."""

import runpy
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from cl_jax import steps, transforms
from tests.helpers import quick_first

PARAMS = {"query": {"kernel": jnp.ones((4, 4)), "bias": jnp.ones(4)}}
ROWS = jnp.array([[1.0, 2.0, 3.0, 4.0]])
INPUTS = {"query": {"kernel": ROWS}}


@pytest.mark.parametrize("library", quick_first("nnx", "equinox"))
def test_the_example_keeps_the_old_task_only_by_protecting_it(library, monkeypatch):
    path = str(Path(__file__).parents[2] / f"examples/protect_{library}.py")
    runpy.run_path(path)
    monkeypatch.setattr(transforms, "protect", lambda state, inputs: state)
    with pytest.raises(AssertionError) as caught:
        runpy.run_path(path)
    assert "old_x" in str(caught.traceback[-1].statement)


def test_the_papers_mask_finds_each_librarys_query():
    for params, expected in (
        (
            nnx.state(nnx.MultiHeadAttention(1, 4, rngs=nnx.Rngs(0)), nnx.Param),
            "query/kernel/value",
        ),
        (eqx.nn.MultiheadAttention(1, 4, key=jax.random.key(0)), "query_proj/weight"),
    ):
        mask = jax.tree.leaves_with_path(transforms.ffn_and_query(params))
        chosen = [jax.tree_util.keystr(path, simple=True, separator="/") for path, on in mask if on]
        assert chosen == [expected]


def test_a_square_equinox_layer_is_protected_on_its_input_side():
    layer = eqx.nn.Linear(4, 4, key=jax.random.key(0))
    mask = jax.tree.map(lambda leaf: leaf.ndim == 2, layer)
    assert callable(mask)
    tx = transforms.gradient_correction(optax.sgd(1.0), mask, capacity=2, ridge=0.0)
    updates, _ = tx.update(layer, transforms.protect(tx.init(layer), {"weight": ROWS}))
    assert np.abs(updates.weight @ ROWS[0]).max() < 1e-5 < np.abs(updates.weight).max()


@pytest.mark.parametrize("mask", [transforms.ffn_and_query, transforms.ffn_and_query(PARAMS)])
def test_tree_map_params_maps_the_moments_and_not_the_factors(mask):
    tx = transforms.gradient_correction(optax.adam(0.1), mask, capacity=2)
    state = transforms.protect(tx.init(PARAMS), INPUTS)
    mapped = optax.tree_map_params(tx, lambda leaf: leaf + 1, state)
    assert (optax.tree.get(mapped, "mu")["query"]["kernel"] == 1).all()
    np.testing.assert_array_equal(
        mapped[1].factors["query"]["kernel"], state[1].factors["query"]["kernel"]
    )


def test_injected_numbers_act_under_jit():
    @optax.inject_hyperparams
    def make(rate, ridge, capacity):
        inner = optax.sgd(rate)
        return transforms.gradient_correction(
            inner, transforms.ffn_and_query, capacity, ridge=ridge
        )

    tx = make(1.0, 0.0, 2)
    state, update, leaks = tx.init(PARAMS), jax.jit(tx.update), []
    state.hyperparams.update(rate=jnp.float32(2), ridge=jnp.float32(30))
    for _ in range(2):
        updates, state = update(PARAMS, transforms.protect(state, INPUTS))
        leaks.append((ROWS @ updates["query"]["kernel"])[0, 0])
    # The rows' squared singular value is 30, so that ridge keeps half of -2 * (1 + 2 + 3 + 4).
    np.testing.assert_allclose(leaks, [0, -10], atol=1e-4)


def test_train_step_feeds_reduce_on_plateau():
    inner = optax.chain(optax.sgd(0.0), optax.contrib.reduce_on_plateau(0.5, patience=1))
    tx = transforms.gradient_correction(inner, transforms.ffn_and_query, capacity=2)
    step = jax.jit(steps.train_step(lambda p: (p["query"]["kernel"][0], jnp.ones(4)), tx))
    flat = falling = tx.init(PARAMS)
    for number in range(3):
        flat, falling = step(PARAMS, flat)[1], step(PARAMS, falling, value=1 / (number + 1))[1]
    assert (optax.tree.get(flat, "scale"), optax.tree.get(falling, "scale")) == (0.25, 1)
