"""Which reader a file goes to. Its content decides, unless the user names the format."""

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cl_jax._util import limits
from cl_jax._util.errors import UserError
from cl_jax.data.readers import delimited, documents, fasttext, objects, rasa, semeval, workbooks
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.lines import BLOCK, Lines
from cl_jax.data.readers.rows import Fields

_GZIP, _ZIP, _OFFICE, _PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1\x15"


def read(
    stream: io.BufferedReader, name: str, options: ReadOptions, labelled: bool, packed: bool = False
) -> Iterator[Fields]:
    start = stream.peek(8)
    if start.startswith(b"%PDF-"):
        raise UserError(f"{name} is a PDF. Save its text as CSV.")
    if start.startswith(_GZIP) and not packed:
        try:
            unpacked: Any = gzip.GzipFile(fileobj=_seekable(stream))
            yield from read(io.BufferedReader(unpacked, BLOCK), name, options, labelled, True)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UserError(f"{name} is a damaged gzip file: {error}.") from error
    elif start.startswith((_ZIP, _OFFICE)):
        whole = _seekable(stream, packed)
        yield from workbooks.read(whole, name, start.startswith(_ZIP), options, labelled)
    elif start.startswith(_PARQUET):
        yield from objects.parquet(_seekable(stream, packed), name, options, labelled)
    else:
        with contextlib.closing(Lines(stream, name, options.encoding)) as lines:
            yield from _text(lines, options, labelled) if lines.ahead(1) else ()


def _seekable(stream: io.BufferedReader, packed: bool = False) -> Any:
    in_place = stream.seekable() and not packed
    return stream if in_place else io.BytesIO(stream.read(limits.DOCUMENT_BYTES))


def _text(lines: Lines, options: ReadOptions, labelled: bool) -> Iterator[Fields]:
    suffix = Path(lines.name.lower().removesuffix(".gz")).suffix
    kind = options.format or _recognized(lines, suffix, labelled)
    if kind in ("json", "by-class", "documents"):
        return documents.read(lines, options, labelled)
    if kind == "rasa":
        return rasa.read(lines)
    lines.limit = 2 * limits.ROW_CHARACTERS  # Room for the other columns.
    if kind in ("semeval", "fasttext"):
        return (semeval if kind == "semeval" else fasttext).read(lines)
    if kind == "lines":
        if labelled:
            raise UserError(f"{lines.name}: plain lines have no labels. Choose another --format.")
        return delimited.plain(lines, options)
    bare = not (labelled or kind or options.text_column or suffix in (".csv", ".tsv"))
    return delimited.read(lines, options, labelled, bare)


def _recognized(lines: Lines, suffix: str, labelled: bool) -> str | None:
    first = lines.ahead(1)[0].text
    named_json = suffix in (".json", ".jsonl", ".ndjson")
    if named_json and any(line.text.lstrip()[0] in '[{"' for line in lines.ahead(3)):
        return "json"
    starts = {"json": documents.START, "semeval": semeval.START, "fasttext": fasttext.START}
    for kind, start in starts.items():
        if start.match(first):
            return kind
    opens_yaml = first.startswith(("nlu:", "version:", "#", "---"))
    top = lines.ahead(20, wait=labelled) if opens_yaml else ()
    if suffix in (".yml", ".yaml") or any(rasa.START.match(line.text) for line in top):
        return "rasa"
    return None
