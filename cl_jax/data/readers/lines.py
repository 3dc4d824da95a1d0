"""Bytes to numbered lines of text, whatever the encoding and the line ends."""

import codecs
import io
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from cl_jax._util import limits
from cl_jax._util.errors import UserError, warn

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# No valid text decodes to a lone surrogate, so one can stand for bad bytes until its line is read.
_UNDECODED = "\udc80"
codecs.register_error("cl_jax", lambda error: (_UNDECODED, error.end))


class Line(NamedTuple):
    number: int
    text: str


class Lines:
    """An iterator of a stream's lines, with their ends, that can take lines back.

    Attributes:
      limit: the most characters in a line.
    """

    def __init__(self, stream: IO[bytes], start: bytes, name: str, encoding: str | None) -> None:
        """`start` is the stream's first bytes, which it has not yet given up."""
        self.name, self.limit = name, limits.DOCUMENT_BYTES
        self._encoding = encoding or _wide_encoding(start)
        self._guess = "utf-8" if start.startswith(codecs.BOM_UTF8) else None
        self._number = 0
        self._returned: list[Line] = []
        try:
            # Latin-1 keeps each byte, so that `_decode` can judge a line at a time.
            self._text = io.TextIOWrapper(stream, self._encoding or "latin-1", "cl_jax", "")
        except LookupError as error:
            raise UserError(f"--encoding: {encoding!r} is not a text encoding.") from error

    def __iter__(self) -> Iterator[Line]:
        return self

    def __next__(self) -> Line:
        line = self._returned.pop() if self._returned else self._read()
        if len(line.text) > self.limit:
            raise self.error(line.number, f"the line is longer than {self.limit:,} characters")
        return line

    def put_back(self, lines: Iterable[Line]) -> None:
        self._returned += reversed(list(lines))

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
            text = self._text.readline(4 * self.limit + 1)  # UTF-8 takes up to four bytes each.
        except UnicodeError as error:
            raise self.error(self._number + 1, f"this is not valid {self._encoding}") from error
        if not text:
            raise StopIteration
        self._number += 1
        if len(text) > 4 * self.limit:
            return Line(self._number, text)
        if "\0" in text:
            raise self.error(self._number, "a NUL character; this is not a text file")
        if self._encoding and _UNDECODED in text:
            raise self.error(self._number, f"this is not valid {self._encoding}")
        return Line(self._number, self._decode(text).removeprefix("\ufeff"))

    def _decode(self, text: str) -> str:
        """The first line that is not ASCII settles whether the file is UTF-8 or Windows-1252."""
        if self._encoding or text.isascii():
            return text
        for guess in ("utf-8", "cp1252"):
            try:
                decoded = text.encode("latin-1").decode(guess)
            except UnicodeDecodeError:
                continue
            if self._guess not in (None, guess):
                cause = "the file is partly UTF-8 and partly not. Save it again as UTF-8"
                raise self.error(self._number, cause)
            if self._guess is None and guess == "cp1252":
                warn(f"{self.name} is not UTF-8, so it is read as Windows-1252 (see --encoding).")
            self._guess = guess
            return decoded
        raise self.error(self._number, "neither UTF-8 nor Windows-1252. Give its --encoding")


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[0:8:2], start[1:8:2]
    if len(start) >= 4 and any(even) != any(odd):  # UTF-16 without a mark, starting in ASCII.
        return "utf-16-le" if any(even) else "utf-16-be"
    return None
