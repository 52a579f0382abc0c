"""`status`: what a snapshot holds, and who is writing to it."""

from dataclasses import dataclass, field, replace
from urllib.parse import unquote

import numpy as np

from snapshot._arguments import PathLike, StorageOptions
from snapshot._storage.store import Store, open_store
from snapshot._table import ranges
from snapshot._table.catalog import Catalog
from snapshot._table.completion import done_fraction
from snapshot._table.group import group_log, group_pulses, legs_log, read_legs
from snapshot._table.heartbeat import SUPERVISOR_PREFIX, Pulse, Pulses
from snapshot._table.manifest import Manifest
from snapshot._table.records import QUEUE_PRODUCERS, Head
from snapshot._table.splits import SplitLogs
from snapshot._table.staging import stagings

_SKIPPED_SHOWN = 100
_SMALL_CHUNK, _WORTH_COMPACTING = 4 << 20, 16
_TIME_TO_START = 2.0  # between a save's first record and its first heartbeat


@dataclass(frozen=True)
class StreamStatus:
    """One worker or writer. Its counts are of what it has committed, which may not all be published yet."""

    name: str
    state: str  # "writing", "silent" (its heartbeat is late), "dead" or "closed"
    rows: int
    chunks: int
    bytes: int
    host: str | None = None
    pid: int | None = None


@dataclass(frozen=True)
class SkippedItem:
    item: str | None
    error: str


@dataclass(frozen=True)
class GroupStatus:
    """The shared readers of one name, version and epoch."""

    name: str
    version: int
    epoch: int
    rows_done: int
    readers: int  # that seem alive


@dataclass(frozen=True)
class Status:
    path: str
    state: str  # "writing", "stalled", "failed" or "finished"
    version: int
    rows: int
    chunks: int
    bytes: int
    streams: list[StreamStatus]
    skipped: int
    error: str | None
    skipped_items: list[SkippedItem]  # the first hundred
    done_fraction: float | None  # of the source, where its size is known
    held_up_by: str | None  # the stream whose rows are the next to be published
    held_up_for: float | None  # seconds since the last were
    groups: list[GroupStatus]
    is_queue: bool = False
    warnings: list[str] = field(default_factory=list)  # about the version's input
    advice: list[str] = field(default_factory=list)  # upkeep that is due
    unfinished_rewrite: bool = False  # a compact, delete or upsert is running, or was stopped


def status(path: PathLike, *, storage_options: StorageOptions = None) -> Status:
    """The newest version, finished or not."""
    manifest = Manifest.open(open_store(path, storage_options))
    is_staged = manifest.store.backend.can_list and any(stagings(manifest, manifest.head.first_chunk))
    return replace(status_of(manifest), unfinished_rewrite=is_staged)


def status_of(manifest: Manifest, head: Head | None = None) -> Status:
    store, catalog = manifest.store, Catalog(manifest)
    head = head or manifest.head
    pulses = Pulses.of_save(store, head.save.id)
    beats = {} if head.state == "finished" else pulses.all()
    quiet_for = max(store.clock.date() - head.date, 0.0)
    state: str = head.state
    if head.state == "open":
        starting = manifest.log.last is not None and manifest.log.last.type == "begin" and quiet_for < _TIME_TO_START
        alive = any(map(pulses.seems_alive, beats.values())) or not store.backend.can_list
        if not alive and manifest.refresh():  # its workers left because it ended
            return status_of(manifest)
        state = "writing" if alive or (starting and not beats) else "stalled"
    holder = _frontier_holder(manifest, head)
    return Status(
        path=store.url,
        state=state,
        version=head.version,
        rows=head.rows,
        chunks=head.chunks - head.first_chunk,
        bytes=head.size,
        streams=_streams(catalog, head, pulses, beats),
        skipped=head.skipped,
        error=str(head.failure.as_save_failed()) if head.failure else None,
        skipped_items=[SkippedItem(f.item, f.message) for f in catalog.skipped(head, _SKIPPED_SHOWN)],
        done_fraction=done_fraction(head, pulses, beats.values()),
        held_up_by=holder,
        held_up_for=quiet_for if holder else None,
        groups=groups_of(store),
        is_queue=QUEUE_PRODUCERS in head.save.fingerprint,
        warnings=list(manifest.warnings(head).values()),
        advice=_advice(catalog, head),
    )


