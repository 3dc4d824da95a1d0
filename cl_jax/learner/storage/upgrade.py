"""All that is known of old formats. A version is upgraded as it is read, and never rewritten.

Format 1 has a header, the taught digests, a sample of rows and the state. Format 2 adds kept texts,
rows of none and their gates. Format 3 adds several labels a row, e-mails and documents. Each only
added keys, so one step takes any of them to format 4. Format 5 names each file as a source, and has
exact terms in place of buckets of words.
"""

import collections
import contextlib
import dataclasses
import json
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cl_jax.core.retired import method_settings
from cl_jax.learner.storage import formats
from cl_jax.learner.storage.facts import Fact, compact
from cl_jax.learner.storage.table import FEATURE, KeptText, Row, Table, context_of
from cl_jax.learner.storage.version import DEFAULT_METHOD, Version
from cl_jax.models.heads.scatter import Summary
from cl_jax.models.heads.whitening import FEWEST_ROWS_FOR_GAIN
from cl_jax.runtime import markup
from cl_jax.runtime.documents.words import WordSpan
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.rules import OneLabelRule
from cl_jax.runtime.rules.rule import Arrays, Json, under
from cl_jax.runtime.rules.words import BUCKETS
from cl_jax.runtime.upgrade import allowances, quadratic_arrays, recognizer_parts, rule_arrays
from cl_jax.runtime.vectors import log_length

_HEADER_DEFAULTS: dict[str, Any] = {
    "keeps_rows": False,
    "gate": [],
    "none_labels": [],
    "none_share": None,
    "joins": {},
    "types": [],
    "revision": 1,
    "text_columns": [],
    "former_names": {},
    "descriptions": {},
    "closed": False,
    "email": False,
    "several_labels": False,
    "one_pass": False,
    "promise": None,
}
# Format 1 was taught on the mean of its tokens, whatever its encoder says.
_ENCODER_DEFAULTS: dict[str, Any] = {
    "pooling": ["mean"],
    "steps": [],
    "prefix": "",
    "pools_prefix": True,
    "cls_follows_prefix": False,
    "length": None,
    "lower_case": False,
}
# In a waiting annotation from a journal in format 1: what of it was taught, as a file's rows are.
TAUGHT_AS_A_FILE = "taught"
_PASSAGES = "passages"
_LONGEST_PASSAGE = 60  # In lines.


def upgraded(arrays: Arrays) -> Arrays:
    header = json.loads(arrays["header"].tobytes())
    if "format" not in header:
        return upgraded(_format_4(_HEADER_DEFAULTS | header, arrays))
    return _format_5(header, arrays) if header["format"] == 4 else arrays


def _as_taught(row: Row, record: Record) -> Record:
    """Gives what an old release read of a row whose feature it did not keep.

    That was the whole text or, of an e-mail, the passages that have the stored checksums.
    """
    if _PASSAGES not in row.arrays:
        return record
    plain = markup.plain_text(record.text)
    lines = [re.sub(r"^[ \t]*>[> \t]*", "", line).split() for line in plain.splitlines()]
    by_checksum = {zlib.crc32(text.encode()): text for text in _runs_of_lines(lines)}
    passages = [by_checksum.get(checksum) for checksum in row.arrays[_PASSAGES].tolist()]
    return dataclasses.replace(record, text=" ".join(filter(None, passages)) or record.text)


def taken_from_journal(database: sqlite3.Connection) -> list[tuple[int, int, dict[str, Any]]]:
    """Empties a journal in format 1, and gives each annotation's id, task and content."""
    earlier = {
        d.hex(): json.loads(labels) for d, labels in database.execute("select * from earlier")
    }
    found = []
    query = "select id, task, wanted, taught from annotations order by arrival"
    for number, task, wanted, taught in database.execute(query).fetchall():
        content = json.loads(wanted or taught or "{}") | ({} if wanted else {"annotations": []})
        if taught:
            text = str(json.loads(taught)["data"]["text"])
            of_text = Record(text, None, "", None, "").digest().hex()
            # A document's pairs cannot be told from here, and only some of those had a label.
            labels = (
                {of_text: earlier[of_text]}
                if of_text in earlier
                else {d: x for d, x in earlier.items() if x}
            )
            before = {"task": json.loads(taught), "earlier": labels, "stands": wanted == taught}
            content[TAUGHT_AS_A_FILE] = before
        found.append((number, task, content))
    for table in ("annotations", "earlier"):
        database.execute(f"drop table {table}")
    return [item for item in found if item[2].get("data")]


