"""A text or an entity pair as the tokens that an encoder reads. An export holds a copy."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from cl_jax._util.errors import UserError
from cl_jax.data.readers.entities import Span
from cl_jax.data.tokenizer import Encoded, Legibility, Tokenizer

_FIELDS = "{head}", "{tail}", "{sentence}", "[MASK]", "[SEP]"


class TooLong(UserError):
    """A pair's entities do not fit a row."""


class Input(Protocol):
    """An `Example` or a `Record`."""

    @property
    def text(self) -> str: ...

    @property
    def entities(self) -> tuple[Span, Span] | None: ...

    @property
    def origin(self) -> str: ...


@dataclasses.dataclass(frozen=True)
class Prompt:
    """How an entity pair is written between `[CLS]` and `[SEP]`. The default is AGCKD's Eq. 1.

    Attributes:
      template: holds `{sentence}` and `[MASK]`, where the row is read, once each; and any of
        `{head}`, `{tail}`, `[SEP]` and words. A marked one may lack `[MASK]`.
      token_types: whether tokens after the first `[SEP]` have type 1 rather than 0.
      marked: whether the encoder's spare tokens surround the entities in the sentence.
      plain_names: whether a relation's name is a plain text, read at `[CLS]`, rather than a pair.
      prefix: what comes before every plain text, such as E5's `query: `.
    """

    template: str = "{head} [MASK] {tail} [SEP] {sentence}"
    token_types: bool = False
    marked: bool = False
    plain_names: bool = False
    prefix: str = ""

    def __post_init__(self) -> None:
        masks = self.template.count("[MASK]") or self.marked
        if not self.template.count("{sentence}") == masks == 1:
            raise UserError(f"The prompt {self.template!r} needs one {{sentence}} and one [MASK].")


class TokenRow(NamedTuple):
    """One row of `Rows`, and how well the tokenizer could read its text."""

    tokens: list[int]
    readout: int
    type_start: int
    entities: Any
    legibility: Legibility


class Template:
    """A prompt, in one tokenizer's tokens.

    Attributes:
      lead: how many tokens come before a plain text.
      words: how many tokens the prompt's own words take in a pair.
    """

    def __init__(self, prompt: Prompt, tokenizer: Tokenizer) -> None:
        self.prompt, self.tokenizer, special = prompt, tokenizer, tokenizer.special
        parts = re.split(f"({'|'.join(map(re.escape, _FIELDS))})", prompt.template)
        # A byte-level tokenizer has other tokens for a word that follows a space.
        self._spaces = {
            part: " " * before.endswith(" ") for before, part in itertools.pairwise(parts)
        }
        words = [part for part in parts if part not in _FIELDS]
        found = tokenizer.encode([part.rstrip() for part in words])
        self._fixed: dict[str, Any] = {w: own.ids for w, own in zip(words, found, strict=True)}
        self._parts, self.words = parts, sum(len(self._fixed[part]) for part in words)
        self._fixed |= {"[MASK]": [special.mask], "[SEP]": [special.separator], "{sentence}": []}
        self.lead = 1 + len(next(tokenizer.encode([prompt.prefix.rstrip()])).ids)

    def rows(self, inputs: Sequence[Input], max_length: int) -> list[TokenRow]:
        """An entity pair fills the prompt. A sentence that is too long keeps its entities and the
        tokens nearest to them. A plain text becomes `[CLS] prefix text [SEP]`, cut at the end."""
        texts = [self._texts(own, max_length) for own in inputs]
        distinct = list(dict.fromkeys(itertools.chain(*texts)))
        encoded = dict(zip(distinct, self.tokenizer.encode(distinct), strict=True))
        return [
            self._pair(own, [encoded[text] for text in parts], max_length)
            if own.entities
            else self._plain(parts[0], encoded[parts[0]], max_length)
            for own, parts in zip(inputs, texts, strict=True)
        ]

    def _texts(self, own: Input, max_length: int) -> list[str]:
        if own.entities is None:
            # A word is at least one token, so the later words of a long text need no work.
            return [self.prompt.prefix + " ".join(own.text.split(None, max_length)[:max_length])]
        spaces = (self._spaces.get(field, "") for field in _FIELDS[:2])
        names = (s + own.text[slice(*span)] for s, span in zip(spaces, own.entities, strict=True))
        return [own.text, *names]

    def _plain(self, text: str, encoded: Encoded, max_length: int) -> TokenRow:
        special, skipped = self.tokenizer.special, self.lead - 1
        after = Encoded(encoded.ids[skipped:], encoded.offsets[skipped:])
        tokens = [special.start, *encoded.ids[: max_length - 2], special.separator]
        legibility = self.tokenizer.legibility(text, after)
        return TokenRow(tokens, 0, max_length, ((0, 0), (0, 0)), legibility)

    def _pair(self, own: Input, encoded: list[Encoded], max_length: int) -> TokenRow:
        prompt, special, (sentence, head, tail) = self.prompt, self.tokenizer.special, encoded
        if special.mask is None and "[MASK]" in self._parts:
            raise UserError("Entity pairs are read at a mask token, which this encoder lacks.")
        pieces = self._fixed | {"{head}": head.ids, "{tail}": tail.ids}
        room = max_length - 2 - sum(len(pieces[part]) for part in self._parts) - 4 * prompt.marked
        kept, spans = _window(own, sentence, room, self.tokenizer)
        if prompt.marked:
            kept, spans = _mark(kept, spans, special.markers)
        pieces["{sentence}"], tokens = kept, [special.start]
        starts: dict[str, int] = {}
        for part in self._parts:
            starts.setdefault(part, len(tokens))
            tokens += pieces[part]
        return TokenRow(
            [*tokens, special.separator],
            starts.get("[MASK]", 0),
            starts.get("[SEP]", max_length) + 1 if prompt.token_types else max_length,
            spans + starts["{sentence}"],
            self.tokenizer.legibility(own.text, sentence),
        )


