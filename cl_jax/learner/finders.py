"""What finds the entities of raw sentences: a tagger, or the user's list of names."""

import os
import re
import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cl_jax._util.errors import UserError
from cl_jax.data.readers import ReadOptions, columns, lines, sources
from cl_jax.data.readers.annotated import Mention
from cl_jax.data.readers.rows import Row
from cl_jax.models.tagger import Tagger

DEFAULT_TAGGER = "dslim/bert-base-NER"
Names = str | os.PathLike[str] | Mapping[str, str | None] | Iterable[str]
Finder = Callable[[Sequence[str]], list[list[Mention]]]
# A word of a script that has spaces, or else one character.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af"
_PART = re.compile(rf"(?:[^\W_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+|\S")


class Finders:
    """Loads each tagger once."""

    def __init__(self) -> None:
        self._taggers: dict[str, Tagger] = {}
        self._lock = threading.Lock()

    def choose(self, tagger: str | os.PathLike[str] | None, names: Names | None) -> Finder:
        if names is not None and tagger is not None:
            raise UserError("Give a tagger or a list of names, but not both.")
        if names is not None:
            return _Gazetteer(_listed(names))
        name = os.fspath(tagger or DEFAULT_TAGGER)
        return lambda sentences: self._tagger(name)(sentences) if sentences else []

    def _tagger(self, name: str) -> Tagger:
        with self._lock:
            if name not in self._taggers:
                self._taggers[name] = Tagger(name)
            return self._taggers[name]


class _Gazetteer:
    """Finds the longest name at each place, as whole words and in its own case."""

    def __init__(self, names: Iterable[tuple[str, str | None]]) -> None:
        self._types = {tuple(map(_normal, _PART.findall(name))): kind for name, kind in names}
        self._types.pop((), None)
        if not self._types:
            raise UserError("The list of names is empty.")
        self._sizes = sorted({len(name) for name in self._types}, reverse=True)

    def __call__(self, sentences: Sequence[str]) -> list[list[Mention]]:
        return [list(self._mentions(text)) for text in sentences]

    def _mentions(self, text: str) -> Iterator[Mention]:
        parts, at = list(_PART.finditer(text)), 0
        words = tuple(_normal(part[0]) for part in parts)
        while at < len(words):
            sizes = (n for n in self._sizes if at + n <= len(words))
            size = next((n for n in sizes if words[at : at + n] in self._types), 0)
            if size:
                kind = self._types[words[at : at + size]]
                yield Mention(parts[at].start(), parts[at + size - 1].end(), kind)
            at += size or 1


def _normal(word: str) -> str:
    return unicodedata.normalize("NFC", word)


def _listed(names: Names) -> Iterator[tuple[str, str | None]]:
    """A `.txt` file has a name on each line, then perhaps a tab and a type. Others are tables."""
    if not isinstance(names, str | os.PathLike):
        yield from names.items() if isinstance(names, Mapping) else ((n, None) for n in names)
    elif not (path := Path(os.path.expanduser(names))).is_file():
        raise UserError(f"There is no file of names at {path}.")
    elif path.suffix.lower() == ".txt":
        for line in lines.whole(path, None).splitlines():
            name, _, kind = line.partition("\t")
            yield name, kind.strip() or None
    else:
        for origin, row in sources.rows(path, ReadOptions(text_column="name")):
            cells = zip(row.names, row.cells, strict=True) if isinstance(row, Row) else None
            found = row.items() if isinstance(row, Mapping) else [("name", row)]
            own = {columns.fold(key): value for key, value in cells or found}
            if not isinstance(own.get("name"), str):
                raise UserError(f"{origin}: a list of names needs `name`, and may have `type`.")
            yield own["name"], str(own.get("type") or "").strip() or None
