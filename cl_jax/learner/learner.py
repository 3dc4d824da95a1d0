"""`Learner`: each command of `cl-jax`, as a method."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from cl_jax import configs, methods
from cl_jax._util.errors import UserError, warn
from cl_jax.data import readers
from cl_jax.data.readers import Reading, Record, Source
from cl_jax.data.readers.records import check_label
from cl_jax.heads.discriminant import Discriminant
from cl_jax.learner import advice, answering, figures, format, notices
from cl_jax.learner.answering import Output
from cl_jax.learner.draft import Draft
from cl_jax.learner.encoder import DEFAULT_ENCODERS, LoadedEncoder, capacities, record_of
from cl_jax.learner.predictor import Predictor
from cl_jax.learner.results import Advice, Answer, Difference, Evaluation, Info, Outcome
from cl_jax.learner.snapshot import Header, Snapshot
from cl_jax.learner.store import Store, Version

DEFAULT_METHOD = "analytic"
_NOT_KEPT = "This model stores none: teach a new one with --keep-rows"


class Learner:
    """A text classifier or relation extractor in a folder, which every change saves as a version.

    `data` is a path (a file, a folder for each class, or `"-"` for standard input), or an iterable
    of dicts, `(text, label)` pairs or, to predict, strings. `**options` say how to read it:
    `text_column` (or a list, to join), `label_column`, `head_column`, `tail_column`, `format`,
    `split`, `sheet` and `encoding`. `output` is a .csv, .xlsx or .jsonl file to write.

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
        self._neighbours: tuple[Predictor, advice.Neighbours] | None = None

    def learn(
        self,
        data: Source,
        *,
        method: str | None = None,
        settings: Mapping[str, Any] | None = None,
        keep_rows: bool = False,
        **options: Any,
    ) -> Outcome:
        """Adds new classes, or more rows to old ones.

        `method`, its `settings` and `keep_rows`, which stores the taught texts, are fixed when the
        model is created. Like every change, this returns the current `version`, whether it
        `changed`, and its counts of `classes` and `rows`. It also says how `data` was `read`.
        """
        self._named_methods.add(method)
        with self._store.writing():
            records = list(answering.read(data, options, reading=(reading := Reading())))
            if self._store.index().current is None:
                name = method or self._method or DEFAULT_METHOD
                snapshot = self._blank(records[0], name, settings or {})
                snapshot.header.keeps_rows = keep_rows
            else:
                snapshot = self._snapshot()
                self._require_method(snapshot.header.method["name"], method)
                _require_settings(snapshot.header.method, settings or {})
                if keep_rows and not snapshot.header.keeps_rows:
                    raise UserError("The model was started without --keep-rows. Start a new one.")
            draft = Draft(snapshot, self._encoder_for(snapshot.header))
            known = len(snapshot.header.ids())
            del snapshot  # It is as large as the model.
            count = draft.learn(records)
            added = len(draft.header.ids()) - known
            action = f"learn {Path(readers.describe(data)).name}: rows +{count}, classes +{added}"
            outcome = self._save(draft, action) if count else _outcome(self._store.find(), False)
        outcome["read"] = {
            "format": reading.format,
            "columns": reading.columns,
            "rows": len(records),
            "classes": len({record.label for record in records}),
        }
        return outcome

    def relabel(self, data: Source, **options: Any) -> Outcome:
        """Moves taught rows to the labels that they have in `data`."""
        with self._editing() as draft:
            count = draft.move(list(answering.read(data, options)))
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
        explain: bool = False,
        output: Output = None,
        **options: Any,
    ) -> Iterator[Answer]:
        """Yields each row's `label`, None if it abstains, and `score`, and its `id` if it has one.

        Args:
          top_k: adds `top`, the best so many labels with their scores.
          threshold: the score below which to abstain, in place of the fitted one.
          explain: adds `nearest`, the most alike of the taught rows, which must have been kept.
          output: gets every row and column of `data` with the answers, after the last of them.
        """
        if top_k is not None and top_k < 1:
            raise UserError(f"top_k must be at least 1, not {top_k}.")
        records = answering.read(data, options, labelled=False)
        predictor = self._open(version)
        near = self._neighbours_in(predictor, version) if explain else None
        answers = answering.answers([predictor], records, data, abstain, threshold, top_k, near)
        extra = ["top"] * bool(top_k) + ["nearest"] * explain
        return answering.written(answers, output, data, extra)

    def audit(
        self, data: Source | None = None, *, output: Output = None, **options: Any
    ) -> list[Advice]:
        """Taught rows that are probably mislabelled, the likeliest first.

        `data` holds the taught rows, if the model does not keep them. Classes that overlap are
        named in warnings. Once its labels are corrected, `output` can go to `relabel`.
        """

        def doubts() -> Iterator[Advice]:
            snapshot, predictor = self._snapshot(), self._open(None)
            records = _taught(
                snapshot, None if data is None else answering.read(data, options, False)
            )
            encoder, ids = predictor.encoder, snapshot.header.ids()
            sizes = capacities(len(snapshot.header.labels), len(snapshot.taught))
            head = None if encoder.trains else encoder.state(snapshot.state, sizes).head
            features = answering.features(predictor, records)
            yield from advice.audit(
                records, features, head if type(head) is Discriminant else None, ids
            )

        return answering.advised(doubts(), output, data)

    def suggest(
        self, data: Source, *, count: int = 50, output: Output = None, **options: Any
    ) -> list[Advice]:
        """The `count` rows of unlabelled `data` whose labels would teach the most.

        Groups of rows that fit no class are named in warnings. Once its labels are filled in,
        `output` can go to `learn`.
        """
        if count < 1:
            raise UserError(f"count must be at least 1, not {count}.")

        def rows() -> Iterator[Advice]:
            taught, predictor = {digest for digest, _ in self._snapshot().taught}, self._open(None)
            new = {r.digest(): r for r in answering.read(data, options, False) if r.text}
            records = [new[digest] for digest in sorted(new.keys() - taught)]
            if len(records) < count:
                warn(f"Rows in {readers.describe(data)} that are not yet taught: {len(records)}.")
            if records:
                yield from advice.suggest(
                    predictor, records, answering.features(predictor, records), count
                )

        return answering.advised(rows(), output, data)

    def evaluate(
        self,
        data: Source,
        *,
        abstain: bool = True,
        threshold: float | None = None,
        version: int | None = None,
        **options: Any,
    ) -> Evaluation:
        """`accuracy` in percent, and each class's figures under `classes`."""
        predictor = self._open(version)
        answers = answering.answers(
            [predictor], answering.read(data, options), data, abstain, threshold
        )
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
        **options: Any,
    ) -> Difference:
        """What changed on labelled rows: by default, from the version before to the current one."""
        new = self._store.find(after)
        old = self._store.find(_parent(new) if before is None else before)
        both = [self._open(version.number) for version in (old, new)]
        answers = answering.answers(both, answering.read(data, options), data, abstain, threshold)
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
            "keeps_rows": header["keeps_rows"],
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

    def _neighbours_in(self, predictor: Predictor, version: int | None) -> advice.Neighbours:
        if self._neighbours is None or self._neighbours[0] is not predictor:
            if not (records := self._snapshot(version).taught_rows()):
                raise UserError(f"--explain needs the taught texts. {_NOT_KEPT}.")
            features = answering.features(predictor, records)
            self._neighbours = predictor, advice.Neighbours(predictor, records, features)
        return self._neighbours[1]

    @contextlib.contextmanager
    def _editing(self) -> Iterator[Draft]:
        self._store.find()
        with self._store.writing():
            snapshot = self._snapshot()
            yield Draft(snapshot, self._encoder_for(snapshot.header))

    def _save(self, draft: Draft, action: str) -> Outcome:
        arrays, classes = format.to_arrays(draft.snapshot()), len(draft.header.ids())
        return _outcome(self._store.add(arrays, action, classes, len(draft.taught)), True)


def _taught(snapshot: Snapshot, given: Iterator[Record] | None) -> list[Record]:
    """The kept rows, or those of the given ones that are taught."""
    if given is None:
        if not snapshot.kept:
            raise UserError(f"audit needs the taught texts. {_NOT_KEPT}, or name the taught file.")
        return snapshot.taught_rows()
    rows = {record.digest(): record for record in given if record.text}
    found = snapshot.taught_rows({digest: (r.text, r.entities) for digest, r in rows.items()})
    if not found:
        raise UserError("None of these rows was taught. `cl-jax evaluate` scores other rows.")
    if others := len(rows.keys() - {digest for digest, _ in snapshot.taught}):
        warn(f"Rows that were never taught, and are left out: {others:,}.")
    return [dataclasses.replace(record, id=rows[record.digest()].id) for record in found]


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
