import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from cl_jax import transforms

RNG = np.random.default_rng(0)
MASK = {"kernel": True, "bias": False}


@pytest.fixture(autouse=True)
def no_silent_rank_promotion():
    with jax.numpy_rank_promotion("raise"):
        yield


def normal(*shape, dtype=jnp.float32):
    return jnp.asarray(RNG.normal(size=shape), dtype)


def layer(dtype=jnp.float32):
    return {"kernel": normal(12, 7, dtype=dtype), "bias": normal(7, dtype=dtype)}


def protected(tx, params, rows):
    return transforms.protect(tx.init(params), {"kernel": rows, "bias": None})


def dense_correction(rows, ridge):
    """Eq. 8 as the paper writes it, in float64."""
    h = np.asarray(rows, float).T
    if ridge == "adaptive":
        ridge = np.abs(h @ h.T).mean() / len(rows)
    return np.eye(len(h)) - h @ np.linalg.inv(ridge * np.eye(len(rows)) + h.T @ h) @ h.T


@pytest.mark.parametrize("ridge", ["adaptive", 0.0, 0.7])
@pytest.mark.parametrize("capacity", [4, 9, 20])
def test_projection_matches_dense_equation_8(ridge, capacity):
    rows, grads = normal(4, 12), layer()
    tx = transforms.project_updates(MASK, capacity=capacity, ridge=ridge)
    updates, _ = tx.update(grads, protected(tx, grads, rows))
    expected = dense_correction(rows, ridge) @ grads["kernel"]
    np.testing.assert_allclose(updates["kernel"], expected, atol=5e-6)
    np.testing.assert_array_equal(updates["bias"], grads["bias"])


@pytest.mark.parametrize(
    ("shape", "stacked", "axis"),
    [((12, 3, 4), False, 0), ((7, 12), False, -1), ((3, 12, 7), True, 0), ((3, 7, 12), True, 1)],
)
def test_other_kernel_layouts(shape, stacked, axis):
    grads = {"w": normal(*shape)}
    rows = normal(3, 4, 12) if stacked else normal(4, 12)
    tx = transforms.project_updates(True, 5, stacked=stacked, input_axis={"w": axis})
    updates, _ = tx.update(grads, transforms.protect(tx.init(grads), {"w": rows}))
    triple = grads["w"], rows, updates["w"]
    for grad, h, update in zip(*triple, strict=True) if stacked else [triple]:
        expected = np.tensordot(dense_correction(h, "adaptive"), np.moveaxis(grad, axis, 0), 1)
        np.testing.assert_allclose(np.moveaxis(update, axis, 0), expected, atol=5e-6)


def train(tx, params, rows, steps=8):
    def step(carry, grads):
        updates, state = tx.update(grads, carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    grads = jax.tree.map(lambda p: normal(steps, *p.shape, dtype=p.dtype), params)
    state = jax.jit(transforms.protect)(tx.init(params), {"kernel": rows, "bias": None})
    return jax.lax.scan(step, (params, state), grads)[0][0]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda tx: tx,
        lambda tx: optax.MultiSteps(tx, 2),
        lambda tx: optax.chain(optax.clip_by_global_norm(1.0), optax.apply_if_finite(tx, 3)),
    ],
)
def test_adamw_leaves_protected_outputs_and_frozen_weights_alone(wrap):
    params, rows = layer(), normal(4, 12)
    tx = transforms.gradient_correction(optax.adamw(0.05, weight_decay=0.1), MASK, 6, ridge=0.0)
    trained = train(wrap(tx), params, rows)
    change = trained["kernel"] - params["kernel"]
    assert np.abs(rows @ change).max() < 1e-5 < 0.1 < np.abs(normal(4, 12) @ change).max()
    assert np.asarray(trained["bias"]).tobytes() == np.asarray(params["bias"]).tobytes()


@pytest.mark.parametrize(("inner", "holds"), [(optax.sgd(0.05), True), (optax.adam(0.05), False)])
def test_projecting_the_gradient_holds_for_sgd_only(inner, holds):
    params, rows = layer(), normal(4, 12)
    tx = transforms.gradient_correction(inner, MASK, 4, ridge=0.0, placement="gradient")
    leak = np.abs(rows @ (train(tx, params, rows)["kernel"] - params["kernel"])).max()
    assert leak < 1e-5 if holds else leak > 1e-2


