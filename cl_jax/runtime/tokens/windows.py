"""A long text is read in several windows, and its feature is their mean."""

import math
from collections.abc import Sequence

import numpy as np


def windows(tokens: Sequence[int], size: int, lead: int) -> list[list[int]]:
    """Cuts a plain text's row into equal pieces of at most `size` tokens.

    Each piece starts with the row's first `lead` tokens, and ends with its last.
    """
    if len(tokens) <= size:
        return [list(tokens)]
    body = tokens[lead:-1]
    parts = np.array_split(body, math.ceil(len(body) / (size - lead - 1)))
    return [[*tokens[:lead], *part.tolist(), tokens[-1]] for part in parts]


def mean_of_windows(
    features: np.ndarray, lengths: np.ndarray, firsts: np.ndarray, probes: int = 0
) -> np.ndarray:
    """Averages each row's windows, weighted by their lengths. `firsts` is where each row starts.

    The last `probes` columns hold best tokens' scores, and take their highest instead.
    """
    if len(firsts) == len(features):
        return features
    weights = lengths.astype(np.float64)[:, None]  # So one window keeps its every bit.
    means = np.add.reduceat(features * weights, firsts) / np.add.reduceat(weights, firsts)
    if probes:
        means[:, -probes:] = np.maximum.reduceat(features[:, -probes:], firsts)
    return means.astype(np.float32)
