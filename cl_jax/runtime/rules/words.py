"""Scores from a long text's words, which its embedding blurs."""

import itertools
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# A term under this number stands for all that leave it as their remainder. Only upgraded rows and
# rules have such terms.
BUCKETS = 2**14
# Saved models depend on these two.
_CHARACTERS_READ = 20_000
_WORD_OR_SIGN = re.compile(r"\w+|[^\w\s]")


class Words(NamedTuple):
    """A linear function of a text's feature and of its TF-IDF vector, at length one.

    Attributes:
      vocabulary: `[terms]`, in rising order; only terms that several taught rows share.
      rarity: `[terms]`, each one's inverse document frequency.
      by_term, by_feature, offsets: `[terms, classes]`, `[width, classes]` and `[classes]`.
    """

    vocabulary: np.ndarray
    rarity: np.ndarray
    by_term: np.ndarray
    by_feature: np.ndarray
    offsets: np.ndarray

    def scores(self, bags: Sequence[np.ndarray], features: np.ndarray) -> np.ndarray:
        """Takes each text's `terms`."""
        scores = features @ self.by_feature + self.offsets
        for row, bag in zip(scores, bags, strict=True):
            places = places_in(self.vocabulary, bag)
            rarity = self.rarity[places]
            row += rarity @ self.by_term[places] / max(float(np.linalg.norm(rarity)), 1e-9)
        return scores


def terms(text: str) -> np.ndarray:
    """Hashes each word, each sign and each pair of them."""
    words = _WORD_OR_SIGN.findall(text[:_CHARACTERS_READ].lower())
    distinct = {*words, *map(" ".join, itertools.pairwise(words))}
    hashes = np.array([zlib.crc32(term.encode()) for term in distinct], np.uint32)
    return np.unique(hashes | np.uint32(2**31))


def places_in(vocabulary: np.ndarray, bag: np.ndarray) -> np.ndarray:
    """Finds those of a bag's terms that the vocabulary has."""
    if len(vocabulary) and vocabulary[0] < BUCKETS:
        bag = np.union1d(bag, bag % BUCKETS)
    places = np.searchsorted(vocabulary, bag)
    is_inside = places < len(vocabulary)
    return places[is_inside][vocabulary[places[is_inside]] == bag[is_inside]]
