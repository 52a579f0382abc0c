"""The pass at which whoever opens a queue starts. A run lasts from when it is opened with no producer alive."""

from snapshot._share.queue.state import QueueConfig, QueueState
from snapshot._storage.store import Store
from snapshot._table import ranges
from snapshot._table.manifest import Manifest
from snapshot._table.waiting import has_live_writer

_RUNS = "groups/.runs"  # a mark for the first pass of each run
_EMPTY_PASSES = "groups/.empty"  # a mark for each pass without rows that a loop has reached the end of


def first_pass(config: QueueConfig, manifest: Manifest) -> int:
    """A new run starts after the passes that have been read. In a run under way, all count from its first."""
    if not manifest.head.ends:
        return 0
    is_under_way = has_live_writer(manifest)  # asked first, as a producer's run is marked before it is alive
    first = max(_marks(config.store, _RUNS), default=0)
    if not is_under_way and (read := _passes_read(config)) > first:
        _mark(config.store, _RUNS, first := read)
    return first


def note_empty_pass(store: Store, number: int) -> None:
    _mark(store, _EMPTY_PASSES, number)


def _passes_read(config: QueueConfig) -> int:
    state = QueueState(config)
    done, passes, seen_empty, read = state.done(), state.poll_passes(), _marks(config.store, _EMPTY_PASSES), 0
    for number in range(passes.open + 1):
        rows_before = passes.rows_through(number - 1)
        if number == passes.open or ranges.gaps([*done, *passes.early_rows(number)], passes.limits[number]):
            break
        if passes.rows_through(number) > rows_before or number in seen_empty:
            read = number + 1
    return number if ranges.count(done) > rows_before else read


def _mark(store: Store, folder: str, number: int) -> None:
    store.put(f"{folder}/{number}", [b"mark"])


def _marks(store: Store, folder: str) -> set[int]:
    return {int(name) for name in store.children(folder) if name.isdecimal()}
