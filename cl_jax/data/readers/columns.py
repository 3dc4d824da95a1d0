"""Which column, or JSON key, holds what."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from cl_jax._util.errors import UserError, quote

FORMATS = (
    "csv",
    "headerless",
    "lines",
    "json",
    "by-class",
    "documents",
    "fasttext",
    "rasa",
    "semeval",
)


def _named(*entities: str) -> str:
    return " ".join(entity + part for entity in entities for part in ("text", "name", "mention"))


# For each role, tiers of names. An earlier tier wins; two names of one tier are ambiguous.
_NAMES = {
    "text": (
        "text",
        "sentence",
        "utterance message body content query question review",
        "tokens token",
        "texts sentences",
    ),
    "label": ("label relation category", "class intent topic labels", "tag target"),
    "head": (
        "head h e1 entity1 headentity",
        _named("head", "h", "e1", "entity1"),
        "subj subject " + _named("subj", "subject"),
    ),
    "tail": (
        "tail t e2 entity2 tailentity",
        _named("tail", "t", "e2", "entity2"),
        "obj object " + _named("obj", "object"),
    ),
    "id": ("id",),
    "tokens": ("tokens token",),
}
_PREFIXES = {"head": ("head", "h", "e1", "subj"), "tail": ("tail", "t", "e2", "obj")}
_NAMES |= {
    f"{entity}_{part}": (" ".join(prefix + part.replace("_", "") for prefix in prefixes),)
    for entity, prefixes in _PREFIXES.items()
    for part in ("start", "end", "token_start", "token_end", "type")
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What to tell a reader when the usual names and encodings do not fit.

    Attributes:
      sheet: the sheet of a workbook. The default is the first that has a header.
      encoding: a Python codec name. By default it is detected.
      format: one of `FORMATS`. By default the content decides.
      split: the part to read, where a file has several, such as `train`.
      more_text: columns whose texts follow `text_column`'s, each on a line of its own.
    """

    text_column: str | None = None
    label_column: str | None = None
    head_column: str | None = None
    tail_column: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    format: str | None = None
    split: str | None = None
    more_text: tuple[str, ...] = ()

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "ReadOptions":
        """From a user's options, in which `text_column` may be a list."""
        if given.get("format") not in (None, *FORMATS):
            raise UserError(f"The format must be one of {', '.join(FORMATS)}.")
        texts = given.get("text_column")
        first, *more = texts if texts and isinstance(texts, list | tuple) else [texts]
        given = {key: str(own) if isinstance(own, int) else own for key, own in given.items()}
        first = str(first) if isinstance(first, int) else first
        return cls(**{**given, "text_column": first, "more_text": tuple(more)})


@functools.lru_cache(maxsize=256)
def fold(name: object) -> str:
    """A name without its case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-\ufeff]+", "", str(name)).casefold()


def candidates(names: Sequence[str], options: ReadOptions) -> Mapping[str, list[str]]:
    """For each role that some column could fill, the columns with the best claim to it."""
    return _candidates(tuple(names), options)


def _given(options: ReadOptions) -> dict[str, str | None]:
    more = {f"text {number}": name for number, name in enumerate(options.more_text, 2)}
    return {role: getattr(options, f"{role}_column", None) for role in _NAMES} | more


@functools.lru_cache(maxsize=256)
def _candidates(names: tuple[str, ...], options: ReadOptions) -> Mapping[str, list[str]]:
    given = _given(options)
    taken = {fold(name) for name in given.values() if name}
    folded = [(name, fold(name)) for name in names]
    found = {}
    for role, wanted in given.items():
        if wanted:
            matches = [
                [n for n in names if n == wanted],
                [n for n, f in folded if f == fold(wanted)],
            ]
        else:
            matches = [[n for n, f in folded if f in set(t.split()) - taken] for t in _NAMES[role]]
        if best := next(filter(None, matches), None):
            found[role] = best
    return found


@functools.lru_cache(maxsize=64)
def roles(names: tuple[str, ...], options: ReadOptions, labelled: bool) -> dict[str, str]:
    """The column for each role.

    Raises:
      ValueError: a column that is needed is missing, or two could be meant.
    """
    found, given = dict(candidates(names, options)), _given(options)
    if not labelled:
        found.pop("label", None)
    needed = ["text", *["label"] * labelled]
    needed += [role for role, name in given.items() if name and role != "label"]
    for role in needed:
        if role not in found:
            wanted = given[role]
            listing = ", ".join(quote(name, 30) for name in names[:12] if name) or "nothing"
            raise ValueError(
                f"no column is named {wanted!r}; found {listing}"
                + ". To join columns, give --text-column for each"
                * (role == "text" and "," in wanted)
                if wanted
                else f"no {role} column among {listing}. Name it with --{role}-column"
            )
    for role in ("text", "label", "head", "tail"):
        if len(rivals := found.get(role, [])) > 1:
            cure = "Rename one" if rivals[0] == rivals[1] else f"Choose with --{role}-column"
            raise ValueError(f"both {rivals[0]!r} and {rivals[1]!r} could be the {role}. {cure}")
    return {role: columns[0] for role, columns in found.items()}
