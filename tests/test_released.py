"""What a release promises: what it stored keeps opening."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

from cl_jax import Learner, cli
from cl_jax.learner.storage.journal import Journal
from cl_jax.runs import results
from cl_jax.runtime import export as runtime
from tests.helpers import arguments, assert_close

SAVED = Path(__file__).parent / "saved"
OTHER_KINDS = "several_labels", "best_token", "documents"
KINDS = "one_label", "several_labels", "documents"
LATER = [f"format_{number}/{kind}" for number in (4, 5) for kind in KINDS]
STOPPED_RUN = {"encoder.name": "encoder", "encoder.max_length": 24, "method.learning_rate": 1e-2}


@pytest.mark.parametrize(
    "name",
    [
        "text",
        "relation",
        "agckd",
        "agckd_plus",
        "format_2/text",
        "format_2/agckd_plus",
        "format_3/email",
    ],
)
def test_a_saved_model_answers_as_it_did_and_again_after_an_update_is_undone(name, tmp_path):
    folder = SAVED / name
    expected = json.loads((folder.parent / "answers.json").read_text())[folder.name]
    learner = Learner(shutil.copytree(folder, tmp_path / "model"), encoder=SAVED / "encoder")
    before, info = learner.predict(expected["rows"]), learner.info()
    for ours, theirs in zip(before, expected["answers"], strict=True):
        assert ours == theirs | {"score": pytest.approx(theirs["score"], abs=1e-3)}

    new = [{"text": "<e1>a</e1> <e2>b</e2>" if info["kind"] == "relation" else "a b", "label": "z"}]
    learner.learn(new)
    assert learner.info()["classes"] == info["classes"] | {"z": 1} and learner.info()["format"] == 5
    assert learner.predict(new, abstain=False)[0]["label"] == "z"
    assert learner.rollback()["version"] == info["version"]
    again = Learner(tmp_path / "model", encoder=SAVED / "encoder")
    assert again.predict(expected["rows"]) == before
    for path in filter(Path.is_file, folder.glob("*/*")):
        assert (tmp_path / "model" / path.relative_to(folder)).read_bytes() == path.read_bytes()


def test_a_saved_model_with_rows_of_none_and_its_export_answer_as_they_did():
    expected = json.loads((SAVED / "format_2/none.json").read_text())
    model = Learner(SAVED / "format_2/none", encoder=SAVED / "encoder")
    for own in (model, runtime.load(SAVED / "export_1")):
        assert_close(own.predict(expected["rows"]), expected["answers"], 1e-3)


def test_a_saved_model_of_several_labels_and_its_export_answer_as_they_did():
    expected = json.loads((SAVED / "format_3/answers.json").read_text())["several_labels"]
    model = Learner(SAVED / "format_3/several_labels", encoder=SAVED / "encoder")
    for pipeline in (model, runtime.load(SAVED / "export_2")):
        assert_close(pipeline.predict(expected["rows"]), expected["answers"], 1e-3)


def test_a_saved_model_of_documents_and_its_export_extract_as_they_did():
    expected = json.loads((SAVED / "format_3/documents.json").read_text())
    model = Learner(SAVED / "format_3/documents", encoder=SAVED / "encoder")
    for extractor in (model, runtime.load(SAVED / "format_3/documents_export")):
        assert_close(extractor.extract(expected["texts"]), expected["results"], 1e-3)


def test_a_saved_model_that_scores_by_tokens_answers_as_it_did():
    expected = json.loads((SAVED / "format_3/best_token.json").read_text())
    model = Learner(SAVED / "format_3/best_token", encoder=SAVED / "encoder")
    assert_close(model.predict(expected["rows"]), expected["answers"], 1e-3)


def test_a_saved_journal_still_has_its_annotation(tmp_path):
    shutil.copy(SAVED / "format_3/label_studio.sqlite", tmp_path)
    (waiting,) = Journal(tmp_path).waiting()
    assert waiting.content["data"] == {"text": "worda"}


@pytest.mark.parametrize("run", ["run", "format_2/run"])
def test_a_stopped_run_ends_as_it_did(run, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAVED, tmp_path / "saved"))
    (stopped,) = results.read(Path(run))["runs"]
    assert cli.main(arguments("demo.py", STOPPED_RUN, run)) == 0
    (ours,), (theirs,) = (results.read(Path(p))["runs"] for p in (run, "finished.json"))
    assert ours["offsets"]["aod"][:-1] == stopped["offsets"]["aod"]
    for key in ("aod", "rod"):
        assert ours["offsets"][key][-1] == pytest.approx(theirs["offsets"][key][-1], rel=1e-2)


def test_a_checkpoint_in_format_1_needs_its_results_to_vouch_for_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(SAVED, tmp_path / "saved"))
    Path("run/results.json").unlink()
    assert cli.main(arguments("demo.py", STOPPED_RUN, "run")) == 2
    assert "does not say which run made it" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["format_2/none", *(f"format_3/{x}" for x in OTHER_KINDS), *LATER])
def test_a_saved_model_of_any_kind_is_taught_further(name, tmp_path):
    model = Learner(shutil.copytree(SAVED / name, tmp_path / "model"), encoder=SAVED / "encoder")
    before = model.info()
    text = "<e1>wordt</e1> <e2>words</e2>" if before["kind"] == "relation" else "a b"
    model.learn([{"text": text, "label": "z"}])
    assert model.info()["classes"] == before["classes"] | {"z": 1}
    assert model.info()["entity_types"] == before["entity_types"]
    (answer,) = model.predict([text], top_k=9, abstain=False)
    assert next(guess["score"] for guess in answer["top"] if guess["label"] == "z") > 0.3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("folder", ["format_4", "format_5"])
def test_later_formats_and_their_exports_answer_as_they_did(folder, kind):
    expected = json.loads((SAVED / folder / "answers.json").read_text())[kind]
    model = Learner(SAVED / folder / kind, encoder=SAVED / "encoder")
    for own in (model, runtime.load(SAVED / folder / f"{kind}_export")):
        answer = own.extract if kind == "documents" else own.predict
        assert_close(answer(expected["rows"]), expected["answers"], 1e-3)


def test_trained_documents_in_format_4_extract_as_they_did_and_learn_more(tmp_path):
    expected = json.loads((SAVED / "format_4/trained_documents.json").read_text())
    folder = shutil.copytree(SAVED / "format_4/trained_documents", tmp_path / "model")
    model = Learner(folder, encoder=SAVED / "encoder")
    assert_close(model.extract(expected["rows"]), expected["answers"], 1e-3)
    model.learn([{"text": "topicd worda", "entities": [{"start": 0, "end": 6, "type": "Place"}]}])
    assert model.info()["entity_types"]["Place"] == 1


def test_a_saved_model_still_has_what_an_llm_said(tmp_path):
    folder = shutil.copytree(SAVED / "format_5/one_label", tmp_path / "model")
    model, options = (
        Learner(folder, encoder=SAVED / "encoder"),
        {"ask_model": "gpt", "threshold": 1},
    )
    (answer,) = model.predict(["wordd worde wordf"], ask=lambda *_: None, **options)
    assert (answer["label"], answer["by"]) == ("y > c", "llm")
    assert model.info()["model_labelled"] == {"llm:gpt": 1}


@pytest.mark.parametrize("folder", ["format_4", "format_5"])
def test_a_later_journal_still_has_its_annotation(folder, tmp_path):
    shutil.copy(SAVED / folder / "label_studio.sqlite", tmp_path)
    (waiting,) = Journal(tmp_path).waiting()
    assert waiting.content["data"] == {"text": "worda"}


@pytest.mark.parametrize("release", ["a62b0e6", "6c0043d"])
def test_a_pickled_estimator_answers_as_it_did_and_learns_more(release, monkeypatch):
    monkeypatch.chdir(SAVED)
    expected = json.loads(Path(f"estimators/{release}.json").read_text())
    estimator = pickle.loads(Path(f"estimators/{release}.pickle").read_bytes())
    assert_close(estimator.predict_proba(expected["rows"]).tolist(), expected["chances"], 1e-3)
    estimator.partial_fit(["topicd topicd"], ["topicd"])
    assert estimator.predict(["topicd topicd"]).tolist() == ["topicd"]
