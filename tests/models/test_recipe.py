import json
import shutil

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from cl_jax import Learner, UserError
from cl_jax.data.recipe import Recipe
from cl_jax.models import recipe as recipes
from cl_jax.runtime.records.parsing import of_objects
from tests.helpers import FILLER, TOPICS, build, text_rows

TEXTS = [text for text, _ in text_rows(TOPICS[:3], 2)]


def write(folder, encoder, pooling, dense, prompt=None, truncate_dim=None, **options):
    torch.manual_seed(0)
    parts = [
        modules.Transformer(str(encoder), max_seq_length=24),
        modules.Pooling(32, pooling, **options),
    ]
    width = parts[1].get_embedding_dimension()
    parts += [modules.Dense(width, 20), modules.Normalize()] if dense else []
    prompts = {"prompts": {"query": prompt}, "default_prompt_name": "query"} if prompt else {}
    (peer := SentenceTransformer(modules=parts, truncate_dim=truncate_dim, **prompts)).save(
        str(folder), create_model_card=False
    )
    return peer


@pytest.mark.parametrize(
    ("pooling", "dense", "options"),
    [
        ("mean", False, {"prompt": "wordt wordt "}),
        ("cls", False, {}),
        ("cls", True, {}),
        ("cls", False, {"prompt": "wordt ", "include_prompt": False}),
        ("mean", True, {"truncate_dim": 12}),
        (
            ("mean", "max", "mean_sqrt_len_tokens"),
            True,
            {"prompt": "wordt ", "include_prompt": False},
        ),
    ],
)
def test_embeddings_match_sentence_transformers(encoder, tmp_path, pooling, dense, options):
    peer = write(tmp_path / "encoder", encoder, pooling, dense, **options)
    model = Learner(tmp_path / "model", encoder=tmp_path / "encoder", method="frozen")
    model.learn([(TEXTS[0], "a"), (TEXTS[2], "b")])
    predictor = Learner(tmp_path / "model")._folder.pipeline()
    np.testing.assert_allclose(
        predictor.features(of_objects(TEXTS, "")), peer.encode(TEXTS), atol=2e-5
    )
    assert model.info()["encoder"]["length"] == predictor.network.window == 24
    assert model.export(tmp_path / "export")["cosine"] == 1


def test_an_older_name_of_the_settings_file_is_read(encoder, tmp_path):
    write(tmp_path, encoder, "mean", dense=False)
    (tmp_path / "sentence_bert_config.json").unlink()
    (tmp_path / "sentence_distilbert_config.json").write_text('{"max_seq_length": 17}')
    assert recipes.read(tmp_path).length == 17


def test_a_model_keeps_the_recipe_that_it_was_taught_with(encoder, tmp_path, newsgroups):
    write(tmp_path / "modules", encoder, "cls", dense=True)
    folder = shutil.copytree(encoder, tmp_path / "encoder")
    model = Learner(tmp_path / "model", encoder=folder)
    model.learn(text_rows(TOPICS[:3]), prefix="wordt ")
    rows = [*TEXTS, " ".join(FILLER * 9)]
    before = model.predict(rows)
    for name in ("1_Pooling", "2_Dense"):
        shutil.copytree(tmp_path / "modules" / name, folder / name)
    shutil.copy(tmp_path / "modules/modules.json", folder)
    assert Learner(tmp_path / "model").predict(rows) == before
    with pytest.raises(UserError, match="prefix is 'wordt '"):
        model.learn(text_rows(TOPICS[3:4]), prefix="")

    changes = {
        "encoder.name": str(folder),
        "data.name": "newsgroups",
        "data.dir": newsgroups["data.dir"],
        "method.name": "analytic",
        "encoder.max_length": "12",
    }
    assert build("fewrel.py", changes).trainer.model.width == 52


def test_the_older_form_of_a_folder_and_a_pooling_that_is_not_supported(tmp_path):
    kinds = {"": "Transformer", "1_Pooling": "Pooling"}
    listed = [{"path": at, "type": f"sentence_transformers.models.{k}"} for at, k in kinds.items()]
    (tmp_path / "modules.json").write_text(json.dumps(listed))
    (config := tmp_path / "1_Pooling/config.json").parent.mkdir()
    config.write_text('{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}')
    assert recipes.read(tmp_path) == Recipe(pooling=("cls",))
    config.write_text('{"pooling_mode_lasttoken": true}')
    with pytest.raises(UserError, match="the pooling lasttoken, which is not supported"):
        recipes.read(tmp_path)
