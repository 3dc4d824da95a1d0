"""Documents with their entities and relations, as lists or from a labelling tool."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from cl_jax._util.errors import UserError, quote, warn
from cl_jax.data.readers import columns, entities, records
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.rows import Fields, Format, Skipped

_LONGEST_SENTENCE = 150  # In tokens.
_HEAD_KEYS = "head_span", "from_id", "head", "subject", "source"
_TAIL_KEYS = "child_span", "to_id", "tail", "object", "target"


class Mention(NamedTuple):
    """An entity, by its characters."""

    start: int
    end: int
    type: str | None


@dataclasses.dataclass(frozen=True)
class Document:
    """A text of any length.

    Attributes:
      mentions: None if they are still to be found.
      relations: each one's head, tail and name.
      one_sentence: whether it is known to need no splitting.
    """

    text: str
    origin: str
    id: str | None = None
    mentions: tuple[Mention, ...] | None = None
    relations: tuple[tuple[Mention, Mention, str], ...] = ()
    one_sentence: bool = False


class Either(NamedTuple):
    """A row that may be an annotated document. `plain` is its reading as an ordinary row."""

    value: Mapping[str, Any]
    plain: list[Fields]


def settled(
    rows: Iterable[Fields], options: ReadOptions, labelled: bool, wanted: bool
) -> Iterator[Fields]:
    """Reads each `Either` in one way. Rows with labels stay rows, even if they list relations.

    Args:
      wanted: for rows without labels, whether the caller has any use for documents.
    """
    rows, forced = iter(rows), options.format == "documents"
    for origin, fields in rows:
        if forced and isinstance(fields, Either | Mapping):
            value = fields.value if isinstance(fields, Either) else fields
            yield from _document(origin, value, options)
        elif not isinstance(fields, Either):
            yield origin, fields
        elif not labelled or options.label_column:
            plain = not wanted or labelled or "head" in _roles(fields.plain, options)
            yield from fields.plain if plain else _document(origin, fields.value, options)
        else:
            yield from _by_whole_file([(origin, fields), *rows], options)


def _by_whole_file(rows: list[Fields], options: ReadOptions) -> Iterator[Fields]:
    doubtful = [own for _, own in rows if type(own) is Either]
    kept = [own for own in doubtful if type(own.plain[-1][1]) is not Skipped]
    labelled = bool(kept) and all("label" in _roles(own.plain, options) for own in kept)
    related = any(_relations(own.value) for own in doubtful)
    plain = labelled or not (related or any("relations" in own.value for own in doubtful))
    if labelled and related:
        warn(
            f"{rows[0][0]}: the rows' labels are used. "
            "To use their relations instead, give --format documents."
        )
    for origin, fields in rows:
        if type(fields) is Either:
            yield from fields.plain if plain else _document(origin, fields.value, options)
        elif not plain and isinstance(fields, Mapping):
            yield from _document(origin, fields, options)
        else:
            yield origin, fields


def _roles(plain: list[Fields], options: ReadOptions) -> set[str]:
    """Those that an ordinary row has a value for."""
    if not isinstance(fields := plain[-1][1], Mapping):
        return set()
    found = columns.candidates(tuple(map(str, fields)), options).items()
    return {
        role.partition("_")[0]
        for role, names in found
        if fields.get(names[0]) not in (None, "", [])
    }


def _relations(value: Mapping[str, Any]) -> bool:
    results = (own for each in _results(value) for own in each)
    return bool(value.get("relations")) or any(own.get("type") == "relation" for own in results)


def _document(origin: str, value: Mapping[str, Any], options: ReadOptions) -> Iterator[Fields]:
    if value.get("answer") in ("reject", "ignore"):
        yield origin, Skipped({"reject": "rejected", "ignore": "ignored"}[value["answer"]])
    elif isinstance(value.get("data"), dict) and "annotations" in value:
        yield origin, Format("annotated documents from Label Studio")
        yield origin, _label_studio(origin, value, options)
    else:
        yield origin, Format("annotated documents in JSON")
        yield origin, of(origin, value, options)


def of(origin: str, value: Mapping[str, Any], options: ReadOptions) -> Document:
    """From a row with a text, and perhaps lists of `entities` or `spans`, and of `relations`."""
    try:
        return _of(origin, value, options)
    except ValueError as error:
        raise UserError(f"{origin}: {error}.") from error


def _of(origin: str, value: Mapping[str, Any], options: ReadOptions) -> Document:
    roles = columns.roles(tuple(map(str, value)), options, labelled=False)
    text, tokens = value[roles["text"]], None
    if isinstance(text, list) and all(isinstance(token, str) for token in text):
        text, tokens = entities.join(text)
    if options.more_text:
        text = "\n".join(
            str(value[roles[r]]) for r in roles if r.startswith("text") and value[roles[r]]
        )
    text = records.check_text(text)
    name = None if value.get(roles.get("id", "")) is None else str(value[roles["id"]])
    if (listed := value.get("entities", value.get("spans"))) is None and not value.get("relations"):
        return Document(text, origin, name)
    listed = _from_doccano(origin, text, _objects(listed or [], "entities"))
    mentions = [_mention(text, tokens, own) for own in listed]
    # A relation counts entities from 0, unless it or they speak of ids.
    by_id = {str(own["id"]): m for own, m in zip(listed, mentions, strict=True) if "id" in own}
    by_place = {str(place): mention for place, mention in enumerate(mentions)}

    def end(relation: Mapping[str, Any], keys: tuple[str, ...]) -> Mention:
        key = next((key for key in keys if key in relation), None)
        if key is None:
            raise ValueError(
                f"a relation needs `head` and `tail`, but one has {quote(list(relation))}"
            )
        if isinstance(own := relation[key], Mapping):
            return _mention(text, tokens, own)
        if str(own) not in (known := by_id or by_place):
            raise ValueError(f"a relation's {key} is {quote(own)}, but there is no such entity")
        return known[str(own)]

    relations = tuple(
        (
            end(own, _HEAD_KEYS),
            end(own, _TAIL_KEYS),
            records.check_label(_first(own, "type", "label", "relation")).strip(),
        )
        for own in _objects(value.get("relations") or [], "relations")
    )
    every = sorted(
        {*mentions, *(m for own in relations for m in own[:2])},
        key=lambda m: (*m[:2], m.type or ""),
    )
    whole = tokens is not None and len(tokens) <= _LONGEST_SENTENCE
    return Document(text, origin, name, tuple(every), relations, whole)


def _from_utf16(text: str, ends: Iterable[Any]) -> list[int]:
    """A tool that runs in a browser may count an emoji as two characters."""
    units = text.encode("utf-16-le")
    return [len(units[: 2 * int(end)].decode("utf-16-le", "ignore")) for end in ends]


def _from_doccano(
    origin: str, text: str, listed: list[Mapping[str, Any]]
) -> list[Mapping[str, Any]]:
    """Its entities have no names, so the count in which more ends lie between words is taken."""
    ends = [own.get(key) for own in listed for key in ("start_offset", "end_offset")]
    if not (ends and all(str(end).isdecimal() for end in ends)):
        return listed
    plain = [int(str(end)) for end in ends]
    readings, edges = (
        (plain, _from_utf16(text, plain)),
        {m.start() for m in re.finditer(r"\b|$", text)},
    )
    first, second = (sum(end in edges for end in own) for own in readings)
    if first == second and readings[0] != readings[1] and max(plain) <= len(text):
        warn(
            f"{origin}: the offsets fit whether an emoji counts as one or as two. It counts as one."
        )
    chosen = readings[second > first]
    return [
        {"text": text[start:end], **own, "start": start, "end": end}
        for own, start, end in zip(listed, chosen[::2], chosen[1::2], strict=True)
    ]


def _mention(text: str, tokens: list[entities.Span] | None, own: Mapping[str, Any]) -> Mention:
    ends = [_first(own, end, f"{end}_offset") for end in ("start", "end")]
    name, kind = _first(own, "text", "name"), _first(own, "type", "label")
    try:
        span = entities.place(text, tokens, ends, name)
    except ValueError:
        if not name or tokens or not all(str(end).isdecimal() for end in ends):
            raise
        span = entities.place(text, None, _from_utf16(text, ends), name)  # The name confirms it.
    return Mention(*span, None if kind in (None, "") else str(kind))


def _results(task: Mapping[str, Any]) -> list[list[Mapping[str, Any]]]:
    """Of each of a Label Studio task's annotations."""

    def objects(values: Any) -> list[Mapping[str, Any]]:
        return (
            [own for own in values if isinstance(own, Mapping)] if isinstance(values, list) else []
        )

    kept = (own for own in objects(task.get("annotations")) if not own.get("was_cancelled"))
    return [objects(own.get("result")) for own in kept]


