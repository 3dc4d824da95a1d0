"""The kind of model that gives a text any number of labels."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cl_jax.learner.kinds import names, texts
from cl_jax.learner.kinds.kind import (
    Choices,
    Doubt,
    Edit,
    Judged,
    Kind,
    Lesson,
    Statement,
)
from cl_jax.learner.kinds.multi_label import regression
from cl_jax.learner.kinds.multi_label.regression import TOKEN_STATES
from cl_jax.learner.loading import new_model, presets
from cl_jax.learner.loading.encoder import TEXT_TOKENS, Encoder
from cl_jax.learner.storage.facts import Fact
from cl_jax.learner.storage.version import DEFAULT_METHOD, Settings, Version
from cl_jax.runtime.answers import Answer
from cl_jax.runtime.errors import UserError, warn
from cl_jax.runtime.records.labels import joined
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.rules import MultiLabelRule, Rule

if TYPE_CHECKING:
    from cl_jax.learner.loading.jax_encoder import JaxEncoder


class MultiLabel(Kind):
    """A label learns only from the rows that were checked for it."""

    name = MultiLabelRule.name
    takes_none = False

    def settings(self, choices: Choices, lesson: Lesson, encoder: str | None) -> Settings | None:
        if not choices.several_labels:
            return None
        if choices.relations or lesson.documents or lesson.records[0].entities:
            raise UserError("--several-labels is for plain texts, not entity pairs.")
        if choices.method not in (None, DEFAULT_METHOD):
            raise UserError(
                f"--several-labels needs the method {DEFAULT_METHOD}, not {choices.method}."
            )
        method = new_model.method_settings(DEFAULT_METHOD, {}, pairs=False)
        record = presets.choose(encoder, choices.prefix, lesson.records, pairs=False)
        return Settings(
            self.name, False, record, method, kind_settings={"text_tokens": TEXT_TOKENS}
        )

    def require(self, choices: Choices, settings: Settings) -> None:
        if choices.settings:
            raise UserError("A model of several labels has no setting for --set to change.")
        super().require(dataclasses.replace(choices, several_labels=False), settings)

    def load(self, settings: Settings, folder: Path) -> "JaxEncoder":
        from cl_jax.learner.kinds.multi_label.encoder import MultiLabelEncoder

        return MultiLabelEncoder(settings, folder)

    def facts(self, lesson: Lesson, version: Version) -> list[Statement]:
        """A row lacks the other labels of its file. If that has none, it lacks all the model's."""
        records: dict[bytes, Record] = {}
        labels: dict[bytes, frozenset[str]] = {}
        for record in lesson.records:
            records.setdefault(digest := record.digest(), record)
            labels[digest] = labels.get(digest, frozenset()).union(record.labels or ())
        checked = lesson.offered.union(*labels.values()) or frozenset(version.classes.by_name)
        if not (lesson.corrects or lesson.offered):
            _warn_if_never_absent(checked.intersection(*labels.values()), version)

        def fact(digest: bytes) -> Fact:
            if not lesson.corrects:
                return Fact(labels[digest], checked)
            # A file sets all of a row's labels. An annotation speaks only of those on offer.
            row = None if lesson.offered else version.table.get(digest)
            spoken_of = checked.union(row.labels) if row else checked
            return Fact(labels[digest], spoken_of, withdraws=spoken_of)

        return [Statement(digest, fact(digest), record) for digest, record in records.items()]

    def update(self, edit: Edit, encoder: Encoder) -> Version:
        edit = texts.with_readings(edit)
        version, new = super().update(edit, encoder), edit.lacking(TOKEN_STATES)
        gists, digests = [texts.gist_of(record, version) for record in new.values()], list(new)
        first_windows = encoder.template.rows(gists, encoder.description["window"])
        outputs = encoder.network.each(first_windows) if new else ()
        states = ((digests[place], found["states"].astype(np.float16)) for place, found in outputs)
        table = version.table.with_arrays(TOKEN_STATES, states)
        return version.replace(table=table, state=names.read(version, encoder)._asdict())

    def fit(self, version: Version, encoder: Encoder) -> Rule:
        rule = regression.fit(version, names.read(version, encoder).placed(version)).rule
        return rule.replace(by_passage=texts.are_short(version))

    def judge(self, record: Record, gold: Sequence[str], answer: Answer) -> list[Judged]:
        """Each label that a row has or is given counts as one."""
        given = {scored["label"]: scored["score"] for scored in answer["labels"]}
        return [
            Judged(
                gold=label if label in gold else None,
                given=label if label in given else None,
                score=given.get(label, 0.0),
                topic=label,
            )
            for label in sorted({*gold, *given})
        ]

    def audit(
        self, version: Version, encoder: Encoder, records: Mapping[bytes, Record]
    ) -> Iterator[Doubt]:
        _, examples, held_out = regression.fit(
            version, names.read(version, encoder).placed(version)
        )
        disputed = examples.checked & (examples.applies != (held_out >= 0.5))
        margins = np.where(disputed, np.abs(held_out - examples.applies), 0).max(axis=1)

        def cell(applies: np.ndarray) -> str:
            return joined(list(itertools.compress(version.classes.names(), applies)))

        for row in np.flatnonzero(margins):
            if record := records.get(examples.digests[row]):
                taught = examples.applies[row]
                yield Doubt(record, cell(taught), [cell(taught ^ disputed[row])], margins[row])


def _warn_if_never_absent(in_every_row: frozenset[str], version: Version) -> None:
    verdicts = {row.verdict for row in version.table.values()}
    for label in sorted(in_every_row.difference(*(fact.checked - fact.has for fact in verdicts))):
        warn(
            f"No taught row is known to lack {label!r}, so earlier rows count a little "
            "against it. Teach it in a file that also has rows without it."
        )
