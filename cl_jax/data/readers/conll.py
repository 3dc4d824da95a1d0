"""A word and its tag on each line, with an empty line after each sentence."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from cl_jax.data.readers.events import Event, Format
from cl_jax.data.readers.lines import Line, Lines
from cl_jax.runtime.records import documents
from cl_jax.runtime.records.columns import ReadOptions

_TAGGED = re.compile(r"\S+(?:[ \t]+\S+){0,9}[ \t]+(O|[BIESLU]-\S+)\s*")
_REMARK = re.compile(r"-DOCSTART-|#\s(?!.*\b(O|[BIESLU]-\S+)\s*$)")
_LINES_SAMPLED = 200


def is_tagged(lines: Lines) -> bool:
    """Only in this format are all rows tagged, and most of them with an `O`."""
    first = lines.ahead(1)[0].text
    if not (_TAGGED.fullmatch(first) or _REMARK.match(first)):
        return False
    sample = (line.text for line in lines.ahead(_LINES_SAMPLED))
    found = [_TAGGED.fullmatch(text) for text in sample if not _REMARK.match(text)]
    tags = [match[1] for match in found if match]
    return len(tags) >= 0.9 * len(found) and "O" in tags and set(tags) != {"O"}


def read(lines: Lines) -> Iterator[Event]:
    yield lines.name, Format("a word and a tag on each line")
    for is_sentence, group in itertools.groupby(lines, lambda line: bool(line.text.strip())):
        words = [line for line in group if not _REMARK.match(line.text)]
        if is_sentence and words:
            origin = lines.origin(words[0].number)
            cells = [line.text.split() for line in words]
            is_numbered = all(
                fields[0] == str(n) and fields[2:] for n, fields in enumerate(cells, 1)
            )
            if is_numbered and all(len(fields) == 4 and fields[2][1:2] in "-" for fields in cells):
                # The fourth column has the entities that lie inside the third's.
                words = [line._replace(text=line.text.rsplit(None, 1)[0]) for line in words]
            row = {"tokens": [fields[is_numbered] for fields in cells]}
            yield origin, documents.parse(origin, row | _entities(lines, words), ReadOptions())


def _entities(lines: Lines, words: Sequence[Line]) -> dict[str, Any]:
    entities: list[dict[str, Any]] = []
    is_open = False
    for place, line in enumerate(words):
        if line.fault or not (found := _TAGGED.fullmatch(line.text)):
            cause = line.fault or "a word needs a tag after it, such as O or B-PER"
            raise lines.error(line.number, cause)
        part, _, kind = found[1].partition("-")
        if is_open and part in "IEL" and entities[-1]["type"] == kind:
            entities[-1]["end"] += 1
        elif kind:
            entities.append({"start": place, "end": place + 1, "type": kind})
        is_open = part in "BI"
    return {"entities": entities}
