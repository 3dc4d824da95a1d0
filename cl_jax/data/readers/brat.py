"""brat's standoff format: `NAME.txt`, with its entities and relations in `NAME.ann`."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from cl_jax._util.errors import UserError, warn
from cl_jax.data.readers import entities, lines, records
from cl_jax.data.readers.annotated import Document, Mention
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.rows import Fields, Format

# An entity in several pieces counts from its first start to its last end.
_ENTITY = re.compile(r"(T\S+)\s+(\S+) (\d+) (\d+;\d+ )*(\d+)\s(.*)")
_RELATION = re.compile(r"R\S+\s+(\S+) [^:\s]+:(\S+) [^:\s]+:(\S+)")


def files(path: Path) -> list[Path]:
    """The `.ann` files that a path stands for."""
    if path.is_dir():
        return sorted(own for own in path.rglob("*.ann") if not own.name.startswith("."))
    beside = path.suffix == ".txt" and path.with_suffix(".ann").exists()
    return [path.with_suffix(".ann")] if beside or path.suffix == ".ann" else []


def read(paths: list[Path], options: ReadOptions) -> Iterator[Fields]:
    yield "", Format("annotated documents from brat")
    for path in paths:
        text = lines.whole(path.with_suffix(".txt"), options.encoding)
        marks = lines.whole(path, options.encoding)
        yield str(path), _fitting(path, text, marks)


def _fitting(path: Path, text: str, marks: str) -> Document:
    """The offsets may count a byte-order mark, or line ends as they were before a checkout."""
    for other in (text, "\ufeff" + text, text.replace("\r\n", "\n")):
        with contextlib.suppress(UserError):
            return _document(path, other, marks)
    return _document(path, text, marks)


def _document(path: Path, text: str, marks: str) -> Document:
    mentions, relations = {}, []
    numbered = [(number, line.strip()) for number, line in enumerate(marks.split("\n"), 1)]
    for number, line in sorted(numbered, key=lambda own: own[1].startswith("R")):
        try:
            if found := _ENTITY.fullmatch(line):
                span = entities.place(
                    text, None, [found[3], found[5]], None if found[4] else found[6]
                )
                mentions[found[1]] = Mention(*span, found[2])
            elif found := _RELATION.fullmatch(line):
                if "E" in (found[2][0], found[3][0]):
                    warn(f"{path}, line {number}: a relation of an event is left out.")
                    continue
                if missing := {found[2], found[3]} - mentions.keys():
                    raise ValueError(f"{min(missing)} is not an entity of this file")
                relations.append(
                    (mentions[found[2]], mentions[found[3]], records.check_label(found[1]))
                )
            elif line and line[0] not in "AEMN#*":  # Attributes, events, links and notes.
                raise ValueError("this is neither an entity nor a relation in brat's form")
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}.") from error
    every = tuple(sorted(set(mentions.values())))
    return Document(text, str(path), path.stem, every, tuple(relations))
