"""Sentences that anyone would type first, put to a model of 100 CoNLL04 sentences.

    python experiments/learner/probes.py FOLDER --output probes.json

FOLDER holds conll04_train.json. The probes are model-written, from the patterns below, and no
setting was chosen on them. No negative example is taught.
"""

import argparse
import collections
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from cl_jax import Learner
from cl_jax._util import process, provenance

PEOPLE = "Laura Finch", "Daniel Mercer", "Sofia Brandt", "Peter Holloway"
OTHERS = "Victor Lang", "Helen Marsh", "Omar Haddad", "Grace Whitlock"
FIRMS = "Harbor Steel", "Northwind Airlines", "the University of Leeds", "Pinnacle Bank"
CITIES = "Denver", "Glasgow", "Osaka", "Toronto"
SIDES = {
    "Work_For": (PEOPLE, FIRMS),
    "Kill": (PEOPLE, OTHERS),
    "Live_In": (PEOPLE, CITIES),
    "OrgBased_In": (FIRMS, CITIES),
}
# Only the first two groups state their relation.
PATTERNS: dict[str, dict[str, tuple[str, ...]]] = {
    "plain": {
        "Work_For": ("{h} is an engineer at {t}.", "{h} has worked for {t} since 1998."),
        "Kill": ("{h} murdered {t} in 1974.", "{h} stabbed {t} to death."),
        "Live_In": ("{h} lives in {t}.", "{h}, a resident of {t}, won the prize."),
        "OrgBased_In": ("{h} has its headquarters in {t}.", "{h}, based in {t}, cut its prices."),
    },
    "passive": {
        "Work_For": ("{h} is employed by {t}.",),
        "Kill": ("{t} was assassinated by {h}.", "{t} was shot and killed by {h} on Friday."),
    },
    "other verb": {
        "Work_For": ("{h} wrote a book about {t}.", "{h} complained to {t}."),
        "Kill": ("{h} married {t} in 1974.", "{h} interviewed {t}."),
        "Live_In": ("{h} flew over {t}.",),
        "OrgBased_In": ("{h} cancelled a trip to {t}.",),
    },
    "negation": {
        "Work_For": ("{h} has never worked for {t}.",),
        "Kill": ("{h} didn't kill {t}.",),
        "Live_In": ("{h} does not live in {t}.",),
        "OrgBased_In": ("{h} isn't based in {t}.",),
    },
    "question": {"Kill": ("Did {h} murder {t}?",), "Live_In": ("Is {h} living in {t}?",)},
    "doubt": {
        "Work_For": ("{h} hopes to work for {t} one day.",),
        "Kill": ("It is unclear whether {h} killed {t}.",),
        "Live_In": ("{h} denied living in {t}.",),
    },
}
STATING = "plain", "passive"


def figures(model: Learner) -> dict[str, Any]:
    probes = [
        (group, pattern.format(h=head, t=tail), (_bare(head), relation, _bare(tail)))
        for group, by_relation in PATTERNS.items()
        for relation, patterns in by_relation.items()
        for pattern in patterns
        for head, tail in zip(*SIDES[relation], strict=True)
    ]
    results = model.extract([text[0].upper() + text[1:] for _, text, _ in probes])
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for (group, _, fact), result in zip(probes, results, strict=True):
        given = {
            (_bare(triple["head"]["text"]), triple["relation"], _bare(triple["tail"]["text"]))
            for triple in result["triples"]
        }
        true = {fact} if group in STATING else set()
        own = {"probes": 1, "facts": len(true), "found": len(given & true)}
        for key in (group, "all"):
            counts[key].update(own, with_a_false_triple=int(bool(given - true)))
    return {group: dict(counter) for group, counter in counts.items()}


def _bare(name: str) -> str:
    return name.removeprefix("the ").removeprefix("The ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    train = json.loads((arguments.folder / "conll04_train.json").read_text())
    taught = [train[place] for place in np.random.default_rng(0).permutation(len(train))[:100]]
    found = {}
    for name, verify in (("verified", True), ("not_verified", False)):
        with tempfile.TemporaryDirectory() as scratch:
            model = Learner(scratch)
            model.learn(taught, verify=verify)
            found[name] = figures(model)
    provenance.publish(found, arguments.output)


if __name__ == "__main__":
    main()