def test_bfloat16_params_keep_their_dtype_and_get_a_float32_projector():
    params, rows = layer(jnp.bfloat16), normal(4, 12, dtype=jnp.bfloat16)
    tx = transforms.gradient_correction(optax.adamw(0.05), MASK, 4, ridge=0.0)
    state = protected(tx, params, rows)
    updates, _ = tx.update(layer(jnp.bfloat16), state, params)
    chex.assert_trees_all_equal_dtypes(updates, params, train(tx, params, rows))
    assert optax.tree.get(state, "factors")["kernel"].dtype == jnp.float32
    assert np.abs(np.float32(rows) @ np.float32(updates["kernel"])).max() < 2e-3


@pytest.mark.parametrize("ridge", ["adaptive", 0.0])
def test_nothing_protected_is_the_identity(ridge):
    grads = layer()
    tx = transforms.project_updates(MASK, 4, ridge=ridge)
    earlier = protected(tx, grads, normal(4, 12))
    cleared = transforms.protect(earlier, {"kernel": jnp.zeros((0, 12)), "bias": None})
    for state in (tx.init(grads), protected(tx, grads, jnp.zeros((3, 12))), cleared):
        chex.assert_trees_all_equal(tx.update(grads, state)[0], grads)
        chex.assert_trees_all_equal_shapes_and_dtypes(state, earlier)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_repeated_zero_and_dependent_rows_protect_just_their_span(scale):
    grads, (a, b) = layer(), normal(2, 12)
    rows = scale * jnp.stack([a, a, 0 * a, b, a + 2 * b])
    tx = transforms.project_updates(MASK, 8, ridge=0.0)
    updates, _ = tx.update(grads, protected(tx, grads, rows))
    expected = dense_correction(np.stack([a, b]), 0.0) @ grads["kernel"]
    np.testing.assert_allclose(updates["kernel"], expected, atol=1e-5)


def test_frozen_leaves_hold_no_optimizer_state():
    state = transforms.gradient_correction(optax.adam(1.0), MASK, 4).init(layer())
    assert {leaf.shape for leaf in jax.tree.leaves(state)} == {
        (), (1, 1), (1, 4), (12, 7), (12, 1, 4)
    }  # fmt: skip


def test_the_papers_mask():
    dense = {"kernel": 0, "bias": 0}
    params = {
        "attention": {"query": dense, "key": dense, "output": {"dense": dense}},
        "intermediate": {"dense": dense},
        "output": {"dense": dense},
        "ffn_in": dense,
        "subquery": dense,
    }
    mask = jax.tree.leaves_with_path(transforms.ffn_and_query(params))
    assert {jax.tree_util.keystr(path, simple=True, separator="/") for path, on in mask if on} == {
        "attention/query/kernel",
        "intermediate/dense/kernel",
        "output/dense/kernel",
        "ffn_in/kernel",
    }


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({"mask": False}, None, "selects no parameter"),
        ({"mask": True}, None, r"\['bias'\] of shape \(7,\), which is not a kernel"),
        ({"mask": {"other": True}}, None, "structure of the params"),
        ({"capacity": 0}, None, "capacity must be"),
        ({"ridge": "auto"}, None, "ridge must be"),
        ({"placement": "after"}, None, "placement must be"),
        ({}, {"kernel": np.ones((2, 7))}, r"must have shape \[n, 12\], not \(2, 7\)"),
        ({}, {"kernel": np.ones((5, 12))}, "5 rows, but capacity is 4"),
        ({}, {"kernel": None}, r"no rows for the projected kernel \['kernel'\]"),
        ({}, {"kernel": np.ones((1, 12)), "bias": np.ones((1, 7))}, "mask does not select"),
    ],
)
def test_misuse_is_named(options, inputs, message):
    with pytest.raises(ValueError, match=message):
        options = {"mask": MASK, "capacity": 4} | options
        tx = transforms.gradient_correction(optax.sgd(1.0), **options)
        transforms.protect(tx.init(layer()), inputs)


def test_a_state_without_a_projection_is_refused():
    with pytest.raises(ValueError, match="neither gradient_correction nor project_updates"):
        protected(optax.adam(1.0), layer(), normal(2, 12))


def test_every_product_asks_for_the_highest_precision():
    tx, grads = transforms.project_updates(MASK, 4), layer()
    program = jax.jit(lambda rows: tx.update(grads, protected(tx, grads, rows)))
    products = [
        line
        for line in program.lower(normal(2, 12)).as_text().splitlines()
        if "dot_general" in line
    ]
    assert len(products) == 3
    assert all("HIGHEST, HIGHEST" in line for line in products)
