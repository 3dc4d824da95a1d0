import collections
import shutil

import pytest

from cl_jax._util import provenance
from cl_jax.data.benchmarks import fewrel, sources
from cl_jax.data.benchmarks.relations import split_files
from cl_jax.runtime.errors import UserError
from tests.helpers import SPLIT, TOPICS, stop


def counts(benchmark):
    return collections.Counter(example.label for example in benchmark.train)


def test_uniform_protocol(relations):
    benchmark = fewrel.load(relations, 5, "uniform")
    assert set(counts(benchmark).values()) == {5}
    assert benchmark.tasks_in_order(0) == [[2 * t, 2 * t + 1] for t in (0, 4, 7, 6, 1, 3, 5, 2)]
    assert len(benchmark.test) == 64
    for example in benchmark.test:
        assert example.text[slice(*example.entities[0])] == TOPICS[example.label]
        assert example.candidates[-1] == example.label


def test_base100_keeps_all_of_the_first_task(relations):
    benchmark = fewrel.load(relations, 3, "base100")
    assert counts(benchmark) == {label: 8 if label >= 14 else 3 for label in range(16)}
    assert all(benchmark.tasks_in_order(order)[0] == [14, 15] for order in range(6))


def with_line(relations, folder, line):
    shutil.copytree(relations, folder, dirs_exist_ok=True)
    path = folder / SPLIT / "test_0.txt"
    path.write_bytes(b"\n" + line + b"\r\n" + path.read_bytes())
    return folder


def test_changed_files_are_prepared_again_and_indices_pick_the_entity(relations, tmp_path):
    fewrel.load(shutil.copytree(relations, tmp_path, dirs_exist_ok=True), 5, "uniform")
    with_line(relations, tmp_path, b'2\t1 2\t" a b " a\ta\t4\ta b\t1 2\tH\tT')
    example = fewrel.load(tmp_path, 5, "uniform").test[0]
    assert (example.text, example.entities) == ('" a b " a', ((8, 9), (2, 5)))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"1\t2\ta b", "expected 9 tab-separated fields, found 3"),
        (b"17\t2\ta b\ta\t0\tb\t1\tH\tT", "the label '17' is not a whole number from 1 to 16"),
        (b"1\tx\ta b\ta\t0\tb\t1\tH\tT", "the candidate 'x'"),
        (b"1\t2\ta b\ta\t0\tb\t2\tH\tT", "the tail token index '2'"),
        (b"1\t2\ta b\ta\t\tb\t1\tH\tT", "the head has no token indices"),
        (b"1\t2\ta \xff\ta\t0\tb\t1\tH\tT", "not UTF-8"),
    ],
)
def test_a_damaged_row_names_file_line_and_cause(relations, tmp_path, line, cause):
    with pytest.raises(UserError, match=f"test_0.txt, line 2: {cause}"):
        fewrel.load(with_line(relations, tmp_path, line), 5, "uniform")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"relation_name\.txt: No such file"):
        fewrel.load(tmp_path, 5, "uniform")


def test_the_data_folder_comes_from_the_environment(relations, tmp_path, monkeypatch):
    shutil.copytree(relations, tmp_path / "fewrel")
    monkeypatch.setenv("CL_JAX_DATA", str(tmp_path))
    monkeypatch.delattr(sources, "download")
    assert fewrel.load(None, 5, "uniform").names == TOPICS


@pytest.fixture
def server(relations, serve, monkeypatch):
    """Serves the tiny data set in FewRel's place."""
    server = serve(relations)
    hashes = {name: provenance.sha256(relations / name) for name in split_files(5).values()}
    monkeypatch.setattr(fewrel, "_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(fewrel, "_SHA256", hashes)
    return server


def test_a_download_is_kept(server):
    first = fewrel.load(None, 5, "uniform")
    stop(server)
    assert len(first.test) == 64
    assert fewrel.load(None, 5, "uniform") == first


def test_a_wrong_checksum_keeps_nothing(server, tmp_path):
    fewrel._SHA256["rel_index.npy"] = "0" * 64
    with pytest.raises(UserError, match=r"rel_index\.npy \(its checksum is wrong\)"):
        fewrel.load(None, 5, "uniform")
    assert not list(tmp_path.rglob("rel_index.npy"))


def test_without_a_network_the_error_says_where_the_files_go(server):
    stop(server)
    with pytest.raises(UserError, match=r"(?s)\$CL_JAX_DATA/fewrel.*data\.dir.*train_0\.txt"):
        fewrel.load(None, 5, "uniform")
