"""One row of any format, checked and in one form."""

import dataclasses
import hashlib
import json
import numbers
import unicodedata
from collections.abc import Mapping
from typing import Any

from cl_jax._util import limits
from cl_jax._util.errors import UserError, quote
from cl_jax.data.readers import columns, entities
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.entities import Span

# What a format yields: where a row is, and its values by column name, or just its text.
Fields = tuple[str, Any]


@dataclasses.dataclass(frozen=True)
class Unreadable:
    """A cell that is an error only if its column is needed."""

    what: str


@dataclasses.dataclass(frozen=True)
class Record:
    """A text, or a sentence with two entities.

    Attributes:
      entities: the head's and the tail's characters in `text`, each with an exclusive end.
      label: empty where labels were not asked for.
      origin: the file and line, for messages.
    """

    text: str
    entities: tuple[Span, Span] | None
    label: str
    id: str | None
    origin: str

    def digest(self) -> bytes:
        """16 bytes that identify the input, however its file spaced or encoded it."""
        prefixes = [self.text[:end] for span in self.entities or () for end in span]
        ends = [len("".join(_normal(prefix).split())) for prefix in prefixes]
        content = json.dumps([" ".join(_normal(self.text).split()), ends])
        return hashlib.blake2b(content.encode(), digest_size=16).digest()


def parse(origin: str, fields: Any, options: ReadOptions, labelled: bool) -> Record:
    """The label keeps any spaces around it, for the caller to notice and remove."""
    try:
        return _parse(origin, fields, options, labelled)
    except ValueError as error:
        raise UserError(f"{origin}: {error}.") from error


def check_label(value: Any) -> str:
    """Raises ValueError unless `value` can name a class."""
    label = _normal(_text("label", value))
    if len(label) > limits.LABEL_CHARACTERS:
        raise ValueError(f"the label is longer than {limits.LABEL_CHARACTERS} characters")
    return label


def _parse(origin: str, fields: Any, options: ReadOptions, labelled: bool) -> Record:
    if isinstance(fields, str):
        fields = {options.text_column or "text": fields}
    elif isinstance(fields, tuple) and len(fields) == 2:
        names = options.text_column or "text", options.label_column or "label"
        fields = dict(zip(names, fields, strict=True))
    if not isinstance(fields, Mapping):
        raise ValueError(f"expected a text or an object with named fields, not {quote(fields)}")
    fields = {str(name): value for name, value in fields.items()}
    roles = columns.roles(tuple(fields), options, labelled)
    cells = {role: fields[name] for role, name in roles.items()}

    tacred = columns.fold(roles.get("head_start")) == "subjstart"
    counts_tokens = tacred or (isinstance(cells.get("head"), list) and len(cells["head"]) == 3)
    source = cells["tokens"] if counts_tokens and "tokens" in cells else cells["text"]
    tokens = None
    if isinstance(source, list | tuple):
        if not all(isinstance(token, str) for token in source):
            raise ValueError("each token must be a string")
        source, tokens = entities.join(source)
    elif tacred:
        raise ValueError("subj_start counts a list of tokens, as in TACRED. Use head_start instead")
    text = _text("text", source)
    if len(text) > limits.ROW_CHARACTERS:
        raise ValueError(f"the text is longer than {limits.ROW_CHARACTERS:,} characters")
    for entity, other in (("head", "tail"), ("tail", "head")):
        if isinstance(cells.get(entity), Unreadable):
            _text(entity, cells[entity])
        if columns.fold(roles.get(entity)) == entity and not any(other in r for r in roles):
            raise ValueError(f"there is a {entity} but no {other}. Name it with --{other}-column")
    text, spans = entities.locate(text, tokens, cells, inclusive=tacred)
    label = check_label(cells["label"]) if labelled else ""
    name = cells.get("id")
    return Record(text, spans, label, str(name) if isinstance(name, str | int) else None, origin)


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
