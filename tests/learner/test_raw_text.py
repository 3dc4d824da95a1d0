"""From a file as people write it to sentences, and from triples to one graph."""

import csv
import json

import pytest

from cl_jax import UserError
from cl_jax.data import readers
from cl_jax.learner import graph, graph_files
from cl_jax.runtime.documents import boundaries
from cl_jax.runtime.markup import Plain
from cl_jax.runtime.names import NameFinder
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.documents import Document, Mention
from tests.data.test_readers import saved
from tests.helpers import documents


@pytest.mark.parametrize(
    ("original", "as_written"),
    [
        ("See [Old Mill](https://example.org/a_(b)) now", "Old Mill"),
        ('<p>See <a href="/x"><b>Old</b> Mill</a> now</p><script>x<y</script>', "Old</b> Mill"),
        ("# See **Old Mi\u00adll** now\n", "Old Mi\u00adll"),
        ("See Old Mi-\r\nll now https://example.org/Mill", "Old Mi-\r\nll"),
        ("See `Old Mill` now", "Old Mill"),
        ("See &#79;ld&nbsp;Mill now<!-- Bo -->", "&#79;ld&nbsp;Mill"),
    ],
)
def test_a_prepared_document_knows_its_files_offsets(original, as_written):
    prepared = Plain(original)
    assert prepared.text.strip() == "See Old Mill now"
    start = prepared.text.index("Old")
    assert (
        original[slice(*prepared.in_original(Mention(start, start + 8, None)).span)] == as_written
    )


def test_plain_prose_is_left_alone():
    text = "If a<b and 2 * 3 > c, AT&T's x-ray [sic] wins.\nAnne-\nMarie agrees."
    assert Plain(text).text == text


@pytest.mark.parametrize(
    "parts",
    [
        ["Head Office\n", "Red Bar is run from Leeds."],
        ["Last year Jo Smith bought the old\nRed Bar."],
        ['"We won. ', 'Jo runs Red Bar," she said.'],
        ["Jo founded Red Bar Inc. ", "Al was born in Leeds."],
        ["Jo called Red Bar Inc. President Al Day."],
        ["Red Pty. Ltd. is in Ft. Worth."],
        ["Jo runs Wow! Bar in Leeds."],
    ],
)
def test_sentences_end_where_a_reader_would_end_them(parts):
    text = "".join(parts)
    (names,) = NameFinder([("Wow! Bar",)])([text])
    found = [text[start:end] for start, end in boundaries.split(Document(text, ""), names)]
    assert found == [part.strip() for part in parts]


def test_triples_from_markup_point_into_the_file(extractor):
    person, thing, *rest = documents(2, seed=1)[1]["tokens"]
    text = f"<p>[{person}](https://example.org/topicd) <b>{thing}</b> {' '.join(rest)}</p>"
    ((triple,),) = [result["triples"] for result in extractor.extract([text])]
    ends = [text[entity["start"] : entity["end"]] for entity in (triple["head"], triple["tail"])]
    assert ends == [person, thing]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", "-DOCSTART- -X- O\n\nJo NNP B-PER\nruns VB O\nRed X B-ORG\nBar X I-ORG\n"),
        ("a.tsv", "Jo\tU-PER\r\nruns\tO\r\nRed\tI-ORG\r\nBar\tL-ORG\r\n\r\n"),
        ("a.txt", "# id = 1\n1 Jo B-PER O\n2 runs O O\n3 Red B-ORG O\n4 Bar I-ORG B-LOC\n"),
        ("a.jsonl", '{"text": "Jo runs Red Bar", "label": [[0, 2, "PER "], [8, 15, "ORG"]]}'),
        ("a.json", '[["Jo runs Red Bar", {"entities": [[0, 2, "PER"], [8.0, 15.0, "ORG"]]}]]'),
    ],
)
def test_files_of_entities_are_documents(tmp_path, name, content):
    reading = readers.Reading()
    list(readers.read(saved(tmp_path, content, name), ReadOptions(), True, reading))
    (document,) = reading.documents
    assert document.mentions == (Mention(0, 2, "PER"), Mention(8, 15, "ORG"))
    assert not document.lists_relations


def test_a_list_of_zeros_and_ones_names_no_label():
    with pytest.raises(UserError, match="list of 0 and 1"):
        list(readers.read([("x", [0, 1, 0])], ReadOptions(several_labels=True), True))


def result(*heads, tail="+44 20"):
    def entity(text, kind):
        return {"text": text, "type": kind, "start": 0, "end": 1}

    fact = {"relation": "has", "tail": entity(tail, "PHONE"), "score": 0.5}
    return {
        "triples": [
            fact | {"head": entity(head, "PER"), "sentence": f"{number} {'x' * 2000}"}
            for number, head in enumerate(heads)
        ]
    }


def test_a_surname_joins_the_one_full_name_of_its_document():
    def people(*results):
        return sorted(node.id for node in graph.build(results).nodes if node.type == "PER")

    assert people(result("Jo Day", "Day")) == ["PER:jo day"]
    assert len(people(result("Jo Day", "Al Day", "Day"))) == 3
    assert len(people(result("Jo Day"), result("Day"))) == 2


def test_neo4js_files_have_labels_unchanged_values_and_bounded_evidence(tmp_path):
    graph_files.writer_for(tmp_path)(graph.build([result(*["Jo"] * 3000)]), tmp_path)
    nodes = list(csv.DictReader((tmp_path / "nodes.csv").read_text().splitlines()))
    assert [(node[":LABEL"], node["name"]) for node in nodes] == [
        ("PER", "Jo"),
        ("PHONE", "+44 20"),
    ]
    _, edge = (tmp_path / "relationships.csv").read_text().splitlines()
    *cells, evidence = edge.split(",", 5)
    assert cells[3] == "3000" and len(edge) < 2**22
    assert len(json.loads(evidence[1:-1].replace('""', '"'))) > 100
