"""`Learner`: each command of `cl-jax`, as a method."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cl_jax import configs, readers
from cl_jax.errors import UserError, warn
from cl_jax.learner import checks, encoding, review
from cl_jax.learner.chunks import chunks
from cl_jax.learner.pupil import Pupil
from cl_jax.learner.snapshot import Header, Snapshot
from cl_jax.learner.store import FORMAT, Store, Version
from cl_jax.readers import ReadOptions, Record, Source
from cl_jax.readers.records import check_label

METHODS = ("analytic", "agckd_plus", "agckd", "finetune", "replay", "cumulative")


class Learner:
    """A text classifier or relation extractor in a folder, which every change saves as a version.

    `data` is a path (a file, a folder for each class, or `"-"` for standard input), or an iterable
    of dicts, `(text, label)` pairs or, to predict, strings. `**options` say how to read it:
    `text_column`, `label_column`, `head_column`, `tail_column`, `sheet` and `encoding`.

    Bad input raises `cl_jax.UserError` and leaves the model as it was. Doubtful input warns with
    `cl_jax.DataWarning`. Use one object from one thread at a time.

    Args:
      path: the model's folder. The first `learn` creates it.
      encoder: a hub name or a folder. For an existing model, a copy of the encoder that it has.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, encoder: str | os.PathLike[str] | None = None
    ) -> None:
        self._store = Store(Path(os.path.expanduser(path)))
        self._encoder = None if encoder is None else os.fspath(encoder)
        self._encoding: encoding.Encoding | None = None
        self._loaded: tuple[str, Pupil] | None = None

    def learn(
        self,
        data: Source,
        *,
        method: str | None = None,
        settings: Mapping[str, Any] | None = None,
        **options: str | None,
    ) -> dict[str, Any]:
        """Adds new classes, or more rows to old ones.

        `method` and its `settings` are fixed when the model is created. Like every change, this
        returns the current `version`, whether it `changed`, and its counts of `classes` and `rows`.
        """
        with self._store.writing():
            records = list(_read(data, options))
            if self._store.index().current is None:
                snapshot = self._blank(records[0], method or METHODS[0], settings or {})
            else:
                snapshot = self._snapshot()
                _require_method(snapshot.header.method, method, settings or {})
            pupil = self._pupil(snapshot)
            known = len(pupil.ids)
            count = pupil.learn(records)
            source = Path(readers.describe(data)).name
            action = f"learn {source}: rows +{count}, classes +{len(pupil.ids) - known}"
            return self._save(pupil, action) if count else _outcome(self._store.find(), False)

    def relabel(self, data: Source, **options: str | None) -> dict[str, Any]:
        """Moves taught rows to the labels that they have in `data`."""
        with self._editing() as pupil:
            count = pupil.move(list(_read(data, options)))
            action = f"relabel {Path(readers.describe(data)).name}: rows moved {count}"
            return self._save(pupil, action) if count else _outcome(self._store.find(), False)

    def rename(self, old: str, new: str) -> dict[str, Any]:
        """Renames a class. If `new` is a class already, `old` is merged into it."""
        old, new = _label(old), _label(new)
        if old == new:
            raise UserError(f"The old and the new label are both {old!r}.")
        with self._editing() as pupil:
            action = (
                f"merge {old!r} into {new!r}" if new in pupil.ids else f"rename {old!r} to {new!r}"
            )
            pupil.rename(old, new)
            return self._save(pupil, action)

    def forget(self, label: str, *more: str) -> dict[str, Any]:
        """Removes classes. Earlier versions hold them until they are pruned."""
        names = list(dict.fromkeys(map(_label, (label, *more))))
        with self._editing() as pupil:
            pupil.forget(names)
            return self._save(pupil, f"forget {', '.join(map(repr, names))}")

    def rollback(self, version: int | None = None) -> dict[str, Any]:
        """Makes a version current: by default, the one before. No version is deleted."""
        self._store.find()
        with self._store.writing():
            current = self._store.find()
            target = self._store.find(_parent(current) if version is None else version)
            self._store.make_current(target)
            return _outcome(target, target != current)

    def prune(self, keep: int = 1) -> list[int]:
        """Deletes all but the current version and the `keep - 1` before it; returns the deleted."""
        if keep < 1:
            raise UserError(f"keep must be at least 1, not {keep}.")
        self._store.find()
        with self._store.writing():
            return self._store.prune(keep)

    def predict(self, data: Source, **options: Any) -> list[dict[str, Any]]:
        """The answers of `stream`, as a list."""
        return list(self.stream(data, **options))

    def stream(
        self,
        data: Source,
        *,
        top_k: int | None = None,
        abstain: bool = True,
        threshold: float | None = None,
        version: int | None = None,
        **options: str | None,
    ) -> Iterator[dict[str, Any]]:
        """Yields each row's `label`, None if it abstains, and `score`, and its `id` if it has one.

        Args:
          top_k: adds `top`, the best so many labels with their scores.
          threshold: the score below which to abstain, in place of the fitted one.
        """
        if top_k is not None and top_k < 1:
            raise UserError(f"top_k must be at least 1, not {top_k}.")
        records = _read(data, options, labelled=False)
        answers = self._answers([self._open(version)], records, data, abstain, threshold, top_k)
        return (answer for _, answer in answers)

    def evaluate(
        self,
        data: Source,
        *,
        abstain: bool = True,
        threshold: float | None = None,
        version: int | None = None,
        **options: str | None,
    ) -> dict[str, Any]:
        """`accuracy` in percent, and each class's figures under `classes`."""
        pupil = self._open(version)
        answers = self._answers([pupil], _read(data, options), data, abstain, threshold)
        figures = checks.evaluation(((r.label, one["label"]) for r, one in answers), pupil.ids)
        review.look_alikes(pupil.ids, figures["classes"])
        return figures

    def diff(
        self,
        data: Source,
        *,
        before: int | None = None,
        after: int | None = None,
        abstain: bool = True,
        threshold: float | None = None,
        **options: str | None,
    ) -> dict[str, Any]:
        """What changed on labelled rows: by default, from the version before to the current one."""
        new = self._store.find(after)
        old = self._store.find(_parent(new) if before is None else before)
        pupils = [self._open(version.number) for version in (old, new)]
        answers = self._answers(pupils, _read(data, options), data, abstain, threshold)
        rows = ((record, a["label"], b["label"]) for record, a, b in answers)
        figures = checks.difference(rows, pupils[0].ids, pupils[1].ids)
        review.look_alikes(pupils[0].ids | pupils[1].ids, figures["classes"])
        return {"before": old.number, "after": new.number} | figures

    def info(self, version: int | None = None) -> dict[str, Any]:
        """A version's settings and each class's row count, and the list of `versions`."""
        found = self._store.find(version)
        snapshot = self._snapshot(found.number)
        return {
            "format": FORMAT,
            "version": found.number,
            **snapshot.header.model_dump(include={"kind", "encoder", "method", "calibration"}),
            "rows": found.rows,
            "classes": snapshot.rows_by_label(),
            "versions": [
                entry.model_dump(exclude={"sha256"}) | {"bytes": self._store.size(entry)}
                for entry in self._store.index().versions
            ],
        }

    def _answers(
        self,
        pupils: Sequence[Pupil],
        records: Iterator[Record],
        data: Source,
        abstain: bool,
        threshold: float | None,
        top_k: int | None = None,
    ) -> Iterator[tuple[Any, ...]]:
        """Each record, followed by each version's answer."""
        if threshold is not None and not 0 <= threshold <= 1:
            raise UserError(f"The threshold must be from 0 to 1, not {threshold}.")
        classes = max(len(pupil.header.labels) for pupil in pupils)
        for chunk in chunks(records, classes, live=isinstance(data, str) and data == "-"):
            answers = [p.answers(chunk, threshold if abstain else 0.0, top_k) for p in pupils]
            pupils[0].release()
            yield from zip(chunk, *answers, strict=True)

    def _blank(self, first: Record, method: str, settings: Mapping[str, Any]) -> Snapshot:
        if method not in METHODS:
            raise UserError(f"The method must be one of {', '.join(METHODS)}, not {method!r}.")
        resolved = configs.resolve({"method": {**settings, "name": method}}).model_dump(mode="json")
        _require_method(resolved["method"], method, settings)
        kind: Any = "relation" if first.entities else "text"
        record = encoding.record_of(self._encoder or encoding.DEFAULT_ENCODERS[kind])
        return Snapshot(Header(kind=kind, encoder=record, method=resolved["method"]), set(), {})

    def _snapshot(self, number: int | None = None) -> Snapshot:
        return Snapshot.from_arrays(self._store.read(self._store.find(number)))

    def _pupil(self, snapshot: Snapshot) -> Pupil:
        if not (self._encoding and self._encoding.serves(snapshot.header)):
            self._encoding = encoding.Encoding(snapshot.header, self._encoder)
        return Pupil(snapshot, self._encoding)

    def _open(self, number: int | None) -> Pupil:
        """A version to answer with. The folder is asked each time which one is current."""
        version = self._store.find(number)
        if self._loaded is None or self._loaded[0] != version.sha256:
            self._loaded = version.sha256, self._pupil(self._snapshot(version.number))
        return self._loaded[1]

    @contextlib.contextmanager
    def _editing(self) -> Iterator[Pupil]:
        self._store.find()
        with self._store.writing():
            yield self._pupil(self._snapshot())

    def _save(self, pupil: Pupil, action: str) -> dict[str, Any]:
        arrays = pupil.snapshot().to_arrays()
        pupil.release()
        return _outcome(self._store.add(arrays, action, len(pupil.ids), len(pupil.taught)), True)


