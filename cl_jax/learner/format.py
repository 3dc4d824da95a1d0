"""A snapshot as named arrays. Every key is spelt out here, or in `training.stored`.

    Key         Holds                                                   Since format
    header      JSON with the keys of `describe`, as bytes              1
    taught.*    the digest and label of each row that counts            1
    sample.*    the rows to calibrate on                                1
    state.*     the method's state, without its optimizers              1
    doubles.*   the texts with several labels; by default none          2
    kept        JSON lines of digest, text, entities; by default none   2

A key never changes its meaning. A later one needs a default here for the versions that lack it.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from cl_jax import configs
from cl_jax.core.rows import Rows
from cl_jax.heads.calibration import Calibration
from cl_jax.learner.snapshot import EncoderRecord, Header, Kept, Sample, Snapshot, digest_array
from cl_jax.training import stored

_STATE = "state."


def to_arrays(snapshot: Snapshot) -> dict[str, np.ndarray]:
    assert snapshot.sample is not None
    taught, doubles, sample = sorted(snapshot.taught), sorted(snapshot.doubles), snapshot.sample
    header = json.dumps(describe(snapshot.header)).encode()
    header += b" " * (-len(header) % 8)  # So that its length does not shift the words after it.
    return {
        "header": np.frombuffer(header, np.uint8),
        "taught.digests": digest_array([digest for digest, _ in taught]),
        "taught.labels": np.array([label for _, label in taught], np.int32),
        "doubles.digests": digest_array(doubles),
        "doubles.features": np.array([snapshot.doubles[digest] for digest in doubles], np.float32),
        "kept": np.frombuffer(b"".join(map(_line, sorted(snapshot.kept.items()))), np.uint8),
        "sample.digests": sample.digests,
        "sample.features": sample.features,
        **stored.flatten(sample.rows, "sample.rows"),
        **{_STATE + key: array for key, array in snapshot.state.items()},
    }


def from_arrays(arrays: Mapping[str, np.ndarray]) -> Snapshot:
    taught = zip(
        map(bytes, arrays["taught.digests"]), arrays["taught.labels"].tolist(), strict=True
    )
    digests, features = (arrays.get(f"doubles.{key}", ()) for key in ("digests", "features"))
    rows = stored.fill(Rows.from_tokens([], 0, 0), arrays, "sample.rows")
    return Snapshot(
        _header(json.loads(arrays["header"].tobytes())),
        set(taught),
        dict(zip(map(bytes, digests), features, strict=True)),
        {key.removeprefix(_STATE): x for key, x in arrays.items() if key.startswith(_STATE)},
        Sample(arrays["sample.digests"], arrays["sample.features"], rows),
        dict(map(_kept, bytes(arrays.get("kept", b"")).splitlines())),
    )


def _line(row: tuple[bytes, Kept]) -> bytes:
    """Whole words long, so that a new row does not shift the blocks after it."""
    line = json.dumps([row[0].hex(), *row[1]]).encode()
    return line + b" " * (-(len(line) + 1) % 4) + b"\n"


def _kept(line: bytes) -> tuple[bytes, Kept]:
    digest, text, spans = json.loads(line)
    return bytes.fromhex(digest), (text, spans and (tuple(spans[0]), tuple(spans[1])))


def describe(header: Header) -> dict[str, Any]:
    """The header as it is stored, and as `info` shows it."""
    encoder, fitted = header.encoder, header.calibration
    return {
        "kind": header.kind,
        "encoder": {"name": encoder.name, "revision": encoder.revision, "sha256": encoder.sha256},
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
    }


def _header(values: Mapping[str, Any]) -> Header:
    encoder, fitted = values["encoder"], values["calibration"]
    return Header(
        kind=values["kind"],
        encoder=EncoderRecord(
            name=encoder["name"], revision=encoder["revision"], sha256=encoder["sha256"]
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
        ),
    )
