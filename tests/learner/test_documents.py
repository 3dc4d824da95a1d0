"""Models of documents: the taught entity finder, and all pairs from one pass."""

import json
import shutil

import numpy as np
import pytest

from cl_jax import DataWarning, Learner, UserError, cli
from cl_jax.runtime import export as runtime
from cl_jax.runtime.network import OnnxNetwork
from tests import encoders
from tests.helpers import FILLER, TOPICS, assert_close, documents, write_encoder

TEST = documents(10, seed=1)
TEXTS = [" ".join(document["tokens"]) for document in TEST]


def document(tokens, spans, *relations):
    return {
        "tokens": tokens,
        "entities": [{"start": start, "end": end, "type": kind} for start, end, kind in spans],
        "relations": [{"head": head, "tail": tail, "type": name} for head, tail, name in relations],
    }


def filler(seed, count=4):
    return np.random.default_rng(seed).choice(FILLER, count).tolist()


def facts(results):
    return [
        [(t["head"]["text"], t["relation"], t["tail"]["text"]) for t in r["triples"]]
        for r in results
    ]


@pytest.fixture
def blank(extractor, new):
    def blank(name="new"):
        learner = new(name)
        learner._folder.encoders = list(extractor._folder.encoders)
        return learner

    return blank


@pytest.fixture
def copy(extractor, blank, tmp_path):
    shutil.copytree(extractor._folder.store.folder, tmp_path / "copy")
    return blank("copy")


def test_raw_text_gives_triples_of_the_taught_types_from_one_pass(extractor, monkeypatch):
    passes = []
    run = OnnxNetwork.run

    def counted(network, rows):
        passes.append(len(rows))
        return run(network, rows)

    monkeypatch.setattr(OnnxNetwork, "run", counted)
    found = extractor.extract(TEXTS)
    assert facts(found) == [[(d["tokens"][0], d["relations"][0]["type"], "topicc")] for d in TEST]
    assert sum(passes) == len(TEXTS)
    figures = extractor.evaluate(TEST, raw=True)
    assert figures["f1"] == 100 and min(figures["entity_types"].values()) > 95
    info = extractor.info()
    assert info["entity_types"] == {"Peop": 40, "Thing": 80} and info["none"]["share"] == 0.5


def test_types_and_relations_one_at_a_time_give_the_same_triples(extractor, blank):
    model = blank()
    taught = documents(40)
    for kind in ("Thing", "Peop"):
        model.learn(
            [
                {"tokens": d["tokens"], "entities": [e for e in d["entities"] if e["type"] == kind]}
                for d in taught
            ]
        )
    assert model.extract(TEXTS[:1]) == [{"triples": []}]
    with pytest.raises(UserError, match="only entity types so far"):
        model.predict(["<e1>topica</e1> <e2>topicc</e2>"])
    for name in ("sees", "owns"):
        model.learn(
            [d | {"relations": [r for r in d["relations"] if r["type"] == name]} for d in taught]
        )
    assert facts(model.extract(TEXTS)) == facts(extractor.extract(TEXTS))
    assert_close(model.extract(TEXTS), extractor.extract(TEXTS), 0.01)


def test_a_later_type_is_not_absent_from_earlier_sentences_and_can_be_undone(
    copy, capsys, tmp_path
):
    """Nearly every earlier sentence could have `worda`, and none lists it."""

    def with_tool(seed):
        words = [word for word in filler(seed, 6) if word != "worda"]
        words.insert(place := seed % len(words), "worda")
        return document(words, [(place, place + 1, "Tool")])

    assert "entity types +1" in copy.learn(list(map(with_tool, range(10))))["action"]
    test = [with_tool(seed) for seed in range(20, 30)] + [
        d for d in TEST if "worda" not in d["tokens"]
    ]
    changes = copy.diff(test)["entity_types"]
    assert changes["Tool"]["f1_before"] == 0 and changes["Tool"]["f1_after"] > 70
    assert changes["Peop"]["change"] >= 0

    copy.forget("Tool")
    assert sorted(copy.info()["entity_types"]) == ["Peop", "Thing"]
    (tmp_path / "test.json").write_text(json.dumps(test))
    words = ["diff", str(tmp_path / "copy"), str(tmp_path / "test.json"), "--max-drop", "5"]
    assert cli.main(words) == 1 and "'Tool' lost" in capsys.readouterr().err
    copy.rollback()
    assert "Tool" in copy.info()["entity_types"]


