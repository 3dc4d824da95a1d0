"""Folders and zip archives. Both are lists of files, and are read in the same way."""

import functools
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from cl_jax.data.readers import layouts, lines
from cl_jax.data.readers.events import Event, Format, unread
from cl_jax.runtime import limits
from cl_jax.runtime.errors import UserError, warn
from cl_jax.runtime.records.columns import ReadOptions

_SYSTEM_FILES = "thumbs.db", "desktop.ini", "__macosx"
_DATA_SUFFIXES = {
    *(".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".yml", ".yaml"),
    *(".xlsx", ".xls", ".ods", ".parquet", ".zip"),
}


class File(NamedTuple):
    """A file in a container.

    Attributes:
      path: from the container's top.
      name: for messages.
    """

    path: PurePosixPath
    name: str
    size: int
    open: Callable[[], io.BufferedReader]

    def text(self, encoding: str | None, limit: int = limits.DOCUMENT_BYTES) -> str:
        with self.open() as stream:
            return lines.of_stream(stream, self.name, encoding, self.size, limit)

    def holds_rows(self) -> bool:
        return PurePosixPath(self.path.name.lower().removesuffix(".gz")).suffix in _DATA_SUFFIXES


def on_disk(path: Path, root: Path) -> File:
    inside = PurePosixPath(*path.relative_to(root).parts)
    return File(inside, str(path), path.stat().st_size, lambda: lines.opened(path))


def in_folder(root: Path) -> list[File]:
    return [on_disk(path, root) for path in _paths(root, depth=0)]


def _paths(folder: Path, depth: int) -> Iterator[Path]:
    if depth > limits.FOLDER_DEPTH:
        raise UserError(f"{folder} is over {limits.FOLDER_DEPTH} folders deep, or in a loop.")
    for path in sorted(folder.iterdir()):
        if not _is_hidden(path.name):
            yield from _paths(path, depth + 1) if path.is_dir() else [path]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


def open_zip(stream: IO[bytes], name: str) -> zipfile.ZipFile:
    """Checks the sizes that the archive states. The library never unpacks more than those."""
    try:
        archive = zipfile.ZipFile(stream)
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise UserError(f"{name} is damaged, or is not a workbook or a zip: {error}.") from error
    members = archive.infolist()
    if sum(member.file_size for member in members) > limits.DOCUMENT_BYTES:
        raise UserError(
            f"{name} unpacks to more than {limits.DOCUMENT_BYTES:,} bytes. Unpack it, or if it is "
            "a workbook, save it as CSV."
        )
    if len(members) > limits.ARCHIVE_FILES:
        raise UserError(f"{name} holds more than {limits.ARCHIVE_FILES:,} files. Unpack it.")
    return archive


# What the library raises for a member that is damaged, encrypted or packed in an unknown way.
ZIP_ERRORS = zipfile.BadZipFile, zlib.error, EOFError


def in_zip(archive: zipfile.ZipFile, name: str) -> list[File]:
    def open_member(member: zipfile.ZipInfo) -> io.BufferedReader:
        try:
            unpacking: Any = archive.open(member)
        except RuntimeError as error:
            raise UserError(f"{name} has a password or an unknown packing. Unpack it.") from error
        return io.BufferedReader(unpacking, lines.BLOCK)

    files = []
    for member in sorted(archive.infolist(), key=lambda member: member.filename.split("/")):
        path = PurePosixPath(member.filename.lstrip("/"))
        if not (member.is_dir() or any(map(_is_hidden, path.parts))):
            opener = functools.partial(open_member, member)
            files.append(File(path, f"{name}/{path}", member.file_size, opener))
    # Zipping a folder puts its name before every path.
    tops = {file.path.parts[0] for file in files}
    if len(tops) == 1 and any(len(file.path.parts) > 2 for file in files):
        return _inside(tops.pop(), files)
    return files


def _inside(folder: str, files: Sequence[File]) -> list[File]:
    members = [file for file in files if file.path.parts[0] == folder]
    return [file._replace(path=file.path.relative_to(folder)) for file in members]


def chosen_split(name: str, files: list[File], options: ReadOptions) -> list[File]:
    """Where folders or data files are named like `train` and `test`, keeps one of them."""
    if options.format == "by-class":
        return files
    folders = dict.fromkeys(file.path.parts[0] for file in files if len(file.path.parts) > 1)
    if folder := layouts.split(name, folders, options):
        return _inside(folder, files)

    def stem(file: File) -> str:
        return file.path.name.partition(".")[0].partition("-0")[0]  # As in train-00001.parquet.

    data_files = [file for file in files if file.holds_rows()]
    if wanted := layouts.split(name, dict.fromkeys(map(stem, data_files)), options):
        return [file for file in data_files if stem(file) == wanted]
    return files


def are_data_files(files: Sequence[File], options: ReadOptions, is_archive: bool) -> bool:
    """Tells files that each hold many rows from files that are each one text."""
    if options.format:
        return options.format != "by-class" or (is_archive and len(files) == 1)
    if is_archive and len(files) == 1:
        return True
    prose = [file for file in files if not file.holds_rows()]
    prose = [file for file in prose if file.path.stem.lower() not in ("readme", "license")]
    return any(file.holds_rows() for file in files) and 2 * len(prose) <= len(files)


def data_files(
    name: str, files: Sequence[File], read: Callable[[File], Iterator[Event]]
) -> Iterator[Event]:
    """Reads one file after the other."""
    has_usual_names = any(file.holds_rows() for file in files)
    for file in files:
        if has_usual_names and not file.holds_rows():
            yield file.name, unread("a file that is not named like a table or JSON")
            continue
        for origin, row in read(file):
            if type(row) is Format and len(files) > 1:
                row = Format(f"{row.name}, in the data files of {name}")
            yield origin, row


def texts_by_class(
    name: str, files: Sequence[File], options: ReadOptions, labelled: bool
) -> Iterator[Event]:
    """Each file is a text, and the top folder that holds it is its class."""
    yield name, Format("a folder for each class")
    for file in files:
        if labelled and len(file.path.parts) == 1:
            warn(f"{file.name} is in no class's folder, and is left out.")
            continue
        fields = {
            "id": str(file.path),
            options.text_key: file.text(options.encoding, limits.ROW_CHARACTERS),
            options.label_key: file.path.parts[0],
        }
        yield file.name, fields
