"""The kind of model that gives a text or an entity pair one label, or none."""

import functools
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from cl_jax.learner.kinds import labelled, texts
from cl_jax.learner.kinds.kind import (
    DEFAULT_METHOD,
    Choices,
    Doubt,
    Edit,
    Kind,
    Lesson,
    Reader,
    Statement,
)
from cl_jax.learner.kinds.one_label import (
    audit,
    cross_validation,
    familiarity,
    of_texts,
    scoring,
    state_edits,
)
from cl_jax.learner.kinds.one_label.head_update import HeadUpdate
from cl_jax.learner.loading import new_model, presets
from cl_jax.learner.loading.encoder import TEXT_TOKENS, LoadedEncoder
from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.learner.storage.version import Settings, Version
from cl_jax.models.heads.discriminant import Discriminant
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.rules import OneLabelRule, Rule


class OneLabel(Kind):
    """Any method teaches its head. It suits all rows that no other kind does."""

    name = OneLabelRule.name

    def settings(self, choices: Choices, lesson: Lesson, encoder: str | None) -> Settings:
        pairs = choices.relations or bool(lesson.documents or lesson.records[0].entities)
        name = choices.method or DEFAULT_METHOD
        method = new_model.method_settings(name, choices.settings, pairs=pairs)
        record = presets.choose(encoder, choices.prefix, lesson.samples(), pairs=pairs)
        return Settings(self.name, pairs, record, method, own={"text_tokens": TEXT_TOKENS})

    def facts(self, lesson: Lesson, version: Version) -> list[Statement]:
        if lesson.documents and not any(item.lists_relations for item in lesson.documents):
            raise UserError(
                f"{lesson.documents[0].origin}: the documents list only entities, which this model "
                "cannot learn. Teach them to a new one, with analytic or agckd_plus."
            )
        return labelled.statements(lesson, version)

    def update(self, edit: Edit, encoder: LoadedEncoder) -> Version:
        version = texts.with_lengths(HeadUpdate(edit, encoder).version(), edit, encoder)
        return of_texts.with_terms(version, edit, encoder)

    def fit(self, version: Version, encoder: LoadedEncoder) -> Rule:
        rule = cross_validation.fit(version, encoder, scoring.state_of(version, encoder))
        return rule.replace(by_passage=texts.are_short(version))

    def pipeline(self, version: Version, encoder: LoadedEncoder) -> ModelPipeline:
        state = scoring.state_of(version, encoder)
        ids = np.array(list(version.classes.ids().values()), np.int32)
        space = familiarity.of_classes(scoring.geometry(encoder.method, state), ids)
        return ModelPipeline(
            version.replace(rule=version.rule.replace(space=space)),
            encoder,
            weights=encoder.weights(state),
            own_scores=scoring.own_scores(encoder.method, state, ids),
        )

    def audit(
        self, version: Version, encoder: LoadedEncoder, records: Mapping[bytes, Record]
    ) -> Iterator[Doubt]:
        return audit.doubts(version, self.pipeline(version, encoder), records)

    def answers_from_names(self, encoder: LoadedEncoder) -> bool:
        return isinstance(encoder.blank.head, Discriminant)

    def reserved_ids(self, version: Version, encoder: LoadedEncoder) -> Collection[int]:
        """A forgotten class's id may have a past in arrays that only the method can edit."""
        if state_edits.is_opaque(encoder, encoder.blank):
            return range(version.classes.ids_issued)
        return version.classes.by_id

    def reader(self, version: Version, encoder: LoadedEncoder) -> Reader:
        if not encoder.trains:
            return encoder.features
        params = encoder.weights(scoring.state_of(version, encoder)).params
        return functools.partial(encoder.engine.features, params)
