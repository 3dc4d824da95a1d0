"""A list of classes: a `label` for each row, and perhaps a `description`."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cl_jax.data.readers import lines, sources
from cl_jax.data.readers.sources import Source
from cl_jax.runtime.errors import UserError, quote
from cl_jax.runtime.records import columns, labels
from cl_jax.runtime.records.cells import Row, as_text, is_empty, whole_characters
from cl_jax.runtime.records.columns import ReadOptions

_LABEL_NAMES = "label", "category", "class", "intent", "topic", "relation", "name"
_DESCRIPTION_NAMES = "description", "definition", "meaning"


def read(source: Source, options: ReadOptions) -> dict[str, str | None]:
    """Also takes a dict from label to description, a list of labels, or a .txt file of them."""
    found: dict[str, str | None] = {}
    for origin, row in _unpacked(_rows(source, options), options):
        try:
            label, description = _label_and_description(row, options)
        except ValueError as error:
            raise UserError(f"{origin}: {error}.") from error
        if description and found.get(label) not in (None, description):
            raise UserError(f"{origin}: {quote(label)} has another description above.")
        found[label] = description or found.get(label)
    if not found:
        raise UserError(f"There are no labels in {sources.describe(source)}.")
    return found


def _rows(source: Source, options: ReadOptions) -> list[tuple[str, Any]]:
    if isinstance(source, Mapping):
        return [(f"record {number}", row) for number, row in enumerate(source.items(), 1)]
    if (
        isinstance(source, str | os.PathLike)
        and str(source).endswith(".txt")
        and not options.format
    ):
        listed = lines.whole(Path(source).expanduser(), options.encoding).splitlines()
        numbered = enumerate(listed, 1)
        return [(f"{source}, line {number}", line) for number, line in numbered if line.strip()]
    # The readers look for a text column, so the labels stand in for one.
    names = [options.label_column] if options.label_column else _LABEL_NAMES
    errors = []
    for name in names:
        as_texts = dataclasses.replace(options, text_column=name, label_column=None, more_text=())
        try:
            return list(sources.rows(source, as_texts))
        except UserError as error:
            errors.append(error)
            if source == "-" or not isinstance(error.__cause__, columns.MissingColumn):
                raise
    raise errors[0]


def _unpacked(rows: list[tuple[str, Any]], options: ReadOptions) -> list[tuple[str, Any]]:
    """Opens a JSON file that is one object from label to description."""
    if len(rows) == 1 and type(rows[0][1]) is dict and not options.label_column:
        origin, fields = rows[0]
        if not any(columns.fold(key) in _LABEL_NAMES for key in fields):
            return [(origin, item) for item in fields.items()]
    return rows


def _label_and_description(row: Any, options: ReadOptions) -> tuple[str, str | None]:
    if isinstance(row, tuple) and len(row) == 2:
        label, description = row
    elif isinstance(row, Mapping):
        cells = zip(row.names, row.cells, strict=True) if isinstance(row, Row) else row.items()
        fields = {columns.fold(name): cell for name, cell in cells}
        names = [columns.fold(options.label_column)] if options.label_column else _LABEL_NAMES
        label = next((fields[name] for name in names if name in fields), None)
        description = next((fields[name] for name in _DESCRIPTION_NAMES if name in fields), None)
    else:
        label, description = row, None
    text = None if is_empty(description) else whole_characters(as_text("description", description))
    return labels.one_label(label).strip(), text and text.strip()
