import jax
import numpy as np
import optax
import pytest
import scipy.special

from cl_jax.core.groups import class_means
from cl_jax.methods.conpl import Conpl
from cl_jax.models import hub
from cl_jax.models.heads.prototypes import Prototypes
from cl_jax.training import loop
from tests.helpers import build, start, to_host, write_encoder


@pytest.mark.slow
def test_the_stages_train_every_weight_and_leave_old_prototypes_fixed(fewrel, tmp_path):
    # With two rows a step, every batch has the same length, so each loss compiles once.
    built = build("fewrel.py", fewrel | {"method.name": "conpl", "method.batch_size": "2"})
    trainer = built.trainer
    stream, state = start(built, tmp_path)
    task = stream.task(0)
    rows = task.rows + task.names
    begun = (
        trainer.method.phases(trainer.model, task)[0]
        .start(trainer.encoder, state)
        .prototypes.vectors
    )
    means = class_means(trainer.encoder.features(state, rows), rows.labels)
    np.testing.assert_allclose(begun[stream.tasks[0]], means, atol=1e-6)
    assert not task.names.readout.any()

    state = loop.learn(trainer, state, task)
    weights, old = to_host((state.weights, state.prototypes.vectors))
    state = loop.learn(trainer, state, stream.task(1))
    assert not trainer.encoder.frozen
    assert all(jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).any(), weights, state.weights)))
    # Adam starts anew in stage three: three epochs of two batches of stored rows.
    assert optax.tree.get(state.optimizers["weights"], "count") == 6
    stored, vectors = state.memory.rows, np.asarray(state.prototypes.vectors)
    assert sorted(stored.labels) == np.flatnonzero(state.extra).tolist()
    np.testing.assert_array_equal(vectors[stream.tasks[0]], old[stream.tasks[0]])
    new = stored[2:]
    np.testing.assert_allclose(vectors[new.labels], trainer.encoder.features(state, new), atol=1e-5)


def test_the_two_consistency_terms():
    method, features = Conpl(), np.array([[3.0, 4.0], [0.0, 2.0]], np.float32)
    to = Prototypes(np.array([[1, 0], [0, 1], [0, 0]], np.float32), np.array([True, True, False]))
    arguments = np.array([0, 1]), to, np.array([True, False, False])
    losses = method.classification_loss, method.consistency_loss, method.distribution_loss
    plain, consistent, whole = (loss(features, *arguments) for loss in losses)
    error = np.mean((scipy.special.softmax([3, 4]) - scipy.special.softmax([1, 0])) ** 2)
    np.testing.assert_allclose(consistent - plain, [error, 0], atol=1e-6)
    # Only old rows meet only old prototypes.
    np.testing.assert_allclose(whole - consistent, [0.4**2, 0], atol=1e-6)
    assert np.isfinite(jax.grad(lambda x: losses[2](x, *arguments).sum())(features)).all()

    # A close best rival counts twice.
    twice = plain - Conpl(threshold=-9).classification_loss(features, *arguments)
    assert twice[0] > 0 == twice[1]


def test_a_cased_vocabulary_marks_entities_without_unused0(tmp_path):
    folder = write_encoder(tmp_path, ["[unused4]"], layers=1)
    words = (folder / "vocab.txt").read_text().replace("[unused0]", "Cased").split()
    (folder / "vocab.txt").write_text("\n".join(words))
    markers = hub.load_tokenizer(folder).special.markers
    assert [words[marker] for marker in markers] == [f"[unused{n}]" for n in (1, 2, 3, 4)]
