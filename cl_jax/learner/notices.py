"""What is worth a notice in a file to be taught: repeats, conflicts and look-alike labels."""

import collections
import decimal
import re
import shlex
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence

from cl_jax._util.errors import quote, warn
from cl_jax.data.readers import Record
from cl_jax.learner.snapshot import Header

_SHOWN = 5
# So large a share of rows must be hard to read before it matters.
HARD_SHARE = 0.2
_NONE_LIKE = {"norelation", "other", "na", "n/a", "oos", "none", "outofscope"}
_JOINS = re.compile(r"[#,;|+&/\n]+")


def new_rows(records: Iterable[Record], taught: Mapping[bytes, set[str]]) -> list[Record]:
    """The rows that are not repeats, in an order that does not depend on the file's."""
    fresh: dict[bytes, dict[str, Record]] = collections.defaultdict(dict)
    repeats, conflicts = [], []
    for record in records:
        digest = record.digest()
        labels = taught.get(digest, set()) | fresh[digest].keys()
        if record.label in labels:
            repeats.append(record.origin)
            continue
        if labels:
            conflicts.append(
                f"{record.origin}: {quote(record.text)} has two labels, {min(labels)!r} and "
                f"{record.label!r}. Both count; `relabel` moves a taught row."
            )
        fresh[digest][record.label] = record
    if repeats:
        count = "1 row was" if len(repeats) == 1 else f"{len(repeats)} rows were"
        warn(f"{count} already taught or repeated. A duplicate counts once; see {repeats[0]}.")
    _warn_of_each(conflicts, "texts have two labels")
    return [fresh[digest][label] for digest in sorted(fresh) for label in sorted(fresh[digest])]


def look_alikes(known: Collection[str], new: Iterable[str]) -> None:
    spellings, messages = {_meaning(label): label for label in sorted(known)}, []
    for label in (label for label in new if label not in known):
        if (other := spellings.setdefault(meaning := _meaning(label), label)) != label:
            how = (
                "differ only in case or spacing"
                if isinstance(meaning, str)
                else "are the same number"
            )
            messages.append(
                f"The labels {other!r} and {label!r} {how}. They count as two classes. "
                "Mend the file, or `relabel` a taught one."
            )
    _warn_of_each(messages, "labels look alike")


def joined(known: Collection[str], new: Collection[str]) -> None:
    """Warns of a label that is several others, joined as a multi-label export would have them."""
    meanings, messages = {_meaning(label) for label in (*known, *new)}, []
    for label in new:
        parts = [part.strip(" '\"") for part in _JOINS.split(label.strip("[]()"))]
        if len(parts) > 1 and all(_meaning(part) in meanings for part in parts):
            messages.append(
                f"The label {label!r} joins the labels {' and '.join(map(repr, parts))}. It counts "
                "as a class of its own, since a row can have only one label."
            )
    _warn_of_each(messages, "labels join others")


def about_none(labels: Collection[str], before: Header, marks: Collection[str]) -> None:
    """For a file's `labels`, given all the `marks` that now stand for none."""
    for label in sorted({*labels} - {*marks} - before.ids().keys()):
        if _meaning(label) in _NONE_LIKE:
            warn(
                f"{label!r} is taught as a class. If it means none of the classes, "
                f"give --none {shlex.quote(label)}."
            )
    for mark in sorted({*marks} - {*before.none_labels, *labels, *before.ids()}):
        warn(f"No row has the label {mark!r}. The model remembers that it stands for none.")


def taught_as_none(records: Iterable[Record], taught: Mapping[bytes, set[str]]) -> None:
    messages = [
        f"{r.origin}: {quote(r.text)} is {r.label!r} here, but is taught as {min(labels)!r}, and "
        "stays so. `relabel` moves a taught row."
        for r in records
        if r.label and (labels := taught.get(r.digest(), set()) - {r.label})
    ]
    _warn_of_each(messages, "rows are of a class and of none")


def hard_to_read(origins: Sequence[str], rows: int) -> bool:
    """Warns if the encoder could not read many of the rows well, and says whether it did."""
    if many := bool(origins) and len(origins) >= HARD_SHARE * rows:
        warn(
            f"In {len(origins):,} of {rows:,} rows, much of the text is unknown to the encoder or "
            f"is cut into single letters; see {origins[0]}. For other languages, teach with "
            "--encoder multilingual, or move a model to it with `cl-jax migrate`."
        )
    return many


def _meaning(label: str) -> str | decimal.Decimal:
    label = unicodedata.normalize("NFKC", label)
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", label):
        return decimal.Decimal(label)
    # A hyphen counts as spacing only between words: `A-` is not `A`, nor `1-2` the same as `12`.
    return re.sub(r"[\s_]+|(?<=[^\W\d])-+(?=\w)|(?<=\w)-+(?=[^\W\d])", "", label).casefold()


def _warn_of_each(messages: list[str], what: str) -> None:
    for message in messages[:_SHOWN]:
        warn(message)
    if len(messages) > _SHOWN:
        warn(f"{len(messages) - _SHOWN} more {what}.")
