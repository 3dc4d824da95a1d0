"""Which column, or JSON key, holds what."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from cl_jax._util.errors import quote

# For each role, tiers of names. An earlier tier wins; two names of one tier are ambiguous.
_NAMES = {
    "text": (
        "text",
        "sentence",
        "utterance message body content query question review",
        "tokens token",
    ),
    "label": ("label relation category", "class intent topic labels", "tag target"),
    "head": ("head h e1 entity1 headentity", "subj subject"),
    "tail": ("tail t e2 entity2 tailentity", "obj object"),
    "id": ("id",),
    "tokens": ("tokens token",),
}
_PREFIXES = {"head": ("head", "h", "e1", "subj"), "tail": ("tail", "t", "e2", "obj")}
_NAMES |= {
    f"{entity}_{part}": (" ".join(prefix + part.replace("_", "") for prefix in prefixes),)
    for entity, prefixes in _PREFIXES.items()
    for part in ("start", "end", "token_start", "token_end")
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What to tell a reader when the usual names and encodings do not fit.

    Attributes:
      sheet: the sheet of a workbook. The default is the first that has a header.
      encoding: a Python codec name. The default tells UTF-8, UTF-16 and Windows-1252 apart.
    """

    text_column: str | None = None
    label_column: str | None = None
    head_column: str | None = None
    tail_column: str | None = None
    sheet: str | None = None
    encoding: str | None = None


def fold(name: object) -> str:
    """A name without its case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-\ufeff]+", "", str(name)).casefold()


def candidates(names: Sequence[str], options: ReadOptions) -> dict[str, list[str]]:
    """For each role that some column could fill, the columns with the best claim to it."""
    given = {role: getattr(options, f"{role}_column", None) for role in _NAMES}
    taken = {fold(name) for name in given.values() if name}
    folded = [(name, fold(name)) for name in names]
    found = {}
    for role, tiers in _NAMES.items():
        if wanted := given[role]:
            matches = [
                [n for n in names if n == wanted],
                [n for n, f in folded if f == fold(wanted)],
            ]
        else:
            matches = [[n for n, f in folded if f in set(t.split()) - taken] for t in tiers]
        if best := next(filter(None, matches), None):
            found[role] = best
    return found


@functools.lru_cache(maxsize=64)
def roles(names: tuple[str, ...], options: ReadOptions, labelled: bool) -> dict[str, str]:
    """The column for each role.

    Raises:
      ValueError: a column that is needed is missing, or two could be meant.
    """
    found = candidates(names, options)
    if not labelled:
        found.pop("label", None)
    needed = ["text", *["label"] * labelled]
    needed += [role for role in _PREFIXES if getattr(options, f"{role}_column")]
    for role in needed:
        if role not in found:
            wanted = getattr(options, f"{role}_column")
            listing = ", ".join(quote(name, 30) for name in names[:12] if name) or "nothing"
            raise ValueError(
                f"no column is named {wanted!r}; found {listing}"
                if wanted
                else f"no {role} column among {listing}. Name it with --{role}-column"
            )
    for role in ("text", "label", "head", "tail"):
        if len(rivals := found.get(role, [])) > 1:
            cure = "Rename one" if rivals[0] == rivals[1] else f"Choose with --{role}-column"
            raise ValueError(f"both {rivals[0]!r} and {rivals[1]!r} could be the {role}. {cure}")
    return {role: columns[0] for role, columns in found.items()}


def transposed(table: Mapping[Any, Any], options: ReadOptions) -> list[dict[Any, Any]] | None:
    """The rows of `{"text": [...], "label": [...]}`; None for a mapping of any other form."""
    text = candidates([str(key) for key in table], options).get("text", [""])[0]
    if not (options.text_column and text) and fold(text) not in ("text", "sentence"):
        return None
    if not all(isinstance(column, list | tuple) for column in table.values()):
        return None
    rows = itertools.zip_longest(*table.values())
    return [dict(zip(table, row, strict=True)) for row in rows]
