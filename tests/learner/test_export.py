import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cl_jax import UserError, cli
from cl_jax.learner.translation import fused
from cl_jax.runtime import export as runtime
from tests.helpers import FILLER, TOPICS, assert_close, documents, text_rows

TEXTS = [text for text, _ in text_rows(TOPICS[:6], 12, seed=1)]
ROWS = [*TEXTS, " ".join(FILLER * 9 + ["topicb"] * 99), {"id": 7, "text": "[MASK] topica"}, ""]
ALONE = """
import json, os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)

class Guard:
    def find_spec(self, name, *_):
        assert name != "onnxruntime" or os.environ["ORT_DISABLE_TELEMETRY"] == "1"

sys.meta_path.insert(0, Guard())
sys.modules.update(dict.fromkeys(["cl_jax", "jax", "flax", "scipy", "pydantic", "transformers"]))
sys.path.insert(0, sys.argv[1])
from predictor import load
print(json.dumps(load(sys.argv[1]).predict(json.load(sys.stdin), top_k=2)))
"""


def test_an_export_answers_as_its_model_does_without_jax_or_taught_text(new, tmp_path, capsys):
    model, rows, folder = new(), text_rows(TOPICS[:4]), tmp_path / "export"
    model.learn(rows + [(t, "oos") for t, _ in text_rows(["topice"])], keep_rows=True, none="oos")
    assert cli.main(["export", str(tmp_path / "new"), str(folder)]) == 0
    assert "100% of answers" in capsys.readouterr().out
    line = [sys.executable, "-c", ALONE, folder]
    found = json.loads(subprocess.check_output(line, input=json.dumps(ROWS).encode()))
    assert_close(found, model.predict(ROWS, top_k=2))
    assert {None, "topica"} <= {answer["label"] for answer in found[: len(TEXTS)]}
    content = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert b'    "topica"' in content and not any(text.encode() in content for text, _ in rows)

    def sources(package):
        return {path.relative_to(package): path.read_bytes() for path in package.rglob("*.py")}

    assert sources(next(folder.glob("runtime_*"))) == sources(Path(runtime.__file__).parent)

    (left_by_a_kill := tmp_path / ".export.unfinished/new").mkdir(parents=True)
    example = (folder / "README.md").read_text().split("```")[1].removeprefix("python")
    assert b"'score'" in subprocess.check_output([sys.executable, "-c", example], cwd=folder)

    size = (folder / "encoder.onnx").stat().st_size
    assert model.export(folder, int8=True)["agreement"] >= 90
    assert not left_by_a_kill.parent.exists()
    small = runtime.load(folder)
    assert (folder / "encoder.onnx").stat().st_size < 0.7 * size
    assert_close([small.predict([row])[0] for row in TEXTS], small.predict(TEXTS), 0.02)
    assert [own["label"] for own in small.predict(TEXTS[:48], abstain=False)] == np.repeat(
        TOPICS[:4], 12
    ).tolist()


def test_entity_pairs_with_types_and_gates(extractor, tmp_path):
    extractor.export(tmp_path / "export")
    texts = [" ".join(own["tokens"]) for own in documents(4, seed=1)]
    ends = [("topicc", "Thing"), ("topicd", "Thing"), ("topicc", "Peop")]
    rows = [
        {"text": t, "head": t[:6], "tail": name, "tail_type": kind}
        for t in texts
        for name, kind in ends
    ]
    found = runtime.load(tmp_path / "export").predict(rows)
    assert_close(found, extractor.predict(rows))
    assert [answer["label"] for answer in found[:3]] == ["sees", None, None]


def test_a_wrong_export_is_not_kept_and_other_files_are_not_replaced(base, tmp_path, monkeypatch):
    monkeypatch.setitem(fused.FUNCTIONS, "gelu", lambda graph, x: graph.add("Relu", x))
    with pytest.raises(UserError, match="its features differ in ONNX"):
        base.export(tmp_path / "export")
    assert not list(tmp_path.iterdir())
    (tmp_path / "mine.txt").touch()
    with pytest.raises(UserError, match="holds other files"):
        base.export(tmp_path)
