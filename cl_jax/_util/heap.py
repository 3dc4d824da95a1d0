"""How glibc's allocator treats XLA's scratch buffers. With another C library, this does nothing."""

import ctypes
import mmap
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_GROWTH_BYTES = 2**26

_libc: ctypes.CDLL | None = None
_start = _highest_end = 0


def keep_freed_memory() -> None:
    """Stops glibc from handing scratch buffers back to the kernel after every CPU step.

    Each step would otherwise fault hundreds of megabytes in again. All three settings are needed:
    XLA allocates in worker threads, whose own arenas map any large block afresh.
    """
    global _libc, _start
    if platform.libc_ver()[0] == "glibc":
        _libc = ctypes.CDLL(None)
        _libc.sbrk.restype = ctypes.c_void_p
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            _libc.mallopt(option, value)
        _start = _libc.sbrk(ctypes.c_ssize_t(0)) // mmap.PAGESIZE * mmap.PAGESIZE


def trim_if_grown() -> None:
    """Hands the kept memory back whenever the heap is larger than ever before.

    It grows when a buffer no longer fits the hole that the last one left. That hole may then
    never be used again. The heap also gets huge pages, so what is used again returns cheaply.
    """
    global _highest_end
    if _libc is None:
        return
    end = _libc.sbrk(ctypes.c_ssize_t(0))
    if end > _highest_end + _GROWTH_BYTES:
        _highest_end = end
        _libc.malloc_trim(ctypes.c_size_t(0))
        _libc.madvise(ctypes.c_void_p(_start), ctypes.c_size_t(end - _start), mmap.MADV_HUGEPAGE)
