"""The kinds of model that give a row one label, or none: of plain texts, and of entity pairs."""

import abc
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from cl_jax.learner.kinds import labelled, texts
from cl_jax.learner.kinds.kind import Choices, Doubt, Edit, Kind, Lesson, Statement
from cl_jax.learner.kinds.one_label import (
    audit,
    calibration,
    cross_validation,
    familiarity,
    of_texts,
    out_of_scope,
    sampling,
)
from cl_jax.learner.kinds.one_label.familiarity import Trials
from cl_jax.learner.kinds.one_label.heads import FittedHead, TableHead
from cl_jax.learner.kinds.one_label.sampling import Sample
from cl_jax.learner.loading import new_model, presets
from cl_jax.learner.loading.encoder import TEXT_TOKENS, Encoder
from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.learner.storage import upgrade
from cl_jax.learner.storage.version import DEFAULT_METHOD, Settings, Version
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.rules import OneLabelRule, Rule
from cl_jax.runtime.rules.rule import Expected

if TYPE_CHECKING:
    from cl_jax.learner.kinds.one_label.method_head import MethodHead


class _OneLabel(Kind):
    """Any method teaches its head."""

    name = OneLabelRule.name
    pairs: ClassVar[bool]
    gating: ClassVar[out_of_scope.Gating]

    @abc.abstractmethod
    def calibrated(
        self, version: Version, head: FittedHead, samples: tuple[Sample, Sample], trials: Trials
    ) -> tuple[OneLabelRule, Trials]:
        """Fits the curves. It takes the whole sample and the part that was tried."""

    def is_of(self, settings: Settings) -> bool:
        return (settings.kind, settings.pairs) == (self.name, self.pairs)

    def settings(self, choices: Choices, lesson: Lesson, encoder: str | None) -> Settings | None:
        if self.pairs != (
            choices.relations or bool(lesson.documents or lesson.records[0].entities)
        ):
            return None
        name = choices.method or DEFAULT_METHOD
        method = new_model.method_settings(name, choices.settings, pairs=self.pairs)
        record = presets.choose(encoder, choices.prefix, lesson.samples(), pairs=self.pairs)
        tokens = {"text_tokens": TEXT_TOKENS}
        return Settings(self.name, self.pairs, record, method, kind_settings=tokens)

    def facts(self, lesson: Lesson, version: Version) -> list[Statement]:
        if lesson.documents and not any(item.lists_relations for item in lesson.documents):
            raise UserError(
                f"{lesson.documents[0].origin}: the documents list only entities, which this model "
                "cannot learn. Teach them to a new one, with analytic or agckd_plus."
            )
        return labelled.statements(lesson, version)

    def update(self, edit: Edit, encoder: Encoder) -> Version:
        if encoder.settings.is_analytic:
            return TableHead.updated(edit, super().update(edit, encoder), encoder)
        from cl_jax.learner.kinds.one_label.head_update import HeadUpdate

        return HeadUpdate(edit, encoder).version()

    def fit(self, version: Version, encoder: Encoder) -> Rule:
        head = _head(version, encoder)
        sample = sampling.members(version, head.members, encoder.width)
        head.require_finite(sample.features[:1])
        rule, held_out = OneLabelRule(), cross_validation.held_out(head, sample)
        if held_out:
            tried = sample.at(held_out.places)
            rule, trials = self.calibrated(version, head, (sample, tried), held_out.trials)
            rule = rule.replace(expected=_expected(trials, tried.columns, len(head.ids)))
            held_out = held_out._replace(trials=trials)
        rule = rule.replace(space=familiarity.of_classes(head.space(), head.ids))
        others = sampling.negatives(version, encoder.width)
        if not others.digests:
            return rule
        return out_of_scope.fit(rule, version, self.gating, (sample, others), held_out)

    def pipeline(self, version: Version, encoder: Encoder) -> ModelPipeline:
        assert isinstance(version.rule, OneLabelRule)
        if version.rule.space is None:
            head = _head(version, encoder)
            rule = version.rule.replace(space=familiarity.of_classes(head.space(), head.ids))
            prototypes = np.asarray(head.space().prototypes, np.float64)[head.ids]
            version = version.replace(rule=upgrade.with_allowances(rule, prototypes))
        if encoder.settings.is_analytic:
            return ModelPipeline(version, encoder, encoder.network)
        taught = _method_head(version, encoder)
        network = encoder.in_jax.network_of(taught.state.weights)
        return ModelPipeline(version, encoder, network, taught.method_scores())

    def audit(
        self, version: Version, encoder: Encoder, records: Mapping[bytes, Record]
    ) -> Iterator[Doubt]:
        return audit.doubts(
            version, _head(version, encoder), self.pipeline(version, encoder), records
        )

    def answers_from_names(self, encoder: Encoder) -> bool:
        return encoder.settings.is_analytic or encoder.in_jax.has_discriminant

    def reserved_ids(self, version: Version, encoder: Encoder) -> Collection[int]:
        """A forgotten class's id may have a past in arrays that only the method can edit."""
        if encoder.settings.is_analytic:
            return version.classes.by_id
        from cl_jax.learner.kinds.one_label import state_edits

        is_opaque = state_edits.is_opaque(encoder.in_jax, encoder.in_jax.blank)
        return range(version.classes.ids_issued) if is_opaque else version.classes.by_id


class Texts(_OneLabel):
    pairs = False
    gating = out_of_scope.OF_TEXTS

    def update(self, edit: Edit, encoder: Encoder) -> Version:
        edit = texts.with_readings(edit)
        return of_texts.with_terms(super().update(edit, encoder), edit)

    def fit(self, version: Version, encoder: Encoder) -> Rule:
        return super().fit(version, encoder).replace(by_passage=texts.are_short(version))

    def calibrated(
        self, version: Version, head: FittedHead, samples: tuple[Sample, Sample], trials: Trials
    ) -> tuple[OneLabelRule, Trials]:
        (sample, tried), rule = samples, OneLabelRule()
        if head.summaries:
            rule, trials = of_texts.fit(version, head, tried, trials)
            nearness = of_texts.nearness(sample, len(head.ids), head.summaries.lower_width)
            rule = rule.replace(nearness=nearness)
        share, weights = version.out_of_scope_share, of_texts.balancing(tried.columns)
        return calibration.fit(trials, share, rule, multiplies=True, weights=weights), trials


class Pairs(_OneLabel):
    """Each pair is read in a prompt of its own."""

    pairs = True
    gating = out_of_scope.OF_PAIRS

    def calibrated(
        self, version: Version, head: FittedHead, samples: tuple[Sample, Sample], trials: Trials
    ) -> tuple[OneLabelRule, Trials]:
        return calibration.fit(trials, version.out_of_scope_share), trials


def _head(version: Version, encoder: Encoder) -> FittedHead:
    return (TableHead if encoder.settings.is_analytic else _method_head)(version, encoder)


def _method_head(version: Version, encoder: Encoder) -> "MethodHead":
    from cl_jax.learner.kinds.one_label.method_head import MethodHead

    return MethodHead(version, encoder.in_jax)


def _expected(trials: Trials, columns: np.ndarray, classes: int) -> Expected:
    is_right = trials.gold_score > trials.rival_scores[:, -1]
    right, tried = (np.bincount(columns, weights, classes) for weights in (is_right, None))
    return Expected.of("accuracy", right, tried)
