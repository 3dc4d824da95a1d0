"""The rows that labelling tools export: Label Studio, Prodigy, spaCy and doccano.

Each function gives None for another tool's row.
"""

from typing import Any

from cl_jax.data.readers import annotated, columns
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.rows import Fields, Format, Row, Skipped, Unreadable

# The fields of a row without its label; and its labels, or why it is not to be taught.
_Found = tuple[dict[str, Any], Any] | None


def row(origin: str, value: Any, options: ReadOptions, labelled: bool) -> list[Fields]:
    """A tool's row with its text and label as plain fields. Any other row stays as it is."""
    if is_spacy(value):
        value = {"text": value[0]} | value[1]
    plain = _plain(origin, value, options, labelled)
    doubtful = isinstance(value, dict) and not _DOCUMENT_MARKS.isdisjoint(value)
    return [(origin, annotated.Either(value, plain))] if doubtful else plain


def _plain(origin: str, value: Any, options: ReadOptions, labelled: bool) -> list[Fields]:
    if isinstance(value, dict) and not _MARKS.isdisjoint(value):
        for name, reader in _TOOLS.items():
            if found := reader(value, options):
                fields, label = found
                if labelled and isinstance(label, Skipped):
                    return [(origin, Format(name)), (origin, label)]
                fields = fields | {options.label_column or "label": label}
                shown = dict(value)
                if reader is _label_studio:  # Its `data` has the user's own columns.
                    shown = shown.pop("data") | shown
                whole = Row(fields).within(tuple(shown), tuple(shown.values()))
                return [(origin, Format(name)), (origin, whole)]
    return [(origin, value)]


def is_spacy(value: Any) -> bool:
    """Whether this is a `(text, {"cats": ...})` pair."""
    pair = isinstance(value, list | tuple) and len(value) == 2
    return pair and isinstance(value[1], dict) and "cats" in value[1]


def _label_studio(task: dict[str, Any], options: ReadOptions) -> _Found:
    annotations, data = task.get("annotations", task.get("completions", [])), task.get("data")
    if not (isinstance(data, dict) and isinstance(annotations, list)) or "text" in task:
        return None
    if options.label_column in data:
        return {"id": task.get("id")} | data, data[options.label_column]
    fields = _without_labels({"id": task.get("id")} | task["data"], options)
    verdicts = set()
    for annotation in (
        a for a in annotations if isinstance(a, dict) and not a.get("was_cancelled")
    ):
        chosen = [
            str(choice)
            for result in _dicts(annotation.get("result"))
            if options.label_column in (None, result.get("from_name"))
            for value in _dicts([result.get("value")])
            for choice in value.get("choices") or ()
        ]
        verdicts |= {tuple(sorted(chosen))} if chosen else set()
    if len(verdicts) > 1:
        both = " and ".join(repr(", ".join(verdict)) for verdict in sorted(verdicts))
        return fields, Unreadable(f"in dispute: its annotations give {both}. Keep one")
    return fields, list(verdicts.pop()) if verdicts else Skipped("without an annotation")


def _prodigy(task: dict[str, Any], options: ReadOptions) -> _Found:
    if task.get("answer") not in ("accept", "reject", "ignore") or options.label_column == "answer":
        return None
    if task.keys().isdisjoint(("_task_hash", "_input_hash", "label", "accept")):
        return None
    label = task.get(options.label_column or ("accept" if "accept" in task else "label"))
    if task["answer"] != "accept":
        label = Skipped({"reject": "rejected", "ignore": "ignored"}[task["answer"]])
    return _without_labels(task, options), Skipped("without a label") if label == [] else label


def _spacy(document: dict[str, Any], options: ReadOptions) -> _Found:
    if not isinstance(cats := document.get("cats"), dict) or options.label_column not in (
        None,
        "cats",
    ):
        return None
    values = {name: str(value).lower() for name, value in cats.items()}
    chosen = [name for name, value in values.items() if value in ("1", "1.0", "true")]
    fields = _without_labels(document, options)
    return fields, chosen or Unreadable("not among its cats, of which none is 1")


def _doccano(example: dict[str, Any], options: ReadOptions) -> _Found:
    """Older versions call the text `data`. A row that nobody has labelled has an empty list."""
    label = example.get("label")
    if options.label_column not in (None, "label") or not isinstance(label, list):
        return None
    fields = _without_labels(example, options)
    if isinstance(example.get("data"), str) and "text" not in columns.candidates(
        tuple(example), options
    ):
        fields["text"] = example["data"]
    return fields, label or Skipped("without a label")


def _without_labels(fields: dict[str, Any], options: ReadOptions) -> dict[str, Any]:
    rivals = {name for name in fields if "label" in columns.candidates((name,), options)}
    return {name: value for name, value in fields.items() if name not in rivals}


def _dicts(values: Any) -> list[dict[str, Any]]:
    return [own for own in values if isinstance(own, dict)] if isinstance(values, list) else []


_TOOLS = {"Label Studio": _label_studio, "Prodigy": _prodigy, "spaCy": _spacy, "doccano": _doccano}
_DOCUMENT_MARKS = {"relations", "entities", "spans", "annotations"}
_MARKS = {"data", "answer", "cats", "label"}
