"""Files as real tools write them: each is read rightly, or refused or noticed by its cause."""

import csv
import gzip
import io
import json
import subprocess
import sys
import threading
import warnings
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from odf import opendocument, style
from odf import table as odf_table
from odf import text as odf_text

from cl_jax import DataWarning, UserError
from cl_jax.data import readers
from cl_jax.learner import writing
from cl_jax.runtime import limits
from cl_jax.runtime.records import sentences
from cl_jax.runtime.records.columns import ReadOptions
from cl_jax.runtime.records.documents import Document, Mention
from tests.data.test_readers import pairs, read, saved, table, texts

pytestmark = pytest.mark.filterwarnings("error::cl_jax.DataWarning")
ROWS = [("Lost my card", "card"), ("Card is bent", "card"), ("Send money home", "transfer")]
OBJECTS = [{"text": text, "label": label} for text, label in ROWS]


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def folder(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        saved(root, content, name)
    return root


def xlsx(rows):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in [("text", "label"), *rows]:
        book.active.append(row)
    book.save(content)
    return content.getvalue()


def ods(**sheets):
    book, content = opendocument.OpenDocumentSpreadsheet(), io.BytesIO()
    hidden = style.Style(name="hidden", family="table")
    hidden.addElement(style.TableProperties(display="false"))
    book.automaticstyles.addElement(hidden)
    for name, rows in sheets.items():
        sheet = odf_table.Table(name=name, **({"stylename": hidden} if name == "hidden" else {}))
        for cells in [("text", "label"), *rows]:
            sheet.addElement(row := odf_table.TableRow())
            for value in cells:
                row.addElement(cell := odf_table.TableCell(valuetype="string"))
                cell.addElement(odf_text.P(text=value))
        book.spreadsheet.addElement(sheet)
    book.write(content)
    return content.getvalue()


def parquet(rows, **more):
    content = io.BytesIO()
    columns = dict(zip(("text", "label"), map(list, zip(*rows, strict=True)), strict=True))
    pyarrow.parquet.write_table(pa.table(columns | more), content)
    return content.getvalue()


def task(text, *results, **data):
    return {"data": {"text": text, **data}, "annotations": [{"result": list(results)}]}


def choice(name, label):
    return {"from_name": name, "type": "choices", "value": {"choices": [label]}}


def objects(rows):
    return [{"text": text, "label": label} for text, label in rows]


FORMATS = {
    "a.csv": table,
    "a.tsv": lambda rows: table(rows, delimiter="\t"),
    "a.jsonl": lambda rows: jsonl(objects(rows)),
    "keyed.json": lambda rows: json.dumps({"tickets": objects(rows), "next": None}),
    "deep.json": lambda rows: json.dumps({"reply": {"docs": objects(rows), "found": 1}}),
    "nested.json": lambda rows: json.dumps([{"fields": row} for row in objects(rows)]),
    "tasks.json": lambda rows: json.dumps([task(t, choice("topic", c)) for t, c in rows]),
    "a.xlsx": xlsx,
    "a.ods": lambda rows: ods(shown=rows),
    "a.parquet": parquet,
}
words = st.lists(st.sampled_from(["pay", "café", "😀", '"hi"', "a,b", "x;y", "007"]), min_size=1)


@given(
    rows=st.lists(st.tuples(words.map(" ".join), words.map(" ".join)), min_size=2, max_size=4),
    container=st.sampled_from(["file", "gzip", "zip", "folder", "zipped folder"]),
)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_in_every_container_reads_back(tmp_path_factory, name, rows, container):
    root = tmp_path_factory.mktemp("rows")
    whole, first, rest = (FORMATS[name](part) for part in (rows, rows[:1], rows[1:]))
    parts = {f"export/1{name}": first, f"export/2{name}": rest}
    if container == "folder":
        path = folder(root, parts)
    elif container == "gzip":
        packed = gzip.compress(whole.encode() if isinstance(whole, str) else whole)
        path = saved(root, packed, f"{name}.gz")
    elif container == "file":
        path = saved(root, whole, name)
    else:
        path = saved(root, zipped({name: whole} if container == "zip" else parts), "a.zip")
    assert texts(path) == rows


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.txt", "".join(f"__label__{c},{t}\n" for t, c in ROWS), {}),
        ("a.txt", "".join(f'__label__{c} , "{t}"\n' for t, c in ROWS), {}),
        ("a.csv", table([(t, f"['{c}']") for t, c in ROWS]), {}),
        ("a.csv", table([(t, json.dumps([{"taxonomy": [[c]]}])) for t, c in ROWS]), {}),
        ("a.json", json.dumps({"sentences": OBJECTS, "count": 3}), {}),
        ("a.json", json.dumps({"utterances": OBJECTS}), {}),
        (
            "a.json",
            json.dumps({"issues": [{"f": {"summary": t, "team": {"name": c}}} for t, c in ROWS]}),
            {"text_column": "f.summary", "label_column": "f.team.name"},
        ),
        (
            "a.jsonl",
            jsonl({"in": {"text": t}, "out": {"label": [{"value": c}]}} for t, c in ROWS),
            {},
        ),
        (
            "a.json",
            json.dumps(
                [task(t, choice("topic", c), choice("mood", "x"), topic="old") for t, c in ROWS]
            ),
            {"label_column": "topic"},
        ),
        ("a.zip", zipped({f"set/{c}/{n}.txt": t for n, (t, c) in enumerate(ROWS)}), {}),
        ("a.zip", zipped({"train.csv": table(ROWS), "test.csv": "x"}), {"split": "train"}),
    ],
    ids=range(11),
)
def test_a_file_is_read_as_it_was_meant(tmp_path, name, content, options):
    assert texts(saved(tmp_path, content, name), **options) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "notice"),
    [
        ("a.csv", table([*ROWS, ("Hello", "[]")]), "1 row is without a label.*line 5"),
        (
            "a.json",
            json.dumps([row | {"annotation_id": 1} for row in [*OBJECTS, {"text": "Hello"}]]),
            "1 row is without a label.*item 4",
        ),
        (
            "a.csv",
            table(ROWS[:1]) + table([r[::-1] for r in ROWS[1:]], ("Label", "TEXT")),
            "line 3",
        ),
        ("a.json", json.dumps({"t": OBJECTS, "users": [{"age": 1}]}), "the list under 'users'"),
        (
            "a.json",
            json.dumps([task(t, choice("topic", c), {"type": "rating"}) for t, c in ROWS]),
            "3 items are not read: an annotation of the kind 'rating'",
        ),
        ("a.zip", zipped({"a.csv": table(ROWS), "README.md": "Hi"}), "1 item is not read.*README"),
        ("a.ods", ods(hidden=[("Old", "old")], shown=ROWS), "only the sheet 'shown'"),
    ],
    ids=range(7),
)
def test_what_is_not_read_as_it_stands_is_named(tmp_path, name, content, notice):
    with pytest.warns(DataWarning, match=notice):
        assert texts(saved(tmp_path, content, name)) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", table([("Hi", '[{"start": 0, "labels": ["x"]}]')]), "line 2: .*a JSON object"),
        ("a.csv", table([("Hi", "{'id': 3}")]), "line 2: .*a JSON object"),
        ("a.csv", table([("Hi", "['a' 'b']")]), "line 2: .*several labels"),
        ("a.csv", table([("Hi", "#REF!")]), "line 2: .*spreadsheet error #REF!"),
        ("a.ods", ods(shown=[("Hi", "#N/A")]), "row 2: .*spreadsheet error #N/A"),
        ("a.csv", "id,text,label\n1,Hi,a\nid,text\n2,Ho\n", "line 3: no label column"),
        ("a.json", json.dumps([task("/data/upload/1/a.txt", choice("t", "a"))]), "path of a file"),
        ("a.json", json.dumps([task("Hi", choice("p", "a"), choice("q", "b"))]), "--label-column"),
        ("a.json", json.dumps([{"text": "Hi", "mood": "a", "lead_time": 1}]), "no label column"),
        ("a.zip", zipped({"train.csv": "x", "test.csv": "y"}), "--split"),
        ("a.zip", zipped({"b.zip": zipped({"c.csv": table(ROWS)})}), "a zip inside a zip"),
        ("a.zip", zipped({"a.csv": table(ROWS)})[:-30], "damaged"),
    ],
    ids=range(12),
)
def test_what_cannot_be_meant_is_refused(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message), warnings.catch_warnings(action="ignore"):
        read(saved(tmp_path, content, name))


