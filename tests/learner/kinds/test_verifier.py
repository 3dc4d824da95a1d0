"""The second reader: its network, what its answers do to a triple, and its wordings."""

import numpy as np
import pytest
import transformers

from cl_jax import UserError
from cl_jax.learner.kinds.documents import wordings
from cl_jax.learner.loading import presets
from cl_jax.learner.loading.verifier import load
from cl_jax.learner.storage.classes import ClassEntry
from cl_jax.runtime import export
from cl_jax.runtime.documents.verifier import Verifier, Wording
from cl_jax.runtime.records.record import Record
from tests.helpers import assert_close, documents

WORDING = Wording("{head} owns {tail}.", slope=1.0, midpoint=0.0)


def pair(text, head, tail):
    spans = tuple((text.index(name), text.index(name) + len(name)) for name in (head, tail))
    return Record(text, spans, "", None, "")


def test_it_matches_pytorch(verifier_folder):
    folder = verifier_folder
    stored = presets.choose(str(folder), None, [], pairs=True)
    stored = {key: getattr(stored, key) for key in ("name", "revision", "sha256")}
    sentence = "topica worda topicc wordb"
    (ours,) = load(stored).entailment([(pair(sentence, "topica", "topicc"), WORDING.text)])
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        sentence, "topica owns topicc.", return_tensors="pt"
    )
    peer = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    chance = peer(tokens["input_ids"]).logits.softmax(1)[0, 1]
    assert ours == pytest.approx(chance.logit().item(), abs=1e-3)


def test_it_is_used_exported_and_can_be_left_out(verifier, new, monkeypatch, tmp_path):
    model, plain = new("verified"), new("plain")
    model.learn(documents(20))
    plain.learn(documents(20), verify=False)
    texts = [" ".join(document["tokens"]) for document in documents(4, seed=1)]
    found = model.extract(texts)
    assert all(result["triples"] for result in found) and found != plain.extract(texts)
    model.export(tmp_path / "export")
    assert_close(export.load(tmp_path / "export").extract(texts), found, 1e-3)
    model.rename("owns", "P127")
    assert model._folder.version().rule.wordings[0].text.count("owns") == 1
    with pytest.raises(UserError, match="without --no-verify"):
        model.learn(documents(20), verify=False)


@pytest.mark.parametrize(
    ("end", "said", "wording", "given"),
    [
        (".", [4, 3], WORDING, [True, False]),
        (".", [-5, -5], WORDING, [False, False]),
        (".", [-1, 4], WORDING, [False, True]),
        (".", [-5, -5], None, [True, False]),
        ("?", [4, 3], WORDING, [False, False]),
    ],
    ids=["stated", "denied", "the other way round", "a code", "a question"],
)
def test_its_answers_decide_whether_and_which_way_round(end, said, wording, given, monkeypatch):
    monkeypatch.setattr(Verifier, "entailment", lambda _, claims: np.array(said[: len(claims)]))
    pairs = [pair(f"Jo and Al{end}", *names) for names in (("Jo", "Al"), ("Al", "Jo"))]
    chances = Verifier(None, None, None).checked(
        pairs, np.array([[0.8], [0.02]]), np.ones((2, 1), bool), [wording]
    )
    assert (chances[:, 0] > 0.3).tolist() == given


@pytest.mark.parametrize(("mirrored", "kept"), [(0.4, False), (0.7, True)])
def test_a_sure_triple_rules_out_its_mirror_only_if_that_is_doubtful(mirrored, kept, monkeypatch):
    monkeypatch.setattr(Verifier, "entailment", lambda *_: np.array([4.0, 4.0]))
    pairs = [pair("Jo and Al.", *names) for names in (("Jo", "Al"), ("Al", "Jo"))]
    chances = Verifier(None, None, None).checked(
        pairs, np.array([[0.9], [mirrored]]), np.ones((2, 1), bool), [WORDING]
    )
    assert (chances[:, 0] > 0.15).tolist() == [True, kept]


def test_wordings_come_from_a_name_or_a_description_but_not_from_a_code():
    def first(name, description=None):
        return next(iter(wordings.candidates(ClassEntry(0, name, description=description))), None)

    assert first("per:OrgBased_In") == "{head} org based in {tail}."
    assert first("P108") is None
    assert first("P108", "{tail} employs {head}") == "{tail} employs {head}"
