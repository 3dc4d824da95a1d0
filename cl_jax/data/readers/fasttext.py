"""fastText's lines: a text, with words that start with `__label__` as its labels."""

import re
from collections.abc import Iterator

from cl_jax.data.readers.events import BadRow, Event, Format
from cl_jax.data.readers.lines import Lines

START = re.compile(r"\s*__label__\S+\s|.*\s__label__\S+\s*$")
_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
# A file that was saved as CSV has a separator after each label, and may quote its texts.
_SEPARATED_LABEL = re.compile(r"__label__([^\s,;|]+)\s*[,;|]\s*")
_LINES_SAMPLED = 20


def read(lines: Lines) -> Iterator[Event]:
    yield lines.name, Format("fastText")
    top = lines.ahead(_LINES_SAMPLED, wait=False)
    is_separated = all(_SEPARATED_LABEL.match(line.text.lstrip()) for line in top)
    for number, line, fault in lines:
        if not line.strip():
            continue
        labels = _SEPARATED_LABEL.findall(line) if is_separated else []
        text = _unquoted(_SEPARATED_LABEL.sub("", line).strip()) if is_separated else line
        labels += _LABEL.findall(text)
        fields = {"text": _LABEL.sub("", text).strip(), "label": labels or None}
        yield lines.origin(number), BadRow(fault) if fault else fields


def _unquoted(text: str) -> str:
    is_quoted = re.fullmatch(r'"(?:[^"]|"")*"', text)
    return text[1:-1].replace('""', '"') if is_quoted else text
