"""Examples to token rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cl_jax.data.examples import Example
from cl_jax.errors import UserError
from cl_jax.rows import Rows


def tokenize(
    examples: Sequence[Example], tokenizer: Any, max_length: int, token_types: bool = False
) -> Rows:
    """Builds each example's row with a transformers tokenizer.

    An entity pair becomes `[CLS] head [MASK] tail [SEP] sentence [SEP]`, read at the `[MASK]`
    (Eq. 1). A sentence that is too long keeps its entities and the tokens nearest to them.
    A plain text becomes `[CLS] text [SEP]`, cut at the end.

    Args:
      token_types: whether the sentence after a prompt has token type 1 rather than 0.
    """
    cls, mask, sep = tokenizer.cls_token_id, tokenizer.mask_token_id, tokenizer.sep_token_id

    def encode(text: str) -> Any:
        return tokenizer(
            text,
            add_special_tokens=False,
            split_special_tokens=True,  # A literal "[MASK]" in the data is ordinary text.
            return_offsets_mapping=True,
            verbose=False,
        )

    def build(example: Example) -> tuple[list[int], int, int]:
        if example.entities is None:
            # A word is at least one token, so the later words of a long text need no work.
            text = " ".join(example.text.split(None, max_length)[:max_length])
            return [cls, *encode(text).input_ids[: max_length - 2], sep], 0, max_length
        head, tail = (encode(example.text[slice(*span)]).input_ids for span in example.entities)
        prompt = [cls, *head, mask, *tail, sep]
        sentence = _window(example, encode(example.text), max_length - len(prompt) - 1)
        return [*prompt, *sentence, sep], 1 + len(head), len(prompt) if token_types else max_length

    tokens, readout, type_start = zip(*map(build, examples), strict=True)
    labels = [example.label for example in examples]
    return Rows.from_tokens(tokens, labels, max_length, readout, type_start)


def _window(example: Example, sentence: Any, room: int) -> list[int]:
    """The `room` tokens of a sentence that lie nearest to an entity, in their own order."""
    if len(sentence.input_ids) <= room:
        return sentence.input_ids
    starts, ends = np.reshape(sentence.offset_mapping, (-1, 2)).T
    overlaps = [(starts < end) & (ends > start) for start, end in example.entities or ()]
    inside = np.flatnonzero(np.any(overlaps, axis=0))
    if len(inside) > room:
        raise UserError(
            f"{example.origin}: the prompt and both entities do not fit. "
            f"Raise encoder.max_length by at least {len(inside) - room}."
        )
    distance = np.abs(np.arange(len(starts))[:, None] - inside).min(axis=1, initial=len(starts))
    return [sentence.input_ids[i] for i in np.sort(np.argsort(distance, kind="stable")[:room])]
