"""A snapshot larger than the disk: its manifest names the same few real chunks over and over."""

import functools
import itertools
import math

import snapshot
from snapshot._storage.store import open_store
from snapshot._table.manifest import Manifest
from snapshot._table.publication import Publication
from snapshot._table.records import Output
from tests.benchmarks.run import syncing_only_at_the_end
from tests.benchmarks.workloads import make_documents

CHUNKS_IN_A_RECORD = 200
_REAL_TOKENS = 40_000_000


@syncing_only_at_the_end()
def repeat_chunks(workload, path, chunks=0, rows=0, mode="create"):
    """Until it has at least so many of each. Returns the number of records."""
    snapshot.save(workload.rows(), path, mode=mode, finish=False, progress=False)
    manifest = Manifest.open(open_store(path))
    real = [chunk for number in range(manifest.log.length) for chunk in manifest.log.require(number).chunks]
    largest = max(chunk.rows for chunk in real)
    outputs = itertools.cycle([Output(chunk) for chunk in real if 2 * chunk.rows > largest])
    while (missing := max(chunks - manifest.head.chunks, -((manifest.head.rows - rows) // largest))) > 0:
        some = list(itertools.islice(outputs, min(missing, CHUNKS_IN_A_RECORD)))
        manifest.append(functools.partial(_entry, manifest, some))
    snapshot.finish(path)
    return manifest.log.length


def repeat_documents(path, scale, tokens=0, rows=0):
    """Of real tokens, with web-like lengths."""
    real = min(max(round(_REAL_TOKENS * scale), 100_000), round(tokens) or _REAL_TOKENS)
    workload = make_documents(real)
    repeat_chunks(workload, path, rows=max(rows, math.ceil(tokens / real * workload.count)))


def _entry(manifest, outputs, head):
    publication = Publication(manifest, head, max_errors=0)
    for output in outputs:
        publication.add(output)
    return publication.entry()
