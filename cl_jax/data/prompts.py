"""Examples to `Rows`."""

import re
from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from cl_jax.core.rows import Rows
from cl_jax.data.example import Example
from cl_jax.runtime.tokens.templates import Template, TokenRow


def tokenize(examples: Sequence[Example], template: Template, max_length: int) -> Rows:
    labels = [example.label for example in examples]
    return as_rows(template.rows(examples, max_length), labels, max_length)


def as_rows(found: Sequence[TokenRow], labels: ArrayLike, length: int | None = None) -> Rows:
    """Padded to `length`, or else to the longest."""
    tokens, readout, type_start, entities, _ = zip(*found, strict=True)
    length = length or max(map(len, tokens))
    return Rows.from_tokens(tokens, labels, length, readout, type_start, entities)


def tokenize_names(
    names: Mapping[int, str],
    relations: bool,
    template: Template,
    max_length: int,
    descriptions: Mapping[int, str] | None = None,
) -> Rows:
    """A row for each class that spells its name: `card_arrival` as the text "card arrival".

    A relation's is "the birth place of it", with "it" as the head and the name as the tail. A
    description follows the name, after a colon.
    """
    around = 8 + template.words + 4 * template.prompt.marked

    def example(label: int, name: str) -> Example:
        words = " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_./:]", " ", name).split()) or name
        if descriptions and label in descriptions:
            words += f": {descriptions[label]}"
        if template.prompt.plain_names or not relations:
            return Example(words, label)
        ends = [end for _, end in next(template.tokenizer.encode([words])).offsets] or [len(words)]
        words = words[: ends[: max((max_length - around) // 2, 1)][-1]]  # It must fit twice.
        end = len(text := f"the {words} of it")
        return Example(text, label, ((end - 2, end), (4, end - 6)), origin=f"The label {name!r}")

    return tokenize([example(*item) for item in names.items()], template, max_length)
