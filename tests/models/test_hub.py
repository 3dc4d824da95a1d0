import fnmatch
import shutil
import time
import types

import huggingface_hub
import pytest

from cl_jax._util import progress
from cl_jax.models import hub
from cl_jax.runtime.errors import UserError


@pytest.fixture
def served(encoder, tmp_path, monkeypatch):
    """A hub that has `encoder` as `some/bert`, on a branch that moves after every request."""
    commits = (f"commit{n}" for n in range(9))

    def snapshot(name, revision, allow_patterns, tqdm_class=None):
        if name != "some/bert":
            error = OSError("404 Not Found\nA second line.")
            error.response = types.SimpleNamespace(status_code=401 if "gated" in name else 404)
            raise error
        folder = tmp_path / (revision or next(commits))
        folder.mkdir(exist_ok=True)
        for file in encoder.iterdir():
            if any(fnmatch.fnmatch(file.name, pattern) for pattern in allow_patterns):
                shutil.copy(file, folder)
        return str(folder)

    def download(name, file, revision):
        return f"{snapshot(name, revision, [file])}/{file}"

    def cached(name, file, revision):
        return str(path) if (path := tmp_path / revision / file).exists() else None

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", cached)


def hashes(folder, weights=True):
    return hub.hashes(folder, hub.files(folder, weights))


def test_all_files_come_from_one_commit(served, encoder):
    assert hashes(hub.locate("some/bert")) == hashes(encoder)


def test_a_tokenizer_is_fetched_without_the_weights(served, encoder):
    assert hashes(hub.locate("some/bert", weights=False)) == hashes(encoder, weights=False)


def test_a_cache_with_weights_but_no_tokenizer_completes_itself(served, encoder):
    ((folder := hub.locate("some/bert")) / "vocab.txt").unlink()
    again = hub.locate("some/bert", revision=folder.name, files=hashes(encoder))
    assert hashes(again) == hashes(encoder)


@pytest.mark.parametrize(
    ("name", "cause"), [("some/other", "404 Not Found$"), ("some/gated", "Check the name.*log in")]
)
def test_a_name_that_fails_is_reported_with_its_cause(served, name, cause):
    with pytest.raises(UserError, match=f"'{name}' is not a folder.*{cause}"):
        hub.locate(name)


def test_a_stray_file_does_not_replace_the_weights(encoder, tmp_path):
    folder = shutil.copytree(encoder, tmp_path / "copy")
    (folder / "model_old.safetensors").write_bytes(b"stale")
    assert hashes(folder) == hashes(encoder) and hub.weight_files(folder) == ["model.safetensors"]


def test_a_japanese_tokenizer_is_refused_by_name(encoder, tmp_path):
    folder = shutil.copytree(encoder, tmp_path / "copy")
    config = '{"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": "mecab"}'
    (folder / "tokenizer_config.json").write_text(config)
    with pytest.raises(UserError, match="a BertJapaneseTokenizer, cannot be used"):
        hub.load_tokenizer(folder)


def test_only_a_slow_download_shows_progress(capsys):
    for seconds, shown in ((0, False), (60, True)):
        bar = progress.download_bar("some/bert")(total=100, unit="B")
        bar.start_t = bar.last_print_t = time.time() - seconds
        bar.update(50)
        bar.refresh()
        assert ("Downloading some/bert:  50%" in capsys.readouterr().err) == shown
