"""Protecting rows without keeping them, in models that know nothing of it."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from cl_jax import transforms


def projected(tx, state, width):
    return tx.update({"kernel": jnp.eye(width)}, state)[0]["kernel"]


def test_rows_that_come_in_parts_are_protected_as_if_they_came_at_once():
    rows = np.random.default_rng(0).normal(size=(6, 10)).astype(np.float32)
    tx = transforms.project_updates(True, capacity=8, ridge=0.3)
    blank = in_parts = tx.init({"kernel": jnp.zeros((10, 10))})
    add = jax.jit(lambda state, part: transforms.protect(state, {"kernel": part}, keep=True))
    for part in np.split(rows, 3):
        in_parts = add(in_parts, part)
    at_once = transforms.protect(blank, {"kernel": rows})
    np.testing.assert_allclose(projected(tx, in_parts, 10), projected(tx, at_once, 10), atol=1e-4)
    assert 0.5 < transforms.protected_share(in_parts)["kernel"] < 0.6


def test_a_row_that_is_not_finite_counts_as_absent():
    tx = transforms.project_updates(True, capacity=2, ridge=0.0)
    rows = jnp.array([[1.0, 0, 0], [jnp.nan, jnp.inf, 1]])
    state = transforms.protect(tx.init({"kernel": jnp.zeros((3, 3))}), {"kernel": rows})
    np.testing.assert_allclose(projected(tx, state, 3), np.diag([0, 1, 1]), atol=1e-6)


class Layer(nn.Module):
    @nn.compact
    def __call__(self, x, is_real):
        x += nn.MultiHeadDotProductAttention(4)(x, mask=is_real[:, None, None])
        return x + nn.Dense(x.shape[-1])(nn.relu(nn.Dense(48)(x))), None


def test_scanned_attention_keeps_its_outputs_on_the_real_tokens():
    model = nn.scan(
        nn.remat(Layer),
        variable_axes={"params": 0},
        split_rngs={"params": True},
        in_axes=nn.broadcast,
        length=2,
    )()
    x = jax.random.normal(jax.random.key(0), (2, 4, 32))
    is_real = jnp.arange(4) < jnp.array([[4], [2]])
    params = model.init(jax.random.key(1), x, is_real)
    mask = jax.tree.map_with_path(lambda path, _: path[-1].key == "kernel", params)

    def outputs(params):
        return model.apply(params, x, is_real)[0]

    tx = transforms.gradient_correction(optax.sgd(0.1), mask, capacity=8, ridge=0.0, stacked=True)
    inputs = transforms.kernel_inputs(outputs, params, mask, where=is_real)
    state = transforms.protect(tx.init(params), inputs)
    noise = optax.tree.random_like(jax.random.key(2), params)
    moved = np.abs(
        outputs(optax.apply_updates(params, tx.update(noise, state)[0])) - outputs(params)
    )
    assert moved[is_real].max() < 1e-3 < 0.1 < moved[~is_real].max()


def test_the_mask_knows_a_decoders_names():
    def block(*names):
        return {name: {"kernel": 0, "bias": 0} for name in names}

    params = {"attn": block("q_proj", "k_proj"), "mlp": block("up_proj", "c_fc", "c_proj")}
    selected = jax.tree.leaves_with_path(transforms.ffn_and_query(params))
    assert sorted(path[1].key for path, on in selected if on) == [
        "c_fc", "c_proj", "q_proj", "up_proj"
    ]  # fmt: skip
