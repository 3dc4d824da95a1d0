"""`Learner`: each command of `cl-jax`, as a method."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from cl_jax import configs, methods
from cl_jax._util.errors import UserError, warn
from cl_jax.data import readers
from cl_jax.data.readers import ReadOptions, Record, Source
from cl_jax.data.readers.records import check_label
from cl_jax.learner import figures, format, notices
from cl_jax.learner.chunks import chunks
from cl_jax.learner.draft import Draft
from cl_jax.learner.encoder import DEFAULT_ENCODERS, LoadedEncoder, record_of
from cl_jax.learner.predictor import Predictor
from cl_jax.learner.results import Answer, Difference, Evaluation, Info, Outcome
from cl_jax.learner.snapshot import Header, Snapshot
from cl_jax.learner.store import Store, Version

DEFAULT_METHOD = "analytic"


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
      method: a new model's method. If a model's method is your own `module:Class`, name it here
        whenever you open the model: a model's files alone never cause an import.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        encoder: str | os.PathLike[str] | None = None,
        method: str | None = None,
    ) -> None:
        self._store = Store(Path(os.path.expanduser(path)))
        self._encoder_name = None if encoder is None else os.fspath(encoder)
        self._method, self._named_methods = method, {method}
        self._encoder: LoadedEncoder | None = None
        self._predictor: tuple[str, Predictor] | None = None

    def learn(
        self,
        data: Source,
        *,
        method: str | None = None,
        settings: Mapping[str, Any] | None = None,
        **options: str | None,
    ) -> Outcome:
        """Adds new classes, or more rows to old ones.

        `method` and its `settings` are fixed when the model is created. Like every change, this
        returns the current `version`, whether it `changed`, and its counts of `classes` and `rows`.
        """
        self._named_methods.add(method)
        with self._store.writing():
            records = list(_read(data, options))
            if self._store.index().current is None:
                name = method or self._method or DEFAULT_METHOD
                snapshot = self._blank(records[0], name, settings or {})
            else:
                snapshot = self._snapshot()
                self._require_method(snapshot.header.method["name"], method)
                _require_settings(snapshot.header.method, settings or {})
            draft = Draft(snapshot, self._encoder_for(snapshot.header))
            count = draft.learn(records)
            added = len(draft.header.ids()) - len(snapshot.header.ids())
            action = f"learn {Path(readers.describe(data)).name}: rows +{count}, classes +{added}"
            return self._save(draft, action) if count else _outcome(self._store.find(), False)

    def relabel(self, data: Source, **options: str | None) -> Outcome:
        """Moves taught rows to the labels that they have in `data`."""
        with self._editing() as draft:
            count = draft.move(list(_read(data, options)))
            action = f"relabel {Path(readers.describe(data)).name}: rows moved {count}"
            return self._save(draft, action) if count else _outcome(self._store.find(), False)

    def rename(self, old: str, new: str) -> Outcome:
        """Renames a class. If `new` is a class already, `old` is merged into it."""
        old, new = _label(old), _label(new)
        if old == new:
            raise UserError(f"The old and the new label are both {old!r}.")
        with self._editing() as draft:
            action = (
                f"merge {old!r} into {new!r}"
                if new in draft.header.ids()
                else f"rename {old!r} to {new!r}"
            )
            draft.rename(old, new)
            return self._save(draft, action)

    def forget(self, label: str, *more: str) -> Outcome:
        """Removes classes. Earlier versions hold them until they are pruned."""
        names = list(dict.fromkeys(map(_label, (label, *more))))
        with self._editing() as draft:
            draft.forget(names)
            return self._save(draft, f"forget {', '.join(map(repr, names))}")

    def rollback(self, version: int | None = None) -> Outcome:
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

    def predict(self, data: Source, **options: Any) -> list[Answer]:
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
    ) -> Iterator[Answer]:
        """Yields each row's `label`, None if it abstains, and `score`, and its `id` if it has one.

        Args:
          top_k: adds `top`, the best so many labels with their scores.
          threshold: the score below which to abstain, in place of the fitted one.
        """
        if top_k is not None and top_k < 1:
            raise UserError(f"top_k must be at least 1, not {top_k}.")
        records = _read(data, options, labelled=False)
        answers = _answers([self._open(version)], records, data, abstain, threshold, top_k)
        return (answer for _, (answer,) in answers)

    def evaluate(
        self,
        data: Source,
        *,
        abstain: bool = True,
        threshold: float | None = None,
        version: int | None = None,
        **options: str | None,
    ) -> Evaluation:
        """`accuracy` in percent, and each class's figures under `classes`."""
        predictor = self._open(version)
        answers = _answers([predictor], _read(data, options), data, abstain, threshold)
        rows = ((record.label, answer["label"]) for record, (answer,) in answers)
        found = figures.evaluation(rows, set(predictor.labels))
        notices.look_alikes(set(predictor.labels), found["classes"])
        return found

    def diff(
        self,
        data: Source,
        *,
        before: int | None = None,
        after: int | None = None,
        abstain: bool = True,
        threshold: float | None = None,
        **options: str | None,
    ) -> Difference:
        """What changed on labelled rows: by default, from the version before to the current one."""
        new = self._store.find(after)
        old = self._store.find(_parent(new) if before is None else before)
        both = [self._open(version.number) for version in (old, new)]
        answers = _answers(both, _read(data, options), data, abstain, threshold)
        rows = ((record, first["label"], second["label"]) for record, (first, second) in answers)
        knew, knows = (set(predictor.labels) for predictor in both)
        found = figures.difference(rows, (old.number, new.number), knew, knows)
        notices.look_alikes(knew | knows, found["classes"])
        return found

    def info(self, version: int | None = None) -> Info:
        """A version's settings and each class's row count, and the list of `versions`."""
        found, index, sizes = self._store.find(version), self._store.index(), self._store.sizes()
        snapshot = self._snapshot(found.number)
        header = format.describe(snapshot.header)
        return {
            "format": index.format,
            "version": found.number,
            "kind": header["kind"],
            "encoder": header["encoder"],
            "method": header["method"],
            "calibration": header["calibration"],
            "rows": found.rows,
            "classes": snapshot.rows_by_label(),
            "versions": [
                {
                    "number": entry.number,
                    "parent": entry.parent,
                    "created": entry.created,
                    "action": entry.action,
                    "classes": entry.classes,
                    "rows": entry.rows,
                    "bytes": sizes.get(entry.number, 0),
                }
                for entry in index.versions
            ],
        }

    def _blank(self, first: Record, method: str, settings: Mapping[str, Any]) -> Snapshot:
        self._require_method(method)
        resolved = configs.resolve({"method": {**settings, "name": method}}).model_dump(mode="json")
        _require_settings(resolved["method"], settings)
        kind: Literal["relation", "text"] = "relation" if first.entities else "text"
        record = record_of(self._encoder_name or DEFAULT_ENCODERS[kind])
        return Snapshot(Header(kind=kind, encoder=record, method=resolved["method"]))

    def _snapshot(self, number: int | None = None) -> Snapshot:
        return format.from_arrays(self._store.read(self._store.find(number)))

    def _require_method(self, own: str, asked: str | None = None) -> None:
        """Comes before anything that imports a model's method."""
        for name in {asked, self._method} - {None, own}:
            raise UserError(f"The model's method is {own}. Start a new model to use {name}.")
        if own not in methods.PACKAGED and own not in self._named_methods:
            raise UserError(
                f"The model's method is {own!r}, which is not part of cl_jax. If you trust that "
                f"code, name it to have it imported: --method {own}, or method={own!r} in Python."
            )

    def _encoder_for(self, header: Header) -> LoadedEncoder:
        self._require_method(header.method["name"])
        if not (self._encoder and self._encoder.serves(header)):
            self._encoder = LoadedEncoder(header, self._encoder_name)
        return self._encoder

    def _open(self, number: int | None) -> Predictor:
        """A version to answer with. The folder is asked each time which one is current."""
        version = self._store.find(number)
        if self._predictor is None or self._predictor[0] != version.sha256:
            snapshot = self._snapshot(version.number)
            self._predictor = (
                version.sha256,
                Predictor.of(snapshot, self._encoder_for(snapshot.header)),
            )
        return self._predictor[1]

    @contextlib.contextmanager
    def _editing(self) -> Iterator[Draft]:
        self._store.find()
        with self._store.writing():
            snapshot = self._snapshot()
            yield Draft(snapshot, self._encoder_for(snapshot.header))

    def _save(self, draft: Draft, action: str) -> Outcome:
        arrays, classes = format.to_arrays(draft.snapshot()), len(draft.header.ids())
        return _outcome(self._store.add(arrays, action, classes, len(draft.taught)), True)


