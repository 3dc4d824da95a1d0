"""The rows that labelling tools export: Label Studio, Prodigy, spaCy and doccano."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cl_jax.data.readers import label_studio, triples
from cl_jax.data.readers.annotated import REFUSALS, RowOrDocument
from cl_jax.data.readers.events import Event, Format, Notice, skipped
from cl_jax.runtime.records import columns, documents
from cl_jax.runtime.records.cells import Row, Unreadable
from cl_jax.runtime.records.columns import ReadOptions

DOCUMENT_KEYS = {"relations", "entities", "spans", "annotations"}
_TOOL_KEYS = {"data", "answer", "cats", "label"}
Fields = dict[str, Any]


class _ToolRow(NamedTuple):
    """What a tool's reader makes of a row. Each reader gives None for another tool's row.

    Attributes:
      label: the label's cell, or a notice of why the row is not to be taught.
      shown: the columns that an output file repeats.
    """

    fields: Fields
    label: Any
    shown: Fields
    notices: Sequence[Notice] = ()


def row(origin: str, value: Any, options: ReadOptions, labelled: bool) -> list[Event]:
    """Gives a tool's row with its text and label as plain fields. Any other row stays as it is."""
    if is_spacy_pair(value):
        value = {"text": value[0]} | value[1]
    if not isinstance(value, dict):
        return [(origin, value)]
    if labelled and (listed := triples.listed(value, options)) is not None:
        return list(triples.pairs(origin, value, listed, options))
    value = dict(documents.with_listed_spans(value))
    events = _as_plain_row(origin, value, options, labelled)
    return events if DOCUMENT_KEYS.isdisjoint(value) else [(origin, RowOrDocument(value, events))]


def is_spacy_pair(value: Any) -> bool:
    """Recognises `(text, {"cats": ...})`, or the same with `entities`."""
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    return is_pair and isinstance(value[1], dict) and bool({"cats", "entities"} & value[1].keys())


def _as_plain_row(origin: str, value: Fields, options: ReadOptions, labelled: bool) -> list[Event]:
    if _TOOL_KEYS.isdisjoint(value):
        return [(origin, value)]
    for tool, reader in _READERS.items():
        if found := reader(value, options):
            notes = [Format(tool), *(found.notices if labelled else ())]
            if labelled and isinstance(found.label, Notice):
                return [(origin, note) for note in (*notes, found.label)]
            fields = _without_labels(found.fields, options) | {options.label_key: found.label}
            whole = Row(fields).within(tuple(found.shown), tuple(found.shown.values()))
            return [(origin, event) for event in (*notes, whole)]
    return [(origin, value)]


def _label_studio(task: Fields, options: ReadOptions) -> _ToolRow | None:
    if not label_studio.is_task(task):
        return None
    label, notices = label_studio.label(task, options)
    shown = task["data"] | {key: value for key, value in task.items() if key != "data"}
    return _ToolRow(label_studio.fields(task), label, shown, notices)


def _prodigy(task: Fields, options: ReadOptions) -> _ToolRow | None:
    answer = task.get("answer")
    if answer not in ("accept", *REFUSALS) or options.label_column == "answer":
        return None
    if task.keys().isdisjoint(("_task_hash", "_input_hash", "label", "accept")):
        return None
    label = task.get(options.label_column or ("accept" if "accept" in task else "label"))
    return _ToolRow(task, label if answer == "accept" else skipped(REFUSALS[answer]), task)


def _spacy(document: Fields, options: ReadOptions) -> _ToolRow | None:
    cats = document.get("cats")
    if not isinstance(cats, dict) or options.label_column not in (None, "cats"):
        return None
    chosen = [name for name, value in cats.items() if str(value).lower() in ("1", "1.0", "true")]
    label = chosen or Unreadable("not among its cats, of which none is 1")
    return _ToolRow(document, label, document)


def _doccano(example: Fields, options: ReadOptions) -> _ToolRow | None:
    label = example.get("label")
    if options.label_column not in (None, "label") or not isinstance(label, list):
        return None
    has_text = "text" in columns.candidates(tuple(example), options)
    if isinstance(example.get("data"), str) and not has_text:  # As older versions call it.
        return _ToolRow(example | {"text": example["data"]}, label, example)
    return _ToolRow(example, label, example)


def _without_labels(fields: Fields, options: ReadOptions) -> Fields:
    rivals = {name for name in fields if "label" in columns.candidates((name,), options)}
    return {name: value for name, value in fields.items() if name not in rivals}


_READERS = {
    "Label Studio": _label_studio,
    "Prodigy": _prodigy,
    "spaCy": _spacy,
    "doccano": _doccano,
}
