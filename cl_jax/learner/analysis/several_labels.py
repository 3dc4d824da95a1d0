"""`evaluate`, `diff` and `audit` for rows that have any number of labels.

Each label of a row is counted as a row of its own, so the usual figures become micro averages.
"""

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from cl_jax.decision.several_labels import Fitted
from cl_jax.learner.analysis import advice, difference, evaluation
from cl_jax.learner.analysis.advice import Advised
from cl_jax.learner.analysis.evaluation import NO_RELATION, Label, percent, percent_interval
from cl_jax.learner.results import Difference, Evaluation
from cl_jax.runtime.answers import Answer
from cl_jax.runtime.records.labels import joined
from cl_jax.runtime.records.record import Record


def given(answer: Answer) -> set[str]:
    return {scored["label"] for scored in answer["labels"]}


def evaluate(rows: Sequence[tuple[Record, set[str]]], taught: Collection[str]) -> Evaluation:
    """`accuracy` is the share of rows whose labels are all exactly right."""
    pairs = ((pair, label) for row in rows for pair, (label,) in _label_by_label(*row))
    result = evaluation.evaluation(pairs, taught, [NO_RELATION])
    result["classes"].pop(NO_RELATION, None)
    exact = sum(set(record.labels or ()) == labels for record, labels in rows)
    answered = sum(bool(labels) for _, labels in rows)
    result["micro_f1"] = result["f1"]
    result["rows"] = len(rows)
    result["correct"] = exact
    result["accuracy"] = percent(exact, len(rows))
    result["abstained"] = len(rows) - answered
    result["coverage"] = percent(answered, len(rows)) or 0.0
    result["coverage_interval"] = percent_interval(answered, len(rows))
    return result


def diff(
    rows: Sequence[tuple[Record, set[str], set[str]]],
    numbers: tuple[int, int],
    knew: Collection[str],
    knows: Collection[str],
) -> Difference:
    """A label's `change` is in points of its F1, so a label that is given too often drops too."""
    triples = ((pair, old, new) for row in rows for pair, (old, new) in _label_by_label(*row))
    result = difference.difference(triples, numbers, knew, knows, [NO_RELATION])
    before = evaluate([(record, old) for record, old, _ in rows], knew)
    after = evaluate([(record, new) for record, _, new in rows], knows)
    classes = {name: line for name, line in result["classes"].items() if name != NO_RELATION}
    for name, line in classes.items():
        line["f1_before"] = before["classes"][name]["f1"] or 0.0
        line["f1_after"] = after["classes"][name]["f1"] or 0.0
        line["change"] = round(line["f1_after"] - line["f1_before"], 2)
    result["classes"] = dict(sorted(classes.items(), key=lambda item: item[1]["change"]))
    result["largest_drop"] = max([0.0, *(-line["change"] for line in classes.values())])
    result["rows"] = len(rows)
    result["correct_before"] = before["correct"]
    result["correct_after"] = after["correct"]
    result["accuracy_before"] = before["accuracy"] or 0.0
    result["accuracy_after"] = after["accuracy"] or 0.0
    result["change"] = round(result["accuracy_after"] - result["accuracy_before"], 2)
    result["coverage_before"] = before["coverage"]
    result["coverage_after"] = after["coverage"]
    result["micro_f1_before"] = before["f1"]
    result["micro_f1_after"] = after["f1"]
    result["macro_f1_before"] = before["macro_f1"]
    result["macro_f1_after"] = after["macro_f1"]
    return result


def audit(fitted: Fitted, names: Sequence[str], records: Sequence[Record]) -> Iterator[Advised]:
    """Yields the rows that get other labels when they are held out, the surest first."""
    examples = fitted.examples
    disputed = examples.checked & (examples.applies != (fitted.held_out >= 0.5))
    doubts = np.where(disputed, np.abs(fitted.held_out - examples.applies), 0).max(axis=1)
    by_digest = {record.digest(): record for record in records}
    for row in np.argsort(-doubts, kind="stable")[: np.count_nonzero(doubts)]:
        if record := by_digest.get(examples.digests[row]):
            taught = joined(list(itertools.compress(names, examples.applies[row])))
            mended = examples.applies[row] ^ disputed[row]
            suggested = joined(list(itertools.compress(names, mended)))
            yield advice.of(record, taught, [suggested], doubts[row])


def _label_by_label(record: Record, *answers: set[str]) -> Iterator[tuple[Record, list[Label]]]:
    """Yields a record for each label that the row has or is given, with each answer to it."""
    gold = set(record.labels or ())
    for label in sorted(gold.union(*answers)) or [""]:
        pair = dataclasses.replace(record, label=label if label in gold else "")
        yield pair, [label if label in labels else None for labels in answers]
