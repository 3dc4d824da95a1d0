"""From a row's named fields to a `Record`."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .. import limits
from ..errors import UserError, quote, warn
from . import chats, columns, entities, labels
from .cells import Row, Unreadable, as_text, is_empty, whole_characters
from .columns import MissingColumn, ReadOptions
from .entities import Span
from .record import Record

# Label Studio's short exports have these columns, and no label in a row that got no choice.
_LABELLING_TOOL_COLUMNS = {"annotation_id", "lead_time"}


class NoText(ValueError):
    """The row has nothing to learn from."""


class Parsed(NamedTuple):
    """A record, and what a reader may want to say about it.

    Attributes:
      spelling: the label with any spaces around it.
      mended: whether half of a character was replaced.
    """

    record: Record
    spelling: str = ""
    mended: bool = False


def of_objects(
    rows: Iterable[Any], name: str, text_columns: Sequence[str] = (), *, keep_going: bool = False
) -> list[Record]:
    """Parses unlabelled texts or dicts. A message calls the first one `name` 1."""
    options = ReadOptions(taught_columns=tuple(text_columns))
    records = []
    for number, row in enumerate(rows, 1):
        origin = f"{name} {number}"
        try:
            parsed = parse(origin, row, options, labelled=False)
        except ValueError as error:
            if not keep_going:
                raise UserError(f"{origin}: {error}.") from error
            parsed = Parsed(bad_record(origin, row, str(error)))
        if parsed.mended:
            warn("A text holds half of a character, which is replaced.")
        records.append(parsed.record)
    return records


def bad_record(origin: str, row: Any, cause: str) -> Record:
    """Stands for a row that cannot be read, with its id and columns if it has any."""
    fields = row if isinstance(row, dict) else {}
    row_id = fields.get("id")
    shown_id = str(row_id) if isinstance(row_id, str | int) else None
    return Record("", None, "", shown_id, origin, fields, fault=f"{origin}: {cause}")


def parse(origin: str, fields: Any, options: ReadOptions, labelled: bool) -> Parsed:
    """Takes a text, a `(text, label)` pair or a mapping. Faults raise ValueError."""
    fields = _named(fields, options, labelled)
    roles, cells = by_role(fields, options, labelled)
    row_id = str(cells["id"]) if isinstance(cells.get("id"), str | numbers.Integral) else None
    if "text 2" in cells:
        cells["text"] = joined_text(cells)
    if is_empty(cells["text"]):
        if labelled:
            raise NoText("the text is empty")
        return Parsed(Record("", None, "", row_id, origin, fields))

    is_tacred = columns.fold(roles.get("head_start")) == "subjstart"
    given_text, tokens = _text_and_tokens(cells, is_tacred)
    whole_text = whole_characters(given_text)
    if len(roles) > 1 + labelled:
        _require_both_entities(roles, cells)
    text, spans = entities.locate(whole_text, tokens, cells, inclusive=is_tacred)
    spelling = ""
    all_labels = None
    if labelled and options.several_labels:
        all_labels = _several_labels(cells, fields, options)
        spelling = next(iter(all_labels), "")
    elif labelled:
        spelling = _label(cells["label"], fields)
        if "label 2" in cells:
            spelling = labels.path(cell for role, cell in cells.items() if role.startswith("label"))
    types = (_type(cells, "head"), _type(cells, "tail")) if spans else (None, None)
    record = Record(text, spans, spelling.strip(), row_id, origin, fields, types, labels=all_labels)
    mended = whole_text != given_text and whole_text.count("\ufffd") > given_text.count("\ufffd")
    return Parsed(record, spelling, mended)


def by_role(
    fields: Mapping[str, Any], options: ReadOptions, labelled: bool
) -> tuple[dict[str, str], dict[str, Any]]:
    """Gives each role's column, and its cell. Nested fields are opened only if they are needed."""
    try:
        roles = columns.roles(tuple(fields), options, labelled)
        if labelled and "label" not in roles:
            raise MissingColumn("label", "")
    except MissingColumn:
        fields = columns.with_nested_fields(fields)
        roles = _roles_or_no_label(fields, options, labelled)
    return roles, {role: fields[name] for role, name in roles.items()}


def joined_text(cells: Mapping[str, Any]) -> str:
    """Puts the cells of all text columns on lines of their own."""
    parts = [cell for role, cell in cells.items() if role.startswith("text")]
    return "\n".join(as_text("text", chats.transcript(x) or x) for x in parts if not is_empty(x))