def test_spans_nest_where_the_taught_ones_do(blank):
    def nested(seed):
        tokens = [*filler(seed, 2), "topica", "topicb", "topicc", *filler(seed + 99, 3)]
        return document(tokens, [(2, 5, "Org"), (4, 5, "Loc")], (0, 1, "in"))

    model = blank()
    model.learn(list(map(nested, range(20))))
    found = model.extract([" ".join(nested(50)["tokens"])])
    assert facts(found) == [[("topica topicb topicc", "in", "topicc")]]


def test_names_add_to_what_was_taught(extractor):
    text = TEXTS[1].replace("topicd", "topice topicf")

    def tails(**options):
        (found,) = extractor.extract(
            [text], threshold=0, names={"topice topicf": "Thing"}, **options
        )
        return [triple["tail"]["text"] for triple in found["triples"]]

    assert tails() == ["topicc", "topice topicf"] and tails(only_names=True) == []


def test_a_sentence_longer_than_the_encoder_reads_is_still_searched(extractor):
    pipeline = extractor._folder.pipeline()
    text = " ".join(TEXTS * 8)
    assert len(text.split()) > pipeline.most_tokens
    (mentions,) = pipeline.documents.entities([text])
    assert mentions[-1].end > 0.9 * len(text)


def test_where_all_pairs_are_related_all_are_accepted_until_negations_are_taught(tmp_path):
    encoder = write_encoder(tmp_path, [*TOPICS, *FILLER, "no", ","], layers=3)

    def report(seed, *start):
        tokens = [*start, TOPICS[seed % 3], *filler(seed), TOPICS[3 + seed % 4]]
        first, last = len(start), len(tokens) - 1
        spans = [(first, first + 1, "Effect"), (last, last + 1, "Drug")]
        return document(tokens, spans, *([] if start == ("no",) else [(1, 0, "causes")]))

    def accepted(*start):
        return sum(map(len, facts(model.extract([report(n, *start) for n in range(50, 60)]))))

    model = Learner(tmp_path / "model", encoder=encoder)
    model.learn([report(seed, *["worda"] * (seed % 2)) for seed in range(30)])
    assert accepted() == accepted("no") == 10
    with pytest.warns(DataWarning, match="taught as none"):
        model.learn([report(seed, "no") for seed in range(30, 35)])
    assert accepted("no") < accepted() == 10


def test_a_share_that_the_user_gives_moves_the_scores(copy):
    def mean_score():
        return np.mean([t["score"] for r in copy.extract(TEXTS, threshold=0) for t in r["triples"]])

    before = mean_score()
    with pytest.warns(DataWarning, match="already taught"):
        copy.learn(documents(40), none_share=0.99)
    assert mean_score() < before


def test_rows_can_be_corrected_and_forgotten(copy):
    taught = documents(40)
    copy.relabel([taught[0] | {"entities": taught[0]["entities"][:2]}, taught[1]])
    assert copy.info()["entity_types"] == {"Peop": 40, "Thing": 79}
    assert "sentences -2" in copy.forget(rows=taught[2:4])["action"]
    assert copy.info()["entity_types"] == {"Peop": 38, "Thing": 75}


def test_a_correction_speaks_only_of_its_files_relations(copy):
    def scopes():
        table = copy._folder.version().table
        return {digest: table[digest].verdict.checked for digest in table.negatives}

    before = scopes()
    owning = documents(40)[1]
    more = [*owning["entities"], {"start": 3, "end": 4, "type": "Thing"}]
    copy.learn([owning | {"entities": more}], replace=True)
    assert {len(scope) for digest, scope in scopes().items() if digest not in before} == {1}
    copy.relabel([owning | {"relations": []}])
    assert copy.info()["classes"] == {"owns": 19, "sees": 20}