@pytest.mark.parametrize(
    ("rows", "notice"),
    [
        ([(f"C:\\mail\\my {n}.eml", "a") for n in range(3)], "look like paths"),
        ([(table(ROWS), "a"), (json.dumps(OBJECTS), "b")], "look like whole data files"),
        ([(f"Text {n}", str(n)) for n in range(8)], "8 rows have 8 different labels"),
        ([*ROWS, ("sentence", "category")], "record 4: .*look like a header"),
    ],
)
def test_what_may_not_be_meant_is_read_with_a_warning(rows, notice):
    with pytest.warns(DataWarning, match=notice):
        assert texts(rows) == rows


def test_cells_keep_their_words_and_characters(tmp_path):
    book = xlsx([("my_x000D_card _xD83D__xDE00_", "a")])
    assert texts(saved(tmp_path, book, "a.xlsx")) == [("my\ncard 😀", "a")]
    with pytest.warns(DataWarning, match="1 text holds half of a character"):
        assert texts([("cut \ud83d", "a")]) == [("cut \ufffd", "a")]
    dump = saved(tmp_path, '"text","label"\n"a \\"b\\" c\\\\","x"\n"d\\"","y"\n')
    assert texts(dump) == [('a "b" c\\', "x"), ('d"', "y")]


def test_a_taxonomy_is_named_by_its_whole_path():
    result = {"type": "taxonomy", "value": {"taxonomy": [["help", "card"]]}}
    assert texts([task("Hi", result)]) == [("Hi", "help > card")]


