import csv
import json

import pytest
import transformers

from cl_jax import DataWarning, UserError, cli
from cl_jax.models import tagger
from cl_jax.runtime.entity_types import TypeRules
from tests import encoders
from tests.helpers import FILLER, assert_close, documents, text_rows

NAMES = {"topica": "PER", "topicb": "person", "topicc": "Thing", "topicd": "Thing"}
TEST = documents(10, seed=1)


def triples(found):
    return [(t["head"]["text"], t["relation"], t["tail"]["text"]) for t in found["triples"]]


def test_given_entities_give_the_annotated_triples(extractor):
    expected = [[(own["tokens"][0], own["relations"][0]["type"], "topicc")] for own in TEST]
    unannotated = [{key: own[key] for key in ("tokens", "entities")} for own in TEST]
    assert list(map(triples, extractor.extract(unannotated))) == expected
    found = extractor.evaluate(TEST)
    assert (found["f1"], found["accuracy"], found["rows"]) == (100, 100, 60)
    assert extractor.info()["joins"]["owns"] == {"head": ["Peop"], "tail": ["Thing"]}
    with pytest.raises(UserError, match=r"record 1: .*`cl-jax extract`"):
        extractor.predict(TEST)


def test_one_relation_at_a_time_leaves_the_others_pairs_alone(extractor, new):
    model = new()
    model._folder.encoders = list(extractor._folder.encoders)
    for name in ("owns", "sees"):
        model.learn(
            [
                d | {"relations": [r for r in d["relations"] if r["type"] == name]}
                for d in documents(40)
            ]
        )
    assert model.evaluate(TEST)["f1"] == 100
    mended = [
        d | {"relations": [r for r in d["relations"] if r["type"] == "owns"]} for d in documents(40)
    ]
    mended[1]["relations"] = []
    model.relabel(mended)
    assert model.info()["classes"] == {"owns": 19, "sees": 20}


def test_a_pair_whose_types_fit_no_relation_gets_none(extractor):
    row = {
        "text": "<e1>topica</e1> <e2>topicc</e2> worda",
        "head_type": "Thing",
        "tail_type": "Peop",
    }
    (answer,) = extractor.predict([row])
    assert answer["label"] is None and "types" in answer["reason"]


def test_raw_text_gives_offsets_into_the_original(extractor, tmp_path, capsys):
    first, second = (" ".join(own["tokens"]) for own in TEST[:2])
    text = f"\U0001f600 Caf\u00e9 e\u0301!\r\n\r\n{first}\n\n{second}\n\n" * 40
    (tmp_path / "a.txt").write_bytes(text.encode())
    (tmp_path / "names.csv").write_text(
        "Name,Type\n" + "".join(f"{a},{b}\n" for a, b in NAMES.items())
    )
    words = [
        "extract",
        extractor._folder.store.folder,
        tmp_path / "a.txt",
        "--names",
        tmp_path / "names.csv",
    ]
    assert cli.main(list(map(str, words))) == 0
    found = json.loads(capsys.readouterr().out)
    assert triples(found) == [("topicb", "sees", "topicc"), ("topica", "owns", "topicc")] * 40
    ends = [own[end] for own in found["triples"] for end in ("head", "tail")]
    assert all(text[own["start"] : own["end"]] == own["text"] for own in ends)
    assert {own["type"] for own in ends} == {"Peop", "Thing"}

    both = extractor.extract(
        [{"id": "=1", "text": text}, ""], names=NAMES, output=tmp_path / "a.csv"
    )
    assert_close(both, [{"id": "=1", **found}, {"triples": []}])
    rows = list(csv.DictReader((tmp_path / "a.csv").open(encoding="utf-8-sig")))
    assert len(rows) == 80 and (rows[0]["document"], rows[0]["relation"]) == ("'=1", "sees")


def test_a_type_that_is_not_taught_can_be_mapped(extractor):
    texts, names = [" ".join(TEST[0]["tokens"])], NAMES | {"topicc": "MISC"}
    with pytest.warns(DataWarning, match="--type MISC=TAUGHT"):
        assert extractor.extract(texts, names=names) == [{"triples": []}]
    assert len(extractor.extract(texts, names=names, types={"MISC": "Thing"})[0]["triples"]) == 1
    assert TypeRules(seen=["CITY", "COUNTRY", "PERSON"]).matching("LOC") == ["CITY", "COUNTRY"]


def test_a_model_of_texts_extracts_nothing(base):
    with pytest.raises(UserError, match="needs a model of entity pairs"):
        base.extract(["worda"])


def test_tags_match_transformers(tmp_path, extractor):
    tags = dict(enumerate(["O", "B-PER", "I-PER", "B-Thing", "I-Thing"]))
    kind = transformers.AutoModelForTokenClassification
    folder = str(
        encoders.write(tmp_path, "distilbert", kind, id2label=tags, max_position_embeddings=64)
    )
    texts = [f"\U0001f600 t\u00f3pica {text}" for text, _ in text_rows(["topicb", "topicc"], 4)]
    peer = transformers.pipeline("ner", folder, aggregation_strategy="first")
    expected = [[(e["start"], e["end"], e["entity_group"]) for e in own] for own in peer(texts)]
    ours = tagger.Tagger(folder)
    found = [[mention[:3] for mention in mentions] for mentions in ours(texts)]
    assert found == expected and sum(map(len, expected)) > 10
    assert len(ours.tags([" ".join(FILLER * 9)])[0]) == 180
    assert len(extractor.extract(texts, tagger=folder, threshold=0)) == 8
