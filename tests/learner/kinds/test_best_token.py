import numpy as np

from cl_jax.learner.kinds.multi_label import best_token
from cl_jax.runtime.vectors import unit


def rows_with_a_keyword(count, seed):
    """Each has 40 tokens of noise. Every second one has the keyword among them."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count, 40, 16))
    applies = np.arange(count) % 2 == 0
    rows[applies, rng.integers(40, size=applies.sum())] = np.eye(16)[0]
    rows[..., 0] = np.where(rows[..., 0] == 1, 1, rows[..., 0] / 10)
    return best_token.Tokens(list(unit(rows))), applies[:, None]


def test_a_label_is_found_by_the_one_token_that_carries_it():
    tokens, applies = rows_with_a_keyword(20, seed=0)
    weights, _ = best_token.fit(tokens, applies, np.ones(applies.shape), 0)
    others, truth = rows_with_a_keyword(40, seed=1)
    scores = others.best_scores(weights)
    assert scores[truth].min() > 0.5 > scores[~truth].max()


def test_a_held_out_score_does_not_depend_on_the_rows_own_label():
    tokens, applies = rows_with_a_keyword(20, seed=0)
    flipped = applies.copy()
    flipped[3] = True
    before, after = (best_token.fit(tokens, y, np.ones(y.shape), 20)[1] for y in (applies, flipped))
    assert before[3] == after[3] and not np.allclose(before[4], after[4])
