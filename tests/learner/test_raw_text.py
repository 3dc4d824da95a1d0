"""From a file as people write it to sentences, and from triples to one graph."""

import csv
import dataclasses
import json

import pytest

from cl_jax import DataWarning, UserError
from cl_jax.data import readers
from cl_jax.learner import graph, graph_files
from cl_jax.learner.storage.facts import Fact
from cl_jax.learner.storage.table import Row, Table
from cl_jax.runtime.documents import boundaries, grammar
from cl_jax.runtime.markup import Plain
from cl_jax.runtime.names import NameFinder
from cl_jax.runtime.records import sentences
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.documents import Document, Mention, Relation
from cl_jax.runtime.records.references import References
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


TYPES = {"Ann": "PER", "Bo": "PER", "Cy": "PER", "Acme": "ORG", "Kite": "ORG", "Oslo": "LOC"}
TYPES["Lima"] = "LOC"


def annotated(text):
    return Document(text, "", mentions=tuple(NameFinder(TYPES.items())([text])[0]))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("Ann is a cook. She runs Acme. It is in Oslo. She likes it.", ["Ann", "Acme", "Ann"]),
        ("Bo was born in Oslo, the son of Cy. In 1990, he left.", ["Bo"]),
        ("Ann met Bo. He lives in Oslo.", []),
        ("Ann works for Acme. The firm, which is old, is in Oslo.", ["Acme"]),
        ("Ann went from Acme to Kite. The firm is in Oslo.", []),
        ("The long road crosses the old town and meets Oslo. It is near Acme.", []),
        ("The long talks of last year have ruined Acme. The company is in Oslo.", ["Acme"]),
        ("Acme bought Kite. The company is in Oslo.", []),
        ("Ann cooks. She sings. He lives in Oslo.", ["Ann"]),
        ("Ann cooks. Bo says he lives in Oslo.", []),
        ("Bo cooks. Today, Ann says she lives in Oslo.", []),
        ("Ann cooks. Her father bakes. He lives in Oslo.", ["Ann"]),
        ("Acme makes tools. The city lies near Oslo. It was Ann who ran Kite.", []),
        ("Ann (known to all as plain Bo) is a cook. She runs Acme.", ["Ann"]),
        ("Lima is a city in coastal Oslo. It has a port.", ["Lima"]),
        ("Acme was founded by Bo. He lives in Oslo.", ["Bo"]),
        ("Acme hired the wife of Bo. She lives in Oslo.", []),
        ("Ann cooks. Ann's mother is a pilot. She lives in Oslo.", []),
        ("Bo cooks. He runs Acme. A fire hurt Cy. He lives in Oslo.", ["Bo"]),
        ("Bo cooks. He runs Acme. Bo married Ann. He lives in Oslo.", ["Bo", "Bo"]),
    ],
)
def test_a_pronoun_stands_for_the_one_entity_that_fits(text, meant):
    follower = References(text)
    found = [follower.next(*sentence) for sentence in sentences.with_mentions(annotated(text))]
    assert [text[slice(*x.entity.span)] for x in found if x] == meant


def test_a_relation_through_a_pronoun_is_taught_with_the_name():
    document = annotated("Ann is a cook. She runs Acme.")
    related = dataclasses.replace(document, relations=(Relation(*document.mentions, "runs"),))
    (record,) = sentences.records(related)
    assert record.marked() == "<e1>Ann</e1> runs <e2>Acme</e2>." and not record.across_sentences
    assert record.as_written == "She runs Acme."


def test_a_possessive_becomes_the_names_own():
    document = annotated("Acme makes tools. Its seat is Oslo.")
    related = dataclasses.replace(document, relations=(Relation(*document.mentions, "in"),))
    (record,) = sentences.records(related)
    assert record.marked() == "<e1>Acme</e1>'s seat is <e2>Oslo</e2>."


@pytest.mark.parametrize(
    ("text", "groups"),
    [
        ("Ann, Bo and Cy run Acme.", {"Ann run Acme.": 3}),
        ("Acme is run by:\n\n- Ann\n- Bo\n", {"Acme is run by Ann.": 2}),
        ("Ann and Bo run Acme and Kite, respectively.", {"Ann run Acme.": 2}),
        (
            "Ann and Bo run Acme and Zed, respectively.",
            {"Ann run Acme and Zed.": 1},
        ),
        ("Ann and Bo run Zed and Kite, respectively.", {"Bo run Zed and Kite.": 1}),
        (
            "Ann and Bo ran Acme in May and June, respectively.",
            {"Ann ran Acme in May and June.": 2},
        ),
        ("Ann's father was born in Oslo.", {}),
        ("Ann's flatmate, who works for Acme, cooks.", {}),
        ("The wife of Bo lives in Oslo.", {}),
        ("A godson of Bo lives in Oslo.", {}),
        ("The founders of Acme are Ann, Bo and Cy.", {"The founders of Acme are Ann.": 3}),
        ("Acme is run by Ann (its owner); Bo; as well as Cy.", {"Acme is run by Ann.": 3}),
        ("Ann's employer is the bank Acme.", {"Ann's employer is the bank Acme.": 1}),
        ("Ann's house is in Oslo.", {"Ann's house is in Oslo.": 1}),
    ],
)
def test_a_sentences_form_says_which_pairs_it_is_about(text, groups):
    document = annotated(Plain(text).text.strip())
    pairs = sentences.pairs("", document.mentions, lambda a, b: a.type == "PER" != b.type)
    records = [sentences.record(document, (0, len(document.text)), pair) for pair in pairs]
    assert {claim.text: len(rows) for rows, claim in grammar.statements(records)} == groups


def test_a_table_gives_no_fact_across_cells_and_an_explanation_lists_what_was_found(extractor):
    person, thing, *rest = documents(2, seed=1)[1]["tokens"]
    with pytest.warns(DataWarning, match="a table is read cell by cell"):
        (found,) = extractor.extract([f"| a | b |\n| --- | --- |\n| {person} | {' '.join(rest)} |"])
    assert not found["triples"]
    text = " ".join([person, thing, *rest])
    (found,) = extractor.extract([text], explain=True, threshold=1.0)
    assert {person, thing} <= {entity["text"] for entity in found["entities"]}
    assert max(found["turned_down"], key=lambda triple: triple["score"])["tail"]["text"] == thing


def test_variants_of_a_name_are_one_node_with_the_fullest_and_none_is_joined_to_itself():
    def names(*heads, **options):
        return sorted(node.name for node in graph.build([result(*heads, **options)]).nodes)[1:]

    assert names("The Acme", "Acme Ltd.", "Acme", "Acme") == ["Acme Ltd."]
    assert names("Jo Day", "Jo K. Day", "Day") == ["Jo K. Day"]
    assert names("Jo Day", "Jo K. Day", "Jo L. Day") == ["Jo Day", "Jo K. Day", "Jo L. Day"]
    itself = result("Jo")
    itself["triples"][0]["tail"] = itself["triples"][0]["head"]
    assert graph.build([itself]) == ([], [])


def test_one_stray_annotation_does_not_widen_a_relations_types():
    def table(heads):
        facts = (Fact(frozenset({"runs"}), types=((head,), ("ORG",))) for head in heads)
        return Table({bytes([n]): Row((fact,)) for n, fact in enumerate(facts)})

    assert table(["PER"] * 12 + ["LOC"]).type_rules.joins["runs"][0] == ["PER"]
    assert table(["PER"] * 3 + ["LOC"]).type_rules.joins["runs"][0] == ["LOC", "PER"]
