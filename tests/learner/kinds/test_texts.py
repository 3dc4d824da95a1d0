"""What a model of plain texts turns on by itself."""

import os
import subprocess
import sys

import numpy as np
import pytest

from cl_jax import DataWarning, Learner
from cl_jax.learner.kinds.one_label import of_texts
from cl_jax.learner.kinds.one_label.sampling import Sample
from cl_jax.runtime import export, legibility
from cl_jax.runtime.network import OnnxNetwork
from cl_jax.runtime.records.record import Record
from tests.helpers import FILLER, TOPICS, assert_close, text_rows


def long_rows(count, seed):
    """Only words that the encoder does not know tell the two classes apart."""
    rng = np.random.default_rng(seed)
    signs = {"bug": "crash trace fails", "wish": "would love could"}
    return [
        (f"{' '.join(rng.choice(FILLER, 70))} {words}", label)
        for label, words in signs.items()
        for _ in range(count)
    ]


def test_words_count_where_they_help_and_are_not_stored(new, base, tmp_path):
    model, test = new("long", long_rows(20, seed=0)), long_rows(20, seed=1)
    assert model.evaluate(test)["accuracy"] >= 90
    assert base._folder.version().rule.words is None
    model.export(tmp_path / "export")
    texts = [text for text, _ in test]
    assert_close(export.load(tmp_path / "export").predict(texts), model.predict(texts), 1e-3)
    stored = [*(tmp_path / "long/blocks").iterdir(), tmp_path / "export/rule.npz"]
    assert not any(b"crash" in path.read_bytes() for path in stored)
    assert not any(len(row.arrays["terms"]) for row in base._folder.version().table.values())


def test_a_small_class_keeps_its_share_beside_a_large_one_like_it(new):
    def rows(label, count, seed):
        return [(f"topica topica {text}", label) for text, _ in text_rows([label], count, seed)]

    model = new("uneven", rows("topicb", 3, 0) + rows("topicc", 100, 0))
    assert model.evaluate(rows("topicb", 30, 1))["accuracy"] >= 80


def test_a_text_far_from_overlapping_classes_gets_no_chance():
    rng = np.random.default_rng(0)
    subject, other = 2 * rng.normal(size=(2, 64))
    taught, near, far = (mean + rng.normal(size=(40, 64)) for mean in (subject, subject, other))
    nearness = of_texts.nearness(Sample([], np.arange(40) % 2, taught, None, None), 2, 0)
    best = np.zeros(40, int)
    assert nearness.chances(far, best).max() < 0.3 < 0.9 < nearness.chances(near, best).min()


def test_learn_says_what_to_expect(new):
    twins = [(text, "twin") for text, _ in text_rows(["topica"], seed=5)]
    held_out = new().learn(text_rows(TOPICS[:3]) + twins)["held_out"]
    assert held_out["rows"] == 20 and 50 <= held_out["value"] < 100
    assert held_out["weakest"] and held_out["weakest"].keys() <= {"topica", "twin"}


def test_another_language_is_named(base):
    backend = base._folder.pipeline().template.tokenizer
    german = "Ich habe mein Passwort vergessen und komme nicht weiter"
    with pytest.MonkeyPatch.context() as patch, pytest.warns(DataWarning, match=r"not know \(de\)"):
        patch.setattr(legibility, "_USUAL_TOKENS_A_WORD", 0.5)  # This tokenizer has no word pieces.
        legibility.warn_if_hard_to_read([Record(german, None, "", None, "")], [False], backend)


@pytest.mark.parametrize("several_labels", [False, True])
def test_small_commands_need_no_jax_and_mend_a_damaged_cache(new, tmp_path, several_labels):
    new("small").learn(text_rows(TOPICS[:3]), several_labels=several_labels)
    code = f"""import sys; from cl_jax import Learner
model = Learner({str(tmp_path / "small")!r})
model.learn([(sys.argv[1], "topica")])
print(model.predict([{text_rows(["topicb"], seed=1)[0][0]!r}])[0]["label"], "jax" in sys.modules)"""

    def run(text):
        cache = {"CL_JAX_CACHE": str(tmp_path / "cache")}
        command = [sys.executable, "-c", code, text]
        return subprocess.check_output(command, env=os.environ | cache).split()

    assert [run("topica worda"), run("topica wordb")] == [
        [b"topicb", b"True"],
        [b"topicb", b"False"],
    ]
    (program,) = (tmp_path / "cache").rglob("encoder.onnx")
    program.write_bytes(program.read_bytes()[:-8] + b"damaged!")
    assert run("topica wordc") == [b"topicb", b"True"]


def test_what_was_derived_from_an_earlier_version_is_not_used(model, tmp_path):
    derived, text = tmp_path / "model/answering.npz", text_rows(["topicb"], seed=1)[0][0]
    model.predict([text])
    stale = derived.read_bytes()
    model.rename("topicb", "first")
    derived.write_bytes(stale)
    assert Learner(tmp_path / "model").predict([text])[0]["label"] == "first"


@pytest.mark.parametrize("several_labels", [False, True])
def test_an_update_reads_only_its_new_row(new, monkeypatch, several_labels):
    first, *others = text_rows(TOPICS[:2])
    model, read = new(), []
    model.learn(others, several_labels=several_labels)
    run = OnnxNetwork.run

    def counted(network, rows):
        read.append(len(rows))
        return run(network, rows)

    monkeypatch.setattr(OnnxNetwork, "run", counted)
    model.learn([first])
    assert set(read) == {1} and len(read) == 1 + several_labels  # Once more, for its tokens.


def test_words_count_under_a_trained_encoder_too(new):
    model = new("trained")
    model.learn(long_rows(30, seed=0), method="agckd_plus", settings={"first_epochs": 1})
    assert model.evaluate(long_rows(20, seed=1), abstain=False)["accuracy"] >= 90


def test_predict_says_why_most_rows_got_no_label(base, monkeypatch):
    strangers = [f"topicm topicn topicm {word}" for word in FILLER[:6]]
    with pytest.warns(DataWarning, match="of 6 rows got no label. They are unlike"):
        base.predict(strangers)
    monkeypatch.setattr(legibility, "_USUAL_TOKENS_A_WORD", 0.5)
    with pytest.warns(DataWarning, match="written in Latin letters"):
        base.predict(strangers)
