"""A version as named arrays, in the present format. `upgrade` brings older ones to it.

    Key                    Holds
    header                 JSON with the keys of `header_of`, as bytes
    facts                  JSON lines of each distinct list of facts, under its checksum
    rows.digests           `[n, 16]`; and for each of these rows, in order:
    rows.facts             the checksum of its list of facts
    rows.contexts, rows.gaps, rows.sentences    its `context`, `gap` and `is_sentence`
    arrays.NAME.lengths    the length of its array of that name, or -1
    arrays.NAME.values     those arrays, end to end
    kept                   JSON lines of digest, text and entities
    rule.*                 the rule's arrays, under its own keys
    state.*                a method's state under the keys of `training.stored`, or a kind's own

A key never changes its meaning. A row that is added moves no other's bytes, so versions share most
of their blocks.
"""

import functools
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cl_jax.data.recipe import Recipe, Step
from cl_jax.learner.storage.classes import ClassEntry, ClassTable
from cl_jax.learner.storage.facts import Fact
from cl_jax.learner.storage.index import FORMAT
from cl_jax.learner.storage.table import KeptText, Row, Table
from cl_jax.learner.storage.version import EncoderRecord, Settings, Version
from cl_jax.runtime.documents.words import WordSpan
from cl_jax.runtime.entity_types import TypeRules
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.rules import RULES
from cl_jax.runtime.rules.rule import Arrays, Json, under

_DERIVED = "space."
_SETTINGS = (
    "kind",
    "pairs",
    "method",
    "keeps_rows",
    "email",
    "none_share",
    "updates",
    "fewest_rows_for_gain",
)


def to_arrays(version: Version) -> dict[str, np.ndarray]:
    rule = version.rule.stored()[1]
    return {
        "header": json_array(header_of(version)),
        **table_arrays(version.table),
        **{f"rule.{key}": x for key, x in rule.items() if not key.startswith(_DERIVED)},
        **{f"state.{key}": array for key, array in version.state.items()},
    }


def derived_arrays(version: Version) -> dict[str, np.ndarray]:
    """Gives those of the rule that follow from the rest, and change wholly with every row."""
    return {f"rule.{k}": x for k, x in version.rule.stored()[1].items() if k.startswith(_DERIVED)}


def from_arrays(arrays: Arrays) -> Version:
    header = json.loads(arrays["header"].tobytes())
    if header["kind"] not in RULES:
        raise UserError(f"This cl_jax has no kind of model called {header['kind']!r}.")
    settings = Settings(
        encoder=_encoder(header["encoder"]),
        text_columns=tuple(header["text_columns"]),
        label_columns=tuple(header["label_columns"]),
        none_labels=tuple(header["none_labels"]),
        kind_settings=header["own"],
        **{key: header[key] for key in _SETTINGS},
    )
    return Version(
        settings=settings,
        rule=RULES[settings.kind].restored(header["rule"], under("rule.", arrays)),
        classes=_classes(header),
        table=_table(arrays),
        state=under("state.", arrays),
        type_rules=TypeRules(header["joins"], header["types"]),
    )


def header_of(version: Version) -> dict[str, Any]:
    """Gives all of a version that is not an array."""
    settings, classes = version.settings, version.classes
    names_by_id = {entry.id: entry.name for entry in classes.entries}
    entries = classes.by_name.values()
    return {
        "format": FORMAT,
        **{key: getattr(settings, key) for key in _SETTINGS},
        "encoder": _encoder_json(settings.encoder),
        "text_columns": list(settings.text_columns),
        "label_columns": list(settings.label_columns),
        "none_labels": list(settings.none_labels),
        "own": settings.kind_settings,
        "labels": [names_by_id.get(number) for number in range(classes.ids_issued)],
        "former_names": {e.name: list(e.former_names) for e in entries if e.former_names},
        "descriptions": {entry.name: entry.description for entry in entries if entry.described},
        "centres": {entry.name: entry.centre for entry in entries if entry.centre},
        "closed": classes.closed,
        "joins": version.type_rules.joins,
        "types": version.type_rules.seen,
        "rule": version.rule.stored()[0],
    }


def _encoder_json(encoder: EncoderRecord) -> dict[str, Any]:
    recipe = encoder.recipe
    return {
        "name": encoder.name,
        "revision": encoder.revision,
        "sha256": encoder.sha256,
        "pooling": list(recipe.pooling),
        "steps": [step._asdict() for step in recipe.steps],
        "prefix": recipe.prefix,
        "pools_prefix": recipe.pools_prefix,
        "cls_follows_prefix": recipe.cls_follows_prefix,
        "length": recipe.length,
        "lower_case": recipe.lower_case,
    }


def _encoder(stored: Json) -> EncoderRecord:
    recipe = Recipe(
        pooling=tuple(stored["pooling"]),
        steps=tuple(Step(**step) for step in stored["steps"]),
        prefix=stored["prefix"],
        pools_prefix=stored["pools_prefix"],
        cls_follows_prefix=stored["cls_follows_prefix"],
        length=stored["length"],
        lower_case=stored["lower_case"],
    )
    return EncoderRecord(stored["name"], stored["revision"], stored["sha256"], recipe)


