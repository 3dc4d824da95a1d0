"""Choosing how the verifier is asked about each relation, and how far it is believed.

It was never taught the user's sentences, so its answers on them are held-out ones. A pair keeps
those answers, since its text is not kept.
"""

import collections
import json
import re
from collections.abc import Mapping

import numpy as np

from cl_jax.learner.loading import verifier
from cl_jax.learner.storage.classes import ClassEntry
from cl_jax.learner.storage.table import Table
from cl_jax.learner.storage.version import Version
from cl_jax.runtime.documents.verifier import Wording, has_slots
from cl_jax.runtime.records.record import Record

_ANSWERS = "entailment"
_PAIRS_TRIED = 20
# Before any pair is tried, true ones are taken to have these mean log-odds, as if from so many.
_USUAL_ODDS = {"described": 3.0, "forward": 2.0, "backward": -2.0}
_PAIRS_OF_PRIOR = 2
# These were chosen on training sentences of CoNLL04 and SciERC.
_ODDS_OF_FALSE = -1.0
_SLOPE = 1.0
# It cannot see that an entity is wrong, so what it may add grows with the recognizer's F1.
_MOST_GAIN_BY_F1 = (0.55, 0.75), (0.0, 1.5)
# It is believed fully from this mean on, and not at all from zero down, where a code lies.
_ODDS_OF_TRUST = 1.0


def candidates(entry: ClassEntry) -> dict[str, float]:
    """Lists a relation's wordings with their priors. A name such as `P108` has none."""
    description = entry.description or ""
    if has_slots(description):
        return {description: _USUAL_ODDS["described"]}
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", entry.name.rpartition(":")[2]).lower()
    is_code = re.search(r"\d", name) or not re.search(r"\w{2}", name)
    found = {}
    for phrase in filter(None, (description.rstrip(". "), "" if is_code else name.strip())):
        found[f"{{head}} {phrase} {{tail}}."] = _USUAL_ODDS["forward"]
        found[f"{{tail}} {phrase} {{head}}."] = _USUAL_ODDS["backward"]
    return found


def with_answers(version: Version, at_hand: Mapping[bytes, Record]) -> Table:
    """Asks about each relation's first pairs whose texts are at hand."""
    table, asked = version.table, []
    for name, digests in table.members.items():
        wordings = candidates(version.classes.by_name[name])
        readable = (d for d in digests if table[d].labels == [name])
        for digest in [d for d in readable if d in at_hand or table[d].text][:_PAIRS_TRIED]:
            if not wordings.keys() <= _answers(table, digest).keys():
                asked += [(digest, wording) for wording in wordings]
    if not asked:
        return table
    records = table.by_digest(at_hand)
    answers: dict[bytes, dict[str, float]] = collections.defaultdict(dict)
    said = verifier.load(version.settings.kind_settings["verifier"]).entailment(
        [(records[digest], wording) for digest, wording in asked]
    )
    for (digest, wording), odds in zip(asked, said.round(2).tolist(), strict=True):
        answers[digest][wording] = odds
    stored = ((d, np.frombuffer(json.dumps(own).encode(), np.uint8)) for d, own in answers.items())
    return table.with_arrays(_ANSWERS, stored)


def fit(version: Version, entity_f1: float) -> list[Wording | None]:
    gain = round(float(np.interp(entity_f1, *_MOST_GAIN_BY_F1)), 3)
    return [_best(version.table, entry, gain) for entry in version.classes.by_name.values()]


def _best(table: Table, entry: ClassEntry, most_gain: float) -> Wording | None:
    """A wording from before a rename still serves, if most of the pairs were asked with it.

    Once pairs have been tried, only a wording that the user spelt out goes without a trial.
    """
    tried = table.having(_ANSWERS, table.members.get(entry.name, ()))[:_PAIRS_TRIED]
    answers: dict[str, list[float]] = collections.defaultdict(list)
    for digest in tried:
        for wording, odds in _answers(table, digest).items():
            answers[wording] += [] if np.isnan(odds) else [odds]
    priors = {text: 0.0 for text, own in answers.items() if 2 * len(own) > len(tried)}
    for text, prior in candidates(entry).items():
        if not tried or answers[text] or has_slots(entry.description or ""):
            priors[text] = prior
    means = {
        text: (sum(answers[text]) + _PAIRS_OF_PRIOR * prior)
        / (len(answers[text]) + _PAIRS_OF_PRIOR)
        for text, prior in priors.items()
    }
    if has_slots(entry.description or ""):
        means = {text: mean for text, mean in means.items() if text == entry.description}
    mean, text = max(((mean, text) for text, mean in means.items()), default=(0.0, ""))
    if mean <= 0:
        return None
    slope = _SLOPE * min(mean / _ODDS_OF_TRUST, 1)
    return Wording(text, round(slope, 3), round((mean + _ODDS_OF_FALSE) / 2, 3), most_gain)


def _answers(table: Table, digest: bytes) -> dict[str, float]:
    stored = table[digest].arrays.get(_ANSWERS)
    return {} if stored is None else json.loads(stored.tobytes())
