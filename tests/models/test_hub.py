import fnmatch
import shutil

import huggingface_hub
import pytest

from cl_jax._util.errors import UserError
from cl_jax.models import hub


@pytest.fixture
def served(encoder, tmp_path, monkeypatch):
    """A hub that has `encoder` as `some/bert`, on a branch that moves after every request."""
    commits = (f"commit{n}" for n in range(9))

    def snapshot(name, revision, allow_patterns):
        if name != "some/bert":
            raise OSError("404 Not Found\nA second line.")
        folder = tmp_path / (revision or next(commits))
        folder.mkdir(exist_ok=True)
        for file in encoder.iterdir():
            if any(fnmatch.fnmatch(file.name, pattern) for pattern in allow_patterns):
                shutil.copy(file, folder)
        return str(folder)

    def download(name, file, revision):
        return f"{snapshot(name, revision, [file])}/{file}"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)


def test_all_files_come_from_one_commit(served, encoder):
    assert hub.hashes(hub.locate("some/bert")) == hub.hashes(encoder)


def test_a_tokenizer_is_fetched_without_the_weights(served, encoder):
    folder = hub.locate("some/bert", weights=False)
    assert hub.hashes(folder) == hub.hashes(encoder, weights=False)


def test_an_unknown_name_is_reported_with_its_cause(served):
    with pytest.raises(UserError, match=r"'some/other' is not a folder.*: 404 Not Found$"):
        hub.locate("some/other")