def test_a_folder_of_rasa_files_gives_their_examples(tmp_path):
    nlu = "nlu:\n- intent: card\n  examples: |\n    - Lost my card\n"
    with pytest.warns(DataWarning, match="a YAML file without `nlu`.*stories"):
        assert (
            texts(folder(tmp_path, {"nlu/a.yml": nlu, "stories/b.yml": "stories: []"})) == ROWS[:1]
        )


def test_unused_nanoseconds_need_no_pandas(tmp_path):
    times = pa.array([1, 2, 3], pa.timestamp("ns"))
    path = saved(tmp_path, parquet(ROWS, at=times, all=pa.StructArray.from_arrays([times], "t")))
    code = f"""
import sys
class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoPandas())
from cl_jax.data import readers
from cl_jax.runtime.records.columns import ReadOptions
print(len(list(readers.read({str(path)!r}, ReadOptions(), True))))"""
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60).strip() == b"3"


def related(source):
    return [row[1:] for row in pairs(source) if row[-1]]


def test_brats_symmetric_relations_count_in_both_directions(tmp_path):
    marks = "T1\tOrg 0 9\tAcme Inc.\nT2\tOrg 13 15\tAI\n*\tsame T1 T2\nA1\tSure T1\n"
    path = saved(tmp_path, zipped({"a.txt": "Acme Inc. or AI grew", "a.ann": marks}), "a.zip")
    with pytest.warns(DataWarning, match="1 item is not read: brat's attributes.*line 4"):
        assert related(path) == [("Acme Inc.", "AI", "same"), ("AI", "Acme Inc.", "same")]


def test_an_entity_may_span_a_line_break():
    entities = [{"start": 0, "end": 2}, {"start": 8, "end": 15, "text": "Big\\nInn"}]
    row = {"text": "Jo runs Big\nInn", "entities": entities}
    row["relations"] = [{"head": 0, "tail": 1, "type": "runs"}]
    assert related([row]) == [("Jo", "Big\nInn", "runs")]


