"""What the loader's tests share."""

import collections
import math
import threading
import weakref
from unittest import mock

import numpy as np

import snapshot
from snapshot._read.dataset import rows_of

_disowned = weakref.WeakSet()


def no_early_flush():
    """A new writer flushes after a moment, whatever its interval, which on a busy machine cuts a chunk in two."""
    return mock.patch("snapshot._write.workers.background._FIRST_FLUSH", math.inf)


def numbered(path, count, width=0, rows_in_a_chunk=None, **options):
    """A snapshot of rows {"id"}, with `width` bytes of "x" if that is not 0."""
    ids = np.arange(count)
    step = rows_in_a_chunk or max(count, 1)
    with no_early_flush(), snapshot.Writer(path, flush_interval=600, **options) as writer:
        for start in range(0, count, step):
            some = ids[start : start + step]
            columns = {"id": some}
            if width:
                columns["x"] = np.repeat(some.astype(np.float32)[:, None], width // 4, 1)  # never narrowed
            writer.write_batch(columns)
            writer.flush()
    return snapshot.load(path, storage_options=options.get("storage_options"))


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(lists):
    return [item for items in lists for item in items]


def global_steps(ranks):
    """Each step's ids, rank after rank, from each rank's lists of ids."""
    return [flat(rank[step] for rank in ranks if step < len(rank)) for step in range(max(map(len, ranks)))]


def disown_threads():
    """A loop that an earlier test left open keeps its threads until the garbage collector gets to it."""
    _disowned.update(threading.enumerate())


def our_threads():
    names = ("snapshot-read", "snapshot-request")
    return [thread for thread in threading.enumerate() if thread.name.startswith(names) and thread not in _disowned]


def version_of(dataset):
    return rows_of(dataset).versions()[0]


def count_reads(dataset):
    """Counts the "requests" and "bytes" of the dataset's reads of chunks from now on."""
    backend, counts, lock = version_of(dataset).store.backend, collections.Counter(), threading.Lock()
    get_range = backend.get_range

    def counted(name, start, stop):
        with lock:
            counts.update(requests=1, bytes=stop - start)
        return get_range(name, start, stop)

    backend.get_range = counted
    return counts
