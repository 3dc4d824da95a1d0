"""Groups of unlabelled rows that may be a class that was not taught.

The constants were chosen on Banking77's training rows.
"""

from typing import NamedTuple

import numpy as np

from cl_jax.runtime.vectors import unit

_MOST_TOPICS = 3
_MOST_ROWS = 2000
# A topic near the taught classes is looked for among groups of this size, or share of the pool.
_SMALLEST_GROUP = 12
_GROUP_SHARE = 0.08
_LEAST_NOVELTY = 0.16
# Rows that fit no class at all form a topic more easily.
_STRANGERS_COSINE = 0.4
_FEWEST_STRANGERS = 3


class Topic(NamedTuple):
    """`rows` are places in the pool, the most typical first."""

    rows: np.ndarray
    is_near_classes: bool


def near_classes(points: np.ndarray, scores: np.ndarray) -> list[Topic]:
    """Finds rows that are very like each other, although the model is unsure of them.

    Each row seeds a group of its nearest neighbours, which twice moves to the rows nearest its
    mean. A group's novelty is its mean cosine between members times (1 - its mean score). A taught
    class's rows are alike but score high, and stray rows score low but are not alike.

    Args:
      points: `[n, width]`, in the model's space at length one.
      scores: `[n]`, each row's probability for its best class.
    """
    left = np.arange(min(len(points), _MOST_ROWS))
    size = max(_SMALLEST_GROUP, round(_GROUP_SHARE * len(left)))
    topics: list[Topic] = []
    while len(topics) < _MOST_TOPICS and len(left) >= 2 * size:
        cosines = points[left] @ points[left].T
        to_group = cosines  # [groups, rows]: the mean cosine to a group's members.
        for _ in range(3):
            groups = np.argsort(-to_group, axis=1, kind="stable")[:, :size]
            membership = np.zeros_like(cosines)
            np.put_along_axis(membership, groups, 1 / size, axis=1)
            to_group = membership @ cosines
        cohesion = (size * (to_group * membership).sum(axis=1) - 1) / (size - 1)
        novelty = cohesion * (1 - membership @ scores[left])
        best = int(novelty.argmax())
        if novelty[best] < _LEAST_NOVELTY:
            break
        is_member = (to_group[best] > cohesion[best] / 2) | (membership[best] > 0)
        members = np.flatnonzero(is_member)
        topics.append(Topic(left[members[np.argsort(-to_group[best, members])]], True))
        left = left[~is_member]
    return topics


def among_strangers(features: np.ndarray, strangers: np.ndarray) -> list[Topic]:
    """Takes the stranger with the most near neighbours, with them, and then the next."""
    left = strangers[:_MOST_ROWS]
    centre = features.mean(axis=0)
    topics: list[Topic] = []
    while len(topics) < _MOST_TOPICS and len(left):
        points = unit(features[left] - centre)
        cosines = points @ points.T
        middle = (cosines > _STRANGERS_COSINE).sum(axis=1).argmax()
        members = np.flatnonzero(cosines[middle] > _STRANGERS_COSINE)
        if len(members) < _FEWEST_STRANGERS:
            break
        topics.append(Topic(left[members[np.argsort(-cosines[middle, members])]], False))
        left = np.delete(left, members)
    return topics
