"""All that the runtime knows of old formats: their exports, and their kernel regressions."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from .documents.quadratic import LINEAR_PART
from .documents.recognizer import CLUES, Recognizer, in_context
from .rules import MultiLabelRule, OneLabelRule, Rule
from .rules.rule import Arrays, Inputs, Json
from .rules.words import BUCKETS

# Runs an export's `head.onnx`.
Head = Callable[[list[str], dict[str, np.ndarray]], list[np.ndarray]]

_OLD_FILES = [
    *("export.json", "tokenizer.json", "encoder.onnx", "encoder.data", "head.onnx", "head.data"),
    *("predictor.py", "serve.py", "runtime_????????/*.py", "README.md", "Dockerfile"),
    *("requirements.txt", "requirements-serve.txt"),
]
_OWN_FILES = {
    2: ["finder.npz"],
    3: ["rule.npz", "verifier.onnx", "verifier.data", "verifier.npz", "verifier_tokenizer.json"],
}


def quadratic_arrays(
    support: np.ndarray, coefficients: np.ndarray, offsets: np.ndarray
) -> dict[str, np.ndarray]:
    """A kernel regression is the quadratic form whose directions are its taught rows."""
    basis, squares = support.T.astype(np.float32), coefficients / (1 + 2 * LINEAR_PART)
    linear = 2 * LINEAR_PART * basis @ squares
    return {
        "basis": basis,
        "squares": squares[None],
        "linear": linear[None],
        "offsets": offsets[None],
    }


def recognizer_parts(old: Arrays) -> tuple[Json | None, dict[str, np.ndarray]]:
    """Takes the arrays of a model's finder in format 3, or of an export's in format 2."""
    if not old:
        return None, {}
    by_sentence = np.split(old["states"], old["lengths"].cumsum()[:-1])
    support = np.concatenate([in_context(s, old["center"], old["scale"]) for s in by_sentence])
    coefficients = old["coefficients"].reshape(len(support), -1)
    arrays = quadratic_arrays(support, coefficients, old["offsets"].ravel())
    arrays |= {"center": old["center"], "scale": old["scale"]}
    arrays["clue_weights"] = np.pad(old["clue_weights"], (0, CLUES - len(old["clue_weights"])))
    values = json.loads(old["rules"].tobytes()) | {"sample": "", "f1": 0.0, "named": []}
    return values, {f"words.{key}": array for key, array in arrays.items()}


def export_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Fills in what formats 1 to 3 lack."""
    lacking: dict[str, Any] = {
        "text_columns": [],
        "email": False,
        "probes": 0,
        "boilerplate": [],
        "verifier": None,
    }
    lacking |= {"files": _OLD_FILES + _OWN_FILES.get(settings["format"], [])}
    return lacking | {"reading": 1 if settings.get("one_pass") else None} | settings


def exported_rule(settings: Json, head: Head, finder: Arrays) -> Rule:
    """In formats 1 and 2, all but the threshold is compiled into `head.onnx`."""
    values, arrays = recognizer_parts(finder)
    recognizer = values and Recognizer.restored(values, arrays)
    base: Any = MultiLabelRule if settings.get("several_labels") else OneLabelRule

    def probabilities(_: Rule, inputs: Inputs) -> list[np.ndarray]:
        given = {"features": inputs.features, "gaps": inputs.gaps, "fits": inputs.fits}
        return head(["scores", "chances"], given)

    members = {
        "probabilities": probabilities,
        "entities": recognizer,
        "wordings": (),
        "knows_out_of_scope": settings["knows_none"],
    }
    compiled: Any = dataclasses.dataclass(frozen=True, eq=False)(type("Compiled", (base,), members))
    return compiled(fitted_threshold=settings["threshold"], by_passage=settings["email"])


def rule_arrays(old: Arrays) -> dict[str, np.ndarray]:
    """A rule from a model in format 4 or an export in format 3 has a weight for every bucket."""
    arrays = dict(old)
    if "words.by_bucket" in arrays:
        arrays["words.by_term"] = arrays.pop("words.by_bucket")
        arrays["words.vocabulary"] = np.arange(BUCKETS, dtype=np.uint32)
    if "space.log_lengths" in arrays:
        arrays["allowances"] = allowances(arrays.get("allowances"), arrays.pop("space.log_lengths"))
    return arrays


def allowances(by_size: np.ndarray | None, log_lengths: np.ndarray) -> np.ndarray:
    """Gives what a row's best class added to its familiarity, until model format 5.

    A rule that was fitted so needs that until it is fitted again.
    """
    return (0 if by_size is None else by_size) - 0.25 * log_lengths
