"""Decoded blocks that are kept in memory for the next read."""

import collections
import os
import threading
from collections.abc import Hashable

import pyarrow as pa

_LEAST_BLOCK_BYTES = 4 << 10  # its Python and Arrow objects


class DecodedBlocks:
    """Thread-safe. The oldest go first, not the least used: blocks that were read together share their memory."""

    def __init__(self, limit: int) -> None:
        self._limit, self._used = limit, 0
        self._blocks: collections.OrderedDict[tuple[int, Hashable], tuple[pa.RecordBatch, int]]
        self._blocks = collections.OrderedDict()
        self._lock = threading.RLock()  # the garbage collector may call `forget` at any time

    def get(self, reader: int, key: Hashable) -> pa.RecordBatch | None:
        found = self._blocks.get((reader, key))
        return None if found is None else found[0]

    def put(self, reader: int, key: Hashable, block: pa.RecordBatch) -> None:
        size = max(block.get_total_buffer_size(), _LEAST_BLOCK_BYTES)
        with self._lock:
            if (reader, key) not in self._blocks:
                self._blocks[reader, key] = block, size
                self._used += size
            while self._used > self._limit and len(self._blocks) > 1:
                self._used -= self._blocks.popitem(last=False)[1][1]

    def forget(self, reader: int) -> None:
        with self._lock:
            for key in list(self._blocks):
                if key[0] == reader and (found := self._blocks.pop(key, None)):
                    self._used -= found[1]

    def unlock(self) -> None:
        """After a fork, as a thread that was left behind may hold the lock."""
        self._lock = threading.RLock()


# For rows that are asked for by number, from all the datasets of a process.
FOR_INDEXING = DecodedBlocks(512 << 20)
os.register_at_fork(after_in_child=FOR_INDEXING.unlock)