def windows(tokens: Sequence[int], size: int, lead: int) -> list[list[int]]:
    """Cuts a plain text's row into equal pieces of its own form, of at most `size` tokens."""
    if len(tokens) <= size:
        return [list(tokens)]
    parts = np.array_split(tokens[lead:-1], -(-(len(tokens) - lead - 1) // (size - lead - 1)))
    return [[*tokens[:lead], *part.tolist(), tokens[-1]] for part in parts]


def mean_of_windows(features: np.ndarray, lengths: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Each row's feature: the mean of its windows', weighted by their lengths."""
    if len(firsts) == len(features):
        return features
    weights = lengths.astype(np.float64)[:, None]  # So one window keeps its every bit.
    means = np.add.reduceat(features * weights, firsts) / np.add.reduceat(weights, firsts)
    return means.astype(np.float32)


def _window(
    example: Input, sentence: Encoded, room: int, tokenizer: Tokenizer
) -> tuple[list[int], np.ndarray]:
    """The `room` tokens of a sentence nearest to an entity, and the entities' spans in them."""
    covered = [tokenizer.covering(example.text, sentence, span) for span in example.entities or ()]
    overlaps = np.array(covered, bool)
    inside, kept = np.flatnonzero(overlaps.any(axis=0)), np.arange(len(sentence.ids))
    if len(inside) > room:
        raise TooLong(
            f"{example.origin}: the prompt and both entities do not fit encoder.max_length. "
            f"Shorten the entities, or in an experiment raise it by at least {len(inside) - room}."
        )
    if len(kept) > room:
        distance = np.abs(kept[:, None] - inside).min(axis=1, initial=len(kept))
        kept = np.sort(np.argsort(distance, kind="stable")[:room])
    places = (np.flatnonzero(overlap[kept]) for overlap in overlaps)
    spans = [(place[0], place[-1] + 1) if len(place) else (0, 0) for place in places]
    return np.array(sentence.ids, int)[kept].tolist(), np.array(spans)


def _mark(
    tokens: list[int], spans: np.ndarray, markers: tuple[int, ...]
) -> tuple[list[int], np.ndarray]:
    """Puts a marker at each of the four ends of the spans, and moves the spans with the tokens."""
    if not markers:
        raise UserError(
            "This method marks entities with four spare tokens, such as BERT's [unused1], "
            "which the encoder lacks."
        )
    order = [1, 3, 0, 2]  # Where entities touch, one closes before the other opens.
    places = spans.ravel()
    marked = np.insert(np.array(tokens, int), places[order], np.array(markers)[order])
    starts, ends = spans.T
    moved = starts + (places <= starts[:, None]).sum(1), ends + (places < ends[:, None]).sum(1)
    return marked.tolist(), np.column_stack(moved)
