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
from cl_jax.runtime.documents.verifier import Wording, has_slots, stated
from cl_jax.runtime.records.record import Record

_ANSWERS = "entailment"
STATED = "stated"
_PAIRS_TRIED, _PAIRS_STATED = 20, 12
# Before any pair is tried, true ones are taken to have these mean log-odds, as if from so many.
_USUAL_ODDS = {"described": 3.0, "forward": 2.0, "backward": -2.0}
_PAIRS_OF_PRIOR = 2
# These were chosen on training sentences of CoNLL04 and Re-DocRED.
_ODDS_OF_FALSE = -1.0
_SLOPE = 1.0
# An answer costs a triple something unless it lies so far above halfway from false to true.
_MARGIN = 2.5
VERIFIED_SHARE_OF_THRESHOLD = 0.45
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
    stored = (
        (d, np.frombuffer(json.dumps(of_pair).encode(), np.uint8)) for d, of_pair in answers.items()
    )
    return table.with_arrays(_ANSWERS, stored)


def to_state(version: Version, at_hand: Mapping[bytes, Record]) -> dict[bytes, Record]:
    """Puts each relation's first pairs in its plain wording, which real prose seldom has."""
    table, found = version.table, {}
    records = table.by_digest(at_hand)
    for name, wording in zip(version.classes.names(), fit(version), strict=True):
        for digest in table.having(_ANSWERS, table.members.get(name, ()))[:_PAIRS_STATED]:
            if wording and digest in records and STATED not in table[digest].arrays:
                found[digest] = stated(records[digest], wording.text)
    return found


def fit(version: Version) -> list[Wording | None]:
    return [_best(version.table, entry) for entry in version.classes.by_name.values()]


def _best(table: Table, entry: ClassEntry) -> Wording | None:
    """A wording from before a rename still serves, if most of the pairs were asked with it.

    Once pairs have been tried, only a wording that the user spelt out goes without a trial.
    """
    tried = table.having(_ANSWERS, table.members.get(entry.name, ()))[:_PAIRS_TRIED]
    answers: dict[str, list[float]] = collections.defaultdict(list)
    for digest in tried:
        for wording, odds in _answers(table, digest).items():
            answers[wording] += [] if np.isnan(odds) else [odds]
    priors = {text: 0.0 for text, said in answers.items() if 2 * len(said) > len(tried)}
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
    return Wording(text, round(slope, 3), round((mean + _ODDS_OF_FALSE) / 2 + _MARGIN, 3))


def _answers(table: Table, digest: bytes) -> dict[str, float]:
    stored = table[digest].arrays.get(_ANSWERS)
    return {} if stored is None else json.loads(stored.tobytes())
