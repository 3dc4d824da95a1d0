"""A document with its entities and relations, from a row that lists them."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import UserError, quote, warn
from . import entities, labels, parsing
from .cells import Row, as_text, is_empty, whole_characters
from .columns import ReadOptions
from .entities import Span

_LONGEST_SENTENCE = 150  # In tokens.
_HEAD_KEYS = "head_span", "from_id", "head", "subject", "source"
_TAIL_KEYS = "child_span", "to_id", "tail", "object", "target"
# An entity without a span is searched for by name, which reads the whole text each time.
_MOST_CHARACTERS_SEARCHED = 20_000_000
Fields = Mapping[str, Any]


class Mention(NamedTuple):
    """An entity, by its characters. Its `id` says what it refers to, in any document."""

    start: int
    end: int
    type: str | None
    id: str | None = None

    @property
    def span(self) -> Span:
        return self.start, self.end


class Relation(NamedTuple):
    head: Mention
    tail: Mention
    name: str


@dataclasses.dataclass(frozen=True)
class Document:
    """A text of any length.

    Attributes:
      mentions: in order of their starts; None if they are still to be found.
      lists_relations: false if it says nothing of relations, rather than that it has none.
      checked_types: entity types that it was checked for, beside those that its file has.
      one_sentence: whether it is known to need no splitting.
      columns: the row's other plain fields, as text.
    """

    text: str
    origin: str
    id: str | None = None
    mentions: tuple[Mention, ...] | None = None
    relations: tuple[Relation, ...] = ()
    one_sentence: bool = False
    columns: tuple[tuple[str, str], ...] = ()
    lists_relations: bool = True
    checked_types: tuple[str, ...] = ()


def parse(origin: str, row: Fields, options: ReadOptions) -> Document:
    """Takes a row with a text, and perhaps lists of `entities` or `spans`, and of `relations`."""
    try:
        row = with_listed_spans(row)
        return _parse(origin, _from_span_lists(row) if has_span_lists(row) else row, options)
    except ValueError as error:
        raise UserError(f"{origin}: {error}.") from error


def of_objects(rows: Iterable[Any]) -> Iterator[Document]:
    """Takes texts, or dicts with a text and perhaps its `entities`."""
    for number, row in enumerate(rows, 1):
        fields = row if isinstance(row, Mapping) else {"text": row}
        yield parse(f"document {number}", fields, ReadOptions())


def in_order(mentions: Iterable[Mention]) -> tuple[Mention, ...]:
    return tuple(sorted(set(mentions), key=lambda m: (m.start, m.end, m.type or "")))


def has_span_lists(row: Fields) -> bool:
    """Tells DyGIE's form, in which `ner` and `relations` are lists of token numbers."""
    return all(isinstance(row.get(key), list) for key in ("ner", "relations"))


def with_listed_spans(row: Fields) -> Fields:
    """Turns lists of `[start, end, type]`, as doccano and spaCy write them, into `entities`."""

    def is_span(item: Any) -> bool:
        is_triple = isinstance(item, list | tuple) and len(item) == 3
        return is_triple and [_name(part).isdecimal() for part in item] == [True, True, False]

    for key in ("entities", "spans", "label", "labels"):
        if isinstance(items := row.get(key), list | tuple) and items and all(map(is_span, items)):
            keys = "start_offset", "end_offset", "type"
            entities = [dict(zip(keys, item, strict=True)) for item in items]
            return {name: row[name] for name in row if name != key} | {"entities": entities}
    return row


def _parse(origin: str, row: Fields, options: ReadOptions) -> Document:
    roles, cells = parsing.by_role({str(key): row[key] for key in row}, options, labelled=False)
    read = {name for role, name in roles.items() if role.startswith(("text", "id"))}
    named = zip(row.names, row.cells, strict=True) if isinstance(row, Row) else row.items()
    others = tuple(
        (str(name), whole_characters(str(cell)))
        for name, cell in named
        if name not in read and not (isinstance(cell, list | tuple | Mapping) or is_empty(cell))
    )
    text, tokens = _text_and_tokens(origin, cells)
    row_id = None if cells.get("id") is None else str(cells["id"])
    listed = row.get("entities", row.get("spans"))
    if listed is None and not row.get("relations"):
        return Document(text, origin, row_id, columns=others)

    listed = _from_doccano(origin, text, _objects(listed or [], "entities"))
    unplaced = sum(_first(entity, "start", "start_offset") is None for entity in listed)
    if unplaced * len(text) > _MOST_CHARACTERS_SEARCHED:
        raise ValueError(f"{unplaced:,} entities have no `start` and `end`, too many for this text")
    mentions = [_mention(text, tokens, entity) for entity in listed]
    # A relation counts entities from 0, unless they have ids.
    known = {_name(e["id"]): m for e, m in zip(listed, mentions, strict=True) if "id" in e}
    known = known or {str(place): mention for place, mention in enumerate(mentions)}

    def end_of(relation: Fields, keys: Sequence[str]) -> Mention:
        key = next((key for key in keys if key in relation), None)
        if key is None:
            given = quote(list(relation))
            raise ValueError(f"a relation needs `head` and `tail`, but one has {given}")
        value = relation[key]
        if isinstance(value, Mapping):
            return _mention(text, tokens, value)
        if _name(value) not in known:
            raise ValueError(f"a relation's {key} is {quote(value)}, but there is no such entity")
        return known[_name(value)]

    relations = []
    for relation in _objects(row.get("relations") or [], "relations"):
        head = end_of(relation, _HEAD_KEYS)
        tail = end_of(relation, _TAIL_KEYS)
        name = labels.one_label(_first(relation, "type", "label", "relation"))
        relations.append(Relation(head, tail, name.strip()))
        mentions += [head, tail]
    one_sentence = tokens is not None and len(tokens) <= _LONGEST_SENTENCE
    return Document(
        text,
        origin,
        row_id,
        in_order(mentions),
        tuple(relations),
        one_sentence,
        others,
        lists_relations="relations" in row,
    )


