"""What is worth a notice in rows to be taught: repeats, conflicts and look-alike labels."""

import collections
import decimal
import re
import shlex
import unicodedata
from collections.abc import Collection, Iterable, Iterator

from cl_jax.learner.storage.classes import ClassTable
from cl_jax.learner.storage.table import Table
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.errors import quote, warn
from cl_jax.runtime.records.record import Record

_MOST_SHOWN = 5
_MEANING_NONE = {"norelation", "other", "na", "n/a", "oos", "none", "outofscope"}
_JOINING_SIGNS = re.compile(r"[#,;|+&/\n]+")
_SHORTEST_TYPO = 4


def about_rows(records: Iterable[Record], table: Table, none_labels: Collection[str]) -> None:
    """Notices rows that add nothing, and rows whose label is not the one that they have."""
    labels_of: dict[bytes, set[str]] = {}
    repeats, conflicts, also_none = [], [], []
    for record in records:
        digest, where = record.digest(), f"{record.origin}: {quote(record.text)}"
        known = labels_of.setdefault(digest, set(table[digest].labels if digest in table else ()))
        given = set(record.labels or [record.label]) - {"", *none_labels}
        if given and given <= known:
            repeats.append(record.origin)
        elif known and record.label in none_labels:
            also_none.append(
                f"{where} is {record.label!r} here, but is taught as {min(known)!r}, and stays so. "
                "`learn --replace` moves a taught row."
            )
        elif known and record.labels is None and not record.annotated:
            conflicts.append(
                f"{where} has two labels, {min(known)!r} and {record.label!r}. Both count; "
                "`learn --replace` moves a taught row."
            )
        known |= given
    if repeats := list(dict.fromkeys(repeats)):
        count = "1 row was" if len(repeats) == 1 else f"{len(repeats)} rows were"
        warn(f"{count} already taught or repeated. A duplicate counts once; see {repeats[0]}.")
    _warn_of_each(conflicts, "texts have two labels")
    _warn_of_each(also_none, "rows are of a class and of none")


def about_rows_that_stay(records: Iterable[Record], table: Table) -> None:
    """Takes the rows of a file that has been forgotten, and the table without its facts."""
    staying = {record.origin: record for record in records if record.digest() in table}
    messages = [
        f"{origin}: {quote(record.text)} stays, since it was also taught from elsewhere."
        for origin, record in staying.items()
    ]
    _warn_of_each(messages, "rows stay")
    if staying:
        warn("To erase the rows that stay, run the same command again.")


def about_new_classes(classes: ClassTable, new: Collection[str]) -> None:
    look_alikes(classes.names(), new)
    _warn_of_each(list(_typos(classes, new)), "labels may be mistyped")
    _warn_of_each(list(_joined(classes.names(), new)), "labels join others")


def look_alikes(known: Collection[str], new: Iterable[str], what: str = "labels") -> None:
    by_meaning = {_meaning(label): label for label in sorted(known)}
    messages = []
    for label in (label for label in new if label not in known):
        meaning = _meaning(label)
        other = by_meaning.setdefault(meaning, label)
        if other != label:
            is_text = isinstance(meaning, str)
            how = "differ only in case or spacing" if is_text else "are the same number"
            messages.append(
                f"The {what} {other!r} and {label!r} {how}. They count as two. "
                "Mend the file, or `relabel` a taught one."
            )
    _warn_of_each(messages, f"{what} look alike")


def _typos(classes: ClassTable, new: Collection[str]) -> Iterator[str]:
    """Finds the new labels that are a former name, or one edit from any name."""
    present_name = {name: name for name in classes.names()} | dict(classes.renamed)
    index = _EditIndex(present_name)
    for label in new:
        other = label if label in classes.renamed else index.one_edit_from(label)
        if other is None:
            index.add(label)
            present_name[label] = label
            continue
        target = present_name[other]
        relation = "is" if other == label else f"is one edit from {other!r},"
        if other != target:
            relation += f" a former name of {target!r},"
        yield (
            f"The new class {label!r} {relation} and counts as a class of its own. If it is a "
            f"slip, merge it: cl-jax relabel MODEL {shlex.quote(label)} {shlex.quote(target)}"
        )


class _EditIndex:
    """Finds a name that one letter inserted, dropped, changed or swapped turns into another.

    Two such names share a spelling with at most one letter dropped, so no pair is compared.
    Names that differ in a digit, such as `tier_1` and `tier_2`, are a series and not a slip.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._by_shortened: dict[str, list[str]] = collections.defaultdict(list)
        for name in names:
            self.add(name)

    def add(self, name: str) -> None:
        for shortened in _shortened(name):
            self._by_shortened[shortened].append(name)

    def one_edit_from(self, name: str) -> str | None:
        sharing = (other for key in _shortened(name) for other in self._by_shortened.get(key, ()))
        return next((other for other in sharing if _is_one_slip(name, other)), None)


def _shortened(name: str) -> list[str]:
    if len(name) < _SHORTEST_TYPO:
        return []
    name = name.casefold()
    return [name, *(name[:n] + name[n + 1 :] for n, c in enumerate(name) if not c.isdigit())]


def _is_one_slip(first: str, second: str) -> bool:
    if _meaning(first) == _meaning(second):  # `look_alikes` reports these.
        return False
    first, second = first.casefold(), second.casefold()
    while first and first[:1] == second[:1]:
        first, second = first[1:], second[1:]
    while first and first[-1:] == second[-1:]:
        first, second = first[:-1], second[:-1]
    return max(len(first), len(second)) == 1 or (len(first) == 2 and first == second[::-1])


def _joined(known: Collection[str], new: Collection[str]) -> Iterator[str]:
    """Finds labels that are several others, joined as a multi-label export would have them."""
    meanings = {_meaning(label) for label in (*known, *new)}
    for label in new:
        parts = [part.strip(" '\"") for part in _JOINING_SIGNS.split(label.strip("[](){}"))]
        if len(parts) > 1 and all(_meaning(part) in meanings for part in parts):
            yield (
                f"The label {label!r} joins the labels {' and '.join(map(repr, parts))}. It counts "
                "as a class of its own. For several labels a row, start a model with "
                "--several-labels."
            )


def about_none_labels(labels: set[str], before: Version, none_labels: Collection[str]) -> None:
    """Takes a file's `labels`, and all those that now stand for none."""
    for label in sorted(labels - {*none_labels, *before.classes.names()}):
        if _meaning(label) in _MEANING_NONE:
            warn(
                f"{label!r} is taught as a class. If it means none of the classes, "
                f"give --none {shlex.quote(label)}."
            )
    in_use = {*before.settings.none_labels, *labels, *before.classes.names()}
    for label in sorted({*none_labels} - in_use):
        warn(f"No row has the label {label!r}. The model remembers that it stands for none.")


def _meaning(label: str) -> str | decimal.Decimal:
    label = unicodedata.normalize("NFKC", label)
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", label):
        return decimal.Decimal(label)
    # A hyphen counts as spacing only between words: `A-` is not `A`, nor `1-2` the same as `12`.
    return re.sub(r"[\s_]+|(?<=[^\W\d])-+(?=\w)|(?<=\w)-+(?=[^\W\d])", "", label).casefold()


def _warn_of_each(messages: list[str], what: str) -> None:
    for message in messages[:_MOST_SHOWN]:
        warn(message)
    if len(messages) > _MOST_SHOWN:
        warn(f"{len(messages) - _MOST_SHOWN} more {what}.")
