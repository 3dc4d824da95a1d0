"""Setting up extraction: what finds the entities, and the table of triples."""

import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cl_jax.data.readers import Source, lines, sources
from cl_jax.learner import graph, graph_files, writing
from cl_jax.runtime.answers import Entity, Extraction
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.extraction import EntityFinder, Finding
from cl_jax.runtime.names import Name, NameFinder, of_lines
from cl_jax.runtime.records import columns
from cl_jax.runtime.records.cells import Row, is_empty
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.documents import Mention

DEFAULT_TAGGER = "dslim/bert-base-NER"
Names = str | os.PathLike[str] | Mapping[str, str | None] | Iterable[str]
_COLUMNS = (
    "document",
    *("head", "head_type", "head_start", "head_end"),
    "relation",
    *("tail", "tail_type", "tail_start", "tail_end"),
    "score",
    "sentence",
)


class Finders:
    """Loads each tagger once, when it first has a sentence to read."""

    def __init__(self) -> None:
        self._taggers: dict[str, EntityFinder] = {}
        self._lock = threading.Lock()

    def usual(self) -> Finding:
        return self.choose(None, None, None, ignore_case=False, only_names=False)

    def choose(
        self,
        tagger: str | os.PathLike[str] | None,
        names: Names | None,
        types: Mapping[str, str] | None,
        *,
        ignore_case: bool,
        only_names: bool,
    ) -> Finding:
        types = dict(types or {})
        if names is not None and tagger is not None:
            raise UserError("Give a tagger or a list of names, but not both.")
        if names is not None:
            finder = NameFinder(_listed(names), ignore_case=ignore_case)
            return Finding(finder, "never" if only_names else "beside", types)
        if ignore_case or only_names:
            raise UserError("--ignore-case and --only-names are for a list of --names.")

        def find(sentences: Sequence[str]) -> list[list[Mention]]:
            return self._tagger(os.fspath(tagger or DEFAULT_TAGGER))(sentences)

        return Finding(find, "never" if tagger else "alone", types)

    def _tagger(self, name: str) -> EntityFinder:
        from cl_jax.models.tagger import Tagger  # Late: it needs JAX.

        with self._lock:
            if name not in self._taggers:
                self._taggers[name] = Tagger(name)
            return self._taggers[name]


def _listed(names: Names) -> Iterable[Sequence[Any]]:
    """A `.txt` file has a name on each line, then perhaps a type and an id. Others are tables."""
    if isinstance(names, Mapping):
        return names.items()
    if not isinstance(names, str | os.PathLike):
        return ((name, None) for name in names)
    path = Path(os.path.expanduser(names))
    if not path.is_file():
        raise UserError(f"There is no file of names at {path}.")
    if path.suffix.lower() != ".txt":
        return _in_table(path)
    return of_lines(lines.whole(path, None))


def _in_table(path: Path) -> Iterator[Name]:
    for origin, row in sources.rows(path, ReadOptions(text_column="name")):
        cells: Iterable[tuple[str, Any]]
        if isinstance(row, Row):
            cells = zip(row.names, row.cells, strict=True)
        else:
            cells = row.items() if isinstance(row, Mapping) else [("name", row)]
        fields = {columns.fold(name): cell for name, cell in cells}
        if not isinstance(fields.get("name"), str):
            raise UserError(
                f"{origin}: a list of names needs `name`, and may have `type` and `id`."
            )
        kind, known_as = (_text(fields.get(key)) for key in ("type", "id"))
        aliases = fields.get("aliases") or []
        aliases = aliases if isinstance(aliases, list) else re.split(r"[|;\n]", str(aliases))
        for text in (fields["name"], *map(str, aliases)):
            yield Name(text, kind, known_as or (fields["name"] if any(aliases) else None))


def _text(cell: Any) -> str | None:
    return None if is_empty(cell) else str(cell).strip()


def written(
    results: Iterable[Extraction], output: writing.Target | None, data: Source
) -> Iterator[Extraction]:
    """Passes the results on. After the last, `output` has their graph, or a row a triple."""
    if output is None:
        yield from results
        return
    if write_graph := graph_files.writer_for(output):
        path = writing.checked_path(output, data)
        seen = []
        for result in results:
            seen.append(result)
            yield result
        write_graph(graph.build(seen), path)
        return
    layout = writing.Layout(leading=_COLUMNS)
    with writing.table(output, _COLUMNS, data, layout) as add:
        for number, result in enumerate(results, 1):
            for triple in result["triples"]:
                fact = [*_cells(triple["head"]), triple["relation"], *_cells(triple["tail"])]
                ours = [result.get("id", number), *fact, triple["score"], triple["sentence"]]
                add(result.get("columns", {}).items(), ours)
            yield result


def _cells(entity: Entity) -> list[Any]:
    return [entity["text"], entity["type"], entity["start"], entity["end"]]
