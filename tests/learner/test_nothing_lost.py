"""Commands that must lose nothing, leave nothing behind, and read what was meant."""

import csv
import json
import stat

import numpy as np
import pytest
import safetensors.numpy

from cl_jax import DataWarning, UserError
from cl_jax.learner.storage.journal import Annotation, Journal
from cl_jax.runtime.rules import words
from tests.helpers import FILLER, TOPICS, assert_close, documents, text_rows

pytestmark = pytest.mark.filterwarnings("ignore::cl_jax.DataWarning")
WEEK1, WEEK2 = text_rows(TOPICS[:2]), text_rows(TOPICS[2:4])
TEXTS = [text for text, _ in text_rows(TOPICS[:4], 3, seed=1)]
CALL = {"role": "assistant", "content": None}


def table(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def test_forgetting_a_file_keeps_and_names_what_another_taught(new, tmp_path):
    week2 = table(tmp_path / "week2.csv", ["text", "label"], [*WEEK2, WEEK1[0]])
    model = new("both", WEEK1, week2)
    with pytest.warns(DataWarning, match=f"line {len(WEEK2) + 2}: .* stays"):
        assert model.forget(rows=week2)["rows"] == len(WEEK1)
    assert_close(model.predict(TEXTS), new("first", WEEK1).predict(TEXTS))
    assert model.forget(rows=week2)["rows"] == len(WEEK1) - 1


def test_bare_texts_are_erased_wherever_they_came_from(new):
    model = new("both", WEEK1, [*WEEK2, WEEK1[0]])
    assert model.forget(rows=[WEEK1[0][0]])["rows"] == len(WEEK1) + len(WEEK2) - 1


def test_a_row_that_was_moved_to_a_forgotten_class_does_not_come_back(new):
    model = new("moved", WEEK1, WEEK2)
    model.relabel([(WEEK1[0][0], TOPICS[2])])
    assert model.forget(TOPICS[2])["rows"] == len(WEEK1) - 1 + len(WEEK2) // 2


def test_a_sentence_taught_as_tokens_is_erased_by_its_text_in_any_spacing(new):
    taught = documents(12)
    taught[0]["tokens"] += [",", "secret", "."]
    model = new("tokens")
    model.learn(taught, keep_rows=True)
    outcome = model.forget(rows=[" ".join(taught[0]["tokens"][:-3]) + ", secret."])
    assert outcome["action"].endswith("sentences -1")
    assert not any("secret" in row.text.text for row in model._folder.version().table.values())


def test_a_refused_forget_leaves_waiting_annotations(new):
    model = new("refused", WEEK1)
    journal = Journal(model._folder.store.folder)
    journal.submit([Annotation(1, 1, 1, {"data": {"text": WEEK1[0][0]}, "annotations": []})])
    with pytest.raises(UserError, match="no class"):
        model.forget(rows=[text for text, _ in WEEK1])
    assert journal.waiting()[0].content
    model.forget(rows=[WEEK1[0][0]])
    assert journal.waiting()[0].content is None


def test_a_dictionary_finds_no_word_that_only_one_row_has(new, tmp_path):
    rng, rare = np.random.default_rng(0), [f"rare{number}" for number in range(24)]
    common = [f"common{number}" for number in range(60)]
    rows = [
        (" ".join([*rng.choice([*common, *FILLER], 90), word, f"cue{n % 2}"]), TOPICS[n % 2])
        for n, word in enumerate(rare)
    ]
    model = new("long", rows)
    model.export(tmp_path / "export")
    store = model._folder.store
    stored = safetensors.numpy.save(store.read(store.find()))
    stored += b"".join(path.read_bytes() for path in store.folder.glob("*.npz"))
    for content in (stored, (tmp_path / "export/rule.npz").read_bytes()):
        found = {word for word in [*rare, "cue0"] if words.terms(word).tobytes() in content}
        assert found == {"cue0"}
    assert stat.S_IMODE(store.folder.stat().st_mode) == 0o700


@pytest.mark.parametrize("name", ["mine.npz", "runtime_mine/notes.txt", "verifier.npz"])
def test_an_export_replaces_only_what_an_earlier_one_listed(model, tmp_path, name):
    model.export(folder := tmp_path / "export")
    model.export(folder)
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("mine")
    with pytest.raises(UserError, match=name):
        model.export(folder)
    assert (folder / name).read_text() == "mine"


def test_the_taught_columns_are_read_again(new, tmp_path):
    header = ["subject", "body", "team", "category"]
    rows = [(text, FILLER[0], label, "other") for text, label in WEEK1]
    path, model = table(tmp_path / "rows.csv", header, rows), new()
    model.learn(path, text_column="subject", label_column="team")
    assert_close(model.predict(path), model.predict([text for text, _ in WEEK1]))
    assert model.evaluate(path)["accuracy"] > 90


def test_rows_without_a_text_are_skipped_and_counted(new, tmp_path):
    path = table(tmp_path / "rows.csv", ["text", "label"], [("", "a"), *WEEK1, (" ", "b")])
    with pytest.warns(DataWarning, match="2 rows are without a text.*line 2"):
        assert new().learn(path)["rows"] == len(WEEK1)


@pytest.mark.parametrize("place", [0, 150, 300])
def test_one_stray_byte_is_named_by_its_line(model, tmp_path, place):
    lines = [f"topica café für {number}\n".encode() for number in range(300)]
    lines.insert(place, b"topica it\x92s\n")
    (path := tmp_path / "rows.csv").write_bytes(b"text\n" + b"".join(lines))
    with pytest.raises(UserError, match=f"line {place + 2}: this is not utf-8"):
        model.predict(path)


@pytest.mark.parametrize(
    "chat",
    [
        lambda text: {"messages": [{"role": "user", "content": text}, CALL]},
        lambda text: {"turns": [["agent", "worda"], ["customer", text]]},
    ],
)
def test_a_chat_is_one_row(new, tmp_path, chat):
    rows = [{"id": f"c{n}", "label": label} | chat(text) for n, (text, label) in enumerate(WEEK1)]
    (path := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    model = new()
    assert model.learn(path, keep_rows=True)["rows"] == len(WEEK1)
    assert [answer["id"] for answer in model.predict(path)] == [row["id"] for row in rows]
    assert any(WEEK1[0][0] in row["text"] for row in model.rows())


def test_triples_by_name_are_entity_pairs(new):
    text = "topica worda topicb wordb topicc"
    named = {"subject": "topica", "relation": "sees", "object": "topicb"}
    triples = [named, ["topicb", "owns", "topicc"], ["topica", "owns", "nobody"]]
    model = new()
    with pytest.warns(DataWarning, match="1 triple has a name that is not in its sentence"):
        model.learn([{"text": text, "triples": triples}])
    assert (model.info()["kind"], model.info()["classes"]) == ("relation", {"owns": 1, "sees": 1})


def test_migrating_to_the_same_encoder_reads_every_row_again(new, encoder):
    model = new("same", WEEK1)
    before = model.predict(TEXTS)
    assert model.migrate(WEEK1, encoder=encoder)["changed"]
    assert_close(model.predict(TEXTS), before)


def test_a_relation_of_none_may_cross_sentences(new):
    model = new()
    model.learn(documents(20), none="nothing")
    entities = [{"start": 0, "end": 6, "type": "Peop"}, {"start": 15, "end": 21, "type": "Thing"}]
    relation = {"head": 0, "tail": 1, "type": "nothing"}
    text = "Topica worda.\n\nTopicb wordb."
    figures = model.evaluate([{"text": text, "entities": entities, "relations": [relation]}])
    assert figures["accuracy"] == 100
