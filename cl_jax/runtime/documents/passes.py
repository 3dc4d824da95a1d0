"""Running the encoder once for each sentence, whatever is asked about it."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..network import Network
from ..tokens.templates import TokenRow
from ..vectors import unit
from .negation import Negation

Tokens = tuple[int, ...]
LEAST_ATTENTION = 1e-4


class Insides(NamedTuple):
    """What the encoder makes of a sentence's tokens, with its two special ones.

    Attributes:
      states: `[tokens, width]`, the output of one layer.
      attention: `[heads, tokens, tokens]`, from each token to each, in several layers.
      tags: `[tokens, 2]`, the chance that a name starts at a token and that one goes on, if the
        encoder is a tagger; or else no columns.
    """

    states: np.ndarray
    attention: np.ndarray
    tags: np.ndarray


class Part(NamedTuple):
    """A part of a feature, and its `weight` in comparing features.

    A `flag` is not standardized, which would let a few rows that have it outweigh all else.
    """

    size: int
    weight: float
    flag: bool = False


class Passes:
    """With `room`, in bytes, it remembers the first sentences, and is for one thread only."""

    def __init__(self, network: Network, negation: Negation | None, room: int = 0) -> None:
        self._negation = negation
        self.network = network
        self._room = room
        self._remembered: dict[Tokens, Insides] = {}

    def remembering(self, room: int) -> "Passes":
        return Passes(self.network, self._negation, room)

    def each(self, sentences: Iterable[Tokens]) -> Iterator[tuple[Tokens, Insides]]:
        """Yields each distinct sentence, in any order."""
        distinct = sorted(set(sentences))
        new = [tokens for tokens in distinct if tokens not in self._remembered]
        yield from ((old, self._remembered[old]) for old in distinct if old in self._remembered)
        rows = [TokenRow(list(tokens), 0, len(tokens), ((0, 0), (0, 0)), "good") for tokens in new]
        for place, outputs in self.network.each(rows):
            tokens, states = new[place], outputs["states"]
            parts = states, outputs["attention"], outputs.get("tags", states[:, :0])
            insides = Insides(*(part.copy() for part in parts))  # A view would hold its batch.
            size = insides.states.nbytes + insides.attention.nbytes
            if size <= self._room:
                self._room -= size
                self._remembered[tokens] = insides
            yield tokens, insides

    def of_rows(self, rows: Sequence[TokenRow]) -> np.ndarray:
        return self.pair_features(
            [tuple(row.tokens) for row in rows], [row.entities for row in rows]
        )

    def pair_features(self, sentences: Sequence[Tokens], entities: Sequence[Any]) -> np.ndarray:
        """Gives `[n, width]` for one pair or more. `entities` has each pair's two token spans."""
        places = collections.defaultdict(list)
        for place, tokens in enumerate(sentences):
            places[tokens].append(place)
        features = {}
        for tokens, insides in self.each(places):
            directions = insides._replace(states=unit(insides.states))
            for place in places[tokens]:
                # An entity that the tokenizer drops has no token, and takes the one at its place.
                head, tail = (slice(start, max(end, start + 1)) for start, end in entities[place])
                flags = [self._negation.covers(tokens, head, tail)] if self._negation else []
                features[place] = np.append(_pair_feature(directions, head, tail), flags)
        return np.array([features[place] for place in range(len(sentences))], np.float32)


def pair_parts(width: int, heads: int, negation: Negation | None) -> list[Part]:
    """Describes `_pair_feature`, and then any flag for a negation."""
    vectors = [Part(width, weight) for weight in (0.5, 0.5, 1.0, 1.0)]
    flags = [Part(1, 1.0, flag=True)] if negation else []
    return [*vectors, Part(2 * heads, 3.0), Part(2, 0.1), *flags]


def _pair_feature(insides: Insides, heads: slice, tails: slice) -> np.ndarray:
    """Joins the head, the tail, the words between, the other words that both attend to, each
    attention head's log weight from either entity to the other, and their distance.

    Saved models depend on this. Training has the same in JAX.
    """
    states, attention, _ = insides
    between = states[min(heads.stop, tails.stop) : max(heads.start, tails.start)]
    from_head = attention[:, heads].mean(axis=1)  # [heads, tokens]
    from_tail = attention[:, tails].mean(axis=1)
    from_both = (from_head * from_tail).mean(axis=0)
    from_both[[0, -1]] = from_both[heads] = from_both[tails] = 0
    sums = [states[heads].sum(0), states[tails].sum(0), between.sum(0), from_both @ states]
    links = np.concatenate([from_head[:, tails].sum(axis=1), from_tail[:, heads].sum(axis=1)])
    side = np.sign(tails.start - heads.start)
    return np.concatenate(
        [
            unit(np.array(sums)).ravel(),
            np.log(links + LEAST_ATTENTION) / (2 * len(links) ** 0.5),
            [side / 4, side * np.log1p(len(between)) / 8],
        ]
    )
