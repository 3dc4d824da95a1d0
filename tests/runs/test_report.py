import copy
import csv
import html.parser
import io
import shutil
from pathlib import Path

import pytest

from cl_jax import cli
from cl_jax.runs import results
from cl_jax.runs.report import comparison, tables

RESULTS = Path(__file__).parents[2] / "experiments/results"
FEWREL = results.read(RESULTS / "relations/fewrel_5shot/frozen/order_0")


@pytest.fixture
def write(tmp_path):
    """Writes a real FewRel result again, with a made-up run and some keys changed."""

    def write(name, final=60.0, order=0, tasks=8, confused=((0, 1, 9),), changes=None):
        def record(index):
            matrix = {rule: [final] * (index + 1) for rule in ("all_seen", "candidates")}
            return {
                "test_rows": 400,
                "accuracy": {"all_seen": final, "candidates": final + 20},
                "by_task": matrix,
                "by_task_on_sample": matrix,
                "within_first_task": {"all_seen": 90.0, "candidates": 95.0},
                "confused": confused,
                "seconds": 2,
                "train_seconds": 1,
            } | dict.fromkeys(results.OFFSETS if index else (), index / 100)

        run = results.summarize(order, 8, [record(index) for index in range(tasks)])
        stored = copy.deepcopy(FEWREL) | {"runs": [run], "classes": ["<b>a</b>", "b", "c"]}
        stored["config"]["orders"] = [order]
        for path, value in (changes or {}).items():
            target = stored
            for key in path[:-1]:
                target = target[key]
            target[path[-1]] = value
        (tmp_path / name).mkdir(parents=True)
        results.write(tmp_path / name, stored)

    return write


@pytest.fixture
def report(tmp_path, capsys):
    def report(*flags):
        assert cli.main(["report", str(tmp_path), *flags]) == 0
        return capsys.readouterr().out

    return report


def figures(report, table="accuracy by all_seen", column="8"):
    rows = csv.DictReader(io.StringIO(report("--format=csv", "--all")))
    wanted = (row for row in rows if (row["table"], row["column"]) == (table, column))
    return {row["method"]: (row["value"], row["deviation"]) for row in wanted}


def test_orders_and_seeds_are_averaged_wherever_they_lie(write, report):
    write("a", 60)
    write("deep/b", 62, order=1, changes={("config", "data", "dir"): "elsewhere"})
    write("c", 64, changes={("config", "seed"): 1})
    assert figures(report)["frozen"] == ("62.00", "2.00")
    assert figures(report, column="runs")["frozen"][0] == "3"
    assert figures(report, column="sampling error")["frozen"][0] == "2.43"  # sqrt(62 * 38 / 400)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("config", "data", "protocol"), "base100"),
        (("config", "data", "shots"), 10),
        (("config", "eval", "final_per_class"), 25),
        (("config", "dtype"), "bfloat16"),
        (("config", "method"), {"name": "agckd"}),
        (("config", "method"), {"name": "not_importable:Method", "scale": 2}),
        (("data", "sha256", "CFRLdata_10_100_10_5/test_0.txt"), "0"),
        (("encoder", "sha256", "model.safetensors"), "0"),
    ],
)
def test_runs_that_differ_in_more_are_never_averaged(write, report, tmp_path, path, value):
    write("a", 60)
    write("b", 70, order=1, changes={path: value})
    text = report()
    assert "60.00" in text and "70.00" in text and "±" not in text
    names = {(own.title, s.name) for own in comparison.load([tmp_path]) for s in own.series}
    assert len(names) == 2


def test_an_unfinished_or_repeated_order_is_not_averaged_in(write, report, tmp_path, capsys):
    write("a", 60)
    write("b", 60)
    write("c", 90, order=1, tasks=3)
    found = figures(report, column="3")
    assert found["frozen"] == ("60.00", "")
    assert found["frozen (order 1, unfinished)"] == ("90.00", "")
    cli.main(["report", str(tmp_path)])
    assert "counted once" in capsys.readouterr().err


def test_two_seeds_that_are_the_same_run_count_once(write, report, tmp_path, capsys):
    write("a", 60)
    write("b", 60, changes={("config", "seed"): 1})
    assert figures(report, column="runs")["frozen"][0] == "1"
    assert cli.main(["report", str(tmp_path)]) == 0
    assert "seed 1 gave the very same run as seed 0" in capsys.readouterr().err


