"""The ways in which nested lists and dicts hold many rows. Each is known by its own marks."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from cl_jax._util.errors import UserError
from cl_jax.data.readers import columns, exports, tables
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.rows import Fields, Format, Number

_WRAPPERS = ("data", "rows", "records", "examples", "items", "results", "common_examples")
_PLAIN_NAMES = "text", "sentence", "texts", "sentences"
_SPLITS = {"train", "training", "test", "testing", "dev", "val", "valid", "validation", "eval"}


def rows(origin: str, value: Any, options: ReadOptions, labelled: bool) -> Iterable[Fields]:
    """The rows of a value, which may be just one."""
    if isinstance(value, list):
        return _items(origin, value, options, labelled)
    if not isinstance(value, dict):
        return [(origin, value)]
    if options.format == "by-class":
        return _by_class(origin, value, options)
    if options.split not in value and _is_one_row(value, options):
        return exports.row(origin, value, options, labelled)
    if (part := split(origin, value, options)) is not None:
        return rows(f"{origin}, {part!r}", value[part], options, labelled)
    if value.keys() == {"rasa_nlu_data"}:
        return rows(origin, value["rasa_nlu_data"], options, labelled)
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        table = _items(origin, value["data"], options, labelled, list(map(str, value["columns"])))
        return itertools.chain([(origin, Format("pandas' split JSON"))], table)
    found = _wrapped(value) or in_columns(value, options) or _by_index(value, options)
    if found is not None:
        return _items(origin, found, options, labelled)
    is_record = "tokens" in columns.candidates(tuple(value), options) or not value
    if is_record or not all(isinstance(own, list) for own in value.values()):
        return exports.row(origin, value, options, labelled)
    _require_classes(origin, value, options, labelled)
    return _by_class(origin, value, options)


def _is_one_row(value: dict[str, Any], options: ReadOptions) -> bool:
    """It has a text, which is not just the `message` or `query` of an answer that wraps rows."""
    text = columns.candidates(tuple(value), options).get("text")
    if not text or all(isinstance(own, list | dict) for own in value.values()):
        return False
    inner = (_wrapped(value) or [None])[0]
    wraps = isinstance(inner, dict) and "text" in columns.candidates(tuple(inner), options)
    return not wraps or columns.fold(text[0]) in _PLAIN_NAMES or bool(options.text_column)


def split(origin: str, parts: Mapping[Any, Any], options: ReadOptions) -> Any:
    """The key to read, if the keys are the splits of a data set."""
    if options.split is not None and options.split in parts:
        return options.split
    known = [key for key in parts if columns.fold(key) in _SPLITS]
    if not (len(known) > 1 or (known and len(parts) == 1)):
        return None
    if len(parts) > 1 or options.split is not None:
        raise UserError(
            f"{origin}: this holds the splits {', '.join(map(str, parts))}. Choose one with "
            "--split, or give --format by-class if those are classes."
        )
    return known[0]


def in_columns(table: Mapping[Any, Any], options: ReadOptions) -> list[dict[Any, Any]] | None:
    """The rows of `{"text": [...], "label": [...]}`; None for a mapping of any other form."""
    if not all(hasattr(own, "tolist") or isinstance(own, list | tuple) for own in table.values()):
        return None
    roles = columns.candidates(tuple(map(str, table)), options)
    text = roles.get("text", [""])[0]
    named = (options.text_column and text) or columns.fold(text) in _PLAIN_NAMES
    even = len({len(own) for own in table.values()}) == 1
    tokenized = all(isinstance(word, str) for key in roles.get("tokens", ()) for word in table[key])
    if "tokens" in roles and tokenized:  # One row, whose tokens these are.
        return None
    # Classes may have such names too, but then each list has texts.
    beside = [table[key] for role in ("label", "id") for key in roles.get(role, ()) if key in table]
    short = text in table and any(2 * _letters(own) < _letters(table[text]) for own in beside)
    if not (named or (even and text and (len(table) == 1 or short))):
        return None
    return [dict(zip(table, row, strict=True)) for row in itertools.zip_longest(*table.values())]


def _letters(cells: Iterable[Any]) -> int:
    return sum(len(own) for own in set(map(str, cells)))


def _items(
    origin: str,
    items: list[Any],
    options: ReadOptions,
    labelled: bool,
    names: list[str] | None = None,
) -> Iterator[Fields]:
    numbered = ((f"{origin}, item {number}", item) for number, item in enumerate(items, 1))
    if items and all(isinstance(item, list) and not exports.is_spacy(item) for item in items):
        table = ((at, ["" if cell is None else cell for cell in row]) for at, row in numbered)
        if names:
            yield from tables.under_header((origin, names), table, options, labelled)
        else:
            yield from tables.of_lists(table, options, labelled)
        return
    for at, item in numbered:
        yield from exports.row(at, item, options, labelled)


def _wrapped(value: dict[str, Any]) -> list[Any] | None:
    """The list of `{"data": [...]}`, beside which there may be notes but no other rows."""
    lists = {key: items for key, items in value.items() if isinstance(items, list)}
    holders = [key for key, items in lists.items() if items and isinstance(items[0], dict)]
    if "common_examples" in holders:  # Beside it, Rasa lists synonyms and patterns.
        return lists["common_examples"]
    holders = holders or ([] if len(lists) == len(value) > 1 else list(lists))
    return lists[holders[0]] if len(holders) == 1 and holders[0].lower() in _WRAPPERS else None


def _by_index(value: dict[str, Any], options: ReadOptions) -> list[Any] | None:
    """pandas' `{column: {index: cell}}` and `{index: {column: cell}}`."""
    inner = list(value.values())
    if not inner or not all(isinstance(own, dict) for own in inner):
        return None
    if "text" in columns.candidates(tuple(value), options) or all(map(str.isdecimal, inner[0])):
        return [{name: own.get(index) for name, own in value.items()} for index in inner[0]]
    return inner if all(own.keys() == inner[0].keys() for own in inner) else None


def _require_classes(
    origin: str, lists: dict[str, list[Any]], options: ReadOptions, labelled: bool
) -> None:
    """Refuses what looks like the columns of a table, or like rows of several cells."""
    even = len({len(items) for items in lists.values()}) == 1 and len(lists) > 1
    for key, items in lists.items():
        texts = [item for item in items if isinstance(item, str)]
        repeats = even and texts and len(set(texts)) <= 0.7 * len(texts)
        numbers = texts and all(isinstance(item, Number) for item in texts)
        first = items[0] if items and len(lists) == 1 and isinstance(items[0], dict) else {}
        roles = columns.candidates(tuple(first), options)
        wraps = labelled and len(first) > len(roles) and not roles.keys() & {"label", "head"}
        if repeats or numbers or wraps or any(isinstance(item, list) for item in items):
            raise UserError(
                f"{origin}: {key!r} does not hold a class's texts. If the keys are columns, name "
                "them with --text-column and --label-column; if one holds the rows, with --split; "
                "and if they are classes, give --format by-class."
            )


def _by_class(origin: str, lists: dict[str, Any], options: ReadOptions) -> Iterator[Fields]:
    yield origin, Format("JSON with a list for each class")
    for label, items in lists.items():
        if not isinstance(items, list):
            raise UserError(f"{origin}: the class {label!r} needs a list of rows.")
        for number, item in enumerate(items, 1):
            row = item if isinstance(item, dict) else {options.text_column or "text": item}
            if "label" not in columns.candidates(tuple(row), options):
                row = row | {options.label_column or "label": label}
            yield f"{origin}, {label!r} item {number}", row
