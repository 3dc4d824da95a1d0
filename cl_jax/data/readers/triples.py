"""Sentences that list their facts by the entities' names, with no spans."""

from collections.abc import Iterator, Mapping
from typing import Any

from cl_jax.data.readers.events import BadRow, Event, Format, Notice
from cl_jax.runtime.errors import quote
from cl_jax.runtime.records import columns, entities
from cl_jax.runtime.records.columns import ReadOptions

KEYS = "triples", "triplets", "triple_list", "spo_list"
_PARTS = ("subject", "head"), ("relation", "predicate", "label", "type"), ("object", "tail")
_NOT_FOUND = Notice(
    "triple has a name that is not in its sentence just once, and is left out",
    "triples have a name that is not in their sentence just once, and are left out",
)


def listed(row: Mapping[str, Any], options: ReadOptions) -> list[Any] | None:
    """Gives a row's triples, unless it has none, or the user has named another label."""
    found = next((row[key] for key in KEYS if isinstance(row.get(key), list)), None)
    return None if options.label_column in row.keys() - KEYS else found


def pairs(
    origin: str, row: Mapping[str, Any], triples: list[Any], options: ReadOptions
) -> Iterator[Event]:
    """Yields a row with a head, a tail and a label for each triple."""
    yield origin, Format("sentences with their triples")
    keys = columns.candidates(tuple(map(str, row)), options).get("text")
    if not (keys and isinstance(text := row[keys[0]], str)):
        yield origin, BadRow("the triples have no text. Name it with --text-column")
        return
    for triple in triples:
        parts = triple
        if isinstance(triple, Mapping):
            parts = [next((triple[key] for key in part if key in triple), None) for part in _PARTS]
        if not isinstance(parts, list | tuple) or [isinstance(x, str) for x in parts] != [True] * 3:
            yield origin, BadRow(f"{quote(triple)} is not a subject, a relation and an object")
        elif entities.is_named_once(parts[0], text) and entities.is_named_once(parts[2], text):
            head, label, tail = parts
            fields = {keys[0]: text, "head": head, "tail": tail, options.label_key: label}
            yield origin, fields | ({"id": row["id"]} if "id" in row else {})
        else:
            yield origin, _NOT_FOUND
