"""Which reader a path or a stream goes to. Its content decides, unless the user names a format."""

import contextlib
import dataclasses
import gzip
import io
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from cl_jax.data.readers import (
    brat,
    conll,
    containers,
    delimited,
    fasttext,
    json_files,
    objects,
    rasa,
    semeval,
    workbooks,
)
from cl_jax.data.readers.containers import File
from cl_jax.data.readers.events import Event, unread
from cl_jax.data.readers.lines import BLOCK, Lines, opened
from cl_jax.runtime import limits
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.columns import ReadOptions

_GZIP = b"\x1f\x8b"
_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_PARQUET = b"PAR1\x15"
_BEST_PACKING = 1032


@dataclasses.dataclass(frozen=True)
class Opener:
    """Opens containers, and hands each file to its format's reader.

    Attributes:
      labelled: whether the rows' labels are needed.
      documents: whether the caller has any use for annotated documents.
      inside: the kinds of container that are open around the file.
    """

    options: ReadOptions
    labelled: bool
    documents: bool
    inside: tuple[str, ...] = ()

    def path(self, path: Path, name: str) -> Iterator[Event]:
        if path.is_dir():
            yield from self._files(name, containers.in_folder(path), "folder")
        elif self._reads_brat() and (pair := brat.files_beside(path)):
            yield from brat.read(pair, self.options)
        else:
            with opened(path) as stream:
                yield from self.stream(stream, name, path.stat().st_size)

    def stream(self, stream: io.BufferedReader, name: str, size: int | None) -> Iterator[Event]:
        start = stream.peek(8)
        if start.startswith(b"%PDF-"):
            raise UserError(f"{name} is a PDF. Save its text as CSV.")
        if start.startswith(_GZIP) and "gzip" not in self.inside:
            yield from self._gzip(stream, name, size)
        elif start.startswith((_ZIP, _OLD_OFFICE, _PARQUET)):
            with self._seekable(stream, name, size) as whole:
                if start.startswith(_PARQUET):
                    yield from objects.parquet(whole, name, self.options, self.labelled)
                elif start.startswith(_ZIP):
                    yield from self._zip(whole, name)
                else:
                    _require_small(name, size)
                    yield from workbooks.read(whole, name, "xls", self.options, self.labelled)
        else:
            lines = Lines(stream, name, self.options.encoding, size, self.options.keep_going)
            with contextlib.closing(lines):
                yield from self._text(lines)

    def _within(self, container: str) -> "Opener":
        return dataclasses.replace(self, inside=(*self.inside, container))

    def _reads_brat(self) -> bool:
        return self.documents and self.options.format in (None, "documents")

    def _files(self, name: str, files: list[File], container: str) -> Iterator[Event]:
        if self._reads_brat() and brat.annotates(files):
            return brat.read(files, self.options)
        files = containers.chosen_split(name, files, self.options)
        if containers.are_data_files(files, self.options, is_archive=container == "zip"):
            return containers.data_files(name, files, self._within(container)._member)
        return containers.texts_by_class(name, files, self.options, self.labelled)

    def _member(self, file: File) -> Iterator[Event]:
        with file.open() as stream:
            try:
                yield from self.stream(stream, file.name, file.size)
            except rasa.NoExamples:
                yield file.name, unread("a YAML file without `nlu` examples")

    def _gzip(self, stream: io.BufferedReader, name: str, size: int | None) -> Iterator[Event]:
        with self._seekable(stream, name, size) as packed:
            packed.seek(max(packed.seek(0, io.SEEK_END) - 4, 0))
            stated_size = int.from_bytes(packed.read(4), "little")  # It is the last four bytes.
            stated_size = min(stated_size, _BEST_PACKING * packed.tell())  # Unless it is cut short.
            packed.seek(0)
            unpacking: Any = gzip.GzipFile(fileobj=packed)
            unpacked = io.BufferedReader(unpacking, BLOCK)
            try:
                yield from self._within("gzip").stream(unpacked, name, stated_size)
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise UserError(f"{name} is a damaged gzip file: {error}.") from error

    def _zip(self, stream: IO[bytes], name: str) -> Iterator[Event]:
        with containers.open_zip(stream, name) as archive:
            if kind := workbooks.kind_of_zip(archive.namelist(), name):
                yield from workbooks.read(stream, name, kind, self.options, self.labelled)
                return
            if "zip" in self.inside:
                raise UserError(f"{name} is a zip inside a zip. Unpack it.")
            try:
                yield from self._files(name, containers.in_zip(archive, name), "zip")
            except containers.ZIP_ERRORS as error:
                raise UserError(f"{name} is a damaged zip file: {error}.") from error

    @contextlib.contextmanager
    def _seekable(
        self, stream: io.BufferedReader, name: str, size: int | None
    ) -> Iterator[IO[bytes]]:
        """A pipe, or a file that is being unpacked, is copied to the disk first."""
        if stream.seekable() and {"gzip", "zip"}.isdisjoint(self.inside):
            yield stream
            return
        _require_small(name, size)
        with tempfile.TemporaryFile() as copy:
            while block := stream.read(BLOCK):
                copy.write(block)
                _require_small(name, copy.tell())
            copy.seek(0)
            yield copy

    def _text(self, lines: Lines) -> Iterator[Event]:
        options = self.options
        if not lines.ahead(1):
            return iter(())
        suffix = Path(lines.name.lower().removesuffix(".gz")).suffix
        kind = options.format or _recognized(lines, suffix, self.labelled)
        if kind in ("json", "by-class", "documents"):
            return json_files.read(lines, options, self.labelled)
        if kind == "rasa":
            return rasa.read(lines)
        if kind == "conll":
            return conll.read(lines)
        if kind == "semeval":
            return semeval.read(lines)
        if kind == "fasttext":
            return fasttext.read(lines)
        if kind == "lines":
            if self.labelled:
                cause = "plain lines have no labels. Choose another --format"
                raise UserError(f"{lines.name}: {cause}.")
            return delimited.plain(lines, options)
        is_table = self.labelled or kind or options.text_column or suffix in (".csv", ".tsv")
        return delimited.read(lines, options, self.labelled, may_be_lines=not is_table)


def _require_small(name: str, size: int | None) -> None:
    if size and size > limits.DOCUMENT_BYTES:
        raise UserError(f"{name} holds more than {limits.DOCUMENT_BYTES:,} bytes. Save it as CSV.")


def _recognized(lines: Lines, suffix: str, labelled: bool) -> str | None:
    first = lines.ahead(1)[0].text
    named_json = suffix in (".json", ".jsonl", ".ndjson")
    if named_json and any(line.text.lstrip()[0] in '[{"' for line in lines.ahead(3)):
        return "json"
    starts = {"json": json_files.START, "semeval": semeval.START, "fasttext": fasttext.START}
    for kind, start in starts.items():
        if start.match(first):
            return kind
    if labelled and conll.is_tagged(lines):
        return "conll"
    opens_like_yaml = first.startswith(("nlu:", "version:", "#", "---"))
    top = lines.ahead(20, wait=labelled) if opens_like_yaml else ()
    if suffix in (".yml", ".yaml") or any(rasa.START.match(line.text) for line in top):
        return "rasa"
    return None