def test_incremental_accuracy_and_backward_transfer():
    matrix = [[80.0], [90.0, 70.0], [60.0, 60.0, 90.0]]
    records = [
        {"accuracy": {"all_seen": sum(row) / len(row)}, "test_rows": 9, "confused": []}
        | {key: {"all_seen": row} for key in ("by_task", "by_task_on_sample")}
        | {"within_first_task": {}, "seconds": 0, "train_seconds": 0}
        for row in matrix
    ]
    series = comparison.Series("a", {}, [results.summarize(0, 3, records)])
    table = tables.summary(comparison.Comparison("", "", [series]), "all_seen")
    found = dict(zip(table.headers, table.rows[0], strict=True))
    assert found["average incremental accuracy"] == [pytest.approx((80 + 80 + 70) / 3)]
    assert (found["backward transfer"], found["forgetting (best minus last)"]) == ([-15], [20])


def test_an_ablation_is_named_by_its_setting(write, report):
    write("a", changes={("config", "method"): {"name": "agckd", "correction": False}})
    assert "(correction=False)" in report()
    write("b", changes={("config", "method"): {"name": "agckd"}})
    assert {"agckd", "agckd, correction=False"} <= figures(report).keys()


def test_published_figures_keep_to_their_rule(write, report):
    write("a")
    assert figures(report).keys() == {"frozen", "CEAR (published)"}
    assert figures(report, "accuracy by candidates")["AGCKD (published)"] == ("88.68", "")


def test_published_figures_keep_to_their_protocol(write, report):
    write("a", changes={("config", "data", "protocol"): "base100"})
    assert figures(report)["SIRUS (published)"] == ("69.16", "")
    assert figures(report, "accuracy by candidates").keys() == {"frozen"}


@pytest.mark.parametrize(
    "path",
    [
        ("data", "sha256", "CFRLdata_10_100_10_5/test_0.txt"),
        ("encoder", "sha256", "model.safetensors"),
        ("config", "data", "holdout"),
        ("config", "data", "shots"),
    ],
)
def test_other_data_or_another_encoder_gets_no_published_figures(write, report, path):
    write("a", changes={path: 3 if "shots" in path else 0.2})
    assert "published" not in report()


def test_the_other_measures(write, report):
    write("a")
    errors = figures(report, "error on the first task by all_seen")
    assert [value for value, _ in errors.values()] == ["10.00", "40.00"]
    assert figures(report, "offset distances", "ROD") == {"frozen": ("0.0400", "")}


def test_a_confused_pair_is_shown_only_if_every_run_counted_it(write, tmp_path):
    write("a", confused=[[2, 1, 20], [0, 1, 9]])
    write("b", order=1, confused=[[0, 1, 5]])
    (own,) = comparison.load([tmp_path])
    assert tables.confused(own.series[0]).rows == [["<b>a</b>", "b", [9, 5]]]


def test_a_file_without_class_names_may_lead_a_series(write, tmp_path):
    shutil.copytree(RESULTS / "relations/fewrel_5shot/frozen/order_0", tmp_path / "a")
    assert "classes" not in results.read(tmp_path / "a")
    write("b", order=1)
    (own,) = comparison.load([tmp_path])
    (series,) = own.series
    assert tables.confused(series).rows == [["<b>a</b>", "b", [9]]]


def test_markdown_and_latex(write, report):
    write("a", 60)
    write("b", 62, order=1)
    assert "| 61.00 ± 1.41 |" in report("--format=markdown")
    latex = report("--format=latex")
    assert r"& 61.00 $\pm$ 1.41 &" in latex and r"\toprule" in latex and latex.isascii()


def test_the_page_stands_alone_and_escapes_names(write, report, tmp_path):
    write("a")
    write("b", tasks=1, changes={("config", "method"): {"name": "x:Y", "price": "$a^$"}})
    report("--html", str(tmp_path / "new/page.html"))
    tags, parser = [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page := (tmp_path / "new/page.html").read_text(encoding="utf-8"))
    links = [own[key] for _, own in tags for key in ("src", "href") if key in own]
    assert all(link.startswith(("data:image/svg", "#")) for link in links)
    assert [tag for tag, _ in tags].count("img") == 6
    assert "&lt;b&gt;a" in page and "b" not in {tag for tag, _ in tags}


def test_an_empty_folder_is_named(tmp_path, capsys):
    assert cli.main(["report", str(tmp_path)]) == 2
    assert f"{tmp_path} holds no results.json" in capsys.readouterr().err
