"""Which taught rows to doubt, which new ones to label, and which taught ones a row is like."""

import collections
import itertools
from collections.abc import Sequence

import numpy as np

from cl_jax._util.errors import quote, warn
from cl_jax._util.limits import DIGITS
from cl_jax.core.arrays import rank_in_class, unit
from cl_jax.data.readers import Record
from cl_jax.heads.discriminant import Discriminant
from cl_jax.learner.predictor import Predictor
from cl_jax.learner.results import Advice, Neighbour

_FOLDS, _NEAREST, _AT_ONCE = 10, 3, 1024
# Two classes overlap if so large a share of their rows is taken for the other.
_OVERLAP_SHARE, _OVERLAP_ROWS, _OVERLAPS_SHOWN = 0.2, 3, 10
# These were chosen on Banking77's training rows.
_IN_SCOPE, _SCOPE_POWER, _CROWDING, _TYPICALITY = 0.05, 0.2, 3.0, 3.0
_CANDIDATES, _AROUND = 13, 20
_GROUP_COSINE, _GROUP_ROWS, _GROUPS_SHOWN, _STRANGERS = 0.4, 3, 3, 2000


def audit(
    records: Sequence[Record], features: np.ndarray, head: Discriminant | None, ids: dict[str, int]
) -> list[Advice]:
    """The rows that go to another class when they are held out, by the widest margin first.

    Args:
      head: one that counts exactly these features, among any others. By default one is made.
    """
    labels, names = np.array([ids[r.label] for r in records]), {c: n for n, c in ids.items()}
    if head is None:
        empty = Discriminant.empty(max(names) + 1, len(labels), features.shape[1])
        head = empty.add(features, labels)
    judged = head.counts[labels] > 1
    if alone := sorted({names[label] for label in labels[~judged]}):
        warn(f"A class of one row cannot be checked: {', '.join(map(repr, alone[:10]))}.")
    numbers = np.where(judged, rank_in_class(labels) % _FOLDS, -1)
    folds = [np.flatnonzero(numbers == number) for number in np.unique(numbers[judged])]
    margins, rivals = np.zeros(len(labels)), labels.copy()
    geometries = head.without([(features[fold], labels[fold]) for fold in folds], exact=True)
    for fold, geometry in zip(folds, geometries if folds else (), strict=True):
        for some in np.array_split(fold, -(-len(fold) // _AT_ONCE)):
            cosines = unit(geometry.place(features[some])) @ unit(geometry.prototypes).T
            scores = np.where(np.asarray(geometry.gains) > 0, cosines * geometry.gains, -np.inf)
            rivals[some] = scores.argmax(axis=1)
            margins[some] = scores.max(axis=1) - scores[np.arange(len(some)), labels[some]]
    _name_overlaps(labels, rivals, names)
    doubted: list[int] = np.argsort(-margins, kind="stable")[: (margins > 0).sum()].tolist()
    return [_advice(records[n], records[n].label, names[rivals[n]], margins[n]) for n in doubted]


def _name_overlaps(labels: np.ndarray, rivals: np.ndarray, names: dict[int, str]) -> None:
    taken = collections.Counter(zip(labels.tolist(), rivals.tolist(), strict=True))
    sizes, found = np.bincount(labels, minlength=max(names) + 1), []
    for (first, second), count in taken.items():
        if first < second and taken[second, first]:
            crossing, rows = count + taken[second, first], sizes[first] + sizes[second]
            if crossing >= max(_OVERLAP_ROWS, _OVERLAP_SHARE * rows):
                found.append((-crossing / rows, names[first], names[second], crossing, rows))
    for _, one, other, crossing, rows in sorted(found)[:_OVERLAPS_SHOWN]:
        warn(
            f"The classes {one!r} and {other!r} overlap: {crossing} of their {rows} rows are taken "
            "for the other. Merge them with `relabel`, or teach rows that tell them apart."
        )


def suggest(
    predictor: Predictor, records: Sequence[Record], features: np.ndarray, count: int
) -> list[Advice]:
    """Close calls that are like many other rows, but unlike each other. Strangers come last."""
    parts = [
        _close_calls(predictor, records[at : at + _AT_ONCE], features[at : at + _AT_ONCE])
        for at in range(0, len(features), _AT_ONCE)
    ]
    best, chance, closeness, scope = map(np.concatenate, zip(*parts, strict=True))
    points, strange = _points(predictor, features), scope < _IN_SCOPE
    strangers = list(itertools.compress(records, strange))
    _name_groups(strangers, features[strange], features.mean(axis=0))
    worth = closeness * scope**_SCOPE_POWER * np.where(strange, 1e-6, 1) + 1e-12
    pool = np.argsort(-worth, kind="stable")[: max(_CANDIDATES * count, _AT_ONCE)]
    worth[pool] *= _density(points[pool], points) ** _TYPICALITY
    points, worth, nearest, chosen = points[pool], worth[pool], np.zeros(len(pool)), []
    for _ in range(min(count, len(pool))):
        chosen.append(row := int((worth * (1.001 - nearest) ** _CROWDING).argmax()))
        nearest, worth[row] = np.maximum(nearest, points @ points[row]).clip(max=1), -1
    return [_advice(records[n], None, predictor.labels[best[n]], chance[n]) for n in pool[chosen]]


def _density(some: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The mean cosine of each of `some` points to the nearest points, one of which is itself."""
    count, parts = min(_AROUND + 1, len(points)), np.array_split(some, -(-len(some) // 64))
    sums = [np.partition(part @ points.T, -count)[:, -count:].sum(axis=1) for part in parts]
    return ((np.concatenate(sums) - 1) / max(count - 1, 1)).clip(0.01)


def _close_calls(
    predictor: Predictor, records: Sequence[Record], features: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Each row's best class, its chance, the runner-up's chance over it, and the chance of any."""
    gaps = np.array([record.gap() for record in records], np.float32)
    fits = predictor.joins.fits(predictor.labels, (record.types for record in records))
    chances = predictor.score(features, gaps, fits)[1].astype(np.float64)
    second, first = np.sort(np.pad(chances, ((0, 0), (1, 0))), axis=1)[:, -2:].T
    return chances.argmax(axis=1), first, second / first.clip(1e-30), chances.sum(axis=1)


def _name_groups(records: Sequence[Record], features: np.ndarray, centre: np.ndarray) -> None:
    """Takes the row with the most near neighbours, with them, and then the next."""
    points = unit(features[:_STRANGERS] - centre)
    cosines, left = points @ points.T, np.ones(len(points), bool)
    for _ in range(_GROUPS_SHOWN if len(points) else 0):
        near = (cosines > _GROUP_COSINE) & left & left[:, None]
        members = np.flatnonzero(near[middle := near.sum(axis=1).argmax()])
        if len(members) < _GROUP_ROWS:
            return
        left[members] = False
        shown = members[np.argsort(-cosines[middle, members], kind="stable")[:3]]
        texts = ", ".join(quote(records[row].text) for row in shown)
        warn(f"A possible new class, of {len(members)} rows that fit no taught one: {texts}.")


class Neighbours:
    """The taught rows, as points among which to look."""

    def __init__(
        self, predictor: Predictor, records: Sequence[Record], features: np.ndarray
    ) -> None:
        self._predictor, self._records, self._points = (
            predictor,
            records,
            _points(predictor, features),
        )

    def nearest(self, feature: np.ndarray) -> list[Neighbour]:
        cosines = self._points @ _points(self._predictor, feature[None])[0]
        rows = np.argpartition(-cosines, min(_NEAREST, len(cosines)) - 1)[:_NEAREST]
        return [
            Neighbour(
                text=self._records[row].marked(),
                label=self._records[row].label,
                similarity=round(float(cosines[row]), DIGITS),
            )
            for row in sorted(rows, key=lambda row: (-cosines[row], row))
        ]


def _points(predictor: Predictor, features: np.ndarray) -> np.ndarray:
    """In the space where the model compares rows, at unit length."""
    return unit(predictor.geometry.place(features))


def _advice(record: Record, label: str | None, suggested: str, score: float) -> Advice:
    advice = Advice(
        text=record.marked(), label=label, suggested=suggested, score=round(float(score), DIGITS)
    )
    return advice if record.id is None else Advice({"id": record.id, **advice})