def _text_and_tokens(origin: str, cells: Fields) -> tuple[str, list[Span] | None]:
    text = parsing.joined_text(cells) if "text 2" in cells else cells["text"]
    tokens = None
    if isinstance(text, list) and all(isinstance(token, str) for token in text):
        text, tokens = entities.join(text)
    given = "" if is_empty(text) else as_text("text", text)
    whole = whole_characters(given)
    if whole != given:
        warn(f"{origin}: the text holds half of a character, which is replaced.")
    return whole, tokens


def _from_span_lists(row: Fields) -> Fields:
    """An entity is `[first, last, type]`, and a relation is two such spans and a name."""
    key = next((key for key in ("sentences", "sentence", "tokens") if key in row), "")
    tokens, spans, relations = row.get(key), row["ner"], row["relations"]
    if not isinstance(tokens, list):
        raise ValueError(
            "`ner` counts tokens, but there is no list under `sentence` or `sentences`"
        )
    if tokens and all(isinstance(sentence, list) for sentence in tokens):
        # There is a list for each sentence, but positions count from the document's start.
        tokens, spans, relations = (
            [item for sentence in _lists(lists, 0) for item in sentence]
            for lists in (tokens, spans, relations)
        )
    types = {(first, last): kind for first, last, kind, *_ in _lists(spans, 3)}

    def entity(first: Any, last: Any) -> Fields:
        return {"start": first, "end": int(str(last)) + 1, "type": types.get((first, last))}

    return {
        "id": row.get("doc_key", row.get("id")),
        "tokens": tokens,
        "entities": [entity(first, last) for first, last in types],
        "relations": [
            {"head": entity(*item[:2]), "tail": entity(*item[2:4]), "type": item[4]}
            for item in _lists(relations, 5)
        ],
    }


def _lists(items: list[Any], length: int) -> list[Any]:
    """Checks for lists that start with `length` plain values."""
    for item in items:
        is_long_enough = isinstance(item, list) and len(item) >= length
        if not is_long_enough or any(isinstance(value, list | dict) for value in item[:length]):
            raise ValueError(f"{quote(item)} is not in the form of `ner` and `relations` lists")
    return items


def _from_utf16(text: str, ends: Iterable[Any]) -> list[int]:
    """Converts offsets from a tool that runs in a browser, and counts an emoji as two."""
    if text.isascii():
        return [int(end) for end in ends]
    units = text.encode("utf-16-le")
    return [len(units[: 2 * int(end)].decode("utf-16-le", "ignore")) for end in ends]


def _from_doccano(origin: str, text: str, listed: list[Fields]) -> list[Fields]:
    """Its entities have no names, so the count in which more ends lie between words is taken."""
    ends = [entity.get(key) for entity in listed for key in ("start_offset", "end_offset")]
    if not (ends and all(str(end).isdecimal() for end in ends)):
        return listed
    as_characters = [int(str(end)) for end in ends]
    as_utf16 = _from_utf16(text, as_characters)
    word_edges = {edge.start() for edge in re.finditer(r"\b|$", text)}
    characters_fit = sum(end in word_edges for end in as_characters)
    utf16_fit = sum(end in word_edges for end in as_utf16)
    if (
        characters_fit == utf16_fit
        and as_characters != as_utf16
        and max(as_characters) <= len(text)
    ):
        warn(
            f"{origin}: the offsets fit whether an emoji counts as one or as two. It counts as one."
        )
    chosen = as_utf16 if utf16_fit > characters_fit else as_characters
    return [
        {"text": text[start:end], **entity, "start": start, "end": end}
        for entity, start, end in zip(listed, chosen[::2], chosen[1::2], strict=True)
    ]


def _mention(text: str, tokens: list[Span] | None, entity: Fields) -> Mention:
    ends = [_first(entity, end, f"{end}_offset") for end in ("start", "end")]
    name = _first(entity, "text", "name")
    kind = _first(entity, "type", "label")
    kind = None if is_empty(kind) else labels.class_name(kind).strip()
    try:
        span = entities.place(text, tokens, ends, name)
    except ValueError:
        if not name or tokens or not all(str(end).isdecimal() for end in ends):
            raise
        span = entities.place(text, None, _from_utf16(text, ends), name)  # The name confirms it.
    known_as = entity.get("kb_id")
    return Mention(
        *span,
        kind or None,
        None if is_empty(known_as) else str(known_as),
    )


def _name(entity_id: Any) -> str:
    """A table library writes a whole number as `0.0`."""
    return re.sub(r"^(\d+)\.0$", r"\1", str(entity_id))


def _objects(values: Any, what: str) -> list[Fields]:
    if not isinstance(values, list | tuple) or not all(isinstance(v, Mapping) for v in values):
        raise ValueError(f"the {what} must be a list of objects, not {quote(values)}")
    return list(values)


def _first(fields: Fields, *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)
