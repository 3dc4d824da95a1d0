"""Scores from a long text's words, which its embedding blurs."""

import itertools
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Saved models depend on these three.
BUCKETS = 2**14
_CHARACTERS_READ = 20_000
_WORD_OR_SIGN = re.compile(r"\w+|[^\w\s]")


class Words(NamedTuple):
    """A linear function of a text's feature and of its TF-IDF vector, at length one.

    Attributes:
      rarity: `[BUCKETS]`, each bucket's inverse document frequency.
      by_bucket, by_feature, offsets: `[BUCKETS, classes]`, `[width, classes]` and `[classes]`.
    """

    rarity: np.ndarray
    by_bucket: np.ndarray
    by_feature: np.ndarray
    offsets: np.ndarray

    def scores(self, bags: Sequence[np.ndarray], features: np.ndarray) -> np.ndarray:
        """Takes each text's `buckets`."""
        scores = features @ self.by_feature + self.offsets
        for row, bag in zip(scores, bags, strict=True):
            rarity = self.rarity[bag]
            row += rarity @ self.by_bucket[bag] / max(float(np.linalg.norm(rarity)), 1e-9)
        return scores


def buckets(text: str) -> np.ndarray:
    """Hashes each word, each sign and each pair of them. A great many share any one bucket."""
    words = _WORD_OR_SIGN.findall(text[:_CHARACTERS_READ].lower())
    items = {*words, *map(" ".join, itertools.pairwise(words))}
    return np.unique(np.array([zlib.crc32(item.encode()) % BUCKETS for item in items], np.uint16))
