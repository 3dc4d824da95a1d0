"""A model before its first rows: a new one, or an old one on another encoder."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cl_jax import configs, methods
from cl_jax.learner.loading import presets
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.record import Record
from cl_jax.storage.version import KeptText, Kind, Settings, Version

DEFAULT_METHOD = "analytic"
_NAMES_SHOWN = 10


def settings_for(
    records: Sequence[Record],
    *,
    encoder: str | None,
    prefix: str | None,
    method: str,
    method_settings: Mapping[str, Any],
    kind: Kind | None = None,
    email: bool = False,
    several_labels: bool = False,
    of_documents: bool = False,
) -> Settings:
    """Chooses the encoder and the method's settings. By default the rows decide the `kind`."""
    kind = kind or ("relation" if records[0].entities else "text")
    if (email or several_labels) and kind == "relation":
        raise UserError("--email and --several-labels are for plain texts, not entity pairs.")
    if several_labels and method != DEFAULT_METHOD:
        raise UserError(f"--several-labels needs the method {DEFAULT_METHOD}, not {method}.")
    defaults = vars(methods.find(method)).get("defaults_for_texts", {}) if kind == "text" else {}
    resolved = _resolved({**defaults, **method_settings, "name": method})
    require_settings(resolved, method_settings)
    one_pass = of_documents and method == DEFAULT_METHOD
    record = presets.choose(encoder, prefix, kind, records, one_pass=one_pass)
    return Settings(
        kind, record, resolved, email=email, several_labels=several_labels, one_pass=one_pass
    )


def require_settings(stored: dict[str, Any], asked: Mapping[str, Any]) -> None:
    """Checks that a model's method has the settings that are asked for."""
    resolved = _resolved(stored | dict(asked))
    for key in asked:
        if key not in stored:
            raise UserError(f"{stored['name']} has no setting {key}.")
        if resolved[key] != stored[key]:
            raise UserError(f"The model has {key}={stored[key]}. Start a new model to change it.")


def _resolved(method: Mapping[str, Any]) -> dict[str, Any]:
    return dict(configs.resolve({"method": method}).model_dump(mode="json")["method"])


def all_taught_rows(
    version: Version, given: Iterable[Record], files: Sequence[str]
) -> tuple[list[Record], list[Record]]:
    """Gives the classes' rows under their present labels, and the out-of-scope rows.

    Args:
      given: rows for the texts that the model does not keep. Their labels are not used.
      files: what the history says was taught, for the message.
    """
    wanted = version.digests()
    by_digest = ((record.digest(), KeptText(record.text, record.entities)) for record in given)
    texts = {digest: text for digest, text in by_digest if digest in wanted} | version.taught.texts
    missing = collections.Counter(
        repr(version.classes.by_id[label].name)
        for digest, label in sorted(version.taught.labelled)
        if digest not in texts
    )
    missing.update("no class" for digest in version.out_of_scope.rows if digest not in texts)
    if missing:
        counts = [f"{count:,} of {name}" for name, count in missing.most_common(_NAMES_SHOWN)]
        if len(missing) > _NAMES_SHOWN:
            counts.append("and more")
        raise UserError(
            f"migrate needs every taught row, and lacks {missing.total():,}: {', '.join(counts)}. "
            "Name the files that hold them. The model was taught from "
            f"{', '.join(files) or 'the files that `cl-jax info` lists'}."
        )
    others = [
        Record(*texts[digest], "", None, "a taught row") for digest in version.out_of_scope.rows
    ]
    return version.records(texts), others
