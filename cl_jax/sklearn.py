"""The learner as a scikit-learn estimator, in memory."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cl_jax.data import readers
from cl_jax.learner import memory
from cl_jax.learner.kinds.kind import Choices
from cl_jax.runtime.errors import UserError, needs_extra
from cl_jax.runtime.limits import DIGITS
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.labels import class_name
from cl_jax.runtime.records.record import Record

with needs_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import Tags, column_or_1d, multiclass, validation

__all__ = ["Classifier"]


class Classifier(ClassifierMixin, BaseEstimator):
    """`X` is texts, or whatever rows `Learner.predict` takes. It never abstains.

    The arguments are those of `Learner` and `Learner.learn`. A pickle names the encoder, and does
    not hold its pretrained weights. With `several_labels`, `y` is a table of 0 and 1 or a list of
    labels for each row, and `predict` gives such a table in the order of `classes_`.
    """

    email = False  # These two stand in for what older pickles lack.
    several_labels = False

    def __init__(
        self,
        encoder: str | os.PathLike[str] | None = None,
        method: str = "analytic",
        *,
        settings: Mapping[str, Any] | None = None,
        prefix: str | None = None,
        email: bool = False,
        several_labels: bool = False,
    ) -> None:
        self.encoder = encoder
        self.method = method
        self.settings = settings
        self.prefix = prefix
        self.email = email
        self.several_labels = several_labels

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
        if self.several_labels:
            return (self.predict_proba(X).round(DIGITS) >= self.model_.threshold).astype(int)
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """`[rows, classes]` in the order of `classes_`. For one label a row, each row sums to 1."""
        validation.check_is_fitted(self)
        labels, probabilities = self.model_.probabilities(_records(X))
        if not self.several_labels:  # It never abstains, so the classes share all of the chance.
            probabilities = probabilities + 1e-300
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        places = {name: column for column, name in enumerate(_names(self.classes_))}
        found = np.zeros((len(probabilities), len(self.classes_)))
        found[:, [places[label] for label in labels]] = probabilities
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
        records = _records(X)
        labels: Sequence[str | tuple[str, ...]]
        if self.several_labels:
            targets, labels = _label_lists(y)
        else:
            targets = column_or_1d(y, warn=True)
            multiclass.check_classification_targets(targets)
            labels = _names(targets)
        validation.check_consistent_length(records, labels)
        classes = multiclass.unique_labels(targets, *([] if fresh else [self.classes_]))
        if self.several_labels:  # A table's columns keep their order.
            classes = np.array(list(dict.fromkeys([*([] if fresh else self.classes_), *targets])))
        if len(set(_names(classes))) < len(classes):
            raise UserError("Two labels differ only in the spaces around them, or in encoding.")
        rows = memory.labelled(records, labels)
        if fresh:
            encoder = None if self.encoder is None else os.fspath(self.encoder)
            choices = Choices(
                method=self.method,
                settings=self.settings or {},
                prefix=self.prefix,
                email=self.email,
                several_labels=self.several_labels,
            )
            model = memory.Model.blank(rows, choices, encoder)
        else:
            model = self.model_
        self.model_: memory.Model = model.taught(rows)
        self.classes_ = classes
        return self


def _records(X: Any) -> list[Record]:
    if isinstance(X, str | bytes | os.PathLike):
        raise ValueError("X must be a list of rows, not one text or a path.")
    if len(getattr(X, "columns", ())) == 1:  # A table's one column is the text, whatever its name.
        X = np.asarray(X)
    return list(readers.read(X, ReadOptions(), labelled=False))


def _label_lists(y: Any) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Gives the classes, and each row's labels."""
    y = y.toarray() if hasattr(y, "toarray") else y
    if getattr(y, "ndim", 1) == 2:
        classes = np.array(list(getattr(y, "columns", range(y.shape[1]))))
        rows = [classes[row] for row in np.asarray(y, bool)]
    else:
        if any(isinstance(row, str) for row in y):
            raise ValueError("With several_labels, each row of y must be a list of labels.")
        rows = [np.array(list(row)) for row in y]
        classes = np.array(sorted({label for row in y for label in row}))
    return classes, [tuple(_names(row)) for row in rows]


def _names(labels: np.ndarray) -> list[str]:
    """1 and 1.0 are one class to scikit-learn."""
    plain = (int(label) if isinstance(label, float) else label for label in labels.tolist())
    return [class_name(label).strip() for label in plain]
