"""Examples to token rows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cl_jax.data.examples import Example
from cl_jax.errors import UserError
from cl_jax.rows import Rows

_AT_ONCE = 256


class _Row(NamedTuple):
    tokens: list[int]
    readout: int = 0
    prompt_length: int | None = None
    entities: Any = ((0, 0), (0, 0))


def tokenize(
    examples: Sequence[Example],
    tokenizer: Any,
    max_length: int,
    token_types: bool = False,
    trim: bool = False,
) -> Rows:
    """Builds each example's row with a transformers tokenizer.

    An entity pair becomes `[CLS] head [MASK] tail [SEP] sentence [SEP]`, read at the `[MASK]`
    (Eq. 1). A sentence that is too long keeps its entities and the tokens nearest to them.
    A plain text becomes `[CLS] text [SEP]`, cut at the end.

    Args:
      token_types: whether the sentence after a prompt has token type 1 rather than 0.
      trim: whether to pad only to the longest row.
    """
    cls, mask, sep = tokenizer.cls_token_id, tokenizer.mask_token_id, tokenizer.sep_token_id
    encodings = _encode([text for e in examples for text in _texts(e, max_length)], tokenizer)

    def build(example: Example) -> _Row:
        sentence = next(encodings)
        if example.entities is None:
            return _Row([cls, *sentence.ids[: max_length - 2], sep])
        head, tail = next(encodings).ids, next(encodings).ids
        prompt = [cls, *head, mask, *tail, sep]
        kept, spans = _window(example, sentence, max_length - len(prompt) - 1)
        return _Row([*prompt, *kept, sep], 1 + len(head), len(prompt), spans + len(prompt))

    tokens, readout, prompt_lengths, entities = zip(*map(build, examples), strict=True)
    type_start = [length if token_types and length else max_length for length in prompt_lengths]
    width = max(map(len, tokens)) if trim else max_length
    labels = [example.label for example in examples]
    return Rows.from_tokens(tokens, labels, width, readout, type_start, entities)


def tokenize_names(
    names: Mapping[int, str], relations: bool, tokenizer: Any, max_length: int
) -> Rows:
    """A row for each class that spells its name: `card_arrival` as the text "card arrival".

    A relation's is "the birth place of it", with "it" as the head and the name as the tail.
    """

    def example(label: int, name: str) -> Example:
        words = " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_./:]", " ", name).split()) or name
        if not relations:
            return Example(words, label)
        ends = [end for _, end in next(_encode([words], tokenizer)).offsets] or [len(words)]
        words = words[: ends[: max((max_length - 8) // 2, 1)][-1]]  # It must fit twice.
        end = len(text := f"the {words} of it")
        return Example(text, label, ((end - 2, end), (4, end - 6)), origin=f"The label {name!r}")

    return tokenize([example(*item) for item in names.items()], tokenizer, max_length)


def _texts(example: Example, max_length: int) -> list[str]:
    if example.entities is None:
        # A word is at least one token, so the later words of a long text need no work.
        return [" ".join(example.text.split(None, max_length)[:max_length])]
    return [example.text, *(example.text[slice(*span)] for span in example.entities)]


def _encode(texts: list[str], tokenizer: Any) -> Iterator[Any]:
    for start in range(0, len(texts), _AT_ONCE):
        yield from tokenizer(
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
