"""Which column, or JSON key, plays which role: the text, the label, the entities or the id."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import UserError, quote

FORMATS = (
    "csv",
    "headerless",
    "lines",
    "json",
    "by-class",
    "documents",
    "conll",
    "fasttext",
    "rasa",
    "semeval",
)

# Those of `ReadOptions` that a user may give, as flags or as keywords, and what each says.
USER_OPTIONS = {
    "text_column": "the column of the texts; repeat it to join several",
    "label_column": "the column of the labels; repeat it for a path such as Billing > Refund",
    "head_column": "the column of the first entities",
    "tail_column": "the column of the second entities",
    "format": f"if the content does not tell: {', '.join(FORMATS)}",
    "split": "the part of a JSON file, such as train",
    "sheet": "the sheet of a workbook",
    "encoding": "a text encoding, if the detected one is wrong",
}


def _name_columns(*entities: str) -> str:
    return " ".join(entity + part for entity in entities for part in ("text", "name", "mention"))


# For each role, tiers of names. An earlier tier wins; two names of one tier are ambiguous.
_NAMES: dict[str, tuple[str, ...]] = {
    "text": (
        "text",
        "sentence",
        "utterance message body content query question review",
        "tokens token",
        "texts sentences",
        "messages turns conversation conversations dialogue",
    ),
    "label": ("label relation category", "class intent topic labels", "tag target"),
    "head": (
        "head h e1 entity1 headentity",
        _name_columns("head", "h", "e1", "entity1"),
        "subj subject " + _name_columns("subj", "subject"),
    ),
    "tail": (
        "tail t e2 entity2 tailentity",
        _name_columns("tail", "t", "e2", "entity2"),
        "obj object " + _name_columns("obj", "object"),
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
_PLURAL_LABELS = {"tags", "categories", "classes", "intents", "topics"}
_DOTTED = re.compile(r"\w+(\.\w+)+")
_NAMES_SHOWN = 12


class MissingColumn(ValueError):
    """No column plays a role that is needed."""

    def __init__(self, role: str, message: str) -> None:
        super().__init__(message)
        self.role = role


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What to tell a reader when the usual names and encodings do not fit.

    Attributes:
      sheet: the sheet of a workbook. The default is the first that has a header.
      encoding: a Python codec name. By default it is detected.
      format: one of `FORMATS`. By default the content decides.
      split: the part to read, where a file has several, such as `train`.
      more_text: columns whose texts follow `text_column`'s, each on a line of its own.
      taught_columns, taught_labels: the columns that a model's texts and labels came from. Unless
        the user names others, a row that has them is read in the same way.
      more_labels: columns whose labels lie under `label_column`'s, as parts of one path.
      keep_going: whether a bad row becomes a record with a `fault`, rather than an error.
      several_labels: whether a row has any number of labels.
      whole_labels: labels that are not to be split, though they hold a separator.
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
    more_labels: tuple[str, ...] = ()
    taught_columns: tuple[str, ...] = ()
    taught_labels: tuple[str, ...] = ()
    keep_going: bool = False
    several_labels: bool = False
    whole_labels: frozenset[str] = frozenset()

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "ReadOptions":
        """Takes a user's options, in which a name may be a number, and two may be lists."""
        for name in sorted(given.keys() - USER_OPTIONS.keys()):
            raise TypeError(f"Unknown option {name!r}. To read a file: {', '.join(USER_OPTIONS)}.")
        if given.get("format") not in (None, *FORMATS):
            raise UserError(f"The format must be one of {', '.join(FORMATS)}.")
        options = {key: _name(value) for key, value in given.items()}
        for first, more in (("text_column", "more_text"), ("label_column", "more_labels")):
            if isinstance(names := options.get(first), list | tuple):
                options[first] = _name(names[0]) if names else None
                options[more] = tuple(map(_name, names[1:]))
        return cls(**options)

    @property
    def text_key(self) -> str:
        """The key under which a reader puts a text that came with no column name."""
        return self.text_column or "text"

    @property
    def label_key(self) -> str:
        """The key under which a reader puts a label that came with no column name."""
        return self.label_column or "label"


def _name(value: Any) -> Any:
    return str(value) if type(value) is int else value


