"""One row of any format, checked and in one form."""

import dataclasses
import hashlib
import json
import math
import numbers
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from cl_jax._util import limits
from cl_jax._util.errors import UserError, quote, warn
from cl_jax.data.readers import columns, entities
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.entities import Span
from cl_jax.data.readers.rows import Row, Unreadable

Types = tuple[str | None, str | None]
_USUAL = ReadOptions()
_LISTED = re.compile(r"""\[\s*(['"]).*\1\s*,\s*['"].*]""")
_MULTI_LABEL = "has several labels, {}. This is multi-label data, and a row can have only one"


@dataclasses.dataclass(frozen=True)
class Record:
    """A text, or a sentence with two entities.

    Attributes:
      entities: the head's and the tail's characters in `text`, each with an exclusive end.
      label: empty where labels were not asked for.
      origin: the file and line, for messages.
      fields: the row as its format gave it.
      types: the head's and the tail's, where they are known.
      annotated: whether it is a pair of an annotated document. Without a label, it then has none
        of the relations that its file annotates.
    """

    text: str
    entities: tuple[Span, Span] | None
    label: str
    id: str | None
    origin: str
    fields: Any = dataclasses.field(default=None, compare=False, repr=False)
    types: Types = (None, None)
    annotated: bool = False

    def cells(self) -> list[tuple[str, Any]]:
        """Every column of the user's row, with its name."""
        if isinstance(self.fields, Row):
            return list(zip(self.fields.names, self.fields.cells, strict=True))
        return list(self.fields.items())

    def marked(self) -> str:
        """The text, with marks around any entities, as a reader takes them."""
        text, ends = self.text, [end for span in self.entities or () for end in span]
        marks = zip(ends, ("<e1>", "</e1>", "<e2>", "</e2>"), strict=False)
        for end, mark in sorted(marks, key=lambda own: (-own[0], "/" in own[1])):
            text = text[:end] + mark + text[end:]
        return text

    def gap(self) -> float:
        """How far the tail lies after the head: from 1 up, or from -1 down. Zero for a text."""
        if self.entities is None:
            return 0.0
        first, second = sorted(self.entities)
        size = 1 + math.log1p(max(second[0] - first[1], 0) / 5)
        return size if first == self.entities[0] else -size

    def digest(self) -> bytes:
        """16 bytes that identify the input, however its file spaced or encoded it."""
        prefixes = [self.text[:end] for span in self.entities or () for end in span]
        ends = [len("".join(_normal(prefix).split())) for prefix in prefixes]
        content = json.dumps([" ".join(_normal(self.text).split()), ends])
        return hashlib.blake2b(content.encode(), digest_size=16).digest()


def parse(origin: str, fields: Any, options: ReadOptions, labelled: bool) -> tuple[Record, str]:
    """Also returns the label with any spaces around it, for the caller to notice."""
    try:
        return _parse(origin, fields, options, labelled)
    except ValueError as error:
        raise UserError(f"{origin}: {error}.") from error


def of_objects(rows: Iterable[Any], name: str) -> list[Record]:
    """Unlabelled texts or dicts. A message calls the first one `name` 1."""
    return [parse(f"{name} {n}", row, _USUAL, False)[0] for n, row in enumerate(rows, 1)]


def require_kind(records: Iterable[Record], pairs: bool) -> None:
    if stray := next((record for record in records if bool(record.entities) != pairs), None):
        raise UserError(
            f"{stray.origin}: this model reads entity pairs, but the row has no head and tail. "
            "`cl-jax extract` takes whole documents."
            if pairs
            else f"{stray.origin}: this model reads plain texts, but the row has entities."
        )


def columns_of(record: Record, options: ReadOptions, labelled: bool) -> dict[str, str]:
    """The column for each role. It warns if a plain text seems to have entities beside it."""
    roles = dict(columns.roles(tuple(record.fields), options, labelled))
    if record.entities:
        return roles
    roles = {role: name for role, name in roles.items() if role.startswith(("text", "label", "id"))}
    inside = [
        name
        for name, cell in record.cells()
        if name not in roles.values() and isinstance(cell, str)
        if 1 < len(cell.strip()) < len(record.text.strip())
        and cell.strip().lower() in record.text.lower()
    ]
    if labelled and (len(inside) > 1 or columns.fold(roles["label"]) == "relation"):
        unused = f", and {' and '.join(map(repr, inside))} are not used" if inside else ""
        warn(
            f"{record.origin}: the rows are read as plain texts{unused}. If they are entity pairs, "
            "name the entities' columns with --head-column and --tail-column."
        )
    return roles


