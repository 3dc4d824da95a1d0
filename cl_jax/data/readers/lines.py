"""A text file's numbered lines."""

import codecs
import contextlib
import io
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import chardet

from cl_jax.runtime import limits
from cl_jax.runtime.errors import UserError, warn

BLOCK = 2**20  # What a stream is read by. The first tells its encoding.
LINE_CHARACTERS = 2 * limits.ROW_CHARACTERS  # A text, and room for the other columns.
_MOST_HELD_UNCHECKED = 2**26
# Among all that it knows, the detector takes a short Western file for almost anything.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "cp1253", "gb18030", "big5hkscs", "cp932", "cp949"),
)
_ASCII = bytes(range(128))
# No valid text decodes to a lone surrogate, so one can stand for bad bytes until its line is read.
_UNDECODED = "\udc80"
codecs.register_error("cl_jax", lambda error: (_UNDECODED, error.end))


class Line(NamedTuple):
    """A line with its end. It has a `fault` only where bad rows are to be passed on."""

    number: int
    text: str
    fault: str | None = None


class Lines:
    """An iterator of a stream's lines that can take lines back.

    Args:
      size: the stream's bytes, if they are known. A document that is too large is then refused
        without reading it.
      keep_going: whether a line that cannot be decoded is yielded with a `fault`.

    Attributes:
      long_lines: whether a line may be a whole document. One that starts like JSON always may.
    """

    def __init__(
        self,
        stream: io.BufferedReader,
        name: str,
        encoding: str | None,
        size: int | None = None,
        keep_going: bool = False,
    ) -> None:
        self.name = name
        self.long_lines = False
        self._size = size or 0
        self._keep_going = keep_going
        self._number = 0
        self._returned: list[Line] = []
        self._arrived = None if stream.seekable() else stream.peek().count(b"\n")
        self._encoding = encoding or _encoding_of(stream.peek())
        if not (encoding or self._encoding.lower().startswith("utf")):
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
        return self._returned.pop() if self._returned else self._read()

    def put_back(self, lines: Iterable[Line]) -> None:
        self._returned += reversed(list(lines))

    def ahead(self, count: int, wait: bool = True) -> list[Line]:
        """Gives the next lines that are not blank, and leaves them to be read again.

        Args:
          wait: if false, a pipe gives one line, and any others that came with its first bytes.
        """
        read: list[Line] = []
        filled: list[Line] = []
        for line in self:
            read.append(line)
            if line.text.strip():
                filled.append(line)
            would_stall = not wait and self._arrived is not None and line.number >= self._arrived
            if len(filled) == count or (filled and would_stall):
                break
        self.put_back(read)
        return filled

    def rest(self, what: str, limit: int = limits.DOCUMENT_BYTES) -> str:
        """Joins all lines that are left. A message calls them `what`."""
        self.long_lines = True

        def texts() -> Iterator[str]:
            for line in self:
                if line.fault:
                    raise self.error(line.number, line.fault)
                yield line.text

        return self._joined(texts(), what, limit)

    def origin(self, number: int) -> str:
        return f"{self.name}, line {number}"

    def error(self, number: int, cause: str) -> UserError:
        return UserError(f"{self.origin(number)}: {cause}.")

    def _read(self) -> Line:
        text = self._piece()
        if not text:
            raise StopIteration
        self._number += 1
        fault = None
        if len(text) > LINE_CHARACTERS:
            pieces = itertools.chain([text], self._rest_of_line(text))
            if self.long_lines or text.lstrip("\ufeff \t")[:1] in "[{":
                text = self._joined(pieces, "the line", limits.DOCUMENT_BYTES)
            else:
                fault = f"the line is longer than {LINE_CHARACTERS:,} characters"
                text = "".join(piece[:1] for piece in pieces) if self._keep_going else text
        if _UNDECODED in text:
            cure = "Give the file's --encoding or, if it mixes several, save it again as UTF-8"
            fault = f"this is not {self._encoding}. {cure}"
        if fault and not self._keep_going:
            raise self.error(self._number, fault)
        return Line(self._number, text.removeprefix("\ufeff"), fault)

    def _piece(self) -> str:
        try:
            return self._text.readline(LINE_CHARACTERS + 1)
        except UnicodeError:
            raise self.error(
                self._number + 1, f"this is not {self._encoding}. Give the file's --encoding"
            ) from None

    def _rest_of_line(self, piece: str) -> Iterator[str]:
        while piece and not piece.endswith(("\n", "\r")):
            piece = self._piece()
            yield piece

    def _joined(self, pieces: Iterable[str], what: str, limit: int) -> str:
        """The pieces wait on the disk, so that text past the limit never fills the memory."""
        too_long = f"{what} is longer than {limit:,} characters"
        if self._size > max(limit, limits.DOCUMENT_BYTES):
            raise self.error(max(self._number, 1), too_long)
        length = 0
        with tempfile.SpooledTemporaryFile(_MOST_HELD_UNCHECKED) as waiting:
            for piece in pieces:
                length += len(piece)
                if length > limit:
                    raise self.error(self._number, too_long)
                waiting.write(piece.encode(errors="surrogatepass"))
            waiting.seek(0)
            return waiting.read().decode(errors="surrogatepass")


def opened(path: Path) -> io.BufferedReader:
    return io.BufferedReader(io.FileIO(path), BLOCK)


def whole(path: Path, encoding: str | None) -> str:
    """Reads a file's text."""
    with opened(path) as stream:
        return of_stream(stream, str(path), encoding, path.stat().st_size)


def of_stream(
    stream: io.BufferedReader,
    name: str,
    encoding: str | None,
    size: int,
    limit: int = limits.DOCUMENT_BYTES,
) -> str:
    with contextlib.closing(Lines(stream, name, encoding, size)) as lines:
        return lines.rest("the text", limit)


def _encoding_of(start: bytes) -> str:
    """UTF-8 also serves a file that starts in ASCII, or with a NUL that makes it seem binary."""
    sample = _sample(start)
    found = chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=BLOCK)["encoding"]
    return found if found and found != "ascii" else "utf-8"


def _sample(start: bytes) -> bytes:
    """Keeps one line of those that are not ASCII: the one with the most such bytes.

    A stray byte in any other would make the library rule UTF-8 out for the whole file.
    """
    if b"\0" in start:  # The lines of UTF-16 cannot be told yet.
        return start
    lines = start.splitlines(keepends=True)
    richest = max(lines, key=lambda line: len(line.translate(None, _ASCII)), default=b"")
    return b"".join(line for line in lines if line.isascii() or line is richest)
