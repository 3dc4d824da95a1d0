import csv
import io
import json
import re
import warnings

import openpyxl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from cl_jax import DataWarning, UserError
from cl_jax.data import readers
from cl_jax.runtime import limits
from cl_jax.runtime.records.columns import ReadOptions

ROWS = [('Où est ma "carte"; café, thé', "NA"), ("two\nlines €", "007"), ("[MASK] it", "None")]
SENTENCE = "Ada Byron was born in London ."
PAIR = SENTENCE, "Ada Byron", "London", "birth"


def read(source, labelled=True, **options):
    return list(readers.read(source, ReadOptions(**options), labelled))


def saved(folder, content, name="data.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def texts(source, **options):
    return [(r.text, r.label) for r in read(source, **options)]


def pairs(source, **options):
    found = read(source, **options)
    return [(r.text, *(r.text[slice(*span)] for span in r.entities), r.label) for r in found]


def table(rows, header=("text", "label"), **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([header, *rows])
    return out.getvalue()


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("readers")


cells = st.text("abé€ \n\"',;\t|", min_size=1, max_size=12).filter(lambda s: s == s.strip() != "")


@given(
    rows=st.lists(st.tuples(cells, cells), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
    above=st.sampled_from(["", "\n\n", "Tickets, week 3\n\n", "sep=;\n", "Category\n,,\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    name=st.sampled_from(["a.csv", "a.tsv", "a.txt", "a.xlsx", "a"]),
)
@pytest.mark.filterwarnings("ignore:.*different labels")
def test_any_saved_table_reads_back(
    scratch, rows, delimiter, ending, encoding, above, quoting, name
):
    # A quoted field whose every line looks like a whole tab-separated row is read as those rows.
    assume(delimiter != "\t" or not any("\t" in "".join(r) and "\n" in "".join(r) for r in rows))
    body = table(
        rows, ("Text", "LABEL"), delimiter=delimiter, lineterminator=ending, quoting=quoting
    )
    path = saved(scratch, (above + body + ending).encode(encoding), name)
    # A few bytes cannot tell one code page from another.
    assert texts(path, encoding=encoding if encoding == "cp1252" else None) == rows


@given(
    rows=st.lists(st.tuples(st.text(min_size=1).filter(str.strip), cells), min_size=1, max_size=4),
    layout=st.sampled_from(["lines", "array", "indented", "wrapped"]),
)
def test_any_json_reads_back(scratch, rows, layout):
    objects = [{"Sentence": text, "category": label, "n": [1]} for text, label in rows]
    content = {
        "lines": "\n\n".join(map(json.dumps, objects)),
        "array": json.dumps(objects),
        "indented": json.dumps(objects, indent=2),
        "wrapped": json.dumps({"version": 2, "data": objects}, indent=1),
    }[layout]
    assert [(r.text, r.label) for r in read(saved(scratch, content, "a"))] == rows


@given(
    start=st.sampled_from([b"", b"text,label\n", b'{"text":', b"[", b"PK\x03\x04", b"\xff\xfe"]),
    rest=st.binary(max_size=30) | st.text('{}[]",:\n\tabel1 ', max_size=30).map(str.encode),
    labelled=st.booleans(),
)
def test_any_bytes_are_read_or_refused_by_name(scratch, start, rest, labelled):
    path = saved(scratch, start + rest, "a")
    try:
        with warnings.catch_warnings(action="ignore"):
            assert all(record.text.strip() or not labelled for record in read(path, labelled))
    except UserError as error:
        assert str(path) in str(error)


@given(st.lists(st.sampled_from(["a", "bb", "é", "("]), min_size=1, max_size=6), st.data())
def test_marks_and_spans_agree_however_entities_lie(words, data):
    spans = [(i, j) for j in range(len(words) + 1) for i in range(j)]
    head, tail = data.draw(st.tuples(st.sampled_from(spans), st.sampled_from(spans)))
    marked = list(words)
    for tag, (start, end) in (("e1", head), ("e2", tail)):
        marked[start] = f"<{tag}>{marked[start]}"
        marked[end - 1] += f"</{tag}>"
    rows = [{"text": " ".join(marked)}, {"tokens": words, "head": head, "tail": tail}]
    by_marks, by_tokens = read(rows, labelled=False)
    assert (by_marks.text, by_marks.entities) == (by_tokens.text, by_tokens.entities)
    assert by_marks.text[slice(*by_marks.entities[0])] == " ".join(words[slice(*head)])


TOKENS = SENTENCE.split()


@pytest.mark.parametrize(
    "fields",
    [
        {"text": "[E1]Ada Byron[/E1] was born in [E2]London[/E2] ."},
        {"sentence": SENTENCE, "Head": "ada byron", "TAIL": "London"},
        {"text": SENTENCE, "head_start": 0, "head_end": "9", "tail_start": 22.0, "tail_end": 28},
        {"text": SENTENCE, "head": "Ada Byron", "tail token start": 5, "tail token end": 6},
        {"text": SENTENCE, "head": "[0, 9]", "tail": {"start": 22, "end": 28}},
        {"token": TOKENS, "h": {"name": "ada byron", "pos": [0, 2]}, "t": {"pos": [5, 6]}},
        {"text": SENTENCE, "h": {"pos": [0, 9]}, "t": {"pos": [22, 28]}},
        {"token": TOKENS, "subj_start": 0, "subj_end": 1, "obj_start": 5, "obj_end": 5},
        {"tokens": TOKENS, "h": ["ada", "Q1", [[0, 1]]], "t": ["london", "Q2", [[5]]]},
    ],
)
def test_each_way_to_give_entities(tmp_path, fields):
    row = fields | {"relation": "birth"}
    assert pairs([row]) == pairs(saved(tmp_path, json.dumps([row]), "a.json")) == [PAIR]


def test_fewrel_and_semeval_files(tmp_path):
    row = {"tokens": TOKENS, "h": ["", "", [[0, 1]]], "t": ["", "", [[5]]]}
    assert pairs(saved(tmp_path, json.dumps({"birth": [row, row]}), "a.json")) == [PAIR, PAIR]
    record = '7\t"A "<e2>big</e2>" <e1>cat</e1>s."\r\nOther\r\nComment: a "cat"\r\n\r\n'
    expected = 'A "big" cats.', "cat", "big", "Other"
    assert pairs(saved(tmp_path, record * 2, "A.TXT")) == [expected, expected]


def test_a_name_is_found_as_a_whole_word():
    (record,) = read([{"text": "Annals of Ann, 東京都", "head": "Ann", "tail": "東京"}], False)
    assert record.entities == ((10, 13), (15, 17))


def test_a_workbook_gives_what_its_cells_show(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Category", "Count"])
    sheet = book.create_sheet("rows")
    for row in (["Tickets"], [], ["Text", "Category"], *ROWS, [], [12.0, 7, "a note"]):
        sheet.append(row)
    sheet["B8"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    assert texts(tmp_path / "a.xlsx") == [*ROWS, ("12", "007")]
    sheet.append(["x", "#N/A"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UserError, match="sheet 'rows', row 9: the label is the spreadsheet error"):
        read(tmp_path / "a.xlsx")


def test_a_folder_for_each_class(tmp_path):
    for text, label in ROWS:
        (tmp_path / label).mkdir()
        saved(tmp_path / label, text.encode("utf-16"), "1.txt")
        saved(tmp_path / label, b"\0\1", ".DS_Store")
    assert sorted(texts(tmp_path)) == sorted(ROWS)


def test_bare_quotes_in_a_tab_separated_file_swallow_no_row(tmp_path):
    rows = [('"Hi" she said', "a"), ('"never closed', "b"), ("between", "c"), ('6 feet 2"', "d")]
    content = "".join(f"{text}\t{label}\n" for text, label in [("text", "label"), *rows])
    assert texts(saved(tmp_path, content)) == rows


def test_flags_name_other_columns(tmp_path):
    path = saved(tmp_path, table([(*PAIR, "x")], ("Satz", "A", "B", "Art", "text")))
    names = {"text_column": "satz", "label_column": "Art", "head_column": "A", "tail_column": "B"}
    assert pairs(path, **names) == [PAIR]


def test_texts_to_predict_need_no_header(tmp_path):
    path = saved(tmp_path, "one, two\n\nmessage\n[MASK]\n", "a.txt")
    assert texts(path, labelled=False) == [("one, two", ""), ("message", ""), ("[MASK]", "")]
    assert texts(saved(tmp_path, "text\none, two\n"), labelled=False) == [("one, two", "")]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.txt",
            "hi\nsend it by email, text, or phone\nbye",
            ["hi", "send it by email, text, or phone", "bye"],
        ),
        ("a.txt", "the washer shows [E1]\nQuestion", ["the washer shows [E1]", "Question"]),
        ("a.csv", "message,by,kind\none,email,bug\ntwo,text,class\n", ["one", "two"]),
        ("a.csv", "Week 3\n\nid,body\n1,one,\n", ["one"]),
        ("a.csv", 'id,text,note\n1, one,"a, b"\n2, "two, \ufffd",\n', [" one", "two, \ufffd"]),
        ("a.tsv", 'text\tid\n"one\t1\n\n15 inch"\t2\n', ['"one', '15 inch"']),
        ("a.json", '{"billing":["one"],"items":["two"],"review":["3"]}', ["one", "two", "3"]),
        ("a.json", '{"bill":[{"text":"one"}],"data":[{"text":"two"}]}', ["one", "two"]),
        ("a.json", '{"text":["one","two"],"id":[1,2]}', ["one", "two"]),
    ],
)
def test_data_that_looks_like_structure_is_kept(tmp_path, name, content, expected):
    path = saved(tmp_path, content.encode("utf-16"), name)
    assert [record.text for record in read(path, labelled=False)] == expected


def test_a_dict_of_columns():
    assert texts({"text": ["one", "two"], "label": [1, 2]}) == [("one", "1"), ("two", "2")]


def test_spaces_around_a_label_are_removed_with_a_warning():
    with pytest.warns(DataWarning, match="record 2: the labels 'a ' and 'a' differ only"):
        assert texts([("x", "a"), ("y", "a ")]) == [("x", "a"), ("y", "a")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n", "line 1: no text column among 'a', 'b'. Name it with --text-column"),
        ("a,b\n1,2\n3,question\n", "line 1: no text column"),
        ("text,label,notes\nHello, my bill,billing,\n", "line 2: 4 fields, but the header has 3"),
        ("text,b\n1,2\n", "line 1: no label column"),
        ("text,label,category\n1,2,3\n", "line 1: both 'label' and 'category' could be the label"),
        ("text,label\nx,a\none, two,b\n", "line 3: 3 fields, but the header has 2"),
        ('text,label\n"x\ny",a\n"open,b\nz,c\n', "line 4: a quote opens here"),
        ("text,label\nx\n", "line 2: the label is empty"),
        ("text,label\n ,a\n", "line 2: the text is empty"),
        ('{"text":"x","label":"a"}\n{"text":"y",\n', "line 2: invalid JSON"),
        ('[\n{"text":"x","label":"a"},\n{"text":"y"}\n]', "item 2: no label column"),
        ('[\n{"text":"x","label":"a"},\n', "line 2: invalid JSON"),
        ('{"text":"x","label":null}', "line 1: the label is missing"),
        ('{"text":"x","label":["a","b"]}', "line 1: the row has several labels"),
        ('{"a":["x"],"a":["y"]}', "line 1: the key 'a' occurs twice"),
        ("text,head,tail,label\na b a,a,b,r\n", "line 2: the head 'a' occurs 2 times.*head_start"),
        (
            "text,head,tail,label\na b,a,c,r\n",
            "line 2: the tail 'c' is not in the text.*tail_start",
        ),
        ("text,head,label\na b,a,r\n", "line 2: there is a head but no tail"),
        ("text,label\n<e1>a</e1> <e2>b,r\n", "line 2: the tail must be marked exactly once"),
        ("text,label\n<e1>a</e1> <e2>b</e2>,r\nc,r\n", "line 3: no entities are given"),
        ('{"text":"a b","head":[0,9],"tail":[2,3],"label":"r"}', "line 1: .*past the 3 characters"),
        ("text,head,head_start,head_end,tail,label\nab c,ab,0,1,c,r", "line 2: .*span covers 'a'"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*Windows-1252")
def test_a_fault_names_file_line_and_cause(tmp_path, content, message):
    path = saved(tmp_path, content, "data")
    with pytest.raises(UserError, match=f"{re.escape(str(path))}, {message}"):
        read(path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: "text,label\n" + "x" * (limits.ROW_CHARACTERS + 1) + ",a",
            "line 2: .* longer than",
        ),
        (lambda: "text,label\n" + "x" * 9 * limits.ROW_CHARACTERS, "line 2: .* longer than"),
        (lambda: "text,label\nx," + "y" * 501, "line 2: the label is longer than 500"),
        (lambda: '{"text":"x","label":"a","n":' + "[" * 70 + "]" * 70 + "}", "nested more than 64"),
        (lambda: "[" * 100_000, "nested more than 64"),
        (lambda: table([("x", n) for n in range(limits.CLASSES + 1)]), "more than 10,000 labels"),
    ],
)
def test_limits(tmp_path, make, message):
    with pytest.raises(UserError, match=message):
        read(saved(tmp_path, make(), "data"))
