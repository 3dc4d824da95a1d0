"""The speed benchmark's peers compute what this code computes."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.helpers import FILLER, TOPICS, build, write_encoder

PEERS = runpy.run_path(str(Path(__file__).parents[1] / "experiments/speed/peers.py"))


@pytest.mark.parametrize(("name", "tolerance"), [("Tuned", 1e-4), ("Graphed", 0.2)])
@pytest.mark.slow
def test_a_peer_loads_float16_weights_agrees_and_trains(encoder, tmp_path, name, tolerance):
    folder = shutil.copytree(encoder, tmp_path / "half")
    halved = {k: x.astype(np.float16) for k, x in load_file(folder / "model.safetensors").items()}
    save_file(halved, folder / "model.safetensors", metadata={"format": "pt"})
    built = build("demo.py", {"encoder.name": str(folder), "encoder.max_length": "64"})
    rows, peer = built.corpus.train[:10], PEERS[name](folder, "float32")
    ours = built.trainer.encoder.features(built.trainer.start(0, rows), rows)
    np.testing.assert_allclose(peer.infer(rows), ours, atol=tolerance)
    before = peer.kernels[-1][0].detach().clone()
    peer.train(rows, 0)
    assert (peer.kernels[-1][0] != before).any()


@pytest.mark.slow
def test_the_gpu_script_gives_every_figure_on_a_cpu(relations, tmp_path):
    (tmp_path / "encoder").mkdir()
    encoder = write_encoder(tmp_path / "encoder", [*TOPICS, *FILLER], layers=3, positions=128)
    data = shutil.copytree(relations, tmp_path / "data/fewrel").parent
    script = Path(__file__).parents[1] / "experiments/speed/gpu_figures.py"
    line = [sys.executable, script, "--bert", encoder, "--sentences", encoder, "--small"]
    line += ["--output", tmp_path / "gpu.json", "--config.method.name=analytic"]
    subprocess.run(line, env=os.environ | {"CL_JAX_DATA": str(data)}, check=True, timeout=900)
    figures = json.loads((tmp_path / "gpu.json").read_text())
    assert figures["predicting"]["same_label_as_cpu"] == 100
    assert figures["training"]["contenders"]["tuned"]["train"]["rows_per_second"] > 0
    assert "command_seconds" in json.dumps(figures["an_order"])
