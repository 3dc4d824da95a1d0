"""One contract for every way to use a kernel: old inputs keep their outputs, and new ones move."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx, serialization

from cl_jax import transforms
from tests.transforms.helpers import moved_by_an_update, normal, updated

ROUTES = jnp.array([2, 0, 2])


def scanned(x, stack):
    return jax.lax.scan(lambda x, w: (jnp.tanh(x @ w / 5), None), x, stack)[0]


# By name: the kernels' shapes, and the model, whose input is [3, 24].
USES = {
    "stored [out, in]": ([(24, 24)], lambda x, w: x @ w.T),
    "on the left": ([(5, 24)], lambda x, w: w @ x.T),
    "scaled": ([(24, 5)], lambda x, w: x @ (w * 0.5 / normal(5))),
    "scaled by input": ([(24, 5)], lambda x, w: x @ (normal(24, 1) * w)),
    "sliced": ([(60, 9)], lambda x, w: x @ w[5:53:2, 2:][::-1]),
    "split": ([(24, 12)], lambda x, w: sum(x @ part for part in jnp.split(w, 3, axis=1))),
    "joined by input": ([(10, 5), (14, 5)], lambda x, v, w: x @ jnp.concatenate([v, w])),
    "joined by output": ([(24, 5), (24, 3)], lambda x, v, w: x @ jnp.hstack([v, w])),
    "stacked": ([(24, 5), (24, 5)], lambda x, v, w: x @ jnp.stack([v, w])),
    "flattened": ([(4, 6, 5)], lambda x, w: x @ w.reshape(24, 5)),
    "flattened in another order": ([(4, 6, 5)], lambda x, w: x @ w.swapaxes(0, 1).reshape(24, 5)),
    "cut into heads": ([(24, 12)], lambda x, w: jnp.einsum("nd,dhk->nhk", x, w.reshape(24, 3, 4))),
    "heads first": ([(3, 24, 4)], lambda x, w: jnp.einsum("nd,hdk->nhk", x, w)),
    "merged LoRA": ([(24, 8), (8, 5)], lambda x, a, b: x @ (normal(24, 5) + 2 * a @ b)),
    "experts": ([(3, 24, 5)], lambda x, w: jnp.einsum("ed,edf->ef", x, w)),
    "routed experts": ([(4, 24, 5)], lambda x, w: jnp.einsum("nd,ndf->nf", x, w[ROUTES])),
    "ragged experts": ([(3, 24, 5)], lambda x, w: jax.lax.ragged_dot(x, w, jnp.array([1, 0, 2]))),
    "unrolled layers": ([(2, 24, 24)], lambda x, w: jnp.tanh(x @ w[0] / 5) @ list(w)[1]),
    "layers on the second axis": ([(24, 2, 24)], lambda x, w: scanned(x, w.swapaxes(0, 1))),
    "one kernel in a loop": (
        [(24, 24)],
        lambda x, w: jax.lax.fori_loop(0, 2, lambda _, x: x @ w, x),
    ),
}
MODULES = {
    "convolution": (nn.Conv(8, (3,), use_bias=False), (1, 6, 16)),
    "strided convolution": (nn.Conv(4, (3, 2), 2, "VALID", use_bias=False), (1, 5, 4, 8)),
    "grouped convolution": (nn.Conv(4, (3,), feature_group_count=2, use_bias=False), (1, 4, 16)),
    "transposed convolution": (nn.ConvTranspose(4, (3,), (2,), use_bias=False), (1, 3, 16)),
    "LSTM": (nn.RNN(nn.OptimizedLSTMCell(16)), (2, 3, 24)),
}


def assert_kept_and_learnt(apply, params, old, new, **options):
    after = updated(apply, params, old, **options)
    kept, learnt = (np.abs(apply(after, x) - apply(params, x)).mean() for x in (old, new))
    assert kept < 1e-3 * learnt
    return after


@pytest.mark.parametrize("name", USES)
def test_a_kernel_is_followed_to_its_product(name):
    shapes, model = USES[name]
    params = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    after = assert_kept_and_learnt(lambda p, x: model(x, *p), params, *normal(2, 3, 24))
    assert all(np.abs(new - old).mean() > 0.05 for new, old in zip(after, params, strict=True))


@pytest.mark.parametrize("name", MODULES)
def test_flax_modules(name):
    model, shape = MODULES[name]
    params = jax.jit(model.init)(jax.random.key(0), normal(*shape))
    mask = jax.tree.map(lambda leaf: leaf.ndim > 1, params)
    assert_kept_and_learnt(jax.jit(model.apply), params, *normal(2, *shape), mask=mask)


def test_the_factors_of_a_merged_lora_get_their_true_inputs():
    x, params = normal(3, 24), {"a": normal(24, 4), "b": normal(4, 5), "w": normal(24, 5)}
    inputs = transforms.kernel_inputs(lambda p: x @ (p["w"] + p["a"] @ p["b"]), params, True)
    np.testing.assert_allclose(inputs["a"], x)
    np.testing.assert_allclose(inputs["b"], x @ params["a"], atol=1e-5)


def test_a_product_of_weights_that_is_no_kernel_protects_its_rows():
    params = {"queries": normal(2, 24), "w": normal(24, 24)}
    inputs = transforms.kernel_inputs(
        lambda p: jnp.tanh(p["queries"] @ p["w"]), params, {"queries": False, "w": True}
    )
    np.testing.assert_array_equal(inputs["w"], params["queries"])


def test_each_expert_is_protected_on_its_own_rows_alone():
    x, experts = normal(3, 24), {"w": normal(4, 24, 5)}
    inputs = transforms.kernel_inputs(
        lambda p: jnp.einsum("nd,ndf->nf", x, p["w"][ROUTES]), experts, True
    )
    assert inputs["w"].any(axis=-1).sum(axis=-1).tolist() == [1, 0, 2, 0]


@pytest.mark.parametrize("is_tied", [True, False])
def test_a_table_keeps_the_rows_that_were_looked_up(is_tied):
    def apply(p, tokens):
        hidden = jnp.take(p["table"], tokens, axis=0) @ p["dense"]
        return hidden @ p["table"].T if is_tied else hidden

    params = {"table": normal(30, 16), "dense": normal(16, 16)}
    after = assert_kept_and_learnt(apply, params, np.arange(4), np.arange(10, 14))
    assert np.flatnonzero((after["table"] == params["table"]).all(axis=1)).tolist() == [0, 1, 2, 3]


def test_padding_is_left_out_beside_a_pooled_head():
    where = np.arange(5) < np.array([[5], [3]])

    def apply(p, x):
        tokens = jnp.tanh(x @ p["body"] / 5)
        return tokens[..., :3] + (tokens.mean(1, where=where[..., None]) @ p["head"])[:, None]

    params = {"body": normal(24, 32), "head": normal(32, 3)}
    moved = moved_by_an_update(apply, params, normal(2, 5, 24), where=where)
    assert moved[where].max() < 1e-4 < 0.01 < moved[~where].mean()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x, w: x @ jnp.tanh(w), "follow w through tanh"),
        (lambda x, w: x @ (w * w), "follow w through mul"),
        (lambda x, w: x @ (w * normal(4, 4)), "follow w through mul"),
        (lambda x, w: jax.lax.cond(x.sum() > 0, lambda: x @ w, lambda: x), "through cond"),
        (lambda x, w: x @ w @ w.T, "products along different axes"),
        (lambda x, w: x, "multiplies with nothing"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(model, message):
    with pytest.raises(ValueError, match=message):
        transforms.kernel_inputs(lambda p: model(normal(2, 4), p["w"]), {"w": normal(4, 4)}, True)


def test_a_where_that_fits_no_kernel_is_refused():
    with pytest.raises(ValueError, match=r"where has the shape \(7,\)"):
        transforms.kernel_inputs(lambda w: normal(2, 4) @ w, normal(4, 4), True, where=np.ones(7))


def test_the_axis_that_was_found_survives_a_checkpoint_and_a_tree_map():
    x, params = normal(2, 8), {"w": normal(8, 8)}
    tx = transforms.project_updates(True, capacity=4, ridge=0.0)
    inputs = transforms.kernel_inputs(lambda p: x @ p["w"].T, params, True)
    state = transforms.protect(tx.init(params), jax.tree.map(lambda rows: 2 * rows, inputs))
    state = serialization.from_bytes(tx.init(params), serialization.to_bytes(state))
    assert np.abs(x @ tx.update(params, state)[0]["w"].T).max() < 1e-5


def test_an_nnx_optimizer_takes_the_layout_of_a_convolution():
    model, old = nnx.Conv(16, 4, 3, use_bias=False, rngs=nnx.Rngs(0)), normal(1, 5, 16)
    tx = transforms.gradient_correction(optax.adam(0.1), True, capacity=8, ridge=0.0)
    optimizer, before = nnx.Optimizer(model, tx, wrt=nnx.Param), model(old)
    inputs = transforms.kernel_inputs(lambda model: model(old), model, True)
    optimizer.opt_state = transforms.protect(optimizer.opt_state, inputs)
    optimizer.update(model, nnx.grad(lambda model: model(old + 1).sum())(model))
    assert np.abs(model(old) - before).max() < 1e-4 < np.abs(model(old + 1) - before).mean()


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize(
    "make",
    [
        lambda: transforms.gradient_correction(optax.sgd(2e-4), True, 8, ridge=0.0),
        lambda: transforms.gradient_correction(
            optax.sgd(2e-4), True, 8, ridge=0.0, placement="gradient"
        ),
        lambda: optax.chain(
            optax.adamw(2e-4, eps=1e-3), transforms.project_updates(True, 8, ridge=0.0)
        ),
    ],
)
def test_short_weights_keep_their_protection(make, dtype):
    tx, old, new = make(), normal(8, 128), normal(8, 128, seed=1)
    params, grads = (
        jnp.asarray(normal(128, 128) / 11, dtype),
        jnp.asarray(normal(128, 128, seed=2), dtype),
    )

    def step(_, carry):
        updates, state = tx.update(grads, carry[1], carry[0])
        return optax.apply_updates(carry[0], updates), state

    trained, _ = jax.lax.fori_loop(0, 300, step, (params, transforms.protect(tx.init(params), old)))
    change = np.float32(trained) - np.float32(params)
    kept, learnt = (
        np.linalg.norm(x @ change) / np.linalg.norm(x @ np.float32(params)) for x in (old, new)
    )
    assert kept < 0.01 < 0.3 < learnt
    with pytest.raises(ValueError, match="params"):
        tx.update(grads, tx.init(params))


def test_a_projected_lora_factor_keeps_old_outputs_whatever_the_other_learns():
    old, new = normal(2, 4, 24)
    params = {"a": normal(24, 4), "b": normal(4, 5)}
    state = transforms.project_updates({"a": True, "b": False}, 8, ridge=0.0).init(params)
    fresh = transforms.projected(transforms.protect(state, {"a": old}), params)
    assert np.abs(old @ fresh["a"]).max() < 1e-4 < 1 < np.abs(new @ fresh["a"]).max()
    np.testing.assert_array_equal(fresh["b"], params["b"])
