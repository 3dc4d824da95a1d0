"""A new kind of model needs a rule, a kind, and an entry in each one's list."""

import dataclasses

import numpy as np

from cl_jax.learner import kinds
from cl_jax.learner.kinds import labelled
from cl_jax.learner.kinds.kind import Kind
from cl_jax.learner.loading import new_model, presets
from cl_jax.learner.storage.table import FEATURE
from cl_jax.learner.storage.version import DEFAULT_METHOD, Settings
from cl_jax.runtime import export, rules
from cl_jax.runtime.vectors import softmax, unit
from tests.helpers import TOPICS, assert_close, text_rows


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class NearestMeanRule(rules.Rule):
    name = "nearest mean"
    means: np.ndarray = None

    def probabilities(self, inputs):
        scores = unit(inputs.features) @ self.means.T
        return scores, softmax(20 * scores)

    def parts(self):
        return {}, {"means": self.means}

    @classmethod
    def fields(cls, values, arrays):
        return {"means": arrays["means"]}


class NearestMean(Kind):
    name = NearestMeanRule.name

    def settings(self, choices, lesson, encoder):
        record = presets.choose(encoder, choices.prefix, lesson.records, pairs=False)
        method = new_model.method_settings(DEFAULT_METHOD, {}, pairs=False)
        return Settings(self.name, False, record, method, kind_settings={"text_tokens": 64})

    def facts(self, lesson, version):
        return labelled.statements(lesson, version)

    def fit(self, version, encoder):
        table, width = version.table, encoder.width
        rows = (table.stacked(FEATURE, table.members[n], width) for n in version.classes.names())
        return NearestMeanRule(means=unit(np.array([x.mean(axis=0) for x in rows])))


def test_it_is_taught_corrected_measured_and_exported(new, monkeypatch, tmp_path):
    monkeypatch.setattr(kinds, "KINDS", [NearestMean(), *kinds.KINDS])
    monkeypatch.setitem(rules.RULES, NearestMeanRule.name, NearestMeanRule)
    model = new("toy", text_rows(TOPICS[:2]), text_rows(TOPICS[2:4]))
    test = text_rows(TOPICS[:3], seed=1)
    model.forget("topicd")
    assert model.info()["model_kind"] == "nearest mean"
    assert model.evaluate(test)["accuracy"] > 90
    assert len(model.suggest([text for text, _ in test], count=2)) == 2
    model.export(tmp_path / "export")
    texts = [text for text, _ in test]
    assert_close(export.load(tmp_path / "export").predict(texts), model.predict(texts), 1e-3)
