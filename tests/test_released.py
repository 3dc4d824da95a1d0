"""What a release promises: its names keep working, and what it stored keeps opening."""

import argparse
import dataclasses
import importlib
import inspect
import json
import shutil
import typing
from pathlib import Path

import pytest
from cl_jax.serving.journal import Journal

import cl_jax.learner
from cl_jax import Learner, cli, configs, methods, spark
from cl_jax.runs import results
from cl_jax.runtime import export as runtime
from tests.helpers import arguments, assert_close

SAVED = Path(__file__).parent / "saved"
STOPPED_RUN = {"encoder.name": "encoder", "encoder.max_length": 24, "method.learning_rate": 1e-2}
MODULES = (
    "cl_jax",
    "cl_jax.method",
    "cl_jax.models.ibca",
    "cl_jax.sklearn",
    "cl_jax.steps",
    "cl_jax.transforms",
)
# The rest of these classes is for the loop. Flax writes the rest of a module.
PARTLY_PUBLIC = {
    "Model": ["width", "head", "stacked", "widened", "halved", "depth", "pooling", "with_features"],
    "Rows": ["labels"],
    "Features": ["wide", "upper_half"],
    "IBCA": ["__call__"],
    "Classifier": ["fit", "partial_fit", "predict", "predict_proba", "save"],
}


def signature(name, function):
    parameters = inspect.signature(function).parameters.values() if callable(function) else ()
    own = [p for p in parameters if p.name not in ("self", "parent")]
    yield name
    for place, p in enumerate(own):
        yield f"{name} {p.name}" + (f" at {place}" if p.kind == p.POSITIONAL_OR_KEYWORD else "")


def python_names():
    yield "cl_jax.configs.default_config"
    yield from signature("cl_jax.spark.predict_udf", spark.predict_udf)
    for name in set(cl_jax.learner.__all__) - {"Learner"}:
        yield from result_keys(getattr(cl_jax.learner, name), f"cl_jax.learner.{name}")
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            found, whole = getattr(module, name), f"{module.__name__}.{name}"
            built_by_users = name not in ("Model", "Rows", "Encoder", "UserError", "DataWarning")
            yield from signature(whole, found if built_by_users else None)
            members = vars(found) if inspect.isclass(found) else {}
            own = [m for m in members if m[0] != "_" and inspect.isroutine(getattr(found, m))]
            for member in PARTLY_PUBLIC.get(name, own):
                yield from signature(f"{whole}.{member}", getattr(found, member, None))


def result_keys(kind, name):
    """The keys of a TypedDict, and of those inside it."""
    if typing.is_typeddict(kind):
        for key, hint in typing.get_type_hints(kind).items():
            yield f"{name} {key}"
            yield from result_keys(hint, f"{name} {key}")
    for inner in typing.get_args(kind):
        yield from result_keys(inner, name)


def flags():
    commands = argparse.ArgumentParser().add_subparsers()
    for module in cli.COMMANDS:
        module.add_commands(commands)
    for name, parser in commands.choices.items():
        yield from (f"cl-jax {name} {flag}" for a in parser._actions for flag in a.option_strings)


def config_keys():
    keys = results.flatten(configs.resolve({"model": {}}).model_dump())
    yield from (f"config.{key}" for key in keys if not key.startswith("method."))
    for name, method in methods.PACKAGED.items():
        yield f"config.method.name={name}"
        yield from (f"config.method.name={name} {f.name}" for f in dataclasses.fields(method))


def public_names():
    return {*python_names(), *flags(), *config_keys()}


def test_the_public_names_are_the_listed_ones():
    listed = set((SAVED / "public.txt").read_text().splitlines())
    assert not listed - public_names(), "A released name is gone."
    assert not public_names() - listed, "Add a new name to public.txt, if it is meant to last."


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
    assert learner.info()["classes"] == info["classes"] | {"z": 1} and learner.info()["format"] == 3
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
    journal = Journal(shutil.copy(SAVED / "format_3/label_studio.sqlite", tmp_path / "a.sqlite"))
    (pending,) = journal.pending()
    assert pending.wanted["data"] == {"text": "worda"}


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