def adopted(version: Version, statements: Sequence[Any], taught: Json, source: str) -> Table:
    """Gives back to an annotation the facts that format 1 taught as a file's.

    Its rows return to the labels that they had before it.
    """
    rows = {}
    for digest, fact, *_ in statements:
        row = version.table.get(digest)
        if row is None or not fact.has <= row.verdict.has:  # It was forgotten or mended since.
            continue
        names = (version.classes.renamed.get(n, n) for n in taught["earlier"].get(digest.hex(), ()))
        labels = frozenset(names)
        is_none = not labels.isdisjoint(version.settings.none_labels)
        classes = frozenset(version.classes.by_name)
        before = Fact(labels & classes, classes if is_none else frozenset(), is_none)
        others = (other for other in row.facts if other.is_annotation)
        kept = (before, *others, fact._replace(source=source))
        rows[digest] = dataclasses.replace(row, facts=compact(kept))
    return version.table.with_rows(rows)


def _runs_of_lines(lines: list[list[str]]) -> Iterator[str]:
    for first in range(len(lines)):
        words: list[str] = []
        for line in lines[first : first + _LONGEST_PASSAGE]:
            if not line:
                break
            words += line
            yield " ".join(words)


def _format_4(old: dict[str, Any], arrays: Arrays) -> dict[str, np.ndarray]:
    fitted = old["calibration"]
    kind, kind_settings = "one label", {"text_tokens": 4096}
    values = fitted | {"gate": old["gate"], "target": old["promise"]}
    rule = {f"gates.{key}": array for key, array in under("gates.", arrays).items()}
    state = {f"state.{key}": array for key, array in under("state.", arrays).items()}
    if old["several_labels"]:
        kind, rule, state = "several labels", under("several.", arrays), {}
    elif old["one_pass"]:
        kind, kind_settings, state = "documents", {"reading": 1}, {}
        values["recognizer"], rule = recognizer_parts(under("finder.", arrays))
        values |= {"together": [], "sample": ""}
        rule |= _relation_arrays(under("relations.", arrays))
    header = old | {
        "format": 4,
        "kind": kind,
        "pairs": old["kind"] == "relation",
        "encoder": _ENCODER_DEFAULTS | old["encoder"],
        "method": method_settings(old["method"])[0],
        "own": kind_settings,
        "centres": {},
        "rule": values | {"by_passage": old["email"]},
    }
    return {
        "header": formats.json_array(header),
        **formats.table_arrays(_table(old, arrays)),
        **{f"rule.{key}": array for key, array in rule.items()},
        **state,
    }


def _format_5(old: dict[str, Any], old_arrays: Arrays) -> dict[str, np.ndarray]:
    fewest = FEWEST_ROWS_FOR_GAIN if old["revision"] > 1 else 1
    header = old | {"format": 5, "label_columns": [], "fewest_rows_for_gain": fewest}
    arrays = {key: x for key, x in old_arrays.items() if not key.startswith("rule.")}
    arrays |= {f"rule.{key}": x for key, x in rule_arrays(under("rule.", old_arrays)).items()}
    if "arrays.buckets.values" in arrays:
        buckets, lengths = (arrays.pop(f"arrays.buckets.{part}") for part in ("values", "lengths"))
        arrays["arrays.terms.values"], arrays["arrays.terms.lengths"] = _common(buckets, lengths)
    arrays["header"] = formats.json_array(header)
    if (old["kind"], old["method"]["name"]) == ("one label", DEFAULT_METHOD):
        state = _without_head(formats.from_arrays(arrays))
        arrays = {key: x for key, x in arrays.items() if not key.startswith("state.")}
        arrays |= {f"state.{key}": x for key, x in state.items()}
    return arrays


