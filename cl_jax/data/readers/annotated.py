"""Whether a JSON row that lists entities is an annotated document, or an ordinary row."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from cl_jax.data.readers import label_studio
from cl_jax.data.readers.events import Event, Format, Notice, skipped
from cl_jax.runtime.errors import warn
from cl_jax.runtime.records import columns, documents
from cl_jax.runtime.records.columns import ReadOptions

# Prodigy's answers that leave a row out.
REFUSALS = {"reject": "rejected", "ignore": "ignored"}
# Any other field could be a label.
_ENTITY_FILE_KEYS = {"id", "text", "tokens", "entities", "spans", "Comments", "meta"}


class RowOrDocument(NamedTuple):
    """A row that may be an annotated document. `as_row` is its reading as an ordinary row."""

    value: Mapping[str, Any]
    as_row: list[Event]

    def roles(self, options: ReadOptions) -> set[str]:
        """Lists the roles that it has a value for as an ordinary row."""
        fields = self.as_row[-1][1]
        if not isinstance(fields, Mapping):
            return set()
        candidates = columns.candidates(tuple(map(str, fields)), options)
        return {
            role.partition("_")[0]
            for role, names in candidates.items()
            if fields.get(names[0]) not in (None, "", [])
        }

    def has_relations(self) -> bool:
        return bool(self.value.get("relations")) or label_studio.has_relations(self.value)


def settled(
    events: Iterable[Event], options: ReadOptions, labelled: bool, wants_documents: bool
) -> Iterator[Event]:
    """Reads each `RowOrDocument` in one way. Rows with labels stay rows, even with relations."""
    events = iter(events)
    is_forced = options.format == "documents"
    for origin, row in events:
        if type(row) is not RowOrDocument:
            if is_forced and isinstance(row, Mapping):
                yield from _document(origin, row, options)
            else:
                yield origin, row
        elif is_forced:
            yield from _document(origin, row.value, options)
        elif labelled and not options.label_column:
            yield from _by_whole_file([(origin, row), *events], options)
        elif labelled or not wants_documents or "head" in row.roles(options):
            yield from row.as_row
        else:
            yield from _document(origin, row.value, options)


def _by_whole_file(events: list[Event], options: ReadOptions) -> Iterator[Event]:
    doubtful = [row for _, row in events if type(row) is RowOrDocument]
    kept = [row for row in doubtful if type(row.as_row[-1][1]) is not Notice]
    all_have_labels = bool(kept) and all("label" in row.roles(options) for row in kept)
    any_relation = any(row.has_relations() for row in doubtful)
    lists_relations = any_relation or any("relations" in row.value for row in doubtful)
    lists_only_entities = all(row.value.keys() <= _ENTITY_FILE_KEYS for row in doubtful)
    are_documents = (lists_relations or lists_only_entities) and not all_have_labels
    if all_have_labels and any_relation:
        warn(
            f"{events[0][0]}: the rows' labels are used. "
            "To use their relations instead, give --format documents."
        )
    for origin, row in events:
        if type(row) is RowOrDocument:
            yield from _document(origin, row.value, options) if are_documents else row.as_row
        elif are_documents and isinstance(row, Mapping):
            yield from _document(origin, row, options)
        else:
            yield origin, row


def _document(origin: str, value: Mapping[str, Any], options: ReadOptions) -> Iterator[Event]:
    if value.get("answer") in tuple(REFUSALS):
        yield origin, skipped(REFUSALS[value["answer"]])
    elif isinstance(value.get("data"), dict) and "annotations" in value:
        yield origin, Format("annotated documents from Label Studio")
        yield from label_studio.document(origin, value, options)
    else:
        yield origin, Format("annotated documents in JSON")
        yield origin, documents.parse(origin, value, options)
