import numpy as np

from cl_jax.runs.order import Stream
from cl_jax.training import loop
from tests.helpers import build, start


def test_any_order_equals_learning_at_once_and_removal_equals_never(fewrel, tmp_path):
    built = build("fewrel.py", fewrel | {"method.name": "analytic"})
    trainer, (stream, blank) = built.trainer, start(built, tmp_path)

    def after(*tasks):
        state, own = blank, Stream(stream.train, stream.parts, stream.names, tasks, (0,))
        for index in range(len(tasks)):
            state = loop.learn(trainer, state, own.task(index))
        return state

    def scores(state):
        return trainer.encoder.scores(state, built.test.rows)

    at_once = after(range(6))
    assert np.isfinite(scores(at_once)).sum(axis=1).tolist() == [6] * len(built.test.rows)
    np.testing.assert_array_equal(scores(after([4, 5], [0], [2, 1, 3])), scores(at_once))
    removed = at_once.with_head(at_once.head.forget(np.array([2])))
    np.testing.assert_array_equal(scores(removed), scores(after([0, 1, 3, 4, 5])))
