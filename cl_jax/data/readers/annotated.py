"""Documents with their entities and relations, as lists or from a labelling tool."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cl_jax._util.errors import UserError, quote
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


def row(origin: str, value: Mapping[str, Any], options: ReadOptions) -> list[Fields] | None:
    """None unless the value is an annotated document. A labelled text may list entities too."""
    listed = isinstance(value.get("relations"), list) and not value.keys().isdisjoint(
        ("entities", "spans")
    )
    labels = columns.candidates(tuple(value), options).get("label", ())
    if listed and (value["relations"] or not any(value[name] for name in labels)):
        tool = "Prodigy" if "spans" in value else "JSON"
        if value.get("answer") in ("reject", "ignore"):
            why = {"reject": "rejected", "ignore": "ignored"}[value["answer"]]
            return [(origin, Skipped(why))]
        return [
            (origin, Format(f"annotated documents in {tool}")),
            (origin, of(origin, value, options)),
        ]
    if options.label_column is None and (found := _label_studio(origin, value, options)):
        return [(origin, Format("annotated documents from Label Studio")), (origin, found)]
    return None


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
    if (listed := value.get("entities", value.get("spans"))) in (None, ""):
        return Document(text, origin, name)
    mentions = [_mention(text, tokens, own) for own in _objects(listed, "entities")]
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


def _mention(text: str, tokens: list[entities.Span] | None, own: Mapping[str, Any]) -> Mention:
    ends = [_first(own, end, f"{end}_offset") for end in ("start", "end")]
    name, kind = _first(own, "text", "name"), _first(own, "type", "label")
    try:
        span = entities.place(text, tokens, ends, name)
    except ValueError:
        if not name or tokens or not all(str(end).isdecimal() for end in ends):
            raise
        # A tool that runs in a browser counts an emoji as two. The entity's name confirms it.
        units = text.encode("utf-16-le")
        ends = [len(units[: 2 * int(end)].decode("utf-16-le", "ignore")) for end in ends]
        span = entities.place(text, None, ends, name)
    return Mention(*span, None if kind in (None, "") else str(kind))


def _label_studio(origin: str, task: Mapping[str, Any], options: ReadOptions) -> Document | None:
    annotations, data = task.get("annotations"), task.get("data")
    if not (isinstance(annotations, list) and isinstance(data, dict)):
        return None
    try:
        kept = [own for own in _objects(annotations, "") if not own.get("was_cancelled")]
        results = [_objects(own.get("result", []), "") for own in kept]
    except ValueError:
        return None
    kinds = {result.get("type") for own in results for result in own}
    if "relation" not in kinds and kinds != {"labels"}:
        return None
    fields = {"id": task.get("id")} | data
    found = [of(origin, fields | dict(_as_lists(origin, own)), options) for own in results]
    if len({frozenset(own.relations) for own in found}) > 1:
        raise UserError(f"{origin}: its annotations give different relations. Keep one.")
    return found[0]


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
