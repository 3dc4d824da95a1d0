"""`Learner`: each command of `cl-jax`, as a method."""

import contextlib
import dataclasses
import importlib
import itertools
import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cl_jax._util import runtime
from cl_jax._util.errors import UserError, warn
from cl_jax.data import readers
from cl_jax.data.readers import Reading, ReadOptions, Record, Source
from cl_jax.data.readers.records import check_label
from cl_jax.heads.discriminant import Discriminant
from cl_jax.learner import (
    advice,
    answering,
    choosing,
    export,
    extraction,
    figures,
    format,
    notices,
    starting,
)
from cl_jax.learner.answering import Output
from cl_jax.learner.calibrating import none_share as share_of
from cl_jax.learner.draft import Draft
from cl_jax.learner.encoder import capacities
from cl_jax.learner.finders import Finders, Names
from cl_jax.learner.judging import Asked
from cl_jax.learner.predictor import Predictor
from cl_jax.learner.results import (
    Advice,
    Answer,
    Difference,
    Evaluation,
    Exported,
    Extraction,
    Info,
    Outcome,
)
from cl_jax.learner.snapshot import Snapshot
from cl_jax.learner.store import Version
from cl_jax.learner.versions import MIGRATION, Versions

_NOT_KEPT = "This model stores none: teach a new one with --keep-rows"


