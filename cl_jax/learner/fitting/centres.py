"""Fitting classes that have only a name to unlabelled texts, by a few rounds of soft k-means.

The constants were chosen on Banking77's training rows.
"""

from typing import Any

import numpy as np

from cl_jax.runtime.vectors import softmax, unit

_ROUNDS = 6
_SHARPNESS = 25.0
_PULL_OF_NAME = 0.5


def class_centres(
    texts: np.ndarray, names: np.ndarray, means: np.ndarray, is_rowless: np.ndarray
) -> np.ndarray:
    """Gives each class's place among the texts' features, `[classes, width]`.

    Texts and names are each centred, since they differ in style. In each round a text is shared
    among the classes by softmax(sharpness · cosine), and a class moves to the direction of its
    share of the texts, pulled toward its name. A class with rows stays at their mean.
    """
    centre = texts.mean(axis=0)
    points = unit(texts - centre)
    name_style = names.sum(axis=0) / (
        len(names) + 1
    )  # The extra one keeps a lone name's direction.
    anchors: Any = np.where(is_rowless[:, None], unit(names - name_style), unit(means - centre))
    directions = anchors
    for _ in range(_ROUNDS):
        shares = softmax(_SHARPNESS * points @ directions.T)  # [texts, classes]
        moved = unit(unit(shares.T @ points) + _PULL_OF_NAME * anchors)
        directions = np.where(is_rowless[:, None], moved, anchors)
    usual_distance = ((texts - centre) @ directions.T).max(axis=1).mean()
    return centre + usual_distance * directions