def _advice(catalog: Catalog, head: Head) -> list[str]:
    is_small = catalog.chunks_of(head)["raw_size"] < _SMALL_CHUNK
    saved = int((is_small[1:] & is_small[:-1]).sum())  # only neighbours can be joined
    if head.state != "finished" or saved < max(_WORTH_COMPACTING, len(is_small) / 2):
        return []
    return [f"{int(is_small.sum()):,} of its chunks are small, which slows reading. Join them with `snapshot compact`."]


def _frontier_holder(manifest: Manifest, head: Head) -> str | None:
    if head.state != "open" or head.save.order != "source":
        return None
    split = head.progress.frontier
    records = SplitLogs(manifest.store, head.save.id).read_from(split, head.progress.partly.get(split, 1) - 1)
    return records[-1].stream if records else None


def _streams(catalog: Catalog, head: Head, pulses: Pulses, beats: dict[str, Pulse]) -> list[StreamStatus]:
    chunks = catalog.chunks_of(head)
    folders = [file.split(b"/")[1].decode(errors="replace") for file in chunks["file"].tolist()]
    names, which = np.unique(np.array(folders, str), return_inverse=True)
    sums = (
        np.bincount(which, weights, len(names)).astype(int).tolist()
        for weights in (chunks["rows"], None, chunks["size"])
    )
    published = dict(zip(names.tolist(), zip(*sums, strict=True), strict=True))
    streams = {name: StreamStatus(name, "closed", *totals) for name, totals in published.items()}
    for name, pulse in beats.items():
        if not name.startswith(SUPERVISOR_PREFIX) and pulse.process:
            machine, pid, _ = pulse.process.rsplit("/", 2)
            dead = pulse.death or pulses.store.clock.is_gone(pulse.process)
            state = "dead" if dead else "writing" if pulses.seems_alive(pulse) else "silent"
            rows, count, size = max(published.get(name, (0, 0, 0)), (pulse.rows, pulse.chunks, pulse.size))
            streams[name] = StreamStatus(name, state, rows, count, size, machine.partition(":")[0], int(pid))
    return [streams[name] for name in sorted(streams)]


def groups_of(store: Store) -> list[GroupStatus]:
    return sorted((group for group, _ in _groups(store)), key=lambda group: (group.name, group.version, group.epoch))


def versions_in_use(store: Store) -> set[int]:
    """A reader may need any version that its group has had."""
    return {version for group, versions in _groups(store) if group.readers for version in versions}


def _groups(store: Store) -> list[tuple[GroupStatus, list[int]]]:
    def describe(folder: str) -> tuple[GroupStatus, list[int]] | None:
        log = group_log(store, f"groups/{folder}")
        log.refresh()
        state, name = log.last, unquote(folder.partition("/")[0])
        if state is None:
            return None
        pulses = group_pulses(store, f"groups/{folder}")
        readers = sum(pulse is not None and pulses.seems_alive(pulse) for pulse in map(pulses.read, state.held))
        versions = [state.version, *(leg.versions[0] for leg in read_legs(legs_log(store, f"groups/{folder}")))]
        return GroupStatus(name, versions[-1], state.epoch, ranges.count(state.done), readers), versions

    names = store.children("groups") if store.backend.can_list else []
    folders = [
        f"{name}/{run}" for name in names if not name.startswith(".") for run in store.children(f"groups/{name}")
    ]
    return list(filter(None, store.each(describe, folders)))