class Learner:
    """A text classifier or relation extractor in a folder, which every change saves as a version.

    `data` is a path (a file, a folder for each class, or `"-"` for standard input), or an iterable
    of dicts, `(text, label)` pairs or, to predict, strings. `**options` say how to read it:
    `text_column` (or a list, to join), `label_column`, `head_column`, `tail_column`, `format`,
    `split`, `sheet` and `encoding`. `output` is a .csv, .xlsx or .jsonl file to write.

    Bad input raises `cl_jax.UserError` and leaves the model as it was. Doubtful input warns with
    `cl_jax.DataWarning`. Many threads can share one object, but a forked process cannot.

    Args:
      path: the model's folder. The first `learn` creates it.
      encoder: `fast`, `accurate`, `multilingual`, a hub name or a folder. For an existing model, a
        copy of the encoder that it has.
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
        name = None if encoder is None else os.fspath(encoder)
        self._versions = Versions(Path(os.path.expanduser(path)), name, method)
        self._store, self._finders, self._lock = self._versions.store, Finders(), threading.RLock()
        self._neighbours: tuple[Predictor, advice.Neighbours] | None = None

    def learn(
        self,
        data: Source,
        *,
        method: str | None = None,
        settings: Mapping[str, Any] | None = None,
        keep_rows: bool = False,
        prefix: str | None = None,
        none: str | Sequence[str] | None = None,
        none_share: float | None = None,
        **options: Any,
    ) -> Outcome:
        """Adds new classes, or more rows to old ones.

        `method`, its `settings`, the `prefix` of every text and `keep_rows`, which stores the
        taught texts, are fixed when the model is created. Like every change, this returns the
        current `version`, whether it `changed`, and its counts of `classes` and `rows`. It also
        says how `data` was `read`.

        Args:
          none: a label, or several, that stands for none of the classes. The model remembers it.
          none_share: the share of rows to be predicted that are of no class, between 0 and 1.
        """
        if none_share is not None and not 0 < none_share < 1:
            raise UserError(f"The share of none must be between 0 and 1, not {none_share}.")
        marks: Any = none if isinstance(none, list | tuple | set) else [none] * (none is not None)
        self._versions.named_methods.add(method)
        with self._writing():
            records = list(answering.read(data, options, reading=(reading := Reading())))
            snapshot = self._to_teach(records, method, settings or {}, keep_rows, prefix)
            before, nones, labels = (
                snapshot.header,
                snapshot.nones,
                {r.label for r in records} - {""},
            )
            with self._draft(snapshot) as draft:
                del snapshot  # It is as large as the model.
                header = draft.header
                header.none_labels = sorted({*before.none_labels, *map(_label, marks)})
                header.none_share = none_share or before.none_share
                notices.about_none(labels, before, header.none_labels)
                count = draft.learn(records)
                added = len(header.ids()) - len(before.ids())
                action = f"learn {_file(data)}: rows +{count}, classes {added:+}"
                if draft.nones.rows != nones:
                    action += f", none {len(draft.nones.rows) - len(nones):+}"
                # Types alone are no news, or an earlier release's file would seem new again.
                same = (header.none_labels, header.none_share) == (
                    before.none_labels,
                    before.none_share,
                )
                outcome = self._save(
                    draft, action, bool(count) or not same or draft.nones.rows != nones
                )
        outcome["read"] = {
            "format": reading.format,
            "columns": reading.columns,
            "rows": len(records),
            "classes": len(labels - set(header.none_labels)),
        }
        if reading.documents:
            outcome["read"]["documents"] = reading.documents
        return outcome

    def migrate(
        self,
        *data: Source,
        encoder: str | os.PathLike[str],
        prefix: str | None = None,
        **options: Any,
    ) -> Outcome:
        """Teaches the current classes to another encoder, as a new version.

        `data` holds the taught rows, unless the model keeps them. Each goes under the label that
        it has in the model now, and rows that are not taught are left out.
        """
        self._store.find()
        with self._writing():
            old, history = self._versions.snapshot(), self._store.index().versions
            sources = (own for each in data for own in _sources(each))
            given = itertools.chain.from_iterable(
                answering.taught_texts(s, options, old.header.kind == "relation") for s in sources
            )
            files = (re.match(r"learn (.*): rows", version.action) for version in history)
            rows, nones = starting.taught_again(
                old, given, list(dict.fromkeys(f[1] for f in files if f))
            )
            record = choosing.choose(os.fspath(encoder), prefix, rows)
            if (
                prefix is None
                and (before := old.header.encoder.recipe.prefix)
                and not record.recipe.prefix
            ):
                warn(
                    f"The prefix {before!r} is dropped. Give --prefix if the new encoder needs it."
                )
            if record == old.header.encoder:
                return _outcome(self._store.find(), False)
            header = old.header.model_copy(update={"encoder": record, "updates": 0})
            blank = Snapshot(header, kept=old.kept, nones=old.nones)
            with self._draft(blank, os.fspath(encoder)) as draft:
                draft.learn_again(rows, nones)
                return self._save(draft, MIGRATION + record.name)

    def relabel(self, data: Source, **options: Any) -> Outcome:
        """Moves taught rows to the labels that they have in `data`."""
        with self._editing() as draft:
            count = draft.move(list(answering.read(data, options)))
            return self._save(draft, f"relabel {_file(data)}: rows moved {count}", bool(count))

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
        with self._writing():
            current = self._store.find()
            target = self._store.find(_parent(current) if version is None else version)
            self._store.make_current(target)
            return _outcome(target, target != current)

    def prune(self, keep: int = 1) -> list[int]:
        """Deletes all but the current version and the `keep - 1` before it; returns the deleted."""
        if keep < 1:
            raise UserError(f"keep must be at least 1, not {keep}.")
        self._store.find()
        with self._writing():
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
        asked = Asked(top_k, abstain, threshold).check()
        records = answering.read(data, options, labelled=False)
        predictor = self._open(version)
        near = self._neighbours_in(predictor, version) if explain else None
        answers = answering.answers([predictor], records, data, asked, near)
        extra = ["top"] * bool(top_k) + ["nearest"] * explain
        return answering.written(answers, output, data, extra)

    def warm_up(self, version: int | None = None) -> None:
        """Loads the model and compiles all that `predict` can need, so that no call stalls."""
        self._open(version).warm_up()

    def extract(self, data: Source, **options: Any) -> list[Extraction]:
        """The results of `stream_triples`, as a list."""
        return list(self.stream_triples(data, **options))

    def stream_triples(
        self,
        data: Source,
        *,
        tagger: str | os.PathLike[str] | None = None,
        names: Names | None = None,
        types: Mapping[str, str] | None = None,
        threshold: float | None = None,
        version: int | None = None,
        output: Output = None,
        **options: Any,
    ) -> Iterator[Extraction]:
        """Yields each document's `triples`. A document is a text, or has `text` and `entities`.

        Args:
          tagger: a token-classification model that finds entities where none are given.
          names: in its place, a file of names, a list of them, or a dict of name to type.
          types: from an entity type that is found to the taught one that it stands for.
          output: gets a row for each triple.
        """
        extractor = extraction.Extractor(self._open(version), self._finders, tagger, names, types)
        documents = readers.read_documents(data, ReadOptions.of(options))
        found = extractor.stream(documents, threshold, live=isinstance(data, str) and data == "-")
        return extraction.written(found, output, data)

    def export(
        self, folder: str | os.PathLike[str], *, int8: bool = False, version: int | None = None
    ) -> Exported:
        """Writes a folder that predicts with only onnxruntime, tokenizers and numpy.

        It returns the export's `agreement` with the model, which is checked before it is kept.
        """
        found = self._store.find(version)
        return export.write(self._open(found.number), found, Path(os.path.expanduser(folder)), int8)

    def serve(
        self,
        *,
        port: int = 8000,
        host: str = "127.0.0.1",
        token: str | None = None,
        no_token: bool = False,
        tagger: str | os.PathLike[str] | None = None,
        names: Names | None = None,
        types: Mapping[str, str] | None = None,
    ) -> None:
        """Answers over HTTP until the process is told to stop. The folder may be an export.

        A `host` other than loopback needs a `token`, or `no_token=True`.
        """
        # The server is built on this package's modules, so it is named here rather than imported.
        serving = importlib.import_module("cl_jax.serving")
        finding = {"tagger": tagger, "names": names, "types": types}
        serving.serve(self._versions, host, port, token, no_token, finding)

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
                snapshot,
                None if data is None else answering.taught_texts(data, options, predictor.pairs),
            )
            encoder, ids = predictor.encoder, snapshot.header.ids()
            sizes = capacities(len(snapshot.header.labels), len(snapshot.taught))
            with encoder.lock:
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
            taught, predictor = self._snapshot().digests(), self._open(None)
            new = {
                r.digest(): r
                for r in answering.read(data, options, False, pairs=predictor.pairs)
                if r.text
            }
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
        predictor, asked = self._open(version), Asked(None, abstain, threshold).check()
        answers = answering.answers([predictor], answering.read(data, options), data, asked)
        rows = ((record, answer["label"]) for record, (answer,) in answers)
        found = figures.evaluation(rows, set(predictor.labels), predictor.header.none_labels)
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
        asked = Asked(None, abstain, threshold).check()
        answers = answering.answers(both, answering.read(data, options), data, asked)
        rows = ((record, first["label"], second["label"]) for record, (first, second) in answers)
        knew, knows = (set(predictor.labels) for predictor in both)
        marks = {label for predictor in both for label in predictor.header.none_labels}
        found = figures.difference(rows, (old.number, new.number), knew, knows, marks)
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
            "none": {
                "labels": header["none_labels"],
                "rows": len(snapshot.nones),
                "share": share_of(snapshot.header, bool(snapshot.nones)),
            },
            "joins": {
                label: {"head": list(head), "tail": list(tail)}
                for label, (head, tail) in header["joins"].items()
            },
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

    def _to_teach(
        self,
        records: Sequence[Record],
        method: str | None,
        settings: Mapping[str, Any],
        keep_rows: bool,
        prefix: str | None,
    ) -> Snapshot:
        """The current version, if it has what is asked for, or else a blank first one."""
        versions = self._versions
        if self._store.index().current is None:
            versions.require_method(name := method or versions.method or starting.DEFAULT_METHOD)
            snapshot = starting.blank(records, versions.encoder_name, prefix, name, settings)
            snapshot.header.keeps_rows = keep_rows
            return snapshot
        header = (snapshot := versions.snapshot()).header
        versions.require_method(header.method["name"], method)
        starting.require_settings(header.method, settings)
        if keep_rows and not header.keeps_rows:
            raise UserError("The model was started without --keep-rows. Start a new one.")
        if prefix not in (None, own := header.encoder.recipe.prefix):
            raise UserError(f"The model's prefix is {own!r}. `cl-jax migrate` can change it.")
        return snapshot

    def _snapshot(self, number: int | None = None) -> Snapshot:
        return self._versions.snapshot(number)

    def _open(self, number: int | None) -> Predictor:
        return self._versions.predictor(number)

    def _neighbours_in(self, predictor: Predictor, version: int | None) -> advice.Neighbours:
        if self._neighbours is None or self._neighbours[0] is not predictor:
            if not (records := self._snapshot(version).taught_rows()):
                raise UserError(f"--explain needs the taught texts. {_NOT_KEPT}.")
            features = answering.features(predictor, records)
            self._neighbours = predictor, advice.Neighbours(predictor, records, features)
        return self._neighbours[1]

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        runtime.require_unforked()
        with self._lock, self._store.writing():
            yield

    @contextlib.contextmanager
    def _draft(self, snapshot: Snapshot, new_encoder: str | None = None) -> Iterator[Draft]:
        with (encoder := self._versions.encoder(snapshot.header, new_encoder)).lock:
            draft = Draft(snapshot, encoder)
            del snapshot
            yield draft

    @contextlib.contextmanager
    def _editing(self) -> Iterator[Draft]:
        self._store.find()
        with self._writing(), self._draft(self._snapshot()) as draft:
            yield draft

    def _save(self, draft: Draft, action: str, changed: bool = True) -> Outcome:
        if not changed:
            return _outcome(self._store.find(), False)
        arrays, classes = format.to_arrays(draft.snapshot()), len(draft.header.ids())
        return _outcome(self._store.add(arrays, action, classes, len(draft.taught)), True)


def _file(data: Source) -> str:
    return Path(readers.describe(data)).name


def _sources(data: Source) -> Sequence[Source]:
    """A list of paths is several sources. Any other list is rows."""
    paths = isinstance(data, list | tuple) and all(
        isinstance(own, os.PathLike) or (isinstance(own, str) and os.path.exists(own))
        for own in data
    )
    return list(data) if paths else [data]  # type: ignore[arg-type]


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
    if others := len(rows.keys() - snapshot.digests()):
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


def _outcome(version: Version, changed: bool) -> Outcome:
    return {
        "version": version.number,
        "changed": changed,
        "action": version.action,
        "classes": version.classes,
        "rows": version.rows,
    }
