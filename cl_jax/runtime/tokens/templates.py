"""A text or an entity pair as the row of tokens that an encoder reads."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..errors import UserError
from ..records.entities import Span
from .tokenizer import Encoded, Legibility, Tokenizer

SENTENCE_ALONE = "{sentence}"
_FIELDS = "{head}", "{tail}", "{sentence}", "[MASK]", "[SEP]"
# The tokenizer gets at most so many characters for each token that can be used. Prose has about
# five, and a megabyte of signs would cost half a gigabyte.
_CHARACTERS_A_TOKEN = 16
# A sentence that is too long for one pass costs a pass for each pair, so those are kept short.
_EXCERPT_TOKENS = 126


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
        `{head}`, `{tail}`, `[SEP]` and words. A marked one may lack `[MASK]`, and so may the
        sentence alone.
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
        masks = self.template.count("[MASK]") or self.marked or self.template == SENTENCE_ALONE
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
        self.prompt = prompt
        self.tokenizer = tokenizer
        self._parts = re.split(f"({'|'.join(map(re.escape, _FIELDS))})", prompt.template)
        # A byte-level tokenizer has other tokens for a word that follows a space.
        self._space_before = {
            part: " " if before.endswith(" ") else ""
            for before, part in itertools.pairwise(self._parts)
        }
        words = [part for part in self._parts if part not in _FIELDS]
        encoded_words = tokenizer.encode([part.rstrip() for part in words])
        self._fixed_tokens: dict[str, Any] = {
            "[MASK]": [tokenizer.special.mask],
            "[SEP]": [tokenizer.special.separator],
            "{sentence}": [],
            **{part: encoded.ids for part, encoded in zip(words, encoded_words, strict=True)},
        }
        self.words = sum(len(self._fixed_tokens[part]) for part in words)
        self.lead = 1 + len(next(tokenizer.encode([prompt.prefix.rstrip()])).ids)

    def rows(self, inputs: Sequence[Input], max_length: int) -> list[TokenRow]:
        """Tokenizes each input in at most `max_length` tokens.

        A plain text becomes `[CLS] prefix text [SEP]`, cut at the end. An entity pair fills the
        prompt, and a sentence that is too long keeps its entities and the tokens nearest to them.
        """
        inputs = [_near_entities(item, max_length) for item in inputs]
        texts = [self._texts(item, max_length) for item in inputs]
        distinct = list(dict.fromkeys(itertools.chain(*texts)))
        encoded = dict(zip(distinct, self.tokenizer.encode(distinct), strict=True))
        return [
            self._pair(item, [encoded[text] for text in parts], max_length)
            if item.entities
            else self._plain(parts[0], encoded[parts[0]], max_length)
            for item, parts in zip(inputs, texts, strict=True)
        ]

    def _texts(self, item: Input, max_length: int) -> list[str]:
        """Gives a plain text, or a pair's sentence, head and tail."""
        if item.entities is None:
            # A word is at least one token, so the later words of a long text need no work.
            words = " ".join(item.text.split(None, max_length)[:max_length])
            return [self.prompt.prefix + words[: _CHARACTERS_A_TOKEN * max_length]]
        head, tail = (item.text[start:end] for start, end in item.entities)
        space = self._space_before
        return [item.text, space.get("{head}", "") + head, space.get("{tail}", "") + tail]

    def _plain(self, text: str, encoded: Encoded, max_length: int) -> TokenRow:
        special = self.tokenizer.special
        prefix_length = self.lead - 1
        after_prefix = Encoded(encoded.ids[prefix_length:], encoded.offsets[prefix_length:])
        return TokenRow(
            tokens=[special.start, *encoded.ids[: max_length - 2], special.separator],
            readout=0,
            type_start=max_length,
            entities=((0, 0), (0, 0)),
            legibility=self.tokenizer.legibility(text, after_prefix),
        )

    def _pair(self, item: Input, encoded: list[Encoded], max_length: int) -> TokenRow:
        special = self.tokenizer.special
        sentence, head, tail = encoded
        if special.mask is None and "[MASK]" in self._parts:
            raise UserError("Entity pairs are read at a mask token, which this encoder lacks.")
        pieces = self._fixed_tokens | {"{head}": head.ids, "{tail}": tail.ids}
        markers = 4 if self.prompt.marked else 0
        room = max_length - 2 - markers - sum(len(pieces[part]) for part in self._parts)
        if self.prompt.template == SENTENCE_ALONE and len(sentence.ids) > room:
            room = min(room, _EXCERPT_TOKENS)
        kept, spans = _nearest_tokens(item, sentence, room, self.tokenizer)
        if self.prompt.marked:
            kept, spans = _mark(kept, spans, special.markers)
        pieces["{sentence}"] = kept

        tokens = [special.start]
        starts: dict[str, int] = {}
        for part in self._parts:
            starts.setdefault(part, len(tokens))
            tokens += pieces[part]
        second_type = starts.get("[SEP]", max_length) + 1
        return TokenRow(
            tokens=[*tokens, special.separator],
            readout=starts.get("[MASK]", 0),
            type_start=second_type if self.prompt.token_types else max_length,
            entities=spans + starts["{sentence}"],
            legibility=self.tokenizer.legibility(item.text, sentence),
        )


class _Excerpt(NamedTuple):
    text: str
    entities: tuple[Span, Span]
    origin: str


def _near_entities(item: Input, max_length: int) -> Input:
    """Drops the parts of a very long sentence that are too far from both entities to be read."""
    reach = _CHARACTERS_A_TOKEN * max_length
    if item.entities is None or len(item.text) <= 4 * reach:
        return item
    if max(end - start for start, end in item.entities) > reach:
        raise TooLong(f"{item.origin}: an entity of over {reach:,} characters does not fit a row.")
    first, second = sorted(item.entities)
    start = max(first[0] - reach, 0)
    end = max(first[1], second[1]) + reach
    skipped = max(second[0] - first[1] - 2 * reach, 0)
    cut = first[1] + reach
    text = item.text[start:cut] + item.text[cut + skipped : end]

    def moved(span: Span) -> Span:
        shift = start + (skipped if span == second else 0)
        return span[0] - shift, span[1] - shift

    return _Excerpt(text, (moved(item.entities[0]), moved(item.entities[1])), item.origin)


def _nearest_tokens(
    item: Input, sentence: Encoded, room: int, tokenizer: Tokenizer
) -> tuple[list[int], np.ndarray]:
    """Keeps the `room` tokens nearest to an entity, and gives the entities' spans among them."""
    covered = np.array(  # [2, tokens]
        [tokenizer.covering(item.text, sentence, span) for span in item.entities or ()], bool
    )
    in_entities = np.flatnonzero(covered.any(axis=0))
    if len(in_entities) > room:
        lacking = len(in_entities) - room
        raise TooLong(
            f"{item.origin}: the prompt and both entities do not fit encoder.max_length. "
            f"Shorten the entities, or in an experiment raise it by at least {lacking}."
        )
    kept = np.arange(len(sentence.ids))
    if len(kept) > room:
        distance = np.abs(kept[:, None] - in_entities).min(axis=1, initial=len(kept))
        kept = np.sort(np.argsort(distance, kind="stable")[:room])
    places = (np.flatnonzero(entity[kept]) for entity in covered)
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
    moved_starts = starts + (places <= starts[:, None]).sum(axis=1)
    moved_ends = ends + (places < ends[:, None]).sum(axis=1)
    return marked.tolist(), np.column_stack([moved_starts, moved_ends])