def _without_head(version: Version) -> dict[str, np.ndarray]:
    """The default method kept a head. What the table's features do not explain is `old_rows`."""
    head, table, ids = under("extra.", version.state), version.table, version.classes.ids()
    factors, old = np.split(head["factors"], head["ranks"].cumsum()), {}
    for name, label in ids.items():
        known = table.having(FEATURE, table.members.get(name, ()))
        if head["counts"][label] > len(known):
            mean = head["means"][label].astype(np.float64)
            old[label] = Summary(int(head["counts"][label]), mean, factors[label])
            if known:
                old[label] -= Summary.of(table.stacked(FEATURE, known, len(mean)))
    return _old_row_arrays(old) | {
        "identities": np.zeros((len(ids), 16), np.uint8),  # So the next change reads them again.
        "features": head["names"][list(ids.values())],
        "states": np.zeros((0, 0), np.float16),
        "lengths": np.zeros(len(ids), np.int32),
    }


def old_rows(state: Arrays) -> dict[int, Summary]:
    """Gives, by class id, one summary of the rows whose features an old format did not keep."""
    labels = {key.partition(".")[0] for key in under("old.", state)}
    parts = ((label, under(f"old.{label}.", state)) for label in labels)
    return {int(n): Summary(x["count"].item(), x["mean"], x["factor"]) for n, x in parts}


def with_old_rows_followed(
    before: Version,
    after: Version,
    at_hand: Mapping[bytes, Record],
    merged: Mapping[int, int],
    read: Callable[[Sequence[Record]], np.ndarray],
) -> dict[str, np.ndarray]:
    """Gives the arrays of `old_rows` after an edit. A row whose text has come leaves them."""
    old, ids = old_rows(before.state), before.classes.ids()
    lacking = [d for d in at_hand if d in before.table and FEATURE not in before.table[d].arrays]
    found = read([_as_taught(before.table[d], at_hand[d]) for d in lacking if old])
    for digest, feature in zip(lacking, found, strict=False):
        for label in old.keys() & {ids[name] for name in before.table[digest].labels}:
            rest = old.pop(label)
            old |= {label: rest - Summary.of(feature[None])} if rest.count > 1 else {}
    for source in old.keys() & merged.keys():
        moving = old.pop(source)
        old[merged[source]] = old.get(merged[source], Summary.empty(len(moving.mean))) + moving
    rows = (row for row in after.table.values() if FEATURE not in row.arrays) if old else ()
    staying = {after.classes.by_name[name].id for row in rows for name in row.labels}
    return _old_row_arrays({label: old[label] for label in old.keys() & staying})


def _old_row_arrays(summaries: Mapping[int, Summary]) -> dict[str, np.ndarray]:
    parts = ((label, vars(summary)) for label, summary in summaries.items())
    return {f"old.{label}.{key}": np.asarray(x) for label, part in parts for key, x in part.items()}


