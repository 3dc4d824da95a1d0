"""Drugs and their effects: a field in which nearly every pair is related, unless it is negated.

    python experiments/learner/negation.py --output negation.json

All sentences are model-written, from the patterns below. No test pattern is taught.
"""

import argparse
import random
import tempfile
import warnings
from pathlib import Path
from typing import Any

from cl_jax import DataWarning, Learner
from cl_jax._util import process, provenance

_DRUGS = "isoniazid amiodarone lithium clozapine warfarin cisplatin phenytoin tamoxifen heparin"
_TEST_DRUGS = "digoxin metformin rituximab olanzapine dapsone minocycline"
_EFFECTS = "hepatitis", "acute renal failure", "neutropenia", "skin rash", "seizures", "myopathy"
_TEST_EFFECTS = "hepatitis", "lactic acidosis", "weight gain", "anaemia", "blurred vision"
_AFFIRMED = (
    "We report a case of {effect} induced by {drug}.",
    "A 54-year-old man developed {effect} after treatment with {drug}.",
    "{drug} is known to cause {effect}.",
    "{effect} associated with {drug} therapy is rare.",
    "Two weeks after starting {drug}, she presented with {effect}.",
    "The {effect} resolved when {drug} was withdrawn.",
)
_NEGATED = (
    "No {effect} was seen in patients given {drug}.",
    "{drug} did not cause {effect}.",
    "There was no evidence of {effect} during treatment with {drug}.",
    "None of the patients on {drug} developed {effect}.",
    "{effect} was not associated with {drug}.",
)
_TESTS = {
    "affirmed": (
        "{effect} was observed with {drug}.",
        "His {effect} was attributed to {drug}.",
        "High doses of {drug} may provoke {effect}.",
        "Three children had {effect} while receiving {drug}.",
    ),
    "affirmed_beside_a_negation": (
        "Although she had no history of it, {effect} followed the use of {drug}.",
        "{drug} produced {effect}, but the dose was not changed.",
        "A woman with no other illness developed {effect} on {drug}.",
    ),
    "negated": (
        "No {effect} was observed with {drug}.",
        "{drug} has never been linked to {effect}.",
        "He completed a year of {drug} without {effect}.",
        "We could not attribute the {effect} to {drug}.",
    ),
    "negated_by_other_words": (
        "All patients on {drug} remained free of {effect}.",
        "The trial failed to show that {drug} causes {effect}.",
    ),
}
_TESTS_A_PATTERN = 10


def _document(pattern: str, drug: str, effect: str, *, related: bool) -> dict[str, Any]:
    text = pattern.format(drug=drug, effect=effect)
    entities = [
        {"start": text.index(name), "end": text.index(name) + len(name), "type": kind}
        for name, kind in ((drug, "Drug"), (effect, "Effect"))
    ]
    relations = [{"head": 0, "tail": 1, "type": "causes"}] if related else []
    return {"text": text[0].upper() + text[1:], "entities": entities, "relations": relations}


def measure(folder: Path) -> dict[str, Any]:
    """Gives the percentage of each kind of test sentence that yields a triple."""
    rng = random.Random(0)

    def taught(pattern: str, *, related: bool) -> dict[str, Any]:
        return _document(pattern, rng.choice(_DRUGS.split()), rng.choice(_EFFECTS), related=related)

    def tested(pattern: str) -> dict[str, Any]:
        names = rng.choice(_TEST_DRUGS.split()), rng.choice(_TEST_EFFECTS)
        return _document(pattern, *names, related=False)

    tests = {kind: list(map(tested, own * _TESTS_A_PATTERN)) for kind, own in _TESTS.items()}
    model = Learner(folder)

    def share(documents: list[Any]) -> float:
        results = model.extract(documents)
        return round(100 * sum(bool(result["triples"]) for result in results) / len(results), 1)

    def accepted() -> dict[str, Any]:
        return {
            kind: {"given": share(own), "raw": share([document["text"] for document in own])}
            for kind, own in tests.items()
        }

    model.learn([taught(pattern, related=True) for pattern in _AFFIRMED * 10])
    before = accepted()
    model.learn([taught(pattern, related=False) for pattern in _NEGATED])
    return {
        "test_sentences": {kind: len(texts) for kind, texts in tests.items()},
        "from_60_affirmed": before,
        "with_5_negated": accepted(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    arguments = parser.parse_args()
    process.configure()
    warnings.simplefilter("ignore", DataWarning)
    with tempfile.TemporaryDirectory() as scratch:
        provenance.publish(measure(Path(scratch) / "model"), arguments.output)


if __name__ == "__main__":
    main()