def _label_studio(origin: str, task: Mapping[str, Any], options: ReadOptions) -> Document:
    fields = {"id": task.get("id")} | task["data"]
    found = [of(origin, fields | dict(_as_lists(origin, own)), options) for own in _results(task)]
    if len({frozenset(own.relations) for own in found}) > 1:
        raise UserError(f"{origin}: its annotations give different relations. Keep one.")
    return found[0] if found else of(origin, fields, options)


def _as_lists(origin: str, results: list[Mapping[str, Any]]) -> Iterator[tuple[str, Any]]:
    spans = [
        own for own in results if own.get("type") == "labels" and isinstance(own.get("value"), dict)
    ]
    yield (
        "entities",
        [
            own["value"] | {"id": own.get("id"), "type": (own["value"].get("labels") or [None])[0]}
            for own in spans
        ],
    )
    relations = []
    for own in (own for own in results if own.get("type") == "relation"):
        if not own.get("labels"):
            raise UserError(f"{origin}: a relation has no label.")
        ends = own.get("from_id"), own.get("to_id")
        ways = {"left": [ends[::-1]], "bi": [ends, ends[::-1]]}.get(
            str(own.get("direction")), [ends]
        )
        relations += [
            {"head": a, "tail": b, "type": name} for a, b in ways for name in own["labels"]
        ]
    yield "relations", relations


def _objects(values: Any, what: str) -> list[Mapping[str, Any]]:
    if not isinstance(values, list | tuple) or not all(isinstance(own, Mapping) for own in values):
        raise ValueError(f"the {what} must be a list of objects, not {quote(values)}")
    return list(values)


def _first(own: Mapping[str, Any], *keys: str) -> Any:
    return next((own[key] for key in keys if own.get(key) is not None), None)
