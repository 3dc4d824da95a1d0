"""A method from outside the package, in a saved model."""

import sys

import pytest

from cl_jax import Learner, UserError, cli
from tests.helpers import TOPICS, pair_rows, text_rows
from tests.learner.test_learner import TEST, assert_alike

OWN = "examples.nearest_mean:NearestMean"


def test_an_own_head_takes_every_edit_exactly(encoder, tmp_path):
    edited, direct = (Learner(tmp_path / name, encoder=encoder, method=OWN) for name in "ab")
    rows = text_rows(TOPICS[:5], 6)
    edited.learn([(rows[0][0], "topicb"), *rows[1:15]])
    edited.learn(rows[15:])
    edited.relabel(rows[:1])
    edited.rename("topicd", "topicc")
    edited.forget("topice")
    direct.learn([(text, "topicc" if c == "topicd" else c) for text, c in rows[:24]])
    assert_alike(Learner(tmp_path / "a", method=OWN), direct)
    assert edited.evaluate(TEST[:8], abstain=False)["accuracy"] >= 75


@pytest.mark.parametrize("method", ["frozen", "tests.own_code:Contrastive"])
def test_any_method_is_taught_saved_and_asked(encoder, tmp_path, method):
    model = Learner(tmp_path / "model", encoder=encoder, method=method)
    model.learn(pair_rows(TOPICS[:2]))
    model.learn(pair_rows(TOPICS[2:4]))
    test = pair_rows(TOPICS[:4], seed=1)
    assert model.evaluate(test, abstain=False)["accuracy"] >= 60
    assert Learner(tmp_path / "model", method=method).predict(test) == model.predict(test)


def test_a_model_never_causes_an_import(encoder, tmp_path, monkeypatch, capsys):
    (tmp_path / "mine.py").write_text("from examples.nearest_mean import NearestMean\n")
    (tmp_path / "rows.csv").write_text("text,label\nworda,topica\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    named = "mine:NearestMean"
    Learner("model", encoder=encoder).learn(text_rows(TOPICS[:3]), method=named)
    del sys.modules["mine"]

    for words in ("predict", "evaluate", "learn", "relabel"):
        assert cli.main([words, "model", "rows.csv"]) == 2
        assert f"--method {named}" in capsys.readouterr().err
    assert cli.main(["forget", "model", "topica"]) == 2
    assert cli.main(["info", "model"]) == cli.main(["prune", "model", "--keep", "1"]) == 0
    with pytest.raises(UserError, match="The model's method is mine:NearestMean"):
        Learner("model", method=OWN).predict(["worda"])
    assert "mine" not in sys.modules

    capsys.readouterr()
    assert cli.main(["predict", "model", "rows.csv", "--method", named]) == 0
    assert '"score"' in capsys.readouterr().out and sys.modules.pop("mine")