def _read(data: Source, options: Mapping[str, Any], labelled: bool = True) -> Iterator[Record]:
    record = None
    for record in readers.read(data, ReadOptions(**options), labelled):
        yield record
    if record is None:
        message = f"There are no rows in {readers.describe(data)}."
        if labelled:
            raise UserError(message)
        if isinstance(data, str | os.PathLike):
            warn(message)


def _label(name: str) -> str:
    try:
        return check_label(name).strip()
    except ValueError as error:
        raise UserError(f"{str(error).capitalize()}.") from error


def _parent(version: Version) -> int:
    if version.parent is None:
        raise UserError(f"Version {version.number} is the first; there is none before it.")
    return version.parent


def _require_method(own: dict[str, Any], name: str | None, settings: Mapping[str, Any]) -> None:
    if name not in (None, own["name"]):
        raise UserError(f"The model's method is {own['name']}. Start a new model to use {name}.")
    asked = configs.resolve({"method": own | dict(settings)}).model_dump(mode="json")["method"]
    for key in settings:
        if key not in own:
            raise UserError(f"{own['name']} has no setting {key}.")
        if asked[key] != own[key]:
            raise UserError(f"The model has {key}={own[key]}. Start a new model to change it.")


def _outcome(version: Version, changed: bool) -> dict[str, Any]:
    summary = version.model_dump(include={"action", "classes", "rows"})
    return {"version": version.number, "changed": changed} | summary