def _roles_or_no_label(
    fields: Mapping[str, Any], options: ReadOptions, labelled: bool
) -> dict[str, str]:
    try:
        return columns.roles(tuple(fields), options, labelled)
    except MissingColumn as error:
        if error.role == "label" and _is_from_labelling_tool(fields):
            raise labels.NoLabel(str(error)) from error
        raise


def _is_from_labelling_tool(fields: Mapping[str, Any]) -> bool:
    names = fields.names if isinstance(fields, Row) else fields
    return not _LABELLING_TOOL_COLUMNS.isdisjoint(names)


def _label(cell: Any, fields: Mapping[str, Any]) -> str:
    if is_empty(cell) and _is_from_labelling_tool(fields):
        raise labels.NoLabel("the label is empty")
    return labels.one_label(cell)


def _several_labels(
    cells: Mapping[str, Any], fields: Mapping[str, Any], options: ReadOptions
) -> tuple[str, ...]:
    is_annotated = _is_from_labelling_tool(fields)
    if "label" not in cells and not is_annotated:
        raise ValueError(
            "there is no label column, and no column of 0 and 1. Name it with --label-column"
        )
    if is_empty(cells.get("label")) and is_annotated and not _has_annotation(fields):
        raise labels.NoLabel("the label is empty")
    if "label 2" in cells:
        raise ValueError("with several labels a row, write each path whole in one --label-column")
    return labels.several(cells.get("label"), options.whole_labels)


def _has_annotation(fields: Mapping[str, Any]) -> bool:
    cells = (
        zip(fields.names, fields.cells, strict=True) if isinstance(fields, Row) else fields.items()
    )
    return any(name in _LABELLING_TOOL_COLUMNS and not is_empty(cell) for name, cell in cells)


def _named(fields: Any, options: ReadOptions, labelled: bool) -> Mapping[str, Any]:
    if type(fields) is Row:
        return fields
    if isinstance(fields, str) or (not labelled and is_empty(fields)):
        return {options.text_key: fields}
    if isinstance(fields, tuple) and len(fields) == 2:
        return {options.text_key: fields[0], options.label_key: fields[1]}
    if not isinstance(fields, Mapping):
        raise ValueError(f"expected a text or an object with named fields, not {quote(fields)}")
    return {str(name): value for name, value in fields.items()}


def _text_and_tokens(cells: Mapping[str, Any], is_tacred: bool) -> tuple[str, list[Span] | None]:
    """Also gives each token's characters, if the row came as tokens."""
    is_fewrel = isinstance(cells.get("head"), list) and len(cells["head"]) == 3
    source = cells["tokens"] if (is_tacred or is_fewrel) and "tokens" in cells else cells["text"]
    tokens = None
    if not isinstance(source, str) and hasattr(source, "tolist"):
        source = source.tolist()
    source = chats.transcript(source) or source
    if isinstance(source, list | tuple):
        if not all(isinstance(token, str) for token in source):
            raise ValueError("each token must be a string")
        source, tokens = entities.join(source)
    elif is_tacred:
        raise ValueError("subj_start counts a list of tokens, as in TACRED. Use head_start instead")
    text = as_text("text", source)
    if len(text) > limits.ROW_CHARACTERS:
        raise ValueError(f"the text is longer than {limits.ROW_CHARACTERS:,} characters")
    return text, tokens


def _require_both_entities(roles: Mapping[str, str], cells: Mapping[str, Any]) -> None:
    for entity, other in (("head", "tail"), ("tail", "head")):
        if entity not in roles:
            continue
        if isinstance(cells[entity], Unreadable):
            raise ValueError(f"the {entity} is {cells[entity].what}")
        has_other = any(other in role for role in roles if "type" not in role)
        if columns.fold(roles[entity]) == entity and not has_other:
            raise ValueError(f"there is a {entity} but no {other}. Name it with --{other}-column")


def _type(cells: Mapping[str, Any], entity: str) -> str | None:
    inside = cells[entity].get("type") if isinstance(cells.get(entity), Mapping) else None
    name = cells.get(f"{entity}_type", inside)
    return (name.strip() or None) if isinstance(name, str) else None


def wrong_kind(record: Record, pairs: bool) -> str | None:
    """Says why a model of entity `pairs`, or of plain texts, cannot read a record."""
    if bool(record.entities) == pairs:
        return None
    if pairs:
        return (
            "this model reads entity pairs, but the row has no head and tail. "
            "`cl-jax extract` takes whole documents"
        )
    return "this model reads plain texts, but the row has entities"


def require_kind(records: Iterable[Record], pairs: bool) -> None:
    for record in records:
        if cause := wrong_kind(record, pairs):
            raise UserError(f"{record.origin}: {cause}.")
