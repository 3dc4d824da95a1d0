"""Spark with two executors on loopback. It needs Java and the `spark` extra."""

import sys

import pytest

from cl_jax.runtime import export
from tests.helpers import TOPICS, text_rows

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("connects", [False, True], ids=["classic", "connect"])
def test_executors_give_the_exports_answers_and_pass_bad_rows(
    connects, base, tmp_path, monkeypatch
):
    sql = pytest.importorskip("pyspark.sql")
    from cl_jax.spark import predict_udf

    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    base.export(tmp_path / "export")
    texts = [text for text, _ in text_rows(TOPICS[:4], seed=1)]
    texts += [None, "", "<e1>a</e1> <e2>b</e2>"]
    expected = export.load(tmp_path / "export").predict(texts, top_k=2, keep_going=True)
    builder = sql.SparkSession.builder
    if connects:
        builder = builder.config("spark.connect.grpc.binding.address", "127.0.0.1").remote(
            "local[2]"
        )
    else:
        builder = builder.master("local-cluster[2,1,1024]")
    builder = builder.config("spark.ui.enabled", "false").config("spark.driver.host", "127.0.0.1")
    with builder.getOrCreate() as spark:
        frame = spark.createDataFrame(enumerate(texts), "id long, text string").repartition(2)
        predict = predict_udf(tmp_path / "export", top_k=2)
        for column in ("text", sql.functions.struct("text")):
            rows = sorted(frame.select("id", predict(column)).collect())
            assert [row[1].label for row in rows] == [answer["label"] for answer in expected]
            scores = [answer["score"] for answer in expected]
            assert [row[1].score for row in rows] == pytest.approx(scores, abs=2e-4)
            assert all(row[1].reason for row in rows[-3:]) and len(rows[0][1].top) == 2
