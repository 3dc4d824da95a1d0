import threadpoolctl

from cl_jax._util import blas


def threads():
    return {pool["num_threads"] for pool in blas._controller().select(user_api="blas").info()}


def test_the_limit_lasts_until_its_last_user_is_done_in_any_order():
    with threadpoolctl.threadpool_limits(2, "blas"):
        before, first, second = threads(), blas.one_thread(), blas.one_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == before
