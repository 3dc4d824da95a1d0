"""Rows in Python's containers, data frames, arrays and Arrow tables, and in Parquet files."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from cl_jax.data.readers import labelling_tools, layouts
from cl_jax.data.readers.events import Event, Format
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records import columns
from cl_jax.runtime.records.cells import Unreadable
from cl_jax.runtime.records.columns import ReadOptions

_ROWS_AT_ONCE = 1024


def read(source: Any, options: ReadOptions, labelled: bool) -> Iterator[Event]:
    yield "", Format("Python objects")
    for number, row in enumerate(_rows(source, options), 1):
        if not (number == 1 and _is_header(row)):
            yield from labelling_tools.row(f"record {number}", _plain(row), options, labelled)


def _is_header(row: Any) -> bool:
    return isinstance(row, list) and [columns.fold(str(cell)) for cell in row] == ["text", "label"]


def _plain(row: Any) -> Any:
    """Turns a named tuple, an array or a list into a text, a pair or a dict."""
    if hasattr(row, "_asdict"):
        return row if len(row) == 2 else row._asdict()
    cells = row.tolist() if hasattr(row, "tolist") else row
    if not isinstance(cells, list):
        return cells
    return cells[0] if len(cells) == 1 else tuple(cells)


def _rows(source: Any, options: ReadOptions) -> Iterable[Any]:
    if isinstance(source, Mapping):
        if (part := layouts.split("the records", source, options)) is not None:
            return _rows(source[part], options)
        rows = layouts.in_columns(source, options)
        return [source] if rows is None else rows
    if hasattr(source, "iloc"):  # pandas, whose several kinds of missing value all become None.
        known = source.astype(object).where(source.notna(), None)
        return known.to_dict("records") if hasattr(source, "columns") else known.tolist()
    if hasattr(source, "features"):  # Hugging Face
        features = (source.features or {}).items()
        class_names = {key: kind.names for key, kind in features if hasattr(kind, "names")}
        return _with_class_names(source.with_format(None), class_names)
    if isinstance(source, tuple) and len(source) == 2 and all(hasattr(x, "shape") for x in source):
        texts, labels = (list(_rows(column, options)) for column in source)
        if len(texts) != len(labels):
            raise UserError(f"There are {len(texts)} texts, but {len(labels)} labels.")
        return zip(texts, labels, strict=True)
    if hasattr(source, "to_dicts"):  # Polars
        return source.to_dicts()
    if hasattr(source, "to_pylist"):  # Arrow
        return _arrow_rows(source) if hasattr(source, "schema") else source.to_pylist()
    return source


def parquet(stream: IO[bytes], name: str, options: ReadOptions, labelled: bool) -> Iterator[Event]:
    import pyarrow.parquet  # Late: most files are not Parquet.

    yield name, Format("Parquet")
    try:
        file = pyarrow.parquet.ParquetFile(stream)
        notes = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        class_names = {
            key: kind["names"]
            for key, kind in notes.get("info", {}).get("features", {}).items()
            if isinstance(kind, dict) and "names" in kind
        }
        rows = (row for batch in file.iter_batches(_ROWS_AT_ONCE) for row in _arrow_rows(batch))
        for number, row in enumerate(_with_class_names(rows, class_names), 1):
            yield from labelling_tools.row(f"{name}, row {number}", row, options, labelled)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{name} is damaged, or is not a Parquet file: {error}") from error


def _arrow_rows(table: Any) -> Iterator[dict[str, Any]]:
    names = table.schema.names
    for cells in zip(*map(_arrow_cells, table.columns), strict=True):
        yield dict(zip(names, cells, strict=True))


def _arrow_cells(column: Any) -> list[Any]:
    """Python has no type for some values, such as times in nanoseconds. Those become text."""
    try:
        return list(column.to_pylist())
    except (ValueError, OverflowError):
        if column.type.num_fields:
            return [Unreadable(f"of the type {column.type}")] * len(column)
        return list(column.cast("string").to_pylist())


def _with_class_names(
    rows: Iterable[dict[str, Any]], class_names: Mapping[str, list[str]]
) -> Iterator[dict[str, Any]]:
    """A Hugging Face data set stores a class as its place in a list of names, and none as -1."""
    by_number = {key: dict(enumerate(names)) for key, names in class_names.items()}
    for row in rows:
        yield row | {key: names.get(row[key]) for key, names in by_number.items() if key in row}
