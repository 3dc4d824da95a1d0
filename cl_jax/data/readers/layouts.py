"""The ways in which nested lists and dicts hold many rows. Each is known by its marks."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from cl_jax.data.readers import labelling_tools, tables
from cl_jax.data.readers.events import Event, Format, unread
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records import chats, columns, documents
from cl_jax.runtime.records.cells import Number
from cl_jax.runtime.records.columns import ReadOptions

_USUAL_WRAPPERS = "data", "rows", "records", "examples", "items", "results", "common_examples"
_PLAIN_TEXT_NAMES = "text", "sentence", "texts", "sentences"
_SPLITS = {"train", "training", "test", "testing", "dev", "val", "valid", "validation", "eval"}


def rows(origin: str, value: Any, options: ReadOptions, labelled: bool) -> Iterable[Event]:
    """Finds the rows of a value, which may be just one."""
    if isinstance(value, list):
        return _items(origin, value, options, labelled)
    if not isinstance(value, dict):
        return [(origin, value)]
    if options.format == "by-class":
        return _by_class(origin, value, options)
    if options.split not in value and _is_one_row(value, options):
        return labelling_tools.row(origin, value, options, labelled)
    if (part := split(origin, value, options)) is not None:
        return rows(f"{origin}, {part!r}", value[part], options, labelled)
    if value.keys() == {"rasa_nlu_data"}:
        return rows(origin, value["rasa_nlu_data"], options, labelled)
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        table = _items(origin, value["data"], options, labelled, list(map(str, value["columns"])))
        return itertools.chain([(origin, Format("pandas' split JSON"))], table)
    if wrapped := _under_usual_key(value):
        return _items(origin, wrapped, options, labelled)
    if (key := _key_of_rows(value, options, labelled)) is not None:
        return _under_key(origin, value, key, options, labelled)
    table_rows = in_columns(value, options) or _by_index(value, options)
    if table_rows is not None:
        return _items(origin, table_rows, options, labelled)
    has_tokens = "tokens" in columns.candidates(tuple(value), options)
    if has_tokens or not value or not all(isinstance(item, list) for item in value.values()):
        return labelling_tools.row(origin, value, options, labelled)
    _require_classes(origin, value)
    return _by_class(origin, value, options)


def _is_one_row(value: dict[str, Any], options: ReadOptions) -> bool:
    """One row has a text, which is not just the `message` or `query` of a reply that wraps rows."""
    text_keys = columns.candidates(tuple(value), options).get("text")
    if not text_keys:
        return False
    text = value[text_keys[0]]
    if documents.has_span_lists(value) or text in ({}, []) or chats.starts_chat(text):
        return True
    if _holds_objects(text) or all(isinstance(item, list | dict) for item in value.values()):
        return False
    if options.text_column or columns.fold(text_keys[0]) in _PLAIN_TEXT_NAMES:
        return True
    return not _are_rows(_under_usual_key(value), options)


def split(origin: str, parts: Mapping[Any, Any], options: ReadOptions) -> Any:
    """Gives the key to read, if the keys are the splits of a data set."""
    if options.split is not None and options.split in parts:
        return options.split
    known = [key for key in parts if columns.fold(key) in _SPLITS]
    are_splits = len(known) > 1 or (known and len(parts) == 1)
    if not are_splits:
        return None
    if len(parts) > 1 or options.split is not None:
        raise UserError(
            f"{origin}: this holds the splits {', '.join(map(str, parts))}. Choose one with "
            "--split, or give --format by-class if those are classes."
        )
    return known[0]


def in_columns(table: Mapping[Any, Any], options: ReadOptions) -> list[dict[Any, Any]] | None:
    """Gives the rows of `{"text": [...], "label": [...]}`; None for a mapping of any other form."""
    if not all(hasattr(c, "tolist") or isinstance(c, list | tuple) for c in table.values()):
        return None
    roles = columns.candidates(tuple(map(str, table)), options)
    if "text" not in roles:
        return None
    if "tokens" in roles and all(isinstance(word, str) for word in table[roles["tokens"][0]]):
        return None  # It is one row, whose tokens these are.
    text_key = roles["text"][0]
    if not (options.text_column or columns.fold(text_key) in _PLAIN_TEXT_NAMES):
        # Classes may be named `question` and `topic` too, but then each list has texts.
        beside = [key for role in ("label", "id") for key in roles.get(role, ())]
        has_short = any(2 * _letters(table[key]) < _letters(table[text_key]) for key in beside)
        is_even = len({len(column) for column in table.values()}) == 1
        if not (is_even and (len(table) == 1 or has_short)):
            return None
    return [dict(zip(table, row, strict=True)) for row in itertools.zip_longest(*table.values())]


def _letters(cells: Iterable[Any]) -> int:
    return sum(len(text) for text in set(map(str, cells)))


def _items(
    origin: str,
    items: list[Any],
    options: ReadOptions,
    labelled: bool,
    names: list[str] | None = None,
) -> Iterator[Event]:
    numbered = ((f"{origin}, item {number}", item) for number, item in enumerate(items, 1))
    are_cells = all(isinstance(i, list) and not labelling_tools.is_spacy_pair(i) for i in items)
    if not (items and are_cells):
        for place, item in numbered:
            yield from labelling_tools.row(place, item, options, labelled)
        return
    table = ((place, ["" if cell is None else cell for cell in row]) for place, row in numbered)
    if names:
        yield from tables.under_header((origin, names), table, options, labelled)
    else:
        yield from tables.of_lists(table, options, labelled)


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _roles_of_first(items: list[Any], options: ReadOptions) -> Mapping[str, list[str]]:
    return columns.candidates(tuple(columns.with_nested_fields(items[0])), options)


def _are_rows(value: Any, options: ReadOptions) -> bool:
    return _holds_objects(value) and "text" in _roles_of_first(value, options)


def _under_usual_key(value: dict[str, Any]) -> list[Any] | None:
    """Gives the list of `{"data": [...]}`, beside which there may be notes but no other rows."""
    lists = {key: items for key, items in value.items() if isinstance(items, list)}
    holders = [key for key, items in lists.items() if _holds_objects(items)]
    if "common_examples" in holders:  # Beside it, Rasa lists synonyms and patterns.
        return lists["common_examples"]
    may_be_classes = len(lists) == len(value) > 1
    if not holders and not may_be_classes:
        holders = list(lists)
    if len(holders) == 1 and holders[0].lower() in _USUAL_WRAPPERS:
        return lists[holders[0]]
    return None


def _key_of_rows(value: dict[str, Any], options: ReadOptions, labelled: bool) -> str | None:
    """Finds the one key, whatever its name, that has rows under it, directly or further down."""
    keys = _keys_with_rows(value, options)
    if not keys and "text" not in _roles_of_first([value], options):
        # No text is in sight, so the message should list the columns of the rows.
        keys = [key for key, item in value.items() if _holds_objects(item)]
    if len(keys) != 1 or keys[0] in labelling_tools.DOCUMENT_KEYS:
        return None
    items = value[keys[0]]
    if labelled and len(value) == 1 and _holds_objects(items):
        roles = _roles_of_first(items, options)
        has_only_knfields = "head" in roles or len(items[0]) <= len(roles)
        if "label" not in roles and has_only_knfields:
            return None  # The key is the rows' class.
    return keys[0]


def _keys_with_rows(value: dict[str, Any], options: ReadOptions) -> list[str]:
    return [
        key
        for key, item in value.items()
        if _are_rows(item, options) or (isinstance(item, dict) and _keys_with_rows(item, options))
    ]


def _under_key(
    origin: str, value: dict[str, Any], key: str, options: ReadOptions, labelled: bool
) -> Iterator[Event]:
    yield origin, Format(f"JSON with its rows under {key!r}")
    for other, item in value.items():
        if other != key and _holds_objects(item):
            yield origin, unread(f"the list under {other!r}")
    yield from rows(f"{origin}, {key!r}", value[key], options, labelled)


def _by_index(value: dict[str, Any], options: ReadOptions) -> list[Any] | None:
    """Reads pandas' `{column: {index: cell}}` and `{index: {column: cell}}`."""
    inner = list(value.values())
    if not inner or not all(isinstance(item, dict) for item in inner):
        return None
    keys_are_columns = "text" in columns.candidates(tuple(value), options)
    if keys_are_columns or all(map(str.isdecimal, inner[0])):
        return [{name: column.get(index) for name, column in value.items()} for index in inner[0]]
    return inner if all(item.keys() == inner[0].keys() for item in inner) else None


