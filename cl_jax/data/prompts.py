"""Examples to `Rows`."""

from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from cl_jax.core.rows import Rows
from cl_jax.data import names as spelling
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
    """A row for each class that spells its name, by class id."""
    classes = [(name, (descriptions or {}).get(label)) for label, name in names.items()]
    return as_rows(spelling.rows(classes, relations, template, max_length), list(names), max_length)
