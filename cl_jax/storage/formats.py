"""A version as named arrays. Every key is spelt out here, or in `training.stored`.

    Key         Holds                                                     Since format
    header      JSON with the keys of `header_of`, as bytes               1
    taught.*    the digest and class id of each row that counts           1
    sample.*    the rows to calibrate on                                  1
    state.*     the method's state, without its optimizers                1
    doubles.*   the features of texts with several labels                 2
    kept        JSON lines of digest, text and entities                   2
    none.table  JSON of the out-of-scope rows                             2
    none.*      their sample, like `sample.*`                             2
    gates.*     what tells them from each class                           2
    several.*   the weights and offsets for several labels a row          3
    tokens.*    the states of those rows' tokens                          3
    passages    JSON lines of an e-mail's digest and taught passages      3
    relations.* the kernel regression of a model of documents             3
    finder.*    its entity finder, with the keys of `TaughtFinder`        3
    sentences   JSON lines of the finder's sentences and their entities   3

Format 3 adds the header's keys from `revision` on. A key never changes its meaning, and a later
one needs a default here for the versions that lack it.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from cl_jax.data.recipe import Recipe, Step
from cl_jax.runtime.decision import (
    Calibration,
    Decision,
    GateCurve,
    Gates,
    Promise,
    Relations,
    SeveralLabels,
)
from cl_jax.runtime.entity_types import TypeRules
from cl_jax.runtime.one_pass.finder import TaughtFinder, WordSpan
from cl_jax.storage.classes import ClassEntry, ClassTable
from cl_jax.storage.sample import Sample, digest_array
from cl_jax.storage.sentences import Entities, TaughtSentence
from cl_jax.storage.version import (
    EncoderRecord,
    KeptText,
    OutOfScope,
    OutOfScopeRow,
    Settings,
    TaughtRows,
    Version,
)

Arrays = Mapping[str, np.ndarray]
Json = Mapping[str, Any]
_GATE_KEYS = "center", "weights", "offsets", "active", "anchors", "opposed"
_SEVERAL_KEYS = "weights", "offsets", "token_weights", "token_offsets"
_RELATION_KEYS = "center", "scale", "support", "coefficients", "offsets"
_TOKEN_KEYS = "tokens", "lengths", "readout", "type_start", "entities"
_PROMISE_KEYS = "threshold", "precision", "confidence", "rows", "coverage", "stale"
# What a stored method means where it lacks a setting that came later, if not the default.
_EARLIER_METHODS: dict[str, dict[str, Any]] = {
    "conpl": {"as_released": False},
    "finetune": {"head_epochs": 0},
}


def stored_method(method: Json) -> dict[str, Any]:
    """Gives the `method` section of a saved run or model the meaning that it had then."""
    return {**method, **_EARLIER_METHODS.get(method["name"], {}), **method}


def to_arrays(version: Version) -> dict[str, np.ndarray]:
    arrays = {"header": _json_array(header_of(version)), **_taught_arrays(version.taught)}
    arrays |= _out_of_scope_arrays(version.out_of_scope)
    if (gates := version.decision.gates) is not None:
        arrays |= {f"gates.{key}": np.asarray(getattr(gates, key)) for key in _GATE_KEYS}
    if isinstance(decision := version.decision, SeveralLabels):
        fitted = {key: getattr(decision, key) for key in _SEVERAL_KEYS}
        arrays |= {f"several.{key}": array for key, array in fitted.items() if array is not None}
    if isinstance(decision, Relations):
        arrays |= {f"relations.{key}": getattr(decision, key) for key in _RELATION_KEYS}
        arrays["relations.support"] = decision.support.astype(np.float16)
    arrays |= _entity_arrays(version.entities)
    return arrays | {f"state.{key}": array for key, array in version.state.items()}


def from_arrays(arrays: Arrays) -> Version:
    header = json.loads(arrays["header"].tobytes())
    return Version(
        settings=_settings(header),
        classes=_classes(header),
        state=_under("state.", arrays),
        decision=_decision(header, arrays),
        type_rules=TypeRules(header.get("joins", {}), header.get("types", [])),
        taught=_taught(arrays),
        out_of_scope=_out_of_scope(header, arrays),
        entities=_entities(arrays),
    )


def header_of(version: Version) -> dict[str, Any]:
    """Gives all of a version that is not an array."""
    settings = version.settings
    classes = version.classes
    decision = version.decision
    names_by_id = {entry.id: entry.name for entry in classes.entries}
    entries = classes.by_name.values()
    return {
        "kind": settings.kind,
        "encoder": _encoder_json(settings.encoder),
        "method": settings.method,
        "labels": [names_by_id.get(number) for number in range(classes.ids_issued)],
        "updates": settings.updates,
        "keeps_rows": settings.keeps_rows,
        "calibration": {
            "sharpness": decision.calibration.sharpness,
            "slope": decision.calibration.slope,
            "midpoint": decision.calibration.midpoint,
            "threshold": decision.fitted_threshold,
            "rows": decision.held_out_rows,
        },
        "gate": list(decision.gate_curve),
        "none_labels": list(version.out_of_scope.labels),
        "none_share": version.out_of_scope.share,
        "joins": version.type_rules.joins,
        "types": version.type_rules.seen,
        "revision": settings.revision,
        "text_columns": list(settings.text_columns),
        "former_names": {e.name: list(e.former_names) for e in entries if e.former_names},
        "descriptions": {entry.name: entry.description for entry in entries if entry.described},
        "closed": classes.closed,
        "email": settings.email,
        "several_labels": settings.several_labels,
        "one_pass": settings.one_pass,
        "promise": decision.promise and {k: getattr(decision.promise, k) for k in _PROMISE_KEYS},
    }


def _settings(header: Json) -> Settings:
    return Settings(
        kind=header["kind"],
        encoder=_encoder(header["encoder"]),
        method=stored_method(header["method"]),
        keeps_rows=header.get("keeps_rows", False),
        text_columns=tuple(header.get("text_columns", ())),
        email=header.get("email", False),
        several_labels=header.get("several_labels", False),
        one_pass=header.get("one_pass", False),
        updates=header["updates"],
        revision=header.get("revision", 1),
    )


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
    recipe = Recipe()  # Format 1 was taught on the mean of its tokens, whatever its encoder says.
    if "pooling" in stored:
        recipe = Recipe(
            pooling=tuple(stored["pooling"]),
            steps=tuple(Step(**step) for step in stored["steps"]),
            prefix=stored["prefix"],
            pools_prefix=stored["pools_prefix"],
            cls_follows_prefix=stored.get("cls_follows_prefix", False),
            length=stored["length"],
            lower_case=stored["lower_case"],
        )
    return EncoderRecord(stored["name"], stored["revision"], stored["sha256"], recipe)


def _classes(header: Json) -> ClassTable:
    former_names = header.get("former_names", {})
    descriptions = header.get("descriptions", {})
    entries = tuple(
        ClassEntry(
            id=number,
            name=name,
            former_names=tuple(former_names.get(name, ())),
            description=descriptions.get(name),
            described=name in descriptions,
        )
        for number, name in enumerate(header["labels"])
        if name is not None
    )
    return ClassTable(entries, len(header["labels"]), header.get("closed", False))


def _decision(header: Json, arrays: Arrays) -> Decision:
    fitted = header["calibration"]
    has_gates = "gates.active" in arrays
    decision = Decision(
        calibration=Calibration(fitted["sharpness"], fitted["slope"], fitted["midpoint"]),
        gate_curve=GateCurve(*header.get("gate", ())),
        gates=Gates(**{key: arrays[f"gates.{key}"] for key in _GATE_KEYS}) if has_gates else None,
        fitted_threshold=fitted["threshold"],
        held_out_rows=fitted["rows"],
        promise=Promise(**header["promise"]) if header.get("promise") else None,
    )
    if stored := _under("relations.", arrays):
        regression: dict[str, Any] = {key: stored[key].astype(np.float32) for key in _RELATION_KEYS}
        return Relations(**vars(decision), **regression)
    if stored := _under("several.", arrays):
        regression = {key: stored.get(key) for key in _SEVERAL_KEYS}
        return SeveralLabels(**vars(decision), **regression)
    return decision


def _taught_arrays(taught: TaughtRows) -> dict[str, np.ndarray]:
    assert taught.sample is not None
    labelled = sorted(taught.labelled)
    shared = sorted(taught.shared_features)
    kept_lines = (_line(digest, *kept) for digest, kept in sorted(taught.texts.items()))
    passage_lines = (_line(digest, *chosen) for digest, chosen in sorted(taught.passages.items()))
    return {
        "taught.digests": digest_array([digest for digest, _ in labelled]),
        "taught.labels": np.array([label for _, label in labelled], np.int32),
        "doubles.digests": digest_array(shared),
        "doubles.features": np.array([taught.shared_features[d] for d in shared], np.float32),
        "kept": np.frombuffer(b"".join(kept_lines), np.uint8),
        "passages": np.frombuffer(b"".join(passage_lines), np.uint8),
        **_sample_arrays(taught.sample, "sample"),
        **_token_arrays(taught.token_states),
    }


def _token_arrays(token_states: Mapping[bytes, np.ndarray]) -> dict[str, np.ndarray]:
    if not token_states:
        return {}
    digests = sorted(token_states)
    return {
        "tokens.digests": digest_array(digests),
        "tokens.lengths": np.array([len(token_states[digest]) for digest in digests], np.int32),
        "tokens.states": np.concatenate([token_states[digest] for digest in digests]),
    }


def _token_states(arrays: Arrays) -> dict[bytes, np.ndarray]:
    if "tokens.states" not in arrays:
        return {}
    by_row = np.split(arrays["tokens.states"], arrays["tokens.lengths"].cumsum()[:-1])
    return dict(zip(map(bytes, arrays["tokens.digests"]), by_row, strict=True))


def _taught(arrays: Arrays) -> TaughtRows:
    digests = map(bytes, arrays["taught.digests"])
    shared = map(bytes, arrays.get("doubles.digests", ()))
    texts = {}
    for line in bytes(arrays.get("kept", b"")).splitlines():
        digest, text, spans = json.loads(line)
        texts[bytes.fromhex(digest)] = KeptText(text, spans and (tuple(spans[0]), tuple(spans[1])))
    passages = map(json.loads, bytes(arrays.get("passages", b"")).splitlines())
    return TaughtRows(
        labelled=set(zip(digests, arrays["taught.labels"].tolist(), strict=True)),
        sample=_sample(arrays, "sample"),
        shared_features=dict(zip(shared, arrays.get("doubles.features", ()), strict=True)),
        texts=texts,
        passages={bytes.fromhex(digest): tuple(chosen) for digest, *chosen in passages},
        token_states=_token_states(arrays),
    )


def _sample_arrays(sample: Sample, name: str) -> dict[str, np.ndarray]:
    return {
        f"{name}.digests": sample.digests,
        f"{name}.features": sample.features,
        f"{name}.gaps": sample.gaps,
        f"{name}.contexts": sample.sentences,
        f"{name}.rows.labels": sample.labels,
        **{f"{name}.rows.{key}": sample.tokens[key] for key in _TOKEN_KEYS},
    }


def _sample(arrays: Arrays, name: str) -> Sample:
    """In format 1, gaps are unknown, and each row is taken for a sentence of its own."""
    digests = arrays[f"{name}.digests"]
    return Sample(
        digests=digests,
        labels=arrays[f"{name}.rows.labels"],
        features=arrays[f"{name}.features"],
        gaps=arrays.get(f"{name}.gaps", np.zeros(len(digests), np.float32)),
        sentences=arrays.get(f"{name}.contexts", digests[:, :4].copy().view(np.uint32)[:, 0]),
        tokens={key: arrays[f"{name}.rows.{key}"] for key in _TOKEN_KEYS},
    )


def _out_of_scope_arrays(out_of_scope: OutOfScope) -> dict[str, np.ndarray]:
    if not out_of_scope.rows or out_of_scope.sample is None:
        return {}
    scope_numbers: dict[frozenset[int], int] = {}
    rows = []
    for digest, row in sorted(out_of_scope.rows.items()):
        scope = scope_numbers.setdefault(row.scope, len(scope_numbers))
        rows.append([digest.hex(), scope, row.general, *row.types])
    table = {"scopes": list(map(sorted, scope_numbers)), "rows": rows}
    return {"none.table": _json_array(table), **_sample_arrays(out_of_scope.sample, "none")}


def _out_of_scope(header: Json, arrays: Arrays) -> OutOfScope:
    table = json.loads(bytes(arrays.get("none.table", b'{"scopes": [], "rows": []}')))
    scopes = list(map(frozenset, table["scopes"]))
    return OutOfScope(
        labels=tuple(header.get("none_labels", ())),
        share=header.get("none_share"),
        rows={
            bytes.fromhex(digest): OutOfScopeRow(scopes[scope], general, (head, tail))
            for digest, scope, general, head, tail in table["rows"]
        },
        sample=_sample(arrays, "none") if "none.digests" in arrays else None,
    )


def _entity_arrays(entities: Entities) -> dict[str, np.ndarray]:
    if entities.finder is None:
        return {}
    lines = (
        _line(digest, sorted(sentence.entities), sorted(sentence.checked), sentence.text)
        for digest, sentence in entities.sentences.items()
    )
    arrays = {f"finder.{key}": array for key, array in entities.finder.to_arrays().items()}
    return arrays | {"sentences": np.frombuffer(b"".join(lines), np.uint8)}


def _entities(arrays: Arrays) -> Entities:
    """The sentences' states are the finder's own."""
    if "sentences" not in arrays:
        return Entities()
    finder = TaughtFinder.from_arrays(_under("finder.", arrays))
    by_sentence = np.split(finder.states, finder.lengths.cumsum()[:-1])
    sentences = {}
    for line, states in zip(bytes(arrays["sentences"]).splitlines(), by_sentence, strict=True):
        digest, spans, checked, text = json.loads(line)
        entities = frozenset(WordSpan(*span) for span in spans)
        sentences[bytes.fromhex(digest)] = TaughtSentence(
            entities, frozenset(checked), states, text
        )
    return Entities(sentences, finder)


def _under(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def _json_array(value: Any) -> np.ndarray:
    """It is padded, so that its length does not shift the words after it into other blocks."""
    content = json.dumps(value).encode()
    return np.frombuffer(content + b" " * (-len(content) % 8), np.uint8)


def _line(digest: bytes, *values: Any) -> bytes:
    """It is whole words long, for the same reason."""
    line = json.dumps([digest.hex(), *values]).encode()
    return line + b" " * (-(len(line) + 1) % 4) + b"\n"
