"""A class's name as a row of tokens."""

import re
from collections.abc import Sequence

from cl_jax.runtime.records.record import Record
from cl_jax.runtime.tokens.templates import Template, TokenRow


def rows(
    classes: Sequence[tuple[str, str | None]], relations: bool, template: Template, max_length: int
) -> list[TokenRow]:
    """Takes each class's name and description: `card_arrival` is the text "card arrival".

    A relation's is "the birth place of it", with "it" as the head and the name as the tail. A
    description follows the name, after a colon.
    """
    around = 8 + template.words + 4 * template.prompt.marked

    def record(name: str, description: str | None) -> Record:
        words = " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_./:]", " ", name).split()) or name
        if description:
            words += f": {description}"
        if template.prompt.plain_names or not relations:
            return Record.of_text(words)
        ends = [end for _, end in next(template.tokenizer.encode([words])).offsets] or [len(words)]
        words = words[: ends[: max((max_length - around) // 2, 1)][-1]]  # It must fit twice.
        end = len(text := f"the {words} of it")
        return Record(text, ((end - 2, end), (4, end - 6)), "", None, f"The label {name!r}")

    return template.rows([record(*item) for item in classes], max_length)
