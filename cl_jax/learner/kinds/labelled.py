"""The facts of rows that each name one label: texts, entity pairs, and the pairs of documents."""

from collections.abc import Sequence

from cl_jax.learner.kinds.kind import Lesson, Statement
from cl_jax.learner.storage.facts import Fact
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.errors import UserError, quote, warn
from cl_jax.runtime.records.record import Record

_FEWEST_MISFITS = 60


def statements(lesson: Lesson, version: Version) -> list[Statement]:
    """A pair of a document lacks the other relations that its file has.

    A row whose label stands for none lacks all the classes that there are now.
    """
    used = {record.label for record in lesson.records} - {"", *version.settings.none_labels}
    classes = frozenset(used.union(version.classes.by_name))
    checked = _relations_checked(lesson, used, classes)
    firsts: dict[bytes, Record] = {}
    facts: dict[bytes, Fact] = {}
    for record in lesson.records:
        digest, has = record.digest(), frozenset({record.label} & used)
        first = firsts.setdefault(digest, record)
        if lesson.corrects and not record.annotated and first.label != record.label:
            raise UserError(
                f"{record.origin}: {first.origin} gives another label to {quote(record.text)}."
            )
        types = tuple((kind,) if kind else () for kind in record.types)
        if record.annotated:
            fact = Fact(has, checked, types=types)
        else:
            fact = Fact(has, frozenset() if has else classes, out_of_scope=not has, types=types)
        facts[digest] = facts[digest].then(fact) if digest in facts else fact

    def final(fact: Fact, record: Record) -> Fact:
        if not lesson.corrects:
            return fact
        return (
            fact._replace(withdraws=checked) if record.annotated else fact._replace(exclusive=True)
        )

    return [Statement(d, final(facts[d], record), record) for d, record in firsts.items()]


def _relations_checked(lesson: Lesson, used: set[str], classes: frozenset[str]) -> frozenset[str]:
    """Documents without any relation are negative examples of all that the model knows."""
    pairs = [record for record in lesson.records if record.annotated]
    checked = lesson.offered | used.intersection(record.label for record in pairs)
    if checked or not pairs:
        return checked
    if not classes:
        raise UserError(
            f"{pairs[0].origin}: no document of this file has a relation. Teach some that do "
            "first, and then these as negative examples."
        )
    if not lesson.corrects:
        warn(
            f"{pairs[0].origin}: no document of this file has a relation, so its pairs are taught "
            "as none of the model's relations."
        )
    return classes


def useful_negatives(version: Version, digests: Sequence[bytes]) -> list[bytes]:
    """Of the pairs whose types rule them out anyway, a few are enough."""
    types = (version.table[digest].types for digest in digests)
    fits = version.type_rules.fits(version.classes.names(), types).any(axis=1)
    is_kept = fits | ((~fits).cumsum() <= max(fits.sum() // 10, _FEWEST_MISFITS))
    return [digest for digest, kept in zip(digests, is_kept, strict=True) if kept]
