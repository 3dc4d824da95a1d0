import json

import pytest

from cl_jax import DataWarning, UserError
from cl_jax.data import readers
from cl_jax.runtime import limits
from cl_jax.runtime.records.columns import ReadOptions

TEXT = "\U0001f600 Zo\u00eb Holt founded Quillon in Ostby. It rained on Ada."
SPANS = [(2, 10, "PER"), (19, 26, "ORG"), (30, 35, "LOC"), (50, 53, "PER")]
LINKS = [(0, 1, "founded"), (1, 2, "based_in")]


def listed():
    entities = [{"start": a, "end": b, "type": kind} for a, b, kind in SPANS]
    return {
        "text": TEXT,
        "entities": entities,
        "relations": [{"head": h, "tail": t, "type": r} for h, t, r in LINKS],
    }


def doccano():
    entities = [
        {"id": 9 - n, "start_offset": a, "end_offset": b, "label": kind}
        for n, (a, b, kind) in enumerate(SPANS)
    ]
    return {
        "text": TEXT,
        "entities": entities,
        "relations": [{"from_id": 9 - h, "to_id": 9 - t, "type": r} for h, t, r in LINKS],
    }


def prodigy():
    spans = [{"start": a, "end": b, "label": kind} for a, b, kind in SPANS]
    links = [
        {"head": 7, "child": 8, "head_span": spans[h], "child_span": spans[t], "label": r}
        for h, t, r in LINKS
    ]
    return {
        "text": TEXT,
        "tokens": [{"text": "x"}],
        "spans": spans,
        "relations": links,
        "answer": "accept",
    }


def label_studio():
    """Its offsets count the emoji as two."""
    spans = [
        {
            "id": f"e{n}",
            "type": "labels",
            "value": {"start": a + 1, "end": b + 1, "text": TEXT[a:b], "labels": [kind]},
        }
        for n, (a, b, kind) in enumerate(SPANS)
    ]
    links = [
        {
            "type": "relation",
            "from_id": f"e{t}",
            "to_id": f"e{h}",
            "direction": "left",
            "labels": [r],
        }
        for h, t, r in LINKS
    ]
    return {"data": {"text": TEXT}, "annotations": [{"result": spans + links}]}


def read(source):
    return [(r.marked(), r.label, r.types) for r in readers.read(source, ReadOptions(), True)]


def test_a_document_gives_its_relations_and_each_sentences_other_pairs():
    rows = read([listed()])
    assert rows[0] == (
        "\U0001f600 <e1>Zo\u00eb Holt</e1> founded <e2>Quillon</e2> in Ostby.",
        "founded",
        ("PER", "ORG"),
    )
    assert [label for _, label, _ in rows] == ["founded", "based_in", "", "", "", ""]


@pytest.mark.parametrize("tool", [doccano, prodigy, label_studio])
@pytest.mark.parametrize("brackets", ["{}", "[{}]"])
def test_each_tools_export_reads_the_same(tool, brackets, tmp_path):
    (path := tmp_path / "a.json").write_text(brackets.format(json.dumps(tool())))
    assert read(path) == read([listed()])


def test_brat(tmp_path):
    lines = [f"R{h}\t{name} Arg1:T{h} Arg2:T{t}" for h, t, name in LINKS] + [
        "#1\tAnnotatorNotes T1\tx"
    ]
    lines += [f"T{n}\t{kind} {a} {b}\t{TEXT[a:b]}" for n, (a, b, kind) in enumerate(SPANS)]
    (tmp_path / "a.txt").write_text(TEXT, encoding="utf-8")
    (marks := tmp_path / "a.ann").write_text("\r\n".join(lines), encoding="utf-8")
    assert read(marks) == read(tmp_path) == read(tmp_path / "a.txt") == read([listed()])
    marks.write_text("T1\tPER 0 4\tQuillon")
    with pytest.raises(UserError, match=r"a.ann, line 1: the entity is 'Quillon', but"):
        read(marks)


def test_a_relation_across_sentences_keeps_both():
    rows = read([listed() | {"relations": [{"head": 3, "tail": 0, "type": "knows"}]}])
    assert rows[0][0].endswith("Ostby. It rained on <e1>Ada</e1>.") and len(rows) == 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"relations": [{"head": 0, "tail": 7, "type": "r"}]}, "tail is '7', but there is no such"),
        ({"relations": [{"head": 0, "tail": 1}]}, "the label is missing"),
        ({"entities": [{"start": 2, "end": 900}]}, "past the 54 characters"),
        ({"entities": [3]}, "entities must be a list of objects"),
    ],
)
def test_a_faulty_document_is_named(change, message):
    with pytest.raises(UserError, match=f"record 1: .*{message}"):
        read([listed() | change])


def test_a_crowded_sentence_keeps_its_nearest_pairs():
    entities = [{"start": n, "end": n + 1} for n in range(30)]
    with pytest.warns(DataWarning, match=f"only the nearest {limits.PAIRS}"):
        assert (
            len(read([{"tokens": ["a"] * 30, "entities": entities, "relations": []}]))
            == limits.PAIRS
        )


def test_a_labelled_text_that_lists_entities_stays_a_text():
    assert read([listed() | {"relations": [], "label": "news"}]) == [(TEXT, "news", (None, None))]


def test_one_reading_holds_for_a_whole_file():
    bare = {"text": "Nothing here.", "category": "misc", "entities": [], "relations": []}
    assert read([bare, doccano(), {"text": "No more."}]) == read([listed()])
    rows = readers.read([bare, label_studio()], ReadOptions(), labelled=False)
    assert [row.text for row in rows] == [bare["text"], TEXT]
    with pytest.warns(DataWarning, match="--format documents"):
        assert read([listed() | {"label": "news"}]) == [(TEXT, "news", (None, None))]


def test_doccano_may_count_an_emoji_as_two():
    own = doccano()
    for entity in own["entities"]:
        entity.update(start_offset=entity["start_offset"] + 1, end_offset=entity["end_offset"] + 1)
    assert read([own]) == read([listed()])


def test_tacreds_types_are_read():
    row = {"token": ["a", "b"], "relation": "r", "subj_type": "PERSON", "obj_type": "CITY"}
    row |= {"subj_start": 0, "subj_end": 0, "obj_start": 1, "obj_end": 1}
    assert read([row]) == [("<e1>a</e1> <e2>b</e2>", "r", ("PERSON", "CITY"))]