def _answers(
    predictors: Sequence[Predictor],
    records: Iterator[Record],
    data: Source,
    abstain: bool,
    threshold: float | None,
    top_k: int | None = None,
) -> Iterator[tuple[Record, tuple[Answer, ...]]]:
    """Each record, with each version's answer."""
    if threshold is not None and not 0 <= threshold <= 1:
        raise UserError(f"The threshold must be from 0 to 1, not {threshold}.")
    first, classes = predictors[0], max(len(predictor.labels) for predictor in predictors)
    for chunk in chunks(records, classes, live=isinstance(data, str) and data == "-"):
        features, lowest = first.features(chunk), threshold if abstain else 0.0
        answers = [
            p.answers(chunk, lowest, top_k, features if p.reads_like(first) else None)
            for p in predictors
        ]
        yield from zip(chunk, zip(*answers, strict=True), strict=True)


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


def _require_settings(own: dict[str, Any], settings: Mapping[str, Any]) -> None:
    asked = configs.resolve({"method": own | dict(settings)}).model_dump(mode="json")["method"]
    for key in settings:
        if key not in own:
            raise UserError(f"{own['name']} has no setting {key}.")
        if asked[key] != own[key]:
            raise UserError(f"The model has {key}={own[key]}. Start a new model to change it.")


def _outcome(version: Version, changed: bool) -> Outcome:
    return {
        "version": version.number,
        "changed": changed,
        "action": version.action,
        "classes": version.classes,
        "rows": version.rows,
    }
