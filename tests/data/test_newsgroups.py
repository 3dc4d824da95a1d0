import io
import shutil
import tarfile

import pytest

from cl_jax._util import provenance
from cl_jax.data.benchmarks import newsgroups
from cl_jax.runtime.errors import DataWarning, UserError
from tests.helpers import TOPICS


def archive_of(folder, path, extra=None):
    with tarfile.open(path, "w:gz") as archive:
        for split in sorted(folder.iterdir(), reverse=True):
            archive.add(split, split.name)
        if extra:
            archive.addfile(extra, io.BytesIO())
    return path


def texts(benchmark):
    return [(example.text, example.label) for example in [*benchmark.train, *benchmark.test]]


def test_header_quotes_and_signature_are_removed():
    message = (
        "From: a@b\nSubject: bikes\n\nIn article <1> c writes:\n> old words\n| more of them\n"
        "My answer.\n\nIt goes on > here.\n-- \nA. Author\n"
    )
    assert newsgroups.body(message) == "My answer.\n\nIt goes on > here."
    assert newsgroups.body("From: a\n\nOne block only.\n") == "One block only."


def test_an_archive_and_a_folder_give_the_same_data(messages, tmp_path):
    unpacked = newsgroups.load(messages, None, True)
    archive = archive_of(messages, tmp_path / "20news-bydate.tar.gz")
    for source in (archive, tmp_path):
        packed = newsgroups.load(source, None, True)
        assert (texts(packed), packed.source) == (texts(unpacked), unpacked.source)
    assert unpacked.names == TOPICS[:6]
    assert unpacked.tasks_in_order(0) == [[0, 1], [2, 3], [4, 5]]
    assert all(sorted(order) == list(range(10)) for order in unpacked.orders)
    assert not any("signed" in text for text, _ in texts(unpacked))
    assert all(text.startswith("From") for text, _ in texts(newsgroups.load(messages, None, False)))


def test_empty_messages_are_counted_and_stay_in_the_test_set(messages, tmp_path):
    shutil.copytree(messages, tmp_path, dirs_exist_ok=True)
    for split in ("train", "test"):
        (tmp_path / f"20news-bydate-{split}/topica/99").write_bytes(b"From: \xe9\n\n> quoted\n")
    with pytest.warns(DataWarning, match="the published split has"):
        benchmark = newsgroups.load(tmp_path, None, True)
    assert benchmark.source["empty"] == {"train": 1, "test": 1}
    assert (len(benchmark.train), len(benchmark.test)) == (84, 49)


def test_words_only(messages, tmp_path):
    shutil.copytree(messages, tmp_path, dirs_exist_ok=True)
    (tmp_path / "20news-bydate-test/topica/0").write_bytes(b"From: x\n\nA caf\xe9, 42 == cups!")
    assert newsgroups.load(tmp_path, None, True, words_only=True).test[0].text == "café cups"


def test_held_out_rows_come_from_training_data_alone(messages):
    whole = newsgroups.load(messages, None, True)
    split = whole.held_out(0.25)
    assert (len(split.train), len(split.test)) == (6 * 11, 6 * 3)
    assert {*split.train, *split.test} == set(whole.train)


def test_an_archive_cannot_reach_outside(messages, tmp_path):
    escape = tarfile.TarInfo("../escaped")
    with pytest.raises(UserError, match=r"\.\./escaped points outside"):
        newsgroups.load(archive_of(messages, tmp_path / "a.tgz", escape), None, True)
    (secret := tmp_path / "secret").write_text("\n\nsecret")
    link = tarfile.TarInfo("20news-bydate-train/topica/99")
    link.type, link.linkname = tarfile.SYMTYPE, str(secret)
    linked = archive_of(messages, tmp_path / "b.tgz", link)
    assert len(newsgroups.load(linked, None, True).train) == 84


def test_a_damaged_or_wrong_source_is_named(messages, tmp_path):
    archive = archive_of(messages, tmp_path / "cut.tar.gz")
    archive.write_bytes(archive.read_bytes()[:900])
    with pytest.raises(UserError, match=r"cut\.tar\.gz is damaged"):
        newsgroups.load(archive, None, True)
    with pytest.raises(UserError, match="has no messages under 20news-bydate-"):
        newsgroups.load(tmp_path, None, True)


def test_a_download_is_checked_against_its_checksum(messages, tmp_path, serve, monkeypatch):
    archive = archive_of(messages, tmp_path / "served")
    url = f"http://127.0.0.1:{serve(tmp_path).server_port}/served"
    monkeypatch.setattr(newsgroups, "_DOWNLOAD", (url, "0" * 64))
    with pytest.raises(UserError, match="its checksum is wrong"):
        newsgroups.load(None, None, True)
    monkeypatch.setattr(newsgroups, "_DOWNLOAD", (url, provenance.sha256(archive)))
    assert len(newsgroups.load(None, None, True).test) == 48
