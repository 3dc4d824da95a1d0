"""Losses on class scores, one value a row. Equations are those of the AGCKD paper.

`scores` is `[n, classes]`, with `-inf` for a class that has not been learnt.
"""

import jax
import jax.numpy as jnp

from cl_jax.core.arrays import Array, unit


def _gold(scores: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.take_along_axis(scores, labels[:, None], axis=1)


def cross_entropy(scores: jax.Array, labels: jax.Array) -> jax.Array:
    """Eq. 4 and 5: minus the log of the gold class's softmax share."""
    return -_gold(jax.nn.log_softmax(scores), labels)[:, 0]


def similarity_loss(scores: jax.Array, labels: jax.Array, threshold: float) -> jax.Array:
    """Eq. 6: cross-entropy among gold, the classes within `threshold` of it and the best rival."""
    classes = jnp.arange(scores.shape[1])[None]
    is_gold = classes == labels[:, None]
    similar = _gold(scores, labels) - scores < threshold
    best_rival = classes == jnp.where(is_gold, -jnp.inf, scores).argmax(axis=1, keepdims=True)
    return cross_entropy(jnp.where(is_gold | similar | best_rival, scores, -jnp.inf), labels)


def general_loss(scores: jax.Array, labels: jax.Array, threshold: float) -> jax.Array:
    """Eq. 7: the encoder's loss."""
    return cross_entropy(scores, labels) + similarity_loss(scores, labels, threshold)


def hinges(scores: jax.Array, labels: jax.Array, margin: float) -> jax.Array:
    """`[n, classes]`: by how much each rival is within `margin` of gold. Zero for gold itself."""
    is_gold = jnp.arange(scores.shape[1])[None] == labels[:, None]
    return jnp.where(is_gold, 0, jax.nn.relu(margin - _gold(scores, labels) + scores))


def separation_loss(vectors: Array, valid: Array) -> jax.Array:
    """The mean cosine between two different valid prototypes, a scalar."""
    pairs = valid[:, None] & valid[None] & ~jnp.eye(len(valid), dtype=bool)
    cosines = unit(vectors) @ unit(vectors).T
    return jnp.where(pairs, cosines, 0).sum() / jnp.maximum(pairs.sum(dtype=cosines.dtype), 1)