def _common(buckets: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keeps the buckets that far more rows have than chance alone would put in one."""
    counts = np.bincount(buckets, minlength=BUCKETS)
    by_chance = np.median(counts)
    is_kept = counts[buckets] >= 3 + by_chance + 4 * by_chance**0.5
    owners = np.arange(len(lengths)).repeat(lengths.clip(0))
    kept = np.bincount(owners[is_kept], minlength=len(lengths))
    return buckets[is_kept].astype(np.uint32), np.where(lengths < 0, -1, kept).astype(np.int32)


def _relation_arrays(old: Arrays) -> dict[str, np.ndarray]:
    if not old:
        return {}
    scorer = quadratic_arrays(old["support"], old["coefficients"], old["offsets"])
    arrays = scorer | {"center": old["center"], "scale": old["scale"]}
    return {f"relations.{key}": array for key, array in arrays.items()}


def _table(header: Json, arrays: Arrays) -> Table:
    texts = formats.kept_texts(arrays["kept"]) if "kept" in arrays else {}
    rows = {}
    for digest, fact in _facts(header, arrays).items():
        kept = texts.get(digest)
        if kept is None:
            rows[digest] = Row((fact,), context=int.from_bytes(digest[:4], "little"))
        else:
            gap = Record(*kept, "", None, "").gap()
            rows[digest] = Row((fact,), context_of(kept.text), gap, text=kept)
    for name in ("sample", "none"):
        rows |= _sampled(under(f"{name}.", arrays), rows)
    for name, digest, array in _row_arrays(arrays):
        if digest in rows:
            rows[digest] = rows[digest].with_arrays(**{name: array})
    return Table(rows | dict(_sentences(arrays)))


def _facts(header: Json, arrays: Arrays) -> dict[bytes, Fact]:
    """A relation's rows get all the types that it joins, since their own were not stored."""
    names = header["labels"]
    facts: dict[bytes, Fact] = collections.defaultdict(Fact)
    none = json.loads(bytes(arrays.get("none.table", b'{"scopes": [], "rows": []}')))
    scopes = [frozenset(names[label] for label in scope) for scope in none["scopes"]]
    for digest, scope, general, *kinds in none["rows"]:
        types = tuple((kind,) if kind else () for kind in kinds)
        facts[bytes.fromhex(digest)] = Fact(frozenset(), scopes[scope], general, types)
    for digest, label in zip(arrays["taught.digests"], arrays["taught.labels"], strict=True):
        types = tuple(map(tuple, header["joins"].get(names[label], ((), ()))))
        fact = Fact(frozenset([names[label]]), types=types)
        facts[bytes(digest)] = facts[bytes(digest)].then(fact)
    return facts


def _sampled(sample: Arrays, rows: Mapping[bytes, Row]) -> dict[bytes, Row]:
    """Format 1 has no gaps and no contexts."""
    found = {}
    for place, digest in enumerate(map(bytes, sample.get("digests", ()))):
        row = rows[digest].with_arrays(**{FEATURE: sample["features"][place]})
        if length := sample["rows.lengths"][place]:
            marks = (sample[f"rows.{key}"][place] for key in ("readout", "type_start", "entities"))
            tokens = [*map(np.ravel, marks), sample["rows.tokens"][place, :length]]
            row = row.with_arrays(tokens=np.concatenate(tokens, dtype=np.int32))
        if "gaps" in sample and not row.text:
            gap, context = float(sample["gaps"][place]), int(sample["contexts"][place])
            row = dataclasses.replace(row, gap=gap, context=context)
        found[digest] = row
    return found


def _row_arrays(arrays: Arrays) -> Iterator[tuple[str, bytes, np.ndarray]]:
    doubles = arrays.get("doubles.digests", ()), arrays.get("doubles.features", ())
    for digest, feature in zip(*doubles, strict=True):
        yield FEATURE, bytes(digest), feature
    if "tokens.states" in arrays:
        by_row = np.split(arrays["tokens.states"], arrays["tokens.lengths"].cumsum()[:-1])
        for digest, states in zip(arrays["tokens.digests"], by_row, strict=True):
            yield "token_states", bytes(digest), states
    for digest, *checksums in formats.read_lines(arrays.get("passages", np.zeros(0, np.uint8))):
        yield _PASSAGES, bytes.fromhex(digest), np.array(checksums, np.int64)


def _sentences(arrays: Arrays) -> Iterator[tuple[bytes, Row]]:
    if "sentences" not in arrays:
        return
    by_sentence = np.split(arrays["finder.states"], arrays["finder.lengths"].cumsum()[:-1])
    listed = zip(formats.read_lines(arrays["sentences"]), by_sentence, strict=True)
    for (digest, spans, checked, text), states in listed:
        fact = Fact(frozenset(WordSpan(*span) for span in spans), frozenset(checked))
        row = Row((fact,), is_sentence=True, arrays={"word_states": states})
        if text is not None:
            row = dataclasses.replace(row, context=context_of(text), text=KeptText(text, None))
        yield bytes.fromhex(digest), row


@contextlib.contextmanager
def keeping_journal(database: sqlite3.Connection) -> Iterator[None]:
    """Around making the tables anew. Format 2 knew no project's age, and no answer's checksum."""
    database.execute("drop index by_arrival")
    for table in ("events", "deleted_tasks"):
        database.execute(f"alter table {table} rename to old_{table}")
    yield
    for table, columns in (("events", "0, *, null"), ("deleted_tasks", "0, *")):
        database.execute(f"insert into {table} select {columns} from old_{table}")
        database.execute(f"drop table old_{table}")


def with_allowances(rule: OneLabelRule, prototypes: np.ndarray) -> OneLabelRule:
    """An old rule's depend on its head's prototypes, which only a loaded model has."""
    if not rule.awaits_allowances:
        return rule
    added = allowances(rule.allowances, log_length(prototypes))
    return rule.replace(allowances=added, awaits_allowances=False)
