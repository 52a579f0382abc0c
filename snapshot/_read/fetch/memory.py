"""Allocators keep what the last window freed, in places where the next one's threads do not look."""

import ctypes

import pyarrow as pa

WORTH_GIVING_BACK = 4 << 20  # a window's bytes


def give_back_memory() -> None:
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it, or needs it
        trim(ctypes.c_size_t(0))
