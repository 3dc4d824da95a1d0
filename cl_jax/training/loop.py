"""The one loop that learns a task. It knows no method by name."""

import math

import numpy as np

from cl_jax._util import progress
from cl_jax.method import Phase, State, Task
from cl_jax.runtime.errors import UserError
from cl_jax.training.trainer import Trainer


def learn(
    trainer: Trainer, state: State, task: Task, losses: list[tuple[str, float]] | None = None
) -> State:
    """Runs the method's phases on one task. The arrays of the given state are consumed.

    Args:
      losses: gets each step's phase and loss.
    """
    encoder = trainer.encoder
    with encoder.learning(state):
        for number, phase in enumerate(trainer.method.phases(trainer.model, task)):
            if phase.fresh_optimizer:
                state = trainer.reset_optimizers(state, phase.trains)
            state = phase.start(encoder, state)
            for epoch in range(phase.epochs):
                name = f"task {task.index + 1}, {phase.name}, epoch {epoch + 1}/{phase.epochs}"
                state = phase.before_epoch(encoder, state)
                rng = task.rng(number, epoch)
                state, of_epoch = _train_epoch(trainer, state, phase, rng, epoch, name)
                if losses is not None:
                    losses += [(phase.name, loss) for loss in of_epoch]
                state = phase.after_epoch(encoder, state)
            state = phase.finish(encoder, state)
        state = trainer.method.end_task(encoder, state, task)
    if not np.isfinite(np.asarray(state.head.centres())).all():
        raise _diverged(f"A prototype is not finite after task {task.index + 1}")
    return trainer.place(state)


def _train_epoch(
    trainer: Trainer, state: State, phase: Phase, rng: np.random.Generator, epoch: int, name: str
) -> tuple[State, list[float]]:
    rows = phase.rows(state, rng)
    losses = []
    with progress.bar(name, math.ceil(len(rows) / phase.batch_size), "step") as bar:
        for so_far in trainer.train(state, phase, rows, rng, epoch):
            for loss in so_far.losses:
                losses.append(float(loss))
                if not math.isfinite(loss):
                    raise _diverged(
                        f"The loss is non-finite ({loss}) at {name}, step {len(losses)}"
                    )
                bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
            if not so_far.finite:
                raise _diverged(f"A weight or prototype is not finite after {name}")
            bar.update(len(so_far.losses))
            state = so_far.state
    return state, losses


def _diverged(what: str) -> UserError:
    return UserError(f"{what}. Nothing of this task was saved. Try a lower learning rate.")