def test_relations_as_lists_of_token_numbers(tmp_path):
    row = {
        "sentences": [["Hi", "."], ["Jo", "runs", "Big", "Inn"]],
        "ner": [[], [[2, 2, "PER"], [4, 5, "ORG"]]],
        "relations": [[], [[2, 2, 4, 5, "runs"]]],
    }
    assert related(saved(tmp_path, jsonl([row]), "a.jsonl")) == [("Jo", "Big Inn", "runs")]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("Jo runs Big Inn\nAl runs Red Bar\nCy runs Old Pub", 3),
        ("Last year Jo Smith bought\nBig Inn from Al.", 1),
        ("Jo is the owner of\nBig Inn", 1),
        ("Jo Smith\nruns Big Inn", 1),
    ],
)
def test_notes_are_split_at_their_lines_and_a_wrapped_sentence_is_not(text, count):
    assert len(sentences.split(Document(text, ""))) == count


def test_a_crowded_sentence_lists_only_its_nearest_pairs():
    mentions = [Mention(2 * n, 2 * n + 1, None) for n in range(3000)]
    tried = []
    with pytest.warns(DataWarning, match="only the nearest"):
        found = sentences.pairs("a file", mentions, lambda *pair: not tried.append(pair))
    assert {abs(head.start - tail.start) for head, tail in found} == {2}
    assert len(found) == limits.PAIRS == len(tried) - 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", b'{"text": "a"}\n{"text": \n{"text": {}}\n{"text": "\0"}\n{"text": "b"}\n'),
        ("a.csv", b'id,text\n1,a\n2,x,y\n3,"x"y\n4,' + b"x" * 3_000_000 + b"\n5,b\n"),
    ],
    ids=["jsonl", "csv"],
)
def test_bad_rows_can_be_passed_on_with_their_faults(tmp_path, name, content):
    path = saved(tmp_path, content, name)
    records = read(path, labelled=False, keep_going=True, encoding="utf-8")
    assert [record.text for record in records] == ["a", "", "", "", "b"]
    assert all(record.origin in record.fault for record in records[1:4])
    with pytest.raises(UserError, match=records[1].origin):
        read(path, labelled=False, encoding="utf-8")


@pytest.mark.parametrize(
    "start", [b"[\n" + b'"a",\n' * 20000, b'["' + b"a" * 3_000_000], ids=["lines", "line"]
)
def test_a_document_past_the_limit_is_refused_unread(tmp_path, start):
    with (path := tmp_path / "a.json").open("wb") as file:
        file.write(start)
        file.truncate(limits.DOCUMENT_BYTES + 1)  # The rest is NULs, which reading would name.
    with pytest.raises(UserError, match="longer than 1,000,000,000"):
        list(readers.read(path, ReadOptions(encoding="utf-8"), labelled=False))


def test_two_writers_of_one_output_do_not_mix_their_rows(tmp_path):
    both_writing = threading.Barrier(2, timeout=30)

    class Cell:
        def __init__(self, text):
            self.text = text

        def __reduce__(self):  # It is unpickled while the output file is open.
            return meet, (self.text,)

    def write(letter):
        with writing.table(tmp_path / "out.csv", ["n"]) as add:
            for _ in range(3):
                add([("text", Cell(letter * 20_000))], [1])

    meet.barrier = both_writing
    threads = [threading.Thread(target=write, args=letter) for letter in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        cells = [row["text"] for row in csv.DictReader(file)]
    assert cells in (["a" * 20_000] * 3, ["b" * 20_000] * 3)
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]


def meet(text):
    meet.barrier.wait()
    return text


def test_one_nul_in_a_pasted_log_is_no_fault(tmp_path):
    rows = [("it fails: \0 at start", "bug"), ("please add a caf\xe9", "wish")]
    assert texts(saved(tmp_path, table(rows), "a.csv")) == rows
