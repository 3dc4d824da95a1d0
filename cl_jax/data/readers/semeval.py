"""SemEval-2010 Task 8: a numbered, quoted sentence, then its label, a comment and a blank line."""

import re
from collections.abc import Iterator

from cl_jax.data.readers.events import Event, Format
from cl_jax.data.readers.lines import Lines

# The inner quotes are bare, so a CSV reader would misread the line.
START = re.compile(r'(\d+)\t"(?=.*<e[12]>)(.*)"\s*$')


def read(lines: Lines) -> Iterator[Event]:
    """It also reads the unlabelled test file, which has only the sentences."""
    yield lines.name, Format("SemEval-2010 Task 8")
    origin = ""
    fields: dict[str, str] = {}
    for number, text, _ in lines:
        if sentence := START.match(text):
            if fields:
                yield origin, fields
            origin = lines.origin(number)
            fields = {"id": sentence[1], "text": sentence[2], "label": ""}
        elif text.strip() and not text.startswith("Comment"):
            if not fields or fields["label"] or "\t" in text.strip():
                raise lines.error(number, "expected a number, a tab and a quoted, marked sentence")
            fields["label"] = text.strip()
    yield origin, fields
