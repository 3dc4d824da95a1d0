"""Which passages of each taught e-mail the head is to learn from."""

import collections
import dataclasses
import itertools
import zlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from cl_jax.runtime import mail
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.vectors import unit

# From a row's digest to the checksums of its passages that count.
Choices = Mapping[bytes, tuple[int, ...]]
# A passage's merit is its cosine to its class, plus these. They were set on Banking77's training
# rows.
_FOR_A_WHOLE_SENTENCE = 0.15
_WORDS_IN_A_SENTENCE = 6
_AGAINST_EACH_PLACE = 0.02
_AGAINST_QUOTED = 0.35
_AGAINST_REPEATED = 0.5
_ROUNDS = 3


def choose(
    records: Sequence[Record],
    encode: Callable[[Sequence[Record]], np.ndarray],
    names: Mapping[str, np.ndarray],
) -> Choices:
    """Picks, for each record, the passage most like its label's name and its label's other rows.

    A passage that several of the e-mails have, as a signature is, comes last.

    Args:
      names: the feature of each class's name. Rows of any other label go by their layout alone.
    """
    by_digest = {record.digest(): record for record in records}
    passages = {digest: mail.passages(row.text) for digest, row in sorted(by_digest.items())}
    written = ({p.text for p in found if not p.quoted} for found in passages.values())
    uses = collections.Counter(itertools.chain.from_iterable(written))
    texts = sorted({passage.text for found in passages.values() for passage in found})
    features = unit(encode([dataclasses.replace(records[0], text=text) for text in texts]))
    place_of = {text: place for place, text in enumerate(texts)}
    points = {d: features[[place_of[p.text] for p in found]] for d, found in passages.items()}
    priors = {digest: _priors(found, uses) for digest, found in passages.items()}

    rows_by_label = collections.defaultdict(set)
    for record in records:
        rows_by_label[record.label].add(record.digest())
    chosen = collections.defaultdict(set)
    for label in rows_by_label.keys() & names.keys():
        rows = sorted(rows_by_label[label])
        best = _agreeing([points[d] for d in rows], [priors[d] for d in rows], unit(names[label]))
        for digest, place in zip(rows, best, strict=True):
            chosen[digest].add(place)
    return {
        digest: tuple(
            _checksum(found[place].text)
            for place in sorted(chosen[digest] or [int(priors[digest].argmax())])
        )
        for digest, found in passages.items()
    }


def narrowed(record: Record, choices: Choices) -> Record:
    """Gives a taught e-mail the text that was learnt from it."""
    by_checksum = {_checksum(passage.text): passage.text for passage in mail.passages(record.text)}
    checksums = choices[record.digest()]
    if not by_checksum.keys() >= set(checksums):
        raise UserError(
            f"{record.origin}: this e-mail was taught with other line breaks. Give it as it was."
        )
    return dataclasses.replace(record, text=" ".join(by_checksum[c] for c in checksums))


def _priors(passages: Sequence[mail.Passage], uses: Mapping[str, int]) -> np.ndarray:
    words = np.array([len(passage.text.split()) for passage in passages])
    is_sentence = words >= _WORDS_IN_A_SENTENCE
    return (
        _FOR_A_WHOLE_SENTENCE * (words / _WORDS_IN_A_SENTENCE).clip(max=1)
        - _AGAINST_EACH_PLACE * (is_sentence.cumsum() - is_sentence)
        - _AGAINST_QUOTED * np.array([passage.quoted for passage in passages])
        - _AGAINST_REPEATED * np.array([uses[passage.text] > 1 for passage in passages])
    )


def _agreeing(
    points: Sequence[np.ndarray], priors: Sequence[np.ndarray], name: np.ndarray
) -> list[int]:
    """Gives each e-mail's best place. Its target is the name, and then others' choices too."""
    targets = np.tile(name, (len(points), 1))
    for _ in range(_ROUNDS):
        best = [int((p @ t + b).argmax()) for p, t, b in zip(points, targets, priors, strict=True)]
        chosen = np.array([rows[place] for rows, place in zip(points, best, strict=True)])
        mean_of_others = (chosen.sum(axis=0) - chosen) / max(len(chosen) - 1, 1)
        targets = unit(name + mean_of_others)
    return best


def _checksum(text: str) -> int:
    return zlib.crc32(" ".join(text.split()).encode())
