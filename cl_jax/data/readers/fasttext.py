"""fastText's lines: a text, with words that start with `__label__` as its labels."""

import re
from collections.abc import Iterator

from cl_jax.data.readers.lines import Lines
from cl_jax.data.readers.rows import Fields, Format

START = re.compile(r"\s*__label__\S+\s|.*\s__label__\S+\s*$")
_LABEL = re.compile(r"(?<!\S)__label__(\S+)")


def read(lines: Lines) -> Iterator[Fields]:
    yield lines.name, Format("fastText")
    for number, line in lines:
        if line.strip():
            fields = {"text": _LABEL.sub("", line).strip(), "label": _LABEL.findall(line) or None}
            yield f"{lines.name}, line {number}", fields
