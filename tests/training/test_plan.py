"""The accelerator's plan, run on a CPU. The demo's rows have many lengths."""

import collections
import contextlib

import chex
import jax
import numpy as np
import pytest

from cl_jax import UserError, methods
from cl_jax._util.compiler import Program
from cl_jax.training.trainer import Trainer
from tests.helpers import build, quick_first, tasks, to_host
from tests.training.parallel import record_losses

# In one order: all the programs that compile, and those of them that train.
PROGRAMS = {
    "agckd": (8, 2),
    "agckd_plus": (7, 1),
    "analytic": (2, 0),
    "conpl": (6, 3),
    "sckd": (5, 2),
    "cear": (5, 2),
    "erda": (5, 2),  # A corrupted row may be longer than any real one.
    "frozen": (2, 0),
    "finetune": (4, 1),
    "replay": (4, 1),
    "cumulative": (4, 1),
    "joint": (4, 1),
}


@pytest.fixture
def demo(demo_encoder, monkeypatch):
    def demo(plan, method, **changes):
        monkeypatch.setenv("CL_JAX_PLAN", plan)
        own = {"encoder.name": demo_encoder, "encoder.max_length": 64, "method.name": method}
        own |= changes
        return build("demo.py", {key: str(value) for key, value in own.items()})

    return demo


@contextlib.contextmanager
def compiled_programs():
    """The name of everything that XLA compiles or loads, single operations included."""
    names = []

    def listen(event, duration_secs, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def outcome(built, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train", record_losses(losses := []))
        state, records = collections.deque(tasks(built), 1).pop()
    return to_host(state), losses, [record["accuracy"] for record in records]


@pytest.mark.parametrize(
    "method", quick_first("agckd", *sorted(methods.PACKAGED.keys() - {"agckd"}))
)
def test_an_order_compiles_few_programs_and_starts_on_them_early(demo, method, monkeypatch):
    late, call = [], Program.__call__

    def watched(program, *args):
        known, result = len(program._compiled), call(program, *args)
        late.extend([program._name] * (len(program._compiled) - known))
        return result

    monkeypatch.setattr(Program, "__call__", watched)
    with compiled_programs() as names:
        collections.deque(tasks(demo("accelerator", method, **{"method.epochs": 1})))
    assert (len(names), sum("training" in name for name in names)) == PROGRAMS[method], names
    # The shapes of a phase's targets are known only once it runs.
    assert late == ["training"] * {"sckd": 1, "cear": 1, "erda": 2}.get(method, 0)


@pytest.mark.parametrize("method", ["agckd", "agckd_plus", "tests.own_code:Contrastive"])
@pytest.mark.slow
def test_both_plans_learn_the_same(demo, method, monkeypatch):
    (ours, losses, accuracy), (theirs, expected, reference) = (
        outcome(demo(plan, method, dropout=0), monkeypatch) for plan in ("accelerator", "cpu")
    )
    np.testing.assert_allclose(losses, expected, atol=5e-5)
    assert len(losses) > 10 and accuracy == reference
    parts = [(s.weights, s.prototypes, s.memory, s.auxiliary) for s in (ours, theirs)]
    chex.assert_trees_all_close(*parts, atol=2e-5)


@pytest.mark.parametrize(("plan", "once"), [("accelerator", True), ("cpu", False)])
@pytest.mark.slow
def test_an_accelerator_is_read_once_an_epoch_and_a_cpu_every_step(demo, plan, once, monkeypatch):
    built = demo(plan, "finetune", **{"method.batch_size": 1})
    trainer, task = built.trainer, built.stream(0).task(0)
    (phase,) = trainer.method.phases(trainer.model, task)
    state = phase.start(trainer.encoder, trainer.start(0, task.rows))
    reads, read = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda tree: reads.append(1) or read(tree))
    rows = task.rows[np.arange(150) % len(task.rows)]  # More steps than one call takes.
    counts = [len(so_far.losses) for so_far in trainer.train(state, phase, rows, task.rng())]
    assert counts == ([150] if once else [1] * 150) and len(reads) == len(counts)


@pytest.mark.slow
def test_a_non_finite_loss_names_the_same_step_under_both_plans(demo):
    messages = set()
    for plan in ("accelerator", "cpu"):
        with pytest.raises(UserError, match=r"non-finite .* task 1, .* step 2\.") as caught:
            collections.deque(tasks(demo(plan, "finetune", **{"method.learning_rate": 1e30})))
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_an_unknown_plan_is_refused(demo):
    with pytest.raises(UserError, match="CL_JAX_PLAN must be cpu or accelerator"):
        demo("gpu", "frozen")