def _require_classes(origin: str, lists: dict[str, list[Any]]) -> None:
    """Refuses what looks like the columns of a table, or like rows of several cells."""
    is_even = len(lists) > 1 and len({len(items) for items in lists.values()}) == 1
    for key, items in lists.items():
        texts = [item for item in items if isinstance(item, str)]
        repeats_like_labels = is_even and texts and len(set(texts)) <= 0.7 * len(texts)
        holds_numbers = texts and all(isinstance(item, Number) for item in texts)
        if repeats_like_labels or holds_numbers or any(isinstance(item, list) for item in items):
            raise UserError(
                f"{origin}: {key!r} does not hold a class's texts. If the keys are columns, name "
                "them with --text-column and --label-column; if one holds the rows, with --split; "
                "and if they are classes, give --format by-class."
            )


def _by_class(origin: str, lists: dict[str, Any], options: ReadOptions) -> Iterator[Event]:
    yield origin, Format("JSON with a list for each class")
    for label, items in lists.items():
        if not isinstance(items, list):
            raise UserError(f"{origin}: the class {label!r} needs a list of rows.")
        for number, item in enumerate(items, 1):
            row = item if isinstance(item, dict) else {options.text_key: item}
            if "label" not in columns.candidates(tuple(row), options):
                row = row | {options.label_key: label}
            yield f"{origin}, {label!r} item {number}", row
