"""A text file's numbered lines."""

import codecs
import contextlib
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import chardet

from cl_jax._util import limits
from cl_jax._util.errors import UserError, warn

BLOCK = 2**16
# Among all that it knows, the detector takes a short Western file for almost anything.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "cp1253", "gb18030", "big5hkscs", "cp932", "cp949"),
)
# No valid text decodes to a lone surrogate, so one can stand for bad bytes until its line is read.
_UNDECODED = "\udc80"
codecs.register_error("cl_jax", lambda error: (_UNDECODED, error.end))
# Signs that a line is not in the detected code page: UTF-8's accents, punctuation and byte-order
# mark as Windows-1252 shows them, and a Latin word with one Greek or Cyrillic letter.
_GARBLED = re.compile("[ÂÃ][\xa0-\xbf]|â€|ï»¿|[a-z]{2}[\u0370-\u04ff](?![\u0370-\u04ff])")


class Line(NamedTuple):
    number: int
    text: str


class Lines:
    """An iterator of a stream's lines, with their ends, that can take lines back.

    Attributes:
      limit: the most characters in a line.
    """

    def __init__(self, stream: io.BufferedReader, name: str, encoding: str | None) -> None:
        self.name, self.limit = name, limits.DOCUMENT_BYTES
        self._number = 0
        self._returned: list[Line] = []
        self._arrived = None if stream.seekable() else stream.peek().count(b"\n")
        self._encoding = encoding or (
            chardet.detect(_sample(stream), include_encodings=_ENCODINGS)["encoding"] or "utf-8"
        )
        self._guessed = not (encoding or self._encoding.lower().startswith("utf"))
        if self._guessed:
            warn(f"{name} is not UTF-8, so it is read as {self._encoding} (see --encoding).")
        try:
            self._text = io.TextIOWrapper(stream, self._encoding, "cl_jax", "")
        except LookupError as error:
            raise UserError(f"--encoding: {encoding!r} is not a text encoding.") from error

    def close(self) -> None:
        self._text.close()

    def __iter__(self) -> Iterator[Line]:
        return self

    def __next__(self) -> Line:
        line = self._returned.pop() if self._returned else self._read()
        if len(line.text) > self.limit:
            raise self.error(line.number, f"the line is longer than {self.limit:,} characters")
        return line

    def put_back(self, lines: Iterable[Line]) -> None:
        self._returned += reversed(list(lines))

    def ahead(self, count: int, wait: bool = True) -> list[Line]:
        """The next lines that are not blank, left to be read again.

        Args:
          wait: if false, a pipe gives one line, and any others that came with its first bytes.
        """
        read: list[Line] = []
        found: list[Line] = []
        for line in self:
            read.append(line)
            found += [line] if line.text.strip() else []
            stalls = not wait and self._arrived is not None and line.number >= self._arrived
            if len(found) == count or (found and stalls):
                break
        self.put_back(read)
        return found

    def rest(self, what: str) -> str:
        """All lines left, which together must keep to the limit."""
        parts, size = [], 0
        for line in self:
            parts.append(line.text)
            if (size := size + len(line.text)) > self.limit:
                raise self.error(line.number, f"{what} is longer than {self.limit:,} characters")
        return "".join(parts)

    def error(self, number: int, cause: str) -> UserError:
        return UserError(f"{self.name}, line {number}: {cause}.")

    def _read(self) -> Line:
        try:
            text = self._text.readline(self.limit + 1)
        except UnicodeError:
            text = _UNDECODED
        if not text:
            raise StopIteration
        self._number += 1
        if "\0" in text:
            raise self.error(self._number, "a NUL character; this is not a text file")
        if _UNDECODED in text or (self._guessed and _GARBLED.search(text)):
            cure = "Give the file's --encoding or, if it mixes several, save it again as UTF-8"
            raise self.error(self._number, f"this is not {self._encoding}. {cure}")
        return Line(self._number, text.removeprefix("\ufeff"))


def whole(path: Path, encoding: str | None, limit: int = limits.DOCUMENT_BYTES) -> str:
    with path.open("rb") as stream, contextlib.closing(Lines(stream, str(path), encoding)) as lines:
        lines.limit = limit
        return lines.rest("the text")


def _sample(stream: io.BufferedReader) -> bytes:
    """From a file's first block that is not ASCII, or from what a pipe has sent so far.

    Many lines of plain English would drown a few in another script, so only one of them is kept.
    """
    block = stream.peek()
    if stream.seekable():
        start, blocks = stream.tell(), iter(lambda: stream.read(BLOCK), b"")
        block = next((own for own in blocks if not own.isascii() or b"\0" in own), b"")
        stream.seek(start)
    if b"\0" in block:
        return block
    lines = [] if block.isascii() else block.splitlines(keepends=True)
    return b"".join(lines[:1] + [line for line in lines[1:] if not line.isascii()])
