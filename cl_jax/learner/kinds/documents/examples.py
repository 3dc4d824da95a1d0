"""Taught sentences as examples for the encoder to train on, and those as batches."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from cl_jax.core.arrays import Array
from cl_jax.core.rows import Batch, Rows
from cl_jax.data import packing
from cl_jax.learner.kinds.documents import entities, relations
from cl_jax.learner.kinds.documents.objective import Annotated, Targets
from cl_jax.learner.loading.encoder import Encoder
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.documents import words
from cl_jax.runtime.documents.passes import Tokens
from cl_jax.runtime.records.record import Record

# A batch has about nine sentences of news. One that is longer than a pack does not train.
_PACKS, _LENGTH = 3, 128
_SENTENCE_SLOTS, _PAIR_SLOTS = 32, 64


class Example(NamedTuple):
    """One sentence.

    Attributes:
      shares: `[words, tokens]`, each token's part in each word.
      entities: `[pairs, 2, 2]`, the tokens of each pair's head and tail.
    """

    tokens: Tokens
    shares: np.ndarray
    words: Targets
    entities: np.ndarray
    pairs: Targets

    def entity_tokens(self) -> np.ndarray:
        """Says for each token whether it is part of an entity."""
        found = np.array(self.shares[self.words.holds.any(axis=1)].any(axis=0))
        for start, end in self.entities.reshape(-1, 2):
            found[start:end] = True
        return found


def of(version: Version, records: Mapping[bytes, Record], encoder: Encoder) -> list[Example]:
    """Makes those of some rows. It leaves out the pairs that the rule does not learn from."""
    table, types = version.table, tuple(version.table.entity_counts)
    length = min(_LENGTH, encoder.description["window"])
    digests = [d for d in records if not table[d].is_sentence]
    pairs = relations.Pairs.of(version, relations.worth_learning(version, digests))
    rows = encoder.tokens([records[digest] for digest in pairs.digests])
    spans = np.array([row.entities for row in rows], np.int32).reshape(-1, 2, 2)
    places: dict[Tokens, list[int]] = collections.defaultdict(list)
    for place, row in enumerate(rows):
        places[tuple(row.tokens)].append(place)

    of_words = {}
    for digest, record in records.items():
        if table[digest].is_sentence:
            piece, *more = words.pieces(record.text, encoder.template.tokenizer, length)
            if not more:
                targets = entities.word_targets(table[digest].verdict, len(piece.shares), types)
                of_words[piece.tokens] = piece.shares, Targets(*targets)

    def example(tokens: Tokens) -> Example:
        unlisted = np.zeros((0, len(tokens))), Targets(*np.zeros((2, 0, 3 * len(types)), bool))
        token_places = places[tokens]
        of_pairs = Targets(pairs.holds[token_places], pairs.checked[token_places])
        return Example(tokens, *of_words.get(tokens, unlisted), spans[token_places], of_pairs)

    return [example(tokens) for tokens in sorted({*places, *of_words}) if len(tokens) <= length]


def joined(targets: Sequence[Targets]) -> Targets:
    return Targets(*map(np.concatenate, zip(*targets, strict=True)))


def batches(examples: Sequence[Example], window: int, order: np.ndarray) -> Iterator[Batch]:
    """Each example goes into the first pack with room for it, among the last few."""
    length = min(_LENGTH, window)
    rows = Rows.from_tokens([example.tokens for example in examples], 0, length)
    packs: list[list[int]] = []
    for row in order.tolist():
        room = length - rows.lengths[row]
        recent = (pack for pack in packs[-4 * _PACKS :] if len(pack) < _SENTENCE_SLOTS)
        if fitting := next((pack for pack in recent if rows.lengths[pack].sum() <= room), None):
            fitting.append(row)
        else:
            packs.append([row])
    packs += [[]] * (-len(packs) % _PACKS)
    for start in range(0, len(packs), _PACKS):
        yield packing.lay_out(rows, packs[start : start + _PACKS], length, _SENTENCE_SLOTS)


def annotated(batch: Batch, examples: Sequence[Example], rng: np.random.Generator) -> Annotated:
    """A pack with too many pairs keeps its related ones, and a random choice of the others."""
    length = batch.tokens.shape[1]

    def padded(values: Sequence[Array], size: int, order: np.ndarray | slice) -> np.ndarray:
        kept = np.concatenate(values)[order][:size]
        return np.pad(kept, [(0, size - len(kept))] + [(0, 0)] * (kept.ndim - 1))

    def of_pack(number: int) -> tuple[object, ...]:
        filled = [
            (examples[row], start) for row, pack, start in packing.places(batch) if pack == number
        ]
        filled = filled or [(_emptied(examples[0]), 0)]
        shares = [np.pad(e.shares, ((0, 0), (at, length - at - len(e.tokens)))) for e, at in filled]
        of_words, of_pairs = (
            joined([e.words for e, _ in filled]),
            joined([e.pairs for e, _ in filled]),
        )
        order = np.argsort(rng.random(len(of_pairs.holds)) - of_pairs.holds.any(axis=1))
        return (
            padded(shares, length, slice(None)).astype(np.float32),
            Targets(*(padded([x], length, slice(None)) for x in of_words)),
            padded([e.entities + at for e, at in filled], _PAIR_SLOTS, order),
            Targets(*(padded([x], _PAIR_SLOTS, order) for x in of_pairs)),
        )

    return Annotated(batch, *jax.tree.map(lambda *x: np.stack(x), *map(of_pack, range(_PACKS))))


def _emptied(example: Example) -> Example:
    return Example(example.tokens, *jax.tree.map(lambda x: x[:0], tuple(example[1:])))
