"""brat's standoff format: `NAME.txt`, with its entities and relations in `NAME.ann`."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cl_jax.data.readers import containers
from cl_jax.data.readers.containers import File
from cl_jax.data.readers.events import Event, Format, unread
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records import documents, entities, labels
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.documents import Document, Mention, Relation

# An entity in several pieces counts from its first start to its last end.
_ENTITY = re.compile(
    r"(?P<id>T\S+)\s+(?P<type>\S+) (?P<start>\d+) (?P<pieces>\d+;\d+ )*(?P<end>\d+)\s(?P<name>.*)"
)
_RELATION = re.compile(r"R\S+\s+(\S+) [^:\s]+:(\S+) [^:\s]+:(\S+)")
_EQUIVALENCE = re.compile(r"\*\S*\s+(\S+)((?:\s+\S+){2,})")
_UNREAD_LINES = {
    "A": "brat's attributes",
    "M": "brat's attributes",
    "E": "brat's events",
    "N": "brat's links to other databases",
    "#": "brat's notes",
}


def annotates(files: Sequence[File]) -> bool:
    return any(file.path.suffix == ".ann" for file in files)


def files_beside(path: Path) -> list[File]:
    """Gives a text and its annotations, if the path is either of such a pair."""
    if path.suffix != ".ann" and not (path.suffix == ".txt" and path.with_suffix(".ann").exists()):
        return []
    return [containers.on_disk(path.with_suffix(end), path.parent) for end in (".ann", ".txt")]


def read(files: Sequence[File], options: ReadOptions) -> Iterator[Event]:
    yield "", Format("annotated documents from brat")
    by_path = {file.path: file for file in files}
    for file in files:
        if file.path.suffix == ".txt" and file.path.with_suffix(".ann") not in by_path:
            yield file.name, unread("a text without an .ann file")
        if file.path.suffix != ".ann":
            continue
        text_file = by_path.get(file.path.with_suffix(".txt"))
        if text_file is None:
            raise UserError(f"{file.name} has no {file.path.stem}.txt beside it.")
        yield from _fitting(file, text_file.text(options.encoding), file.text(options.encoding))


def _fitting(file: File, text: str, marks: str) -> list[Event]:
    """The offsets may count a byte-order mark, or line ends as they were before a checkout."""
    for variant in (text, "\ufeff" + text, text.replace("\r\n", "\n")):
        with contextlib.suppress(UserError):
            return list(_events(file, variant, marks))
    return list(_events(file, text, marks))


def _events(file: File, text: str, marks: str) -> Iterator[Event]:
    mentions: dict[str, Mention] = {}
    relations = []
    numbered = [(number, line.strip()) for number, line in enumerate(marks.split("\n"), 1)]
    entities_first = sorted(numbered, key=lambda pair: not pair[1].startswith("T"))
    for number, line in entities_first:
        origin = f"{file.name}, line {number}"
        try:
            if entity := _ENTITY.fullmatch(line):
                name = None if entity["pieces"] else entity["name"]
                span = entities.place(text, None, [entity["start"], entity["end"]], name)
                mentions[entity["id"]] = Mention(*span, entity["type"])
            elif links := _links(line):
                if any(end.startswith("E") for _, *ends in links for end in ends):
                    yield origin, unread("a relation of an event")
                else:
                    relations += [_relation(*link, mentions) for link in links]
            elif line[:1] in _UNREAD_LINES:
                yield origin, unread(_UNREAD_LINES[line[0]])
            elif line:
                raise ValueError("this is neither an entity nor a relation in brat's form")
        except ValueError as error:
            raise UserError(f"{origin}: {error}.") from error
    in_order = documents.in_order(mentions.values())
    yield file.name, Document(text, file.name, file.path.stem, in_order, tuple(relations))


def _links(line: str) -> list[tuple[str, str, str]]:
    """Gives a name, a head and a tail. A `*` line links all its entities, in both directions."""
    if relation := _RELATION.fullmatch(line):
        return [(relation[1], relation[2], relation[3])]
    if group := _EQUIVALENCE.fullmatch(line):
        return [(group[1], *ends) for ends in itertools.permutations(group[2].split(), 2)]
    return []


def _relation(name: str, head: str, tail: str, mentions: dict[str, Mention]) -> Relation:
    if missing := {head, tail} - mentions.keys():
        raise ValueError(f"{min(missing)} is not an entity of this file")
    return Relation(mentions[head], mentions[tail], labels.class_name(name))
