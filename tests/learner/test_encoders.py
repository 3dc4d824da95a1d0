"""Choosing an encoder, rows that it cannot read, and moving to another."""

import pytest

from cl_jax import DataWarning, Learner, UserError, cli
from cl_jax.learner.loading import presets
from tests.helpers import FILLER, TOPICS, assert_close, text_rows, write_encoder

THAI = ["\u0e01\u0e02\u0e04", "\u0e07\u0e08\u0e09"]
TEST = text_rows(TOPICS[:4], 3, seed=1)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("other"), [*THAI, *FILLER, *TOPICS], layers=2)


def test_a_new_model_gets_an_encoder_that_can_read_it(encoder, other, tmp_path, monkeypatch):
    monkeypatch.setitem(presets.DEFAULT_ENCODERS, "text", str(encoder))
    monkeypatch.setitem(presets.PRESETS["text"], "multilingual", str(other))
    model, rows = Learner(tmp_path / "model"), [(word, word) for word in THAI]
    with pytest.warns(DataWarning, match="cannot read 100% .* multilingual"):
        model.learn(rows)
    assert Learner(tmp_path / "model", encoder="multilingual").evaluate(rows)["accuracy"] == 100


def test_unreadable_rows_get_a_warning_and_no_label(model):
    with pytest.warns(DataWarning, match="In 2 of 3 rows.*record 1.*--encoder multilingual"):
        answers = model.predict([THAI[0], TEST[0][0], f"{TEST[0][0]} {THAI[0] * 9}"])
    assert answers[0] == {
        "label": None,
        "score": 0,
        "reason": "the encoder can read none of the text",
    }
    assert [answer["label"] for answer in answers[1:]] == ["topica"] * 2
    with pytest.warns(DataWarning, match="In 1 of 1 rows"):
        model.learn([(THAI[0], "thai")])


def test_migration_honours_every_edit_and_can_be_undone(model, other, tmp_path):
    rows, strays = text_rows(TOPICS[:4]), [(text, "oos") for text, _ in text_rows(["topick"])]
    model.learn(text_rows(["topice"]) + strays, none="oos")
    model.forget("topice")
    model.rename("topica", "first")
    model.rename("topicb", "topicc")
    model.relabel([(rows[-1][0], "first")])
    before = model.predict(TEST)
    with pytest.raises(UserError, match=r"lacks 7: 5 of no class, 2 of 'first'. Name the files"):
        model.migrate(rows[2:], encoder=other)
    (tmp_path / "bare.txt").write_text("".join(f"{label}\t{text}\n" for text, label in rows))
    assert (
        model.migrate(tmp_path / "bare.txt", strays, text_rows(["topice"]), encoder=other)[
            "version"
        ]
        == 7
    )

    names = {"topica": "first", "topicb": "topicc"}
    direct = Learner(tmp_path / "direct", encoder=other)
    direct._folder.encoders = list(model._folder.encoders)
    direct.learn(
        [*((t, names.get(c, c)) for t, c in rows[:-1]), (rows[-1][0], "first"), *strays], none="oos"
    )
    assert_close(model.predict(TEST), direct.predict(TEST))
    assert model.predict(TEST) != before and model.diff(TEST)["before"] == 6
    with pytest.raises(UserError, match="has no "):
        Learner(tmp_path / "model", encoder=tmp_path).predict(TEST)
    model.rollback()
    assert model.predict(TEST) == before


def test_migration_from_kept_rows(new, other, tmp_path, capsys):
    new("kept").learn(text_rows(TOPICS[:4]), keep_rows=True)
    for _ in range(2):  # The same encoder reads the rows again.
        assert cli.main(["migrate", str(tmp_path / "kept"), "--encoder", str(other)]) == 0
    assert "is at version 3 (migrate" in capsys.readouterr().out
    info = Learner(tmp_path / "kept").info()
    assert (info["encoder"]["name"], info["rows"], info["keeps_rows"]) == (str(other), 20, True)
