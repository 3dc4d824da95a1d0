"""Rows in Python's own containers, data frames, arrays and Arrow tables, and in Parquet files."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from cl_jax._util.errors import UserError
from cl_jax.data.readers import columns, exports, layouts
from cl_jax.data.readers.columns import ReadOptions
from cl_jax.data.readers.rows import Fields, Format


def read(source: Any, options: ReadOptions, labelled: bool) -> Iterator[Fields]:
    yield "", Format("Python objects")
    for number, row in enumerate(_rows(source, options), 1):
        if (
            number == 1
            and isinstance(row, list)
            and list(map(columns.fold, map(str, row))) == ["text", "label"]
        ):
            continue
        if hasattr(row, "_asdict"):
            row = row if len(row) == 2 else row._asdict()
        elif hasattr(row, "tolist") or isinstance(row, list):
            cells = row.tolist() if hasattr(row, "tolist") else row
            if isinstance(row := cells, list):
                row = cells[0] if len(cells) == 1 else tuple(cells)
        yield from exports.row(f"record {number}", row, options, labelled)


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
        source = source.with_format(None)
        return _named(source, {key: own.names for key, own in features if hasattr(own, "names")})
    if isinstance(source, tuple) and len(source) == 2 and all(hasattr(x, "shape") for x in source):
        texts, labels = (list(_rows(column, options)) for column in source)
        if len(texts) != len(labels):
            raise UserError(f"There are {len(texts)} texts, but {len(labels)} labels.")
        return zip(texts, labels, strict=True)
    for name in ("to_dicts", "to_pylist"):  # Polars and Arrow
        if hasattr(source, name):
            return getattr(source, name)()
    return source


def parquet(stream: IO[bytes], name: str, options: ReadOptions, labelled: bool) -> Iterator[Fields]:
    import pyarrow.parquet  # Late: most files are not Parquet.

    yield name, Format("Parquet")
    try:
        file = pyarrow.parquet.ParquetFile(stream)
        notes = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = notes.get("info", {}).get("features", {}).items()
        names = {
            key: own["names"] for key, own in features if isinstance(own, dict) and "names" in own
        }
        rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
        for number, row in enumerate(_named(rows, names), 1):
            yield from exports.row(f"{name}, row {number}", row, options, labelled)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{name} is damaged, or is not a Parquet file: {error}") from error


def _named(
    rows: Iterable[dict[str, Any]], names: Mapping[str, list[str]]
) -> Iterator[dict[str, Any]]:
    """A Hugging Face data set stores a class as its place in a list of names, and none as -1."""
    by_number = {key: dict(enumerate(own)) for key, own in names.items()}
    for row in rows:
        yield row | {key: own.get(row[key]) for key, own in by_number.items() if key in row}
