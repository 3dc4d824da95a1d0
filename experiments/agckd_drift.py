"""Why AGCKD gains nothing from more shots: its final encoder, under three sets of prototypes.

    python experiments/agckd_drift.py --output drift.json --config.data.dir=TUNING_SPLIT

A tuning split has five shots, so each relation's last five test rows become five more. Other
arguments override keys of `fewrel.py`.
"""

import argparse
import collections
import dataclasses
import itertools
from pathlib import Path

import numpy as np

from cl_jax import configs
from cl_jax._util import process, provenance
from cl_jax.cli.run import parse_overrides
from cl_jax.core import metrics
from cl_jax.core.groups import rank_in_class
from cl_jax.method import with_class_means
from cl_jax.runs import experiment
from cl_jax.runs.corpus import Corpus, load_corpus
from cl_jax.training import loop


def with_shots(corpus: Corpus, more: bool) -> Corpus:
    own = corpus.benchmark
    moved = rank_in_class(np.array([row.label for row in own.test])[::-1])[::-1] < 5
    train = [*own.train, *itertools.compress(own.test, moved & more)]
    changed = dataclasses.replace(own, train=train, test=list(itertools.compress(own.test, ~moved)))
    return dataclasses.replace(corpus, benchmark=changed)


def accuracies(settings: configs.Settings, corpus: Corpus) -> dict[str, dict[str, float | None]]:
    built = experiment.build(settings, corpus=corpus)
    trainer, stream, test = built.trainer, built.stream(settings.orders[0]), corpus.test
    state, encoder = trainer.start(0, stream.task(0).rows), trainer.encoder
    for index in range(len(stream.tasks)):
        state = loop.learn(trainer, state, stream.task(index))
    states = {
        "as learnt": state,
        "read again from the stored rows": with_class_means(encoder, state, state.memory.rows),
        "read again from all training rows": with_class_means(encoder, state, corpus.train),
    }
    figures = collections.defaultdict[str, dict[str, float | None]](dict)
    for name, own in states.items():
        right = metrics.beats(encoder.scores(own, test), test.labels, np.array(True))
        figures[name]["all tasks"] = metrics.percent(right)
        for which, task in (("first task", stream.tasks[0]), ("last task", stream.tasks[-1])):
            figures[name][which] = metrics.percent(right[np.isin(test.labels, task)])
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments, words = parser.parse_known_args()
    process.configure()
    settings = configs.load("fewrel.py", parse_overrides(words))
    corpora = {shots: with_shots(load_corpus(settings), shots == 10) for shots in (5, 10)}
    figures = {shots: accuracies(settings, corpus) for shots, corpus in corpora.items()}
    setting = {"encoder": settings.encoder.name, "test_rows": len(corpora[5].test)}
    provenance.publish(setting | {"all_seen_by_shots": figures}, arguments.output)


if __name__ == "__main__":
    main()