def check_label(value: Any) -> str:
    """Raises ValueError unless `value` can name a class."""
    if isinstance(value, str) and value.startswith('{"choices":'):  # Label Studio's short forms.
        value = json.loads(value)
    if isinstance(value, Mapping) and value.keys() == {"choices"}:
        value = value["choices"]
    if not isinstance(value, str) and hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        if len(value) > 1:
            raise ValueError("the row " + _MULTI_LABEL.format(quote(list(value))))
        value = value[0] if value else None
    label = _normal(_text("label", value))
    if _LISTED.fullmatch(label):
        raise ValueError("the row " + _MULTI_LABEL.format(quote(label)))
    if len(label) > limits.LABEL_CHARACTERS:
        raise ValueError(f"the label is longer than {limits.LABEL_CHARACTERS} characters")
    return label


def check_text(value: Any) -> str:
    """A document's text, which may be empty. Raises ValueError for anything else."""
    return "" if _is_empty(value) else _text("text", value)


def _parse(origin: str, fields: Any, options: ReadOptions, labelled: bool) -> tuple[Record, str]:
    if isinstance(fields, str) or (not labelled and _is_empty(fields)):
        fields = {options.text_column or "text": fields}
    elif isinstance(fields, tuple) and len(fields) == 2:
        names = options.text_column or "text", options.label_column or "label"
        fields = dict(zip(names, fields, strict=True))
    if not isinstance(fields, Mapping):
        raise ValueError(f"expected a text or an object with named fields, not {quote(fields)}")
    if type(fields) is not Row:
        fields = {str(name): value for name, value in fields.items()}
    roles = columns.roles(tuple(fields), options, labelled)
    cells = {role: fields[name] for role, name in roles.items()}
    name = str(cells["id"]) if isinstance(cells.get("id"), str | numbers.Integral) else None
    if options.more_text:
        parts = [cell for role, cell in cells.items() if role.startswith("text")]
        cells["text"] = "\n".join(_text("text", part) for part in parts if not _is_empty(part))
    if not labelled and _is_empty(cells["text"]):
        return Record("", None, "", name, origin, fields), ""

    tacred = columns.fold(roles.get("head_start")) == "subjstart"
    counts_tokens = tacred or (isinstance(cells.get("head"), list) and len(cells["head"]) == 3)
    source = cells["tokens"] if counts_tokens and "tokens" in cells else cells["text"]
    tokens = None
    if not isinstance(source, str) and hasattr(source, "tolist"):
        source = source.tolist()
    if isinstance(source, list | tuple):
        if not all(isinstance(token, str) for token in source):
            raise ValueError("each token must be a string")
        source, tokens = entities.join(source)
    elif tacred:
        raise ValueError("subj_start counts a list of tokens, as in TACRED. Use head_start instead")
    text = _text("text", source)
    if len(text) > limits.ROW_CHARACTERS:
        raise ValueError(f"the text is longer than {limits.ROW_CHARACTERS:,} characters")
    for entity, other in (("head", "tail"), ("tail", "head")) if len(roles) > 1 + labelled else ():
        if isinstance(cells.get(entity), Unreadable):
            _text(entity, cells[entity])
        if columns.fold(roles.get(entity)) == entity and not any(
            other in r for r in roles if "type" not in r
        ):
            raise ValueError(f"there is a {entity} but no {other}. Name it with --{other}-column")
    text, spans = entities.locate(text, tokens, cells, inclusive=tacred)
    label = check_label(cells["label"]) if labelled else ""
    types = (_type(cells, "head"), _type(cells, "tail")) if spans else (None, None)
    return Record(text, spans, label.strip(), name, origin, fields, types), label


def _type(cells: Mapping[str, Any], entity: str) -> str | None:
    inside = cells[entity].get("type") if isinstance(cells.get(entity), Mapping) else None
    found = cells.get(f"{entity}_type", inside)
    return found.strip() or None if isinstance(found, str) else None


def _is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    missing = value is None or type(value).__name__ == "NAType"  # pandas' own.
    return missing or (isinstance(value, float | list) and (value != value or value == []))


def _text(role: str, value: Any) -> str:
    if isinstance(value, Unreadable):
        raise ValueError(f"the {role} is {value.what}")
    if value is None or (isinstance(value, float) and value != value):
        raise ValueError(f"the {role} is missing")
    if not isinstance(value, str | numbers.Real):
        raise ValueError(f"the {role} must be one text, not {quote(value)}")
    text = json.dumps(value) if isinstance(value, bool) else str(value)
    if not text.strip():
        raise ValueError(f"the {role} is empty")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"the {role} holds half of a character, {text[error.start]!r}") from error
    return text


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text)
