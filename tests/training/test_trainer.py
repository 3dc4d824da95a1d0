"""What a loss sees, and the work that the trainer does only once."""

import collections
import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cl_jax.core import plan
from cl_jax.method import Objective
from cl_jax.training.engine import Engine
from cl_jax.training.lower_cache import LowerCache
from tests.helpers import build, tasks, to_host


@pytest.fixture
def contrastive(fewrel):
    """The trainer, its first state, and the first task's phase and rows."""
    own = {key: value for key, value in fewrel.items() if not key.startswith("method.")}
    built = build("fewrel.py", own | {"method.name": "tests.own_code:Contrastive"})
    trainer, task = built.trainer, built.stream(0).task(0)
    (phase,) = trainer.method.phases(trainer.model, task)
    return trainer, trainer.start(0, task.rows), phase, task.rows


def epoch(trainer, state, phase, rows, **changes):
    phase, rng = dataclasses.replace(phase, **changes), np.random.default_rng(0)
    reports = list(trainer.train(state, phase, rows, rng))
    return reports[-1].state, [loss for report in reports for loss in report.losses]


def test_the_rows_that_fill_a_batch_change_no_objective(contrastive):
    trainer, state, phase, rows = contrastive
    first = to_host(state)
    full, padded = (epoch(trainer, to_host(first), phase, rows[::2], batch_size=n) for n in (5, 8))
    chex.assert_trees_all_close(
        *((s.weights, s.auxiliary, x) for s, x in (full, padded)), atol=1e-5
    )
    assert np.abs(full[0].auxiliary["projection"] - first.auxiliary["projection"]).max() > 1e-4


def test_each_row_meets_its_own_targets(contrastive):
    def mismatch(batch):
        drift = jnp.abs(batch.features - batch.targets["teacher"]).max(axis=1)
        return 0 * batch.features.sum() + jax.lax.stop_gradient(batch.mean(drift))

    _, losses = epoch(*contrastive, loss=Objective(mismatch))
    assert len(losses) > 1 and max(losses) < 1e-4


def test_each_step_has_its_own_key(contrastive):
    _, losses = epoch(*contrastive, loss=Objective(lambda batch: jax.random.uniform(batch.key)))
    assert len(set(losses)) == len(losses) > 1


def test_a_weight_that_is_not_finite_is_found_at_the_end_of_its_epoch(contrastive):
    def steep(batch):
        return jnp.sqrt(0 * batch.auxiliary["projection"][0, 0])  # Zero, with a gradient of NaN.

    trainer, state, phase, rows = contrastive
    phase = dataclasses.replace(phase, loss=Objective(steep), batch_size=len(rows))
    (report,) = trainer.train(state, phase, rows, np.random.default_rng(0))
    assert (report.losses, report.finite) == ([0.0], False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": Objective(lambda batch: batch.features[:, 0])}, "must return a scalar"),
        ({"targets": lambda encoder, state, rows: np.zeros(1)}, "but targets of shape"),
    ],
)
def test_a_misshapen_objective_is_explained(contrastive, changes, message):
    with pytest.raises(ValueError, match=message):
        epoch(*contrastive, **changes)


@pytest.mark.slow
def test_frozen_layers_run_once_a_row_and_change_nothing(demo_encoder, monkeypatch):
    overrides = {"encoder.name": str(demo_encoder), "encoder.max_length": "64"}
    overrides, encoded = overrides | {"method.name": "agckd_plus"}, collections.Counter()

    def final():
        state, records = collections.deque(tasks(build("demo.py", overrides)), 1).pop()
        return to_host((state.weights, state.head.means)), [r["accuracy"] for r in records]

    def counted(cache, params, rows, look_up=LowerCache._looked_up):
        encoded.update(set(rows.identities()) - cache._region.starts.keys())
        return look_up(cache, params, rows)

    with monkeypatch.context() as patch:
        patch.setattr(LowerCache, "_looked_up", counted)
        cached = final()
    built = build("demo.py", overrides)
    assert {encoded[key] for key in built.corpus.test.identities()} == {1}
    with monkeypatch.context() as patch:
        tiny = dataclasses.replace(plan.PLANS["cpu"], learning_cache=200, evaluation_cache=150)
        patch.setitem(plan.PLANS, "cpu", tiny)
        overflowing = final()
    monkeypatch.setattr(Engine, "reuse_lower_layers", lambda self: None)
    for other in (overflowing, final()):
        chex.assert_trees_all_close(cached[0], other[0], atol=2e-4)
        assert cached[1] == other[1]