@functools.lru_cache(maxsize=256)
def fold(name: object) -> str:
    """Drops a name's case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-\ufeff]+", "", str(name)).casefold()


def candidates(names: Sequence[str], options: ReadOptions) -> Mapping[str, list[str]]:
    """Gives, for each role that some column could play, the columns with the best claim to it."""
    return _candidates(tuple(names), options)


@functools.lru_cache(maxsize=64)
def roles(names: tuple[str, ...], options: ReadOptions, labelled: bool) -> dict[str, str]:
    """Gives the column for each role.

    Raises:
      ValueError: a column that is needed is missing, or two could be meant.
    """
    found = dict(candidates(names, options))
    chosen = _chosen_by_user(options)
    needed = ["text", "label"] if labelled else ["text"]
    needed += [role for role, name in chosen.items() if name and not role.startswith("label")]
    needed += [role for role in chosen if labelled and role.startswith("label ")]
    if not labelled:
        found.pop("label", None)
    elif options.several_labels and "label" not in found and not options.label_column:
        needed.remove("label")  # The table may have a column for each label.
    for role in needed:
        if role not in found:
            raise MissingColumn(role, _missing(role, chosen[role], names))
    for role in ("text", "label", "head", "tail"):
        rivals = found.get(role, [])
        if len(rivals) > 1:
            cure = "Rename one" if rivals[0] == rivals[1] else f"Choose with --{role}-column"
            raise ValueError(f"both {rivals[0]!r} and {rivals[1]!r} could be the {role}. {cure}")
    return {role: columns[0] for role, columns in found.items()}


def _missing(role: str, wanted: str | None, names: Sequence[str]) -> str:
    listing = ", ".join(quote(name, 30) for name in names[:_NAMES_SHOWN] if name) or "nothing"
    if not wanted:
        return f"no {role} column among {listing}. Name it with --{role}-column"
    message = f"no column is named {wanted!r}; found {listing}"
    if role == "text" and "," in wanted:
        message += ". To join columns, give --text-column for each"
    return message


def _chosen_by_user(options: ReadOptions) -> dict[str, str | None]:
    chosen = {role: getattr(options, f"{role}_column", None) for role in _NAMES}
    chosen |= {f"text {number}": name for number, name in enumerate(options.more_text, 2)}
    return chosen | {f"label {number}": name for number, name in enumerate(options.more_labels, 2)}


@functools.lru_cache(maxsize=256)
def _candidates(names: tuple[str, ...], options: ReadOptions) -> Mapping[str, list[str]]:
    chosen = _chosen_by_user(_with_taught_columns(names, options))
    taken = {fold(name) for name in chosen.values() if name}
    folded = [(name, fold(name)) for name in names]
    # Failing any other column, `fields.text` is a text and `responses.label` a label.
    nested = [
        (name, fold(name.rpartition(".")[2]))
        for name in names
        if isinstance(name, str) and _DOTTED.fullmatch(name) and fold(name) not in taken
    ]
    found = {}
    for role, wanted in chosen.items():
        if wanted:
            tiers = [[name for name in names if name == wanted], _among(folded, {fold(wanted)})]
        else:
            usual = [set(tier.split()) - taken for tier in _NAMES[role]]
            tiers = [_among(folded, tier) for tier in usual]
            if role == "label" and options.several_labels:
                tiers.append(_among(folded, _PLURAL_LABELS - taken))
            if role in ("text", "label"):
                tiers += [_among(nested, tier) for tier in usual]
        if best := next(filter(None, tiers), None):
            found[role] = best
    return found


def _with_taught_columns(names: Sequence[str], options: ReadOptions) -> ReadOptions:
    folded = set(map(fold, names))
    texts = [name for name in options.taught_columns if fold(name) in folded]
    # `suggest` and `rows` write the joined columns as one, under the usual name.
    is_joined = len(options.taught_columns) > 1 and "text" in folded - set(map(fold, texts))
    if texts and not (options.text_column or is_joined):
        options = dataclasses.replace(options, text_column=texts[0], more_text=tuple(texts[1:]))
    labels = options.taught_labels
    if labels and not options.label_column and folded.issuperset(map(fold, labels)):
        options = dataclasses.replace(options, label_column=labels[0], more_labels=labels[1:])
    return options


def _among(folded: Sequence[tuple[str, str]], wanted: set[str]) -> list[str]:
    return [name for name, key in folded if key in wanted]


def with_nested_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Adds each value inside the row's objects under its dotted name, such as `fields.summary`.

    A list of objects gives, for each of their keys, its one value or the list of its values.
    """
    found = dict(fields)
    for name, value in fields.items():
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            value = _gathered(value)
        if isinstance(value, dict):
            for inner_name, inner in with_nested_fields(value).items():
                found.setdefault(f"{name}.{inner_name}", inner)
    return found


def _gathered(objects: Sequence[dict[str, Any]]) -> dict[str, Any]:
    by_key: dict[str, list[Any]] = {}
    for item in objects:
        for key, value in item.items():
            by_key.setdefault(key, []).append(value)
    return {key: values[0] if len(values) == 1 else values for key, values in by_key.items()}
