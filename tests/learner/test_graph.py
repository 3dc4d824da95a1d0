"""Triples as a graph, lists of names, and the figures from raw text."""

import csv
import json

import networkx
import pytest
import rdflib

from cl_jax import DataWarning, UserError, cli
from cl_jax.learner import extraction, graph
from cl_jax.runtime.names import NameFinder
from tests.data.test_readers import saved
from tests.helpers import documents
from tests.learner.test_extraction import NAMES

ODD = '=<b>"Acme" & Co\\'


def result(sentence, head, tail, **more):
    ends = {"head": {"text": head, "type": "Org"}, "tail": {"text": tail, "type": "Org"}}
    return {"triples": [ends | {"relation": "owns <a>", "score": 0.5, "sentence": sentence}]} | more


RESULTS = [
    {
        "id": "a",
        "columns": {"year": "2024"},
        "triples": [
            *result(f"North Gate (NG) owns {ODD}.", "North Gate", ODD)["triples"],
            *result(f"NG still owns {ODD}.", "NG", ODD)["triples"],
        ],
    },
    result(f"NORTH GATE owns {ODD}\x01.", "NORTH GATE", ODD),
    result(f"NG owns {ODD}.", "NG", ODD),
]


def test_mentions_merge_by_case_by_a_defined_abbreviation_and_by_id():
    nodes, (fact, other) = graph.build(RESULTS)
    assert {nodes[0].name, *nodes[0].aliases} == {"North Gate", "NG", "NORTH GATE"}
    assert [statement["document"] for statement in fact.evidence] == ["a", "a", "2"]
    assert fact.evidence[0]["columns"] == {"year": "2024"} and other.head != fact.head

    known = [result("One.", "Ann", "x"), result("Two.", "Mrs Lee", "x")]
    for item in known:
        item["triples"][0]["head"]["id"] = "Q1"
    assert [(edge.head, len(edge.evidence)) for edge in graph.build(known).edges] == [("Q1", 2)]


def test_each_kind_of_file_reads_back(tmp_path):
    for name in ("a.graphml", "a.ttl", "neo4j"):
        assert list(extraction.written(RESULTS, tmp_path / name, [])) == RESULTS
    network = networkx.read_graphml(tmp_path / "a.graphml")
    facts = [
        (network.nodes[t]["name"], e["relation"], e["count"]) for _, t, e in network.edges.data()
    ]
    assert facts == [(ODD, "owns <a>", 3), (ODD, "owns <a>", 1)]

    turtle = rdflib.Graph().parse(tmp_path / "a.ttl")
    assert ODD in map(str, turtle.objects(None, rdflib.RDFS.label))
    counts = turtle.objects(None, rdflib.URIRef("urn:cl-jax:fact:count"))
    assert sorted(map(int, counts)) == [1, 3]

    nodes, edges = (
        list(csv.DictReader((tmp_path / "neo4j" / name).read_text("utf-8-sig").splitlines()))
        for name in ("nodes.csv", "relationships.csv")
    )
    names = {node["id:ID"]: node["name"] for node in nodes}
    assert [names[edge[":END_ID"]] for edge in edges] == [ODD] * 2
    assert json.loads(edges[0]["evidence"])[0]["sentence"] == f"North Gate (NG) owns {ODD}."
    with pytest.raises(UserError, match=r"must be a \.csv"):
        list(extraction.written(RESULTS, tmp_path / "a.pdf", []))


def test_names_keep_their_ids_and_may_match_in_any_case(tmp_path):
    path = saved(tmp_path, "id,name,type,aliases\n7,Aspirin,Drug,ASA; acetylsalicylic acid\n")
    for ignore_case, count in ((False, 1), (True, 2)):
        finding = extraction.Finders().choose(
            None, path, None, ignore_case=ignore_case, only_names=True
        )
        (found,) = finding.find(["aspirin or ASA"])
        assert [(mention.type, mention.id) for mention in found] == [("Drug", "7")] * count
    with pytest.warns(DataWarning, match="'Paris' has the types"):
        assert NameFinder([("Paris", "Loc"), ("Paris", "Peop")])(["Paris"])[0][0].type is None


def test_a_triple_has_its_sentence_and_its_documents_columns(extractor):
    (document,) = [item for item in documents(9, seed=1) if item["relations"]][:1]
    (found,) = extractor.extract([document | {"ward": 3}], threshold=0)
    assert found["columns"] == {"ward": "3"}
    assert all(triple["head"]["text"] in triple["sentence"] for triple in found["triples"])


def test_raw_figures_fall_with_the_entities_that_are_not_found(extractor, tmp_path, capsys):
    test = documents(20, seed=1)
    whole = extractor.evaluate(test, raw=True, names=NAMES, only_names=True)
    assert whole["entity_f1"] == 100 and whole["f1"] == extractor.evaluate(test)["f1"]
    fewer = saved(tmp_path, "".join(f"{n}\t{t}\n" for n, t in list(NAMES.items())[1:]), "n.txt")
    file = saved(tmp_path, json.dumps(test), "test.json")
    words = ["evaluate", str(extractor._folder.store.folder), str(file), "--raw", "--json"]
    assert cli.main([*words, "--names", str(fewer), "--only-names"]) == 0
    partial = json.loads(capsys.readouterr().out)
    assert partial["entity_f1"] < 100 and partial["recall"] < whole["recall"]
