"""A model before its first rows: a new one, or an old one on another encoder."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cl_jax import configs, methods
from cl_jax._util.errors import UserError
from cl_jax.data.readers import Record
from cl_jax.learner import choosing
from cl_jax.learner.snapshot import Header, Kind, Snapshot

DEFAULT_METHOD = "analytic"
_NAMES_SHOWN = 10


def blank(
    records: Sequence[Record],
    encoder: str | None,
    prefix: str | None,
    method: str,
    settings: Mapping[str, Any],
) -> Snapshot:
    """For a model of these rows."""
    kind: Kind = "relation" if records[0].entities else "text"
    resolved = _method_of(method, settings, kind)
    return Snapshot(
        Header(kind=kind, encoder=choosing.choose(encoder, prefix, records), method=resolved)
    )


def _method_of(name: str, settings: Mapping[str, Any], kind: Kind) -> dict[str, Any]:
    """Every setting of a new model's method."""
    own = vars(methods.find(name)).get("defaults_for_texts", {}) if kind == "text" else {}
    resolved = configs.resolve({"method": {**own, **settings, "name": name}})
    require_settings(method := resolved.model_dump(mode="json")["method"], settings)
    return dict(method)


def require_settings(own: dict[str, Any], settings: Mapping[str, Any]) -> None:
    asked = configs.resolve({"method": own | dict(settings)}).model_dump(mode="json")["method"]
    for key in settings:
        if key not in own:
            raise UserError(f"{own['name']} has no setting {key}.")
        if asked[key] != own[key]:
            raise UserError(f"The model has {key}={own[key]}. Start a new model to change it.")


def taught_again(
    old: Snapshot, given: Iterable[Record], files: Sequence[str]
) -> tuple[list[Record], list[Record]]:
    """All taught rows under their present labels, and all rows of no class.

    Args:
      given: rows for the texts that the model does not keep. Their labels are not used.
      files: what the history says was taught, for the message.
    """
    wanted, names = old.digests(), old.header.labels
    texts = {d: (r.text, r.entities) for r in given if (d := r.digest()) in wanted} | old.kept
    missing = collections.Counter(repr(names[c]) for d, c in sorted(old.taught) if d not in texts)
    missing.update("no class" for digest in old.nones if digest not in texts)
    if missing:
        counts = ", ".join(f"{n:,} of {name}" for name, n in missing.most_common(_NAMES_SHOWN))
        raise UserError(
            f"migrate needs every taught row, and lacks {missing.total():,}: {counts}"
            f"{', and more' * (len(missing) > _NAMES_SHOWN)}. Name the files that hold them. "
            f"The model was taught from {', '.join(files) or 'files that are no longer listed'}."
        )
    return old.taught_rows(texts), [Record(*texts[d], "", None, "a taught row") for d in old.nones]
