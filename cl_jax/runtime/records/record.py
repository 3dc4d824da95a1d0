"""One row of any format, checked and in one form."""

import dataclasses
import hashlib
import json
import math
import unicodedata
from typing import Any

from .cells import Row
from .entities import Span

EntityTypes = tuple[str | None, str | None]
_MARKS = "<e1>", "</e1>", "<e2>", "</e2>"


@dataclasses.dataclass(frozen=True)
class Record:
    """A text, or a sentence with two entities.

    Attributes:
      entities: the head's and the tail's characters in `text`, each with an exclusive end.
      label: empty where labels were not asked for.
      origin: the file and line, for messages.
      fields: the row as its format gave it.
      types: the head's and the tail's, where they are known.
      annotated: whether it is a pair of an annotated document. Without a label, it then has none
        of the relations that its file annotates.
      fault: why the row could not be read, if it was to be passed on all the same.
      labels: all its labels, where a row may have several. `label` is then the first, if any.
      across_sentences: whether it is a document's relation between entities of two sentences.
      as_written: the sentence, if `text` has a name in place of one of its pronouns.
    """

    text: str
    entities: tuple[Span, Span] | None
    label: str
    id: str | None
    origin: str
    fields: Any = dataclasses.field(default=None, compare=False, repr=False)
    types: EntityTypes = (None, None)
    annotated: bool = False
    fault: str | None = None
    labels: tuple[str, ...] | None = None
    across_sentences: bool = False
    as_written: str = ""

    @classmethod
    def of_text(cls, text: str) -> "Record":
        return cls(text, None, "", None, "")

    def cells(self) -> list[tuple[str, Any]]:
        """Lists every column of the user's row, with its name."""
        if isinstance(self.fields, Row):
            return list(zip(self.fields.names, self.fields.cells, strict=True))
        return list((self.fields or {}).items())

    def marked(self) -> str:
        """Writes the text with marks around any entities, in a form that the readers take."""
        text = self.text
        marks = zip(self._entity_ends(), _MARKS, strict=False)
        for place, mark in sorted(marks, key=lambda pair: (-pair[0], "/" in pair[1])):
            text = text[:place] + mark + text[place:]
        return text

    def gap(self) -> float:
        """Measures how far the tail lies after the head: ±(1 + log(1 + characters / 5)).

        It is negative if the tail comes first, and zero for a plain text.
        """
        if self.entities is None:
            return 0.0
        first, second = sorted(self.entities)
        between = max(second[0] - first[1], 0)
        size = 1 + math.log1p(between / 5)
        return size if first == self.entities[0] else -size

    def digest(self) -> bytes:
        """Gives 16 bytes that identify the input, however its file spaced or encoded it."""
        ends = [len("".join(_words(self.text[:end]))) for end in self._entity_ends()]
        content = json.dumps([" ".join(_words(self.text)), ends])
        return hashlib.blake2b(content.encode(), digest_size=16).digest()

    def _entity_ends(self) -> list[int]:
        return [end for span in self.entities or () for end in span]


def _words(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).split()
