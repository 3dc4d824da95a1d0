"""The learner as a scikit-learn estimator, in memory."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from cl_jax.data import readers
from cl_jax.learner import memory
from cl_jax.runtime.errors import UserError, needs_extra
from cl_jax.runtime.records.labels import class_name

with needs_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import Tags, column_or_1d, multiclass, validation

__all__ = ["Classifier"]


class Classifier(ClassifierMixin, BaseEstimator):
    """`X` is texts, or whatever rows `Learner.predict` takes. It never abstains.

    The arguments are those of `Learner` and `Learner.learn`. A pickle names the encoder, and does
    not hold its pretrained weights.
    """

    def __init__(
        self,
        encoder: str | os.PathLike[str] | None = None,
        method: str = "analytic",
        *,
        settings: Mapping[str, Any] | None = None,
        prefix: str | None = None,
    ) -> None:
        self.encoder, self.method, self.settings, self.prefix = encoder, method, settings, prefix

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Forgets all that it knew, and learns these rows."""
        return self._learn(X, y, fresh=True)

    def partial_fit(self, X: Any, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Adds rows, of old classes or of new ones. `classes` only adds columns to the chances."""
        self._learn(X, y, fresh=not hasattr(self, "classes_"))
        if classes is not None:
            self.classes_: np.ndarray = multiclass.unique_labels(self.classes_, classes)
        return self

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """`[rows, classes]` in the order of `classes_`, given that each row is of one of them."""
        validation.check_is_fitted(self)
        labels, logits = self.model_.logits(_records(X))
        columns, found = _names(self.classes_), np.zeros((len(logits), len(self.classes_)))
        places = {name: column for column, name in enumerate(columns)}
        found[:, [places[label] for label in labels]] = special.softmax(logits, axis=1)
        return found

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a new model folder, which `Learner` and every command can open."""
        validation.check_is_fitted(self)
        self.model_.save(Path(os.path.expanduser(path)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def _learn(self, X: Any, y: ArrayLike, fresh: bool) -> Self:
        targets, records = column_or_1d(y, warn=True), _records(X)
        multiclass.check_classification_targets(targets)
        validation.check_consistent_length(records, targets)
        classes = multiclass.unique_labels(targets, *([] if fresh else [self.classes_]))
        if len(set(_names(classes))) < len(classes):
            raise UserError("Two labels differ only in the spaces around them, or in encoding.")
        rows = memory.labelled(records, _names(targets))
        if fresh:
            encoder = None if self.encoder is None else os.fspath(self.encoder)
            model = memory.Model.blank(
                rows,
                encoder=encoder,
                prefix=self.prefix,
                method=self.method,
                method_settings=self.settings or {},
            )
        else:
            model = self.model_
        self.model_: memory.Model = model.taught(rows)
        self.classes_ = classes
        return self


def _records(X: Any) -> list[readers.Record]:
    if isinstance(X, str | bytes | os.PathLike):
        raise ValueError("X must be a list of rows, not one text or a path.")
    if len(getattr(X, "columns", ())) == 1:  # A table's one column is the text, whatever its name.
        X = np.asarray(X)
    return list(readers.read(X, readers.ReadOptions(), labelled=False))


def _names(labels: np.ndarray) -> list[str]:
    """1 and 1.0 are one class to scikit-learn."""
    plain = (int(own) if isinstance(own, float) else own for own in labels.tolist())
    return [class_name(own).strip() for own in plain]
