"""Examples to token rows."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cl_jax._util.errors import UserError
from cl_jax.core.rows import Rows
from cl_jax.data.example import Example

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_AT_ONCE = 256


@dataclasses.dataclass(frozen=True)
class Prompt:
    """How an entity pair is written between `[CLS]` and `[SEP]`. The default is AGCKD's Eq. 1.

    Attributes:
      template: holds `{sentence}` and `[MASK]`, where the row is read, once each; and any of
        `{head}`, `{tail}`, `[SEP]` and words. A marked one may lack `[MASK]`.
      token_types: whether tokens after the first `[SEP]` have type 1 rather than 0.
      marked: whether the encoder's spare tokens surround the entities in the sentence.
      plain_names: whether a relation's name is a plain text, read at `[CLS]`, rather than a pair.
    """

    template: str = "{head} [MASK] {tail} [SEP] {sentence}"
    token_types: bool = False
    marked: bool = False
    plain_names: bool = False

    def __post_init__(self) -> None:
        masks = self.template.count("[MASK]") or self.marked
        if not self.template.count("{sentence}") == masks == 1:
            raise UserError(f"The prompt {self.template!r} needs one {{sentence}} and one [MASK].")


class SpecialTokens(NamedTuple):
    """The ids that a prompt's `[CLS]`, `[SEP]` and `[MASK]` stand for.

    Attributes:
      markers: the four that open and close the head and the tail; empty if there are none.
    """

    start: int
    separator: int
    mask: int
    markers: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    """A fast tokenizer of transformers, and its architecture's special tokens."""

    library: "PreTrainedTokenizerBase"
    special: SpecialTokens

    def __len__(self) -> int:
        return len(self.library)


class _Row(NamedTuple):
    tokens: list[int]
    readout: int
    type_start: int
    entities: Any = ((0, 0), (0, 0))


def tokenize(
    examples: Sequence[Example],
    tokenizer: Tokenizer,
    max_length: int,
    prompt: Prompt,
    trim: bool = False,
) -> Rows:
    """Builds each example's row.

    An entity pair fills the prompt. A sentence that is too long keeps its entities and the tokens
    nearest to them. A plain text becomes `[CLS] text [SEP]`, cut at the end.

    Args:
      trim: whether to pad only to the longest row.
    """
    cls, sep, mask, markers = tokenizer.special
    parts = re.split(r"({head}|{tail}|{sentence}|\[MASK]|\[SEP])", prompt.template)
    fixed = {part: own.ids for part, own in zip(parts, _encode(parts, tokenizer), strict=True)}
    fixed |= {"[MASK]": [mask], "[SEP]": [sep], "{sentence}": []}
    encodings = _encode([text for e in examples for text in _texts(e, max_length)], tokenizer)

    def build(example: Example) -> _Row:
        sentence = next(encodings)
        if example.entities is None:
            return _Row([cls, *sentence.ids[: max_length - 2], sep], 0, max_length)
        pieces = fixed | {"{head}": next(encodings).ids, "{tail}": next(encodings).ids}
        room = max_length - 2 - sum(len(pieces[part]) for part in parts) - 4 * prompt.marked
        kept, spans = _window(example, sentence, room)
        if prompt.marked:
            kept, spans = _mark(kept, spans, markers)
        pieces["{sentence}"], tokens = kept, [cls]
        starts: dict[str, int] = {}
        for part in parts:
            starts.setdefault(part, len(tokens))
            tokens += pieces[part]
        second = starts.get("[SEP]", max_length) + 1 if prompt.token_types else max_length
        return _Row([*tokens, sep], starts.get("[MASK]", 0), second, spans + starts["{sentence}"])

    tokens, readout, type_start, entities = zip(*map(build, examples), strict=True)
    width = max(map(len, tokens)) if trim else max_length
    labels = [example.label for example in examples]
    return Rows.from_tokens(tokens, labels, width, readout, type_start, entities)


def tokenize_names(
    names: Mapping[int, str], relations: bool, tokenizer: Tokenizer, max_length: int, prompt: Prompt
) -> Rows:
    """A row for each class that spells its name: `card_arrival` as the text "card arrival".

    A relation's is "the birth place of it", with "it" as the head and the name as the tail.
    """
    literal = re.sub(r"{\w+}|\[MASK]|\[SEP]", " ", prompt.template)
    around = 8 + len(next(_encode([literal], tokenizer)).ids) + 4 * prompt.marked

    def example(label: int, name: str) -> Example:
        words = " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_./:]", " ", name).split()) or name
        if prompt.plain_names or not relations:
            return Example(words, label)
        ends = [end for _, end in next(_encode([words], tokenizer)).offsets] or [len(words)]
        words = words[: ends[: max((max_length - around) // 2, 1)][-1]]  # It must fit twice.
        end = len(text := f"the {words} of it")
        return Example(text, label, ((end - 2, end), (4, end - 6)), origin=f"The label {name!r}")

    return tokenize([example(*item) for item in names.items()], tokenizer, max_length, prompt)


def _texts(example: Example, max_length: int) -> list[str]:
    if example.entities is None:
        # A word is at least one token, so the later words of a long text need no work.
        return [" ".join(example.text.split(None, max_length)[:max_length])]
    return [example.text, *(example.text[slice(*span)] for span in example.entities)]


def _encode(texts: list[str], tokenizer: Tokenizer) -> Iterator[Any]:
    for start in range(0, len(texts), _AT_ONCE):
        yield from tokenizer.library(
            texts[start : start + _AT_ONCE],
            add_special_tokens=False,
            split_special_tokens=True,  # A literal "[MASK]" in the data is ordinary text.
            verbose=False,
        ).encodings


def _window(example: Example, sentence: Any, room: int) -> tuple[list[int], np.ndarray]:
    """The `room` tokens of a sentence nearest to an entity, and the entities' spans in them."""
    starts, ends = np.reshape(sentence.offsets, (-1, 2)).T
    overlaps = np.array([(starts < end) & (ends > start) for start, end in example.entities or ()])
    inside, kept = np.flatnonzero(overlaps.any(axis=0)), np.arange(len(starts))
    if len(inside) > room:
        raise UserError(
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
