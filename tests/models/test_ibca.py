import jax
import numpy as np
import pytest

from cl_jax.models.ibca import IBCA

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 6, 8)).astype(np.float32)
MASK = np.arange(6) < np.array([6, 2, 4, 1, 5])[:, None]
PARAMS = jax.tree.map(
    lambda p: RNG.normal(0, 0.4, p.shape).astype(np.float32),
    jax.eval_shape(IBCA(heads=2).init, jax.random.key(0), X, MASK)["params"],
)
ZERO_TOKEN = np.zeros((1, 8))


def layer(x=X, mask=MASK, key=None, saved=None, **options):
    rngs = None if key is None else {"context": jax.random.key(key)}
    module = IBCA(heads=2, **{"test_context": "neighbour"} | options)
    return module.apply({"params": PARAMS}, x, mask, train=bool(rngs), saved=saved, rngs=rngs)


def direct(row, *context):
    """One row's output from its real tokens and its context's, a head at a time."""

    def dense(name, tokens):
        return tokens @ PARAMS[name]["kernel"] + PARAMS[name]["bias"]

    joined = np.concatenate([*context, tokens(row)])
    q, k, v = dense("query", tokens(row)), dense("key", joined), dense("value", joined)
    heads = []
    for head in (slice(0, 4), slice(4, 8)):
        weights = np.exp(q[:, head] @ k[:, head].T / 2)
        heads.append(weights / weights.sum(1, keepdims=True) @ v[:, head])
    return dense("mix", np.hstack(heads))


def tokens(row):
    return X[row][MASK[row]]


def matches(output, row, *context):
    return np.allclose(output[row][MASK[row]], direct(row, *context), atol=1e-5)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_the_layer_matches_a_direct_computation(count):
    for output in (layer(context_rows=count), layer(context_rows=count, key=0, zero_probability=0)):
        for row in range(5):
            assert matches(output, row, *(tokens((row - n) % 5) for n in range(1, count + 1)))


def test_a_row_sees_the_real_tokens_of_the_row_before_and_no_other():
    jacobian = jax.jacobian(lambda x: (layer(x) * MASK[..., None]).sum(axis=(1, 2)))(X)
    sees = np.eye(5, dtype=bool) | np.roll(np.eye(5, dtype=bool), -1, axis=1)
    np.testing.assert_array_equal(np.abs(jacobian).sum(-1) > 0, sees[..., None] & MASK[None])


def test_a_batch_of_one_is_its_own_context():
    assert matches(layer(X[:1], MASK[:1]), 0, tokens(0))


def test_a_short_batch_wraps_over_its_real_rows():
    output = layer(mask=MASK & (np.arange(5) < 3)[:, None], context_rows=2)
    np.testing.assert_allclose(output[:3], layer(X[:3], MASK[:3], context_rows=2), atol=1e-6)
    assert np.isfinite(output).all()


def test_the_empty_and_saved_contexts_are_the_same_for_every_row():
    empty = layer(test_context="empty")
    saved = layer(test_context="saved", saved=(X[1:3], MASK[1:3]))
    for row in range(5):
        assert matches(empty, row, ZERO_TOKEN)
        assert matches(saved, row, tokens(1), tokens(2))


@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_zeroed_training_context_is_the_empty_one(count):
    zeroed = layer(key=0, zero_probability=1.0, context_rows=count)
    np.testing.assert_allclose(zeroed, layer(test_context="empty"), atol=1e-5)


def test_training_zeroes_each_rows_context_with_the_given_probability():
    x, mask = np.tile(X, (200, 1, 1)), np.tile(MASK, (200, 1))
    output = layer(x, mask, key=0)
    zeroed, kept = (
        np.isclose(output, layer(x, mask, test_context=context), atol=1e-5).all(axis=(1, 2))
        for context in ("empty", "neighbour")
    )
    assert (zeroed ^ kept).all()
    assert 0.25 < zeroed.mean() < 0.35


def test_the_random_control_sees_noise_and_no_other_row():
    options = {"context_rows": 0, "zero_probability": 0.0}
    others_changed = np.concatenate([X[:1], -X[1:]])
    for key in (None, 0):
        outputs = (layer(x, key=key, **options)[0] for x in (X, others_changed))
        np.testing.assert_array_equal(*outputs)
    assert np.abs(layer(key=0, **options) - layer(key=1, **options)).max() > 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_context": "saved"}, "needs saved="),
        ({"test_context": "neighbor"}, "cannot be 'neighbor'"),
        ({"context_rows": -1}, "at least 0"),
        ({"mask": MASK[:, :3]}, r"mask \[B, L\]"),
    ],
)
def test_misuse_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        layer(**options)
