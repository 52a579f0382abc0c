"""Decoded blocks, and parts of chunks' tails, that are kept in memory for the next read."""

import collections
import contextlib
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

Key = tuple[Hashable, ...]
T = TypeVar("T")

_LEAST_BLOCK_BYTES = 4 << 10  # its Python and Arrow objects


class DecodedBlocks:
    """Thread-safe. The oldest go first, not the least used: blocks that were read together share their memory."""

    def __init__(self, limit: int) -> None:
        self.limit, self._used = limit, 0
        self._blocks: collections.OrderedDict[tuple[int, Key], tuple[Any, int]]
        self._blocks = collections.OrderedDict()
        self._lock = threading.RLock()  # the garbage collector may call `forget` at any time

    def get(self, reader: int, key: Key) -> Any:
        found = self._blocks.get((reader, key))
        return None if found is None else found[0]

    def put(self, reader: int, key: Key, block: Any, size: int | None = None) -> None:
        """`size` is the memory that it keeps in use, where that is not just an Arrow batch's own."""
        size = max(size or block.get_total_buffer_size(), _LEAST_BLOCK_BYTES)
        with self._lock:
            if (reader, key) not in self._blocks:
                self._blocks[reader, key] = block, size
                self._used += size
            self._trim()

    def _trim(self) -> None:
        while self._used > self.limit and len(self._blocks) > 1:
            self._used -= self._blocks.popitem(last=False)[1][1]

    @contextlib.contextmanager
    def enlarged(self, size: int) -> Iterator[None]:
        self.limit += size
        try:
            yield
        finally:
            with self._lock:
                self.limit -= size
                self._trim()

    def remember(self, reader: int, key: Key, read: Callable[[], T], size_of: Callable[[T], int]) -> T:
        found: T | None = self.get(reader, key)
        if found is None:
            found = read()
            self.put(reader, key, found, max(size_of(found), 1))
        return found

    def keys(self, reader: int) -> list[Key]:
        with self._lock:
            return [key for owner, key in list(self._blocks) if owner == reader]

    def forget(self, reader: int, keys: Iterable[Key] | None = None) -> None:
        with self._lock:
            for key in self.keys(reader) if keys is None else keys:
                if found := self._blocks.pop((reader, key), None):
                    self._used -= found[1]

    def unlock(self) -> None:
        """After a fork, as a thread that was left behind may hold the lock."""
        self._lock = threading.RLock()


# These serve all the datasets of a process, so that a mixture of hundreds holds no more than one dataset does.
FOR_INDEXING = DecodedBlocks(512 << 20)  # rows that are asked for by number
INDEX_BYTES = 16 << 10  # each counts alike, since a shuffle needs those of two groups of chunks, however large
INDEXES = DecodedBlocks(4096 * INDEX_BYTES)
TAILS = DecodedBlocks(64 << 20)
_SHARED = FOR_INDEXING, INDEXES, TAILS
for _kept in _SHARED:
    os.register_at_fork(after_in_child=_kept.unlock)


def forget_reader(reader: int) -> None:
    for kept in _SHARED:
        kept.forget(reader)
