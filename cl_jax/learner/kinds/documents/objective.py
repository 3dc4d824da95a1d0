"""The loss by which an encoder learns from documents.

Two small heads score the very features that the rule reads: each word's state, and each pair's
feature. They start anew in every update and are then dropped, since the rule is fitted afterwards.

Axes: P packs, T tokens in a pack, R pair slots in a pack, D width, H attention heads.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cl_jax.core.arrays import Array, Params, unit
from cl_jax.core.rows import Batch
from cl_jax.runtime.documents.passes import LEAST_ATTENTION, Part

_DIRECTIONS = 128


class Targets(NamedTuple):
    """Both are `[..., targets]`. A row that is checked for none is padding."""

    holds: Array
    checked: Array


class Annotated(NamedTuple):
    """Packed sentences, with what is known of their words and pairs.

    Attributes:
      shares: `[P, T, T]`, each token's part in each word.
      entities: `[P, R, 2, 2]`, where in its pack each pair's head and tail start and end.
    """

    batch: Batch
    shares: Array
    words: Targets
    entities: Array
    pairs: Targets


def new_head(width: int, targets: Targets, rng: np.random.Generator) -> Params:
    """Gives a quadratic form that starts by answering each target's own rate."""
    rates = (targets.holds.sum(axis=0) + 1) / (targets.checked.sum(axis=0) + 2)
    return {
        "basis": rng.standard_normal((width, _DIRECTIONS), np.float32) / width**0.5,
        "squares": np.zeros((_DIRECTIONS, len(rates)), np.float32),
        "linear": np.zeros((width, len(rates)), np.float32),
        "offsets": np.log(rates / (1 - rates)).astype(np.float32),
    }


def loss(
    heads: Params, states: jax.Array, attention: jax.Array, known: Annotated, parts: Sequence[Part]
) -> jax.Array:
    """Takes `[P, T, D]` states and `[P, H, T, T]` attention. `parts` describes a pair's feature."""
    pairs = jax.vmap(pair_features)(states, attention, known.batch.slots, known.entities)
    words, whole = jnp.matmul(known.shares, states), [Part(states.shape[-1], 1.0)]
    of_words = _head_loss(heads["words"], words, known.words, whole)
    return of_words + _head_loss(heads["pairs"], pairs, known.pairs, parts)


def pair_features(
    states: jax.Array, attention: jax.Array, slots: Array, entities: Array
) -> jax.Array:
    """Gives `[R, width]` for one pack: `Passes.pair_features`, in a form that has a gradient."""
    places = jnp.arange(len(states))[None]
    starts, ends = entities[..., :1], entities[..., 1:]  # [R, 2, 1]

    def within(start: Array, end: Array) -> jax.Array:
        return jnp.asarray((start <= places) & (places < end), states.dtype)  # [R, T]

    head, tail = within(starts[:, 0], ends[:, 0]), within(starts[:, 1], ends[:, 1])
    between = within(ends.min(axis=1), starts.max(axis=1))
    from_head, from_tail = (
        jnp.einsum("rq,hqk->rhk", x / jnp.maximum(x.sum(axis=1, keepdims=True), 1), attention)
        for x in (head, tail)
    )
    neighbours = jnp.pad(slots, 1, constant_values=-1)
    is_word = (neighbours[:-2] == slots) & (neighbours[2:] == slots)
    from_both = (from_head * from_tail).mean(axis=1) * (1 - head) * (1 - tail) * is_word[None]
    vectors = [unit(weights @ unit(states)) for weights in (head, tail, between, from_both)]
    links = jnp.hstack([(from_head * tail[:, None]).sum(2), (from_tail * head[:, None]).sum(2)])
    links = jnp.log(links + LEAST_ATTENTION) / (2 * links.shape[1] ** 0.5)
    side = jnp.sign(starts[:, 1] - starts[:, 0]).astype(states.dtype)
    distance = jnp.log1p(between.sum(axis=1, keepdims=True))
    return jnp.hstack([*vectors, links, side / 4, side * distance / 8])


def _head_loss(head: Params, rows: jax.Array, targets: Targets, parts: Sequence[Part]) -> jax.Array:
    """Sums the cross-entropies of a row's checked targets, and takes the mean over rows."""
    holds, checked = (jnp.concatenate(x).astype(rows.dtype) for x in targets)
    is_real = checked.any(axis=1).astype(rows.dtype)
    shares = is_real / jnp.maximum(is_real.sum(), 1)
    rows = _standardized(jnp.concatenate(rows), shares, parts)
    curved = jnp.square(rows @ head["basis"]) @ head["squares"]
    logits = curved + rows @ head["linear"] + head["offsets"][None]
    return shares @ (optax.sigmoid_binary_cross_entropy(logits, holds) * checked).sum(axis=1)


def _standardized(rows: jax.Array, shares: jax.Array, parts: Sequence[Part]) -> jax.Array:
    """Weighs the parts as the rule does, by this batch's own means and spreads."""
    ends = np.cumsum([part.size for part in parts])
    centered = jnp.split(rows - (shares @ rows)[None], ends[:-1], axis=1)
    length = rows.shape[1] / sum(part.weight for part in parts)
    return jnp.hstack(
        [
            block * jnp.sqrt(length * part.weight / (shares @ jnp.square(block).sum(axis=1) + 1e-3))
            for part, block in zip(parts, centered, strict=True)
        ]
    )
