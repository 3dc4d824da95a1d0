"""A snapshot as named arrays. Every key is spelt out here, or in `training.stored`.

    Key         Holds                                                   Since format
    header      JSON with the keys of `describe`, as bytes              1
    taught.*    the digest and label of each row that counts            1
    sample.*    the rows to calibrate on                                1
    state.*     the method's state, without its optimizers              1
    doubles.*   the texts with several labels; by default none          2
    kept        JSON lines of digest, text, entities; by default none   2
    none.table  JSON of the rows of no class; by default none           2
    none.*      their sample, like `sample.*`                           2
    gates.*     what tells them from each class; by default none        2

A key never changes its meaning. A later one needs a default here for the versions that lack it.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from cl_jax import configs
from cl_jax.core.rows import Rows
from cl_jax.heads.calibration import Calibration
from cl_jax.heads.gates import Gates
from cl_jax.learner.joins import Joins
from cl_jax.learner.snapshot import (
    EncoderRecord,
    Header,
    Kept,
    NoneRow,
    Sample,
    Snapshot,
    digest_array,
)
from cl_jax.models.recipe import Recipe, Step
from cl_jax.training import stored

_STATE, _GATES = "state.", ("center", "weights", "offsets", "active", "anchors", "opposed")


def to_arrays(snapshot: Snapshot) -> dict[str, np.ndarray]:
    assert snapshot.sample is not None
    taught, doubles, sample = sorted(snapshot.taught), sorted(snapshot.doubles), snapshot.sample
    return {
        "header": _words(describe(snapshot.header)),
        "taught.digests": digest_array([digest for digest, _ in taught]),
        "taught.labels": np.array([label for _, label in taught], np.int32),
        "doubles.digests": digest_array(doubles),
        "doubles.features": np.array([snapshot.doubles[digest] for digest in doubles], np.float32),
        "kept": np.frombuffer(b"".join(map(_line, sorted(snapshot.kept.items()))), np.uint8),
        **_sample_arrays(sample, "sample"),
        **_none_arrays(snapshot),
        **{_STATE + key: array for key, array in snapshot.state.items()},
    }


def from_arrays(arrays: Mapping[str, np.ndarray]) -> Snapshot:
    taught = zip(
        map(bytes, arrays["taught.digests"]), arrays["taught.labels"].tolist(), strict=True
    )
    digests, features = (arrays.get(f"doubles.{key}", ()) for key in ("digests", "features"))
    nones = json.loads(bytes(arrays.get("none.table", b'{"rows": []}')))
    scopes = list(map(frozenset, nones.get("scopes", ())))
    return Snapshot(
        _header(json.loads(arrays["header"].tobytes())),
        set(taught),
        dict(zip(map(bytes, digests), features, strict=True)),
        {key.removeprefix(_STATE): x for key, x in arrays.items() if key.startswith(_STATE)},
        _sample(arrays, "sample"),
        dict(map(_kept, bytes(arrays.get("kept", b"")).splitlines())),
        {
            bytes.fromhex(digest): NoneRow(scopes[scope], general, (head, tail))
            for digest, scope, general, head, tail in nones["rows"]
        },
        _sample(arrays, "none") if "none.digests" in arrays else None,
        Gates(*(arrays[f"gates.{key}"] for key in _GATES)) if "gates.active" in arrays else None,
    )


def _sample_arrays(sample: Sample, name: str) -> dict[str, np.ndarray]:
    return {
        f"{name}.digests": sample.digests,
        f"{name}.features": sample.features,
        f"{name}.gaps": sample.gaps,
        f"{name}.contexts": sample.contexts,
        **stored.flatten(sample.rows, f"{name}.rows"),
    }


def _sample(arrays: Mapping[str, np.ndarray], name: str) -> Sample:
    """In format 1, gaps are unknown, and each row is taken for a sentence of its own."""
    digests = arrays[f"{name}.digests"]
    return Sample(
        digests,
        arrays[f"{name}.features"],
        stored.fill(Rows.from_tokens([], 0, 0), arrays, f"{name}.rows"),
        arrays.get(f"{name}.gaps", np.zeros(len(digests), np.float32)),
        arrays.get(f"{name}.contexts", digests[:, :4].copy().view(np.uint32)[:, 0]),
    )


def _none_arrays(snapshot: Snapshot) -> dict[str, np.ndarray]:
    if not snapshot.nones or snapshot.none_sample is None:
        return {}
    scopes: dict[frozenset[int], int] = {}
    rows = [
        [digest.hex(), scopes.setdefault(own.scope, len(scopes)), own.general, *own.types]
        for digest, own in sorted(snapshot.nones.items())
    ]
    arrays = {"none.table": _words({"scopes": list(map(sorted, scopes)), "rows": rows})}
    if (gates := snapshot.gates) is not None:
        own = gates.center, gates.weights, gates.offsets, gates.active, gates.anchors, gates.opposed
        arrays |= {f"gates.{key}": np.asarray(x) for key, x in zip(_GATES, own, strict=True)}
    return arrays | _sample_arrays(snapshot.none_sample, "none")


def _words(value: Any) -> np.ndarray:
    """JSON, padded so that its length does not shift the words after it."""
    content = json.dumps(value).encode()
    return np.frombuffer(content + b" " * (-len(content) % 8), np.uint8)


def _line(row: tuple[bytes, Kept]) -> bytes:
    """Whole words long, so that a new row does not shift the blocks after it."""
    line = json.dumps([row[0].hex(), *row[1]]).encode()
    return line + b" " * (-(len(line) + 1) % 4) + b"\n"


def _kept(line: bytes) -> tuple[bytes, Kept]:
    digest, text, spans = json.loads(line)
    return bytes.fromhex(digest), (text, spans and (tuple(spans[0]), tuple(spans[1])))


def describe(header: Header) -> dict[str, Any]:
    """The header as it is stored, and as `info` shows it."""
    encoder, recipe, fitted = header.encoder, header.encoder.recipe, header.calibration
    return {
        "kind": header.kind,
        "encoder": {
            "name": encoder.name,
            "revision": encoder.revision,
            "sha256": encoder.sha256,
            "pooling": list(recipe.pooling),
            "steps": [step._asdict() for step in recipe.steps],
            "prefix": recipe.prefix,
            "pools_prefix": recipe.pools_prefix,
            "length": recipe.length,
            "lower_case": recipe.lower_case,
        },
        "method": header.method,
        "labels": header.labels,
        "updates": header.updates,
        "keeps_rows": header.keeps_rows,
        "calibration": {
            "sharpness": fitted.sharpness,
            "slope": fitted.slope,
            "midpoint": fitted.midpoint,
            "threshold": fitted.threshold,
            "rows": fitted.rows,
        },
        "gate": list(fitted.gate),
        "none_labels": header.none_labels,
        "none_share": header.none_share,
        "joins": header.joins.ends,
        "types": header.joins.seen,
    }


def _recipe(encoder: Mapping[str, Any]) -> Recipe:
    if "pooling" not in encoder:  # It was taught on the mean of its tokens, whatever it says.
        return Recipe()
    return Recipe(
        pooling=tuple(encoder["pooling"]),
        steps=tuple(Step(**step) for step in encoder["steps"]),
        prefix=encoder["prefix"],
        pools_prefix=encoder["pools_prefix"],
        length=encoder["length"],
        lower_case=encoder["lower_case"],
    )


def _header(values: Mapping[str, Any]) -> Header:
    encoder, fitted = values["encoder"], values["calibration"]
    return Header(
        kind=values["kind"],
        encoder=EncoderRecord(
            name=encoder["name"],
            revision=encoder["revision"],
            sha256=encoder["sha256"],
            recipe=_recipe(encoder),
        ),
        method=configs.stored_method(values["method"]),
        labels=values["labels"],
        updates=values["updates"],
        keeps_rows=values.get("keeps_rows", False),
        calibration=Calibration(
            sharpness=fitted["sharpness"],
            slope=fitted["slope"],
            midpoint=fitted["midpoint"],
            threshold=fitted["threshold"],
            rows=fitted["rows"],
            gate=values.get("gate", Calibration().gate),
        ),
        none_labels=values.get("none_labels", []),
        none_share=values.get("none_share"),
        joins=Joins(values.get("joins", {}), values.get("types", [])),
    )