def test_a_model_of_entity_types_alone_can_be_checked(copy):
    copy.forget("owns", "sees")
    assert copy.evaluate([d | {"relations": []} for d in TEST], raw=True)["entity_f1"] > 95
    change = copy.diff(TEST)
    assert (change["f1_before"], change["f1_after"]) == (100, 0)
    assert change["entity_f1_after"] == change["entity_f1_before"]
    with pytest.raises(UserError, match="only entity types so far"):
        copy.suggest(TEST)
    with pytest.raises(UserError, match="leave the model no class"):
        copy.forget("Peop", "Thing")


def test_a_file_of_a_new_type_can_be_taught_twice(copy):
    tools = [
        document(["worda", *filler(n), "worda"], [(0, 1, "Tool"), (5, 6, "Tool")]) for n in range(3)
    ]
    assert copy.learn(tools)["changed"] and not copy.learn(tools)["changed"]


def test_a_migration_takes_the_finder_along(copy, tmp_path):
    (tmp_path / "other").mkdir()
    other = write_encoder(tmp_path / "other", [*FILLER, *TOPICS], layers=2)
    lone = document(["topica", *filler(0)], [(0, 1, "Peop")])
    copy.learn([{key: lone[key] for key in ("tokens", "entities")}])
    with pytest.raises(UserError, match="lacks 1: 1 of annotated"):
        copy.migrate(documents(40), encoder=other)
    copy.migrate([*documents(40), lone], encoder=other)
    assert copy.info()["entity_types"] == {"Peop": 41, "Thing": 80}
    assert copy.evaluate(TEST, raw=True)["f1"] == 100


def test_a_promise_holds_for_triples_from_raw_text(copy):
    test = documents(150, seed=2)
    with pytest.warns(DataWarning, match="give --raw"):
        copy.calibrate(test, precision=90)
    with pytest.warns(DataWarning, match="left out: 3"):
        result = copy.calibrate(test + documents(3), precision=90, raw=True)
    assert result["calibration_rows"] == 300 and 50 <= result["coverage"] < 60
    assert copy.evaluate(documents(40, seed=3), raw=True)["precision"] >= 90


def test_an_export_extracts_from_raw_text(extractor, tmp_path):
    extractor.export(tmp_path / "export")
    export = runtime.load(tmp_path / "export")
    assert_close(export.extract(TEXTS), extractor.extract(TEXTS), 1e-3)
    assert all(result["triples"] for result in export.extract(TEXTS))


def test_another_method_keeps_the_prompt(encoder, tmp_path):
    model = Learner(tmp_path / "model", encoder=encoder, method="frozen")
    model.learn(documents(20))
    info = model.info()
    assert (
        info["model_kind"] == "one label"
        and info["entity_types"] == {}
        and info["none"]["share"] == 0.5
    )
    assert model.evaluate(TEST)["f1"] > 50
    with pytest.raises(UserError, match="list only entities"):
        model.learn([{key: d[key] for key in ("tokens", "entities")} for d in TEST])


@pytest.mark.parametrize(("kind", "int8"), [("modernbert", False), ("roberta", True)])
def test_other_architectures_extract_and_export(kind, int8, tmp_path):
    model = Learner(tmp_path / "model", encoder=encoders.write(tmp_path / "encoder", kind))
    model.learn(documents(40))
    assert model.evaluate(TEST, raw=True)["f1"] >= 90
    model.export(tmp_path / "export", int8=int8)
    assert facts(runtime.load(tmp_path / "export").extract(TEXTS)) == facts(model.extract(TEXTS))


def test_a_bare_text_is_forgotten_although_an_entity_held_its_sentences_together(copy):
    text, before = "Worda wordc Wordb! Wordd worde. Wordf wordc.", copy.info()["entity_types"]
    copy.learn([{"text": text, "entities": [{"start": 12, "end": 24, "type": "Thing"}]}])
    assert "sentences -2" in copy.forget(rows=[text])["action"]
    assert copy.info()["entity_types"] == before


def test_a_list_of_relations_does_not_keep_a_model_from_learning_entities(blank):
    model = blank()
    model.describe(["owns", "sees"], relations=True)
    model.learn(documents(10))
    assert model.info()["entity_types"] == {"Peop": 10, "Thing": 20}
