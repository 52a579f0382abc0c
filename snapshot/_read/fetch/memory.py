"""How much freed memory the allocators keep."""

import ctypes
import functools

import numpy as np
import pyarrow as pa

WORTH_GIVING_BACK = 4 << 20  # a window's bytes


@functools.cache
def keep_freed_memory(size: int) -> None:
    """glibc keeps twice the largest block that it has freed, up to 32 MiB. The rest is faulted in for each batch."""
    np.empty(size, np.uint8)


def give_back_memory() -> None:
    """Allocators keep what the last window freed, in places where the next one's threads do not look."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it, or needs it
        trim(ctypes.c_size_t(0))
