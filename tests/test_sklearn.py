import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import base, exceptions, model_selection, pipeline, preprocessing

from cl_jax import Learner, UserError
from cl_jax.sklearn import Classifier
from tests.helpers import TOPICS, text_rows

NUMBERS = dict(zip(TOPICS, (10, 2, 33, 4), strict=False))  # As text they sort in another order.


def data(topics, seed=0):
    rows = text_rows(topics, 6, seed)
    return [text for text, _ in rows], [NUMBERS[label] for _, label in rows]


def test_new_classes_pickling_and_saving(encoder, tmp_path):
    model, (X, y) = Classifier(encoder), data(TOPICS[:4], seed=1)
    with pytest.raises(exceptions.NotFittedError):
        model.predict(X)
    model.partial_fit(*data(TOPICS[:2])).partial_fit(*data(TOPICS[2:4]))
    chances = model.predict_proba(X)
    assert model.classes_.tolist() == [2, 4, 10, 33] and model.predict(X).tolist() == y
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_array_equal(
        base.clone(model).fit(*data(TOPICS[:4])).predict_proba(X), chances
    )
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), chances)
    assert model.score(pd.DataFrame({"anything": X}), y) == 1

    model.save(tmp_path / "model")
    assert [int(own["label"]) for own in Learner(tmp_path / "model").predict(X, abstain=False)] == y
    with pytest.raises(UserError, match="holds a model already"):
        model.save(tmp_path / "model")
    assert model.fit(*data(TOPICS[:2])).classes_.tolist() == [2, 10]


def test_in_a_pipeline_and_a_search(encoder):
    X, y = data(TOPICS[:4])
    lower = preprocessing.FunctionTransformer(np.char.lower)
    steps = pipeline.make_pipeline(lower, Classifier(encoder))
    assert model_selection.cross_val_score(steps, np.char.upper(X), y, cv=2).min() >= 0.9
    search = model_selection.GridSearchCV(
        steps, {"classifier__prefix": [None, "wordt "]}, cv=2, scoring="neg_log_loss"
    )
    assert len(set(search.fit(X, y).cv_results_["mean_test_score"])) == 2
