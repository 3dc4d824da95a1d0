"""The kind of model that finds entities and their relations in raw text."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from cl_jax.learner.kinds.documents import entities, facts, features, relations, schedule, wordings
from cl_jax.learner.kinds.documents.entities import WORD_STATES
from cl_jax.learner.kinds.kind import (
    Choices,
    Doubt,
    Edit,
    Judged,
    Kind,
    Lesson,
    Statement,
)
from cl_jax.learner.loading import new_model, presets
from cl_jax.learner.loading.encoder import Encoder
from cl_jax.learner.loading.pipeline import ModelPipeline
from cl_jax.learner.storage.table import FEATURE
from cl_jax.learner.storage.version import DEFAULT_METHOD, Settings, Version
from cl_jax.runtime.answers import Answer
from cl_jax.runtime.documents.reading import PRESENT_READING
from cl_jax.runtime.errors import UserError
from cl_jax.runtime.limits import DIGITS
from cl_jax.runtime.records.record import Record
from cl_jax.runtime.rules import DocumentsRule, Rule
from cl_jax.runtime.rules.rule import Expected

if TYPE_CHECKING:
    from cl_jax.learner.loading.jax_encoder import JaxEncoder

_GUESSES = 3
# A triple needs two entities, but those in triples are found more often than the others.
_ENTITIES_A_TRIPLE = 1.5
_TRAINING_METHOD = "agckd_plus"
# The settings of that method which documents use, and where their defaults differ.
_TRAINING_SETTINGS = "learning_rate", "weight_decay", "first_epochs", "epochs", "correction"
_TRAINING_DEFAULTS = {"learning_rate": 2e-4, "first_epochs": 6, "epochs": 6}
_SENTENCES_THAT_REPAY_TRAINING = 400


class Documents(Kind):
    """Its table has a row for each annotated sentence, and one for each pair of its entities."""

    name = DocumentsRule.name

    def settings(self, choices: Choices, lesson: Lesson, encoder: str | None) -> Settings | None:
        name = choices.method or DEFAULT_METHOD
        if not lesson.documents or name not in (DEFAULT_METHOD, _TRAINING_METHOD):
            return None
        asked = _TRAINING_DEFAULTS | dict(choices.settings) if name == _TRAINING_METHOD else {}
        method = new_model.method_settings(name, asked, pairs=True)
        english = presets.ENCODER_OF_DOCUMENTS
        record = presets.choose(
            encoder, choices.prefix, lesson.samples(), pairs=True, english=english
        )
        stored: dict[str, Any] = {"reading": PRESENT_READING}
        if verifier := presets.verifier_beside(record, choices.verify):
            stored["verifier"] = {k: getattr(verifier, k) for k in ("name", "revision", "sha256")}
        return Settings(
            self.name,
            True,
            record,
            method,
            keeps_rows=name == _TRAINING_METHOD,
            kind_settings=stored,
        )

    def require(self, choices: Choices, settings: Settings) -> None:
        used = _TRAINING_SETTINGS if settings.method["name"] == _TRAINING_METHOD else ()
        if unused := sorted(choices.settings.keys() - used):
            raise UserError(
                f"This model of documents has no setting {unused[0]} for --set to change."
                + f" It has {', '.join(used)}." * bool(used)
            )
        if not choices.verify and "verifier" in settings.kind_settings:
            raise UserError("The model was started without --no-verify. Start a new one.")
        stored = settings.kind_settings.get("verifier", {}).get("name")
        if isinstance(choices.verify, str) and presets.verifier_name(choices.verify) != stored:
            raise UserError(f"The model's verifier is {stored}. Start a new one to change it.")
        super().require(dataclasses.replace(choices, verify=True), settings)

    def after_migration(self, settings: Settings) -> dict[str, Any]:
        return settings.kind_settings | {"reading": PRESENT_READING}

    def load(self, settings: Settings, folder: Path) -> "JaxEncoder":
        from cl_jax.learner.kinds.documents.encoder import DocumentsEncoder

        return DocumentsEncoder(settings, folder)

    def facts(self, lesson: Lesson, version: Version) -> list[Statement]:
        return facts.statements(lesson, version)

    def update(self, edit: Edit, encoder: Encoder) -> Version:
        if encoder.trains:
            edit = schedule.with_training(edit, encoder)
        table = edit.after.table
        sentences = {d: r for d, r in edit.lacking(WORD_STATES).items() if table[d].is_sentence}
        pairs = {d: r for d, r in edit.lacking(FEATURE).items() if not table[d].is_sentence}
        arrays = features.read(edit.after, encoder, list(sentences.values()), list(pairs.values()))
        table = table.with_arrays(WORD_STATES, zip(sentences, arrays, strict=False))
        table = table.with_arrays(FEATURE, zip(pairs, arrays[len(sentences) :], strict=True))
        version = edit.after.replace(table=table)
        if "verifier" not in version.settings.kind_settings:
            return version
        version = version.replace(table=wordings.with_answers(version, edit.at_hand))
        plain = wordings.to_state(version, edit.at_hand)
        stated = zip(plain, features.read(version, encoder, [], [*plain.values()]), strict=True)
        return version.replace(table=version.table.with_arrays(wordings.STATED, stated))

    def fit(self, version: Version, encoder: Encoder) -> Rule:
        earlier = cast(DocumentsRule, version.rule)
        recognizer = entities.fit(
            version.table, encoder.description["word_width"], earlier.entities
        )
        rule = relations.fit(version, features.pair_parts(encoder), earlier).replace(
            entities=recognizer
        )
        if rule.expected and recognizer:
            rule = rule.replace(expected=_from_raw_text(rule.expected, recognizer.f1))
        if "verifier" not in version.settings.kind_settings:
            return rule
        lower = round(wordings.VERIFIED_SHARE_OF_THRESHOLD * rule.fitted_threshold, DIGITS)
        return rule.replace(wordings=wordings.fit(version), verified_threshold=lower)

    def pipeline(self, version: Version, encoder: Encoder) -> ModelPipeline:
        reader = features.reader(version, encoder)
        pipeline = ModelPipeline(version, encoder, reader.passes.network)
        pipeline.documents = reader
        return pipeline

    def advice(self, before: Version, after: Version) -> str | None:
        if after.settings.method["name"] == _TRAINING_METHOD:
            waiting = len(schedule.waiting_sentences(after.table))
            if not 0 < waiting < schedule.FEWEST_SENTENCES:
                return (
                    None if before.table else "The model keeps its sentences, to read them again."
                )
            return (
                f"The encoder trains once {schedule.FEWEST_SENTENCES} sentences are waiting. "
                f"So far it has {waiting}, which the model keeps and already counts."
            )
        had, has = (len({row.context for row in v.table.values()}) for v in (before, after))
        if not had < _SENTENCES_THAT_REPAY_TRAINING <= has:
            return None
        return (
            f"With {has:,} sentences, training the encoder is likely to pay. To try it, teach the "
            f"same files to a new model with --method {_TRAINING_METHOD}."
        )

    def judge(self, record: Record, gold: Sequence[str], answer: Answer) -> list[Judged]:
        """A pair with two relations is two rows. One across sentences is never found."""
        if record.across_sentences:
            return [Judged(next(iter(gold), None), None, 0.0)]
        for scored in answer.get("labels", ()):
            if scored["label"] in gold:
                return [Judged(scored["label"], scored["label"], scored["score"])]
        return super().judge(record, gold, answer)

    def audit(
        self, version: Version, encoder: Encoder, records: Mapping[bytes, Record]
    ) -> Iterator[Doubt]:
        """It looks for related pairs that another relation fits better."""
        table, names = version.table, version.classes.names()
        related = [d for d in table.having(FEATURE, sorted(records)) if table[d].labels]
        pairs = relations.Pairs.of(
            version, sorted({*relations.taught_pairs(version)[1].digests, *related})
        )
        if not related:
            return
        _, held_out = relations.first_stage(version, pairs, features.pair_parts(encoder))
        for digest, holds, scores in zip(pairs.digests, pairs.holds, held_out, strict=True):
            if digest in records and holds.any() and not holds[scores.argmax()]:
                guesses = [names[c] for c in np.argsort(-scores, kind="stable")[:_GUESSES]]
                margin = float(scores.max() - scores[holds].max())
                yield Doubt(records[digest], table[digest].labels[0], guesses, margin)


def _from_raw_text(given: Expected, entity_f1: float) -> Expected:
    def lowered(value: float) -> float:
        return round(value * float(entity_f1**_ENTITIES_A_TRIPLE), 1)

    by_class = [value and lowered(value) for value in given.by_class]
    return Expected("F1 from raw text", lowered(given.overall), by_class)