def _classes(header: Json) -> ClassTable:
    entries = tuple(
        ClassEntry(
            id=number,
            name=name,
            former_names=tuple(header["former_names"].get(name, ())),
            description=header["descriptions"].get(name),
            described=name in header["descriptions"],
            centre=tuple(header["centres"].get(name, ())) or None,
        )
        for number, name in enumerate(header["labels"])
        if name is not None
    )
    return ClassTable(entries, len(header["labels"]), header["closed"])


def table_arrays(table: Table) -> dict[str, np.ndarray]:
    rows = list(table.values())
    listed = {facts: list(map(_fact_json, facts)) for facts in {row.facts for row in rows}}
    checksums = {facts: _checksum(value) for facts, value in listed.items()}
    arrays = {
        "facts": _lines(sorted([checksums[facts], value] for facts, value in listed.items())),
        "rows.digests": np.frombuffer(b"".join(table), np.uint8).reshape(-1, 16),
        "rows.facts": np.array([checksums[row.facts] for row in rows], np.int64),
        "rows.contexts": np.array([row.context for row in rows], np.int64),
        "rows.gaps": np.array([row.gap for row in rows], np.float32),
        "rows.sentences": np.array([row.is_sentence for row in rows], np.int32),
        "kept": _lines([digest.hex(), *row.text] for digest, row in table.items() if row.text),
    }
    for name in {name for row in rows for name in row.arrays}:
        lengths = [len(row.arrays[name]) if name in row.arrays else -1 for row in rows]
        arrays[f"arrays.{name}.lengths"] = np.array(lengths, np.int32)
        values = [row.arrays[name] for row in rows if name in row.arrays]
        arrays[f"arrays.{name}.values"] = np.concatenate(values)
    return arrays


def _table(arrays: Arrays) -> Table:
    facts = {key: tuple(map(_fact, value)) for key, value in read_lines(arrays["facts"])}
    texts = kept_texts(arrays["kept"])
    digests = list(map(bytes, arrays["rows.digests"]))
    row_arrays: list[dict[str, np.ndarray]] = [{} for _ in digests]
    for name in {key.rpartition(".")[0] for key in under("arrays.", arrays)}:
        values, start = arrays[f"arrays.{name}.values"], 0
        for of_row, length in zip(
            row_arrays, arrays[f"arrays.{name}.lengths"].tolist(), strict=True
        ):
            if length >= 0:
                of_row[name] = values[start : start + length]
                start += length
    columns = (arrays[f"rows.{key}"].tolist() for key in ("facts", "contexts", "gaps", "sentences"))
    return Table(
        {
            digest: Row(facts[key], context, gap, bool(is_sentence), texts.get(digest), of_row)
            for digest, of_row, key, context, gap, is_sentence in zip(
                digests, row_arrays, *columns, strict=True
            )
        }
    )


def kept_texts(lines: np.ndarray) -> dict[bytes, KeptText]:
    return {
        bytes.fromhex(digest): KeptText(text, spans and (tuple(spans[0]), tuple(spans[1])))
        for digest, text, spans in read_lines(lines)
    }


@functools.lru_cache(4096)
def _fact_json(fact: Fact) -> Mapping[str, Any]:
    """Leaves out what is empty."""
    values = {
        "has": sorted(label for label in fact.has if isinstance(label, str)),
        "entities": sorted(label for label in fact.has if not isinstance(label, str)),
        "checked": sorted(fact.checked),
        "out_of_scope": fact.out_of_scope,
        "types": any(fact.types) and fact.types,
        "source": fact.source,
        "withdraws": sorted(fact.withdraws),
        "exclusive": fact.exclusive,
    }
    return {key: value for key, value in values.items() if value}


def _fact(stored: Json) -> Fact:
    entities = (WordSpan(*entity) for entity in stored.get("entities", ()))
    return Fact(
        has=frozenset((*stored.get("has", ()), *entities)),
        checked=frozenset(stored.get("checked", ())),
        out_of_scope=stored.get("out_of_scope", False),
        types=tuple(map(tuple, stored.get("types", ((), ())))),
        source=stored.get("source", ""),
        withdraws=frozenset(stored.get("withdraws", ())),
        exclusive=stored.get("exclusive", False),
    )


def _checksum(value: Any) -> int:
    digest = hashlib.blake2b(json.dumps(value).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def json_array(value: Any) -> np.ndarray:
    return _lines([value])


def _lines(values: Iterable[Any]) -> np.ndarray:
    """Each line is whole words long, so its length does not shift later ones into other blocks."""
    lines = (json.dumps(value).encode() for value in values)
    padded = (line + b" " * (-(len(line) + 1) % 4) + b"\n" for line in lines)
    return np.frombuffer(b"".join(padded), np.uint8)


def read_lines(lines: np.ndarray) -> Iterator[Sequence[Any]]:
    return map(json.loads, lines.tobytes().splitlines())
