import os
import pathlib
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest

from cl_jax import UserError
from cl_jax._util import compiler, process
from tests.helpers import FILLER, TOPICS, assert_close, text_rows

TEXTS = [text for text, _ in text_rows(TOPICS[:4], 6, seed=1)]


def test_many_threads_predict_while_one_teaches(model):
    expected = model.predict(TEXTS)
    with ThreadPoolExecutor(8) as pool:
        teaching = pool.submit(model.learn, text_rows(TOPICS[4:5]))
        found = list(pool.map(lambda text: model.predict([text], version=1)[0], TEXTS * 3))
    assert teaching.result()["version"] == 2
    assert_close(found, expected * 3)


def test_after_a_warm_up_nothing_is_compiled_or_read(model, monkeypatch):
    model.warm_up()
    monkeypatch.delattr(compiler.Program, "_compile")
    monkeypatch.setattr(pathlib.Path, "read_bytes", None)
    for rows in (["topica"], TEXTS[:3], TEXTS, TEXTS * 9, [" ".join(FILLER * 9)]):
        assert len(model.predict(rows)) == len(rows)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_is_an_error_rather_than_a_hang(model):
    model.predict(TEXTS[:1])
    if not (child := os.fork()):
        try:
            model.predict(TEXTS[:1])
        except UserError as error:
            os._exit(7 * ("spawn" in str(error)))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_from_python_only_our_programs_are_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("CL_JAX_CACHE", str(tmp_path))
    before = {"jax_compilation_cache_dir": jax.config.jax_compilation_cache_dir}
    process._set_cache(dict.fromkeys(before))
    try:
        with process.compile_cache():
            assert jax.config.jax_compilation_cache_dir == str(tmp_path / "compiled")
        assert jax.config.jax_compilation_cache_dir is None
    finally:
        process._set_cache(before)
