"""Every record that is stored. docs/internals/format.md describes the same fields."""

import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import force_setattr, replace
from xxhash import xxh3_64_hexdigest

from snapshot import errors
from snapshot._storage.store import Store
from snapshot._storage.urls import without_credentials
from snapshot._table import gate, ranges
from snapshot.errors import CorruptError, SaveFailedError, SnapshotError

QUEUE_PRODUCERS = "the queue's producers"  # in the fingerprint of a queue, and of nothing else
CHUNK_FILE = re.compile(r"streams/[0-9a-z-]{1,32}/\d{1,10}\.arrows(\.zst|\.sz|\.gz)?\Z", re.ASCII)

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Id = Annotated[str, Meta(pattern=r"\A[0-9a-z-]{1,32}\Z")]  # ids become parts of names
Range = tuple[Count, Count]


class Record(Struct, frozen=True, omit_defaults=True):
    pass


class InputPart(Record, frozen=True, array_like=True):
    """A named run of a source's units, such as one file. `stamp` changes when its content does."""

    name: str
    units: Count
    stamp: str


class Position(Record, frozen=True):
    """A place in the source: whole items after a unit, then rows of the next item."""

    unit: Count
    items: Count = 0
    rows: Count = 0
    witness: str | None = None  # a digest of the last item passed, for sources that cannot be fingerprinted

    @property
    def inside_unit(self) -> bool:
        return bool(self.items or self.rows)


class Span(Record, frozen=True):
    """Work: from a position up to a unit."""

    start: Position
    stop: Count

    @property
    def units(self) -> int:
        return self.stop - self.start.unit


class Plan(Record, frozen=True):
    parts: list[InputPart]
    spans: list[Span]
    # Parts that a forced resume no longer had, each with its unpublished spans, counted from its own start.
    left_out: list[tuple[InputPart, list[Span]]] = field(default_factory=list)


class Chunk(Record, frozen=True):
    file: str
    rows: Count
    blocks: Count
    size: Count
    raw_size: Count  # of its blocks, decompressed
    index_offset: Count
    index_raw_size: Count
    index_checksum: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    totals: dict[str, tuple[Count, Count]] = field(default_factory=dict)  # column -> its elements, and non-empty lists


class Failure(Record, frozen=True):
    kind: str  # the name of an error class
    message: str
    item: str | None = None
    traceback: str | None = None
    at: Position | None = None  # of a skipped item, in its save's input; `rows` are those that it gave before it failed
    count: Count = 1  # of the items skipped from there: a batch's, if that failed after some of its rows

    def __post_init__(self) -> None:
        """An item may be a signed URL, and an HTTP client's errors repeat theirs."""
        for name in ("message", "item", "traceback"):
            if text := getattr(self, name):
                force_setattr(self, name, without_credentials(text))

    def without_text(self) -> "Failure":
        return replace(self, message="Its error was erased by prune.", item=None, traceback=None)

    def error(self) -> SnapshotError:
        """The error for whoever runs the save."""
        kind = getattr(errors, self.kind, None)
        if isinstance(kind, type) and issubclass(kind, SnapshotError) and kind is not SaveFailedError:
            return kind(self.message)
        return self.as_save_failed()

    def as_save_failed(self, preface: str = "") -> SaveFailedError:
        trace = f"\n\n{self.traceback.rstrip()}" if self.traceback else ""
        return SaveFailedError(preface + self.message + trace, self.item, self.traceback)


class Ancestor(Record, frozen=True, array_like=True):
    """A snapshot that rows were made from, and the numbering of its ids."""

    snapshot: Id
    start: Count
    url: str
    version: Count
    earlier: tuple[tuple[Id, Count], ...] = ()  # the `snapshot` and `start` of all that it comes from in turn


class Trace(Record, frozen=True):
    """Which source rows the rows of one commit, or all those of a refresh, were made from."""

    sources: list[Ancestor]
    runs: bytes = b""
    file: Id | None = None  # has the runs, if they are many
    lineage: str = ""  # of the version that published it
    row: Count | None = None  # the number there of a commit's first row, from which its runs count


class Output(gate.Gated, frozen=True):
    """What one commit adds."""

    chunk: Chunk | None = None
    row_type: dict[str, Any] | None = None
    lenient: bool = False
    skipped: list[Failure] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)  # by kind
    trace: Trace | None = None


class Round(Record, frozen=True):
    """Deals out splits: number `first + i` is the units from `cuts[i]` to `cuts[i + 1]` of one span of the plan."""

    first: Count
    span: Count
    cuts: Annotated[list[Count], Meta(min_length=2)]
    workers: Count
    final: bool = False

    @property
    def stop(self) -> int:
        return self.first + len(self.cuts) - 1


class SplitRecord(Record, frozen=True):
    """A record of a split's log. Each says all that the next writer needs."""

    type: Literal["claim", "commit", "done", "release"]
    stream: Id
    lease: float
    span: Span  # what is left of it
    units: Count  # its whole size
    final: bool = False  # the save's last split
    output: Output = Output()
    crashes: Count = 0  # holders that an engine saw die
    stalls: Count = 0  # takeovers from silent holders since the position last moved
    deaths: list[str] = field(default_factory=list)  # how its holders died since then


class Progress(Record, frozen=True):
    """Which records of the split logs the manifest holds."""

    done: list[Range] = field(default_factory=list)  # of split numbers; sorted, and apart
    partly: dict[int, Count] = field(default_factory=dict)  # split number -> its first unpublished record
    splits: Count | None = None  # how many there are, once the last is done
    units: Count = 0  # of the splits that are done
    begun: dict[int, Count] = field(default_factory=dict)  # split number -> its published units, until it is done

    @property
    def frontier(self) -> int:
        return ranges.reach(self.done)

    def is_done(self, split: int) -> bool:
        return any(start <= split < stop for start, stop in self.done)


class Save(Record, frozen=True):
    id: Id
    lineage: Id  # shared by the saves that build one version; an overwrite starts another
    order: Literal["source", "arrival", "pushed"]
    units: Count = 0
    fingerprint: dict[str, str] = field(default_factory=dict)
    scheme: Count = 1  # by which the fingerprint was taken
    listing: str | None = None  # a digest of its files' sizes and dates; while that holds, so does their content
    whole: bool = False  # its version holds all that the fingerprint describes, and nothing else
    observations: Id | None = None  # the folder of what its code touched, shared with the saves whose rows it keeps
    retries: Id | None = None  # the save whose skipped items it maps again; its units are those items
    rewrites: Id | None = None  # its own lineage, once compact or delete has given it another

    @property
    def first_lineage(self) -> str:
        return self.rewrites or self.lineage


class Checkpoint(Record, frozen=True):
    """The record from which a reader can learn a version's chunks, and what has been rewritten since."""

    record: Count
    first_chunk: Count
    splices: Count = 0
    dropped: Count = 0  # chunks


class Splice(Record, frozen=True):
    """A rewrite's chunks, as those of the version before it with some replaced by the record's own."""

    of: Count  # the `first_chunk` of the version before
    first_chunk: Count
    cuts: list[tuple[Count, Count, Count]]  # its chunks from a start to a stop, and how many take their place
    type_at: Count


class Head(gate.Gated, frozen=True):
    """The state of the snapshot after a manifest record, so that a writer needs only the newest."""

    state: Literal["open", "failed", "finished"]
    version: Count
    save: Save
    date: float
    began_at: Count  # the record with the version's metadata
    first_chunk: Count = 0  # the version's chunks are [first_chunk, chunks) of all in the log
    chunks: Count = 0
    rows: Count = 0
    size: Count = 0
    type_at: Count | None = None  # the record with the rows' type
    prior_type_at: Count | None = None  # the same for the version that this one appends to
    prior_rows: Count | None = None  # None unless it appends
    skipped: Count = 0
    ends: Count = 0
    progress: Progress = Progress()
    failure: Failure | None = None
    warnings_at: Count | None = None  # the record with the version's warnings
    format: Literal[1, 2] = 1  # 1 if any of the version's chunks may be of that format
    rewritten_at: Count = 0  # the record of the last rewrite
    rewritten_from: Count | None = None  # the `first_chunk` before any such record
    checkpoint: Checkpoint | None = None  # unless the record `rewritten_at` lists all its version's chunks
    ids_from: Count | None = None  # the `first_chunk` of the version whose rows were first given these ids
    id_files: tuple[Id, ...] = ()  # none while ids are row numbers
    traces_at: Count | None = None  # the first record with a trace of its rows
    banded: bool = False  # whether its shuffle may have bands and runs; a version stored without keeps its order
    split_by: dict[str, Count] = field(default_factory=dict)  # how often its source had been split by each column

    @property
    def start(self) -> Checkpoint:
        return self.checkpoint or Checkpoint(self.rewritten_at, self.first_chunk if self.rewritten_at else 0)

    @property
    def family(self) -> int:
        """Shared by the versions since the last overwrite."""
        return self.first_chunk if self.rewritten_from is None else self.rewritten_from

    @property
    def is_rewrite(self) -> bool:
        """Whether a rewrite made this version. It then keeps the `save` of the one before, in a new lineage."""
        return self.began_at == self.rewritten_at > 0

    @property
    def is_refresh(self) -> bool:
        """Whether `mode="cache"` made it, by the one rewrite that has a `save` of its own."""
        return self.is_rewrite and self.save.rewrites is None

    @property
    def done_fraction(self) -> float | None:
        """How much of the source is published, where its size is known."""
        if self.state == "finished":
            return 1.0
        units = self.progress.units + sum(self.progress.begun.values())
        return units / self.save.units if self.save.units > 1 else None

    def without_text(self) -> "Head":
        return replace(self, failure=self.failure.without_text()) if self.failure else self

    def is_open(self, save: Save) -> bool:
        """The fence: a writer adds to the manifest only while its save is the open one."""
        return self.state == "open" and self.save.id == save.id


class PassEnd(Record, frozen=True):
    """Who called a queue's `end()`, and for which pass."""

    producer: Id  # the first stream of that copy of the queue
    token: str  # of the call, so that a second try counts once
    earliest: Count = 0  # it counts for this pass, or for the open one if that is later
    by_count: bool = False  # only the second release wrote it: see `_migrations/queues.py`


class Origin(Record, frozen=True):
    """How a version was made, in words that are safe to show."""

    mode: str
    inputs: list[str] = field(default_factory=list)
    map: str | None = None
    deleted: Count = 0  # rows
    first_deleted: Count = 0  # the number that the first of them had
    updated: Count = 0  # rows


class Entry(Record, frozen=True):
    """A record of the manifest."""

    type: Literal["begin", "publish", "end", "fail", "finish", "upgrade"]
    head: Head
    chunks: list[Chunk] = field(default_factory=list)
    row_type: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    skipped: list[Failure] = field(default_factory=list)
    end: PassEnd | None = None
    warnings: dict[str, str] = field(default_factory=dict)  # all the version's so far, where it has a new one
    origin: Origin | None = None  # in the record that `began_at` names
    splice: Splice | None = None
    traces: list[Trace] = field(default_factory=list)


R = TypeVar("R")

_OPENING, _BETWEEN, _CLOSING = b'{"checksum":"%s","token":"', b'","record":', b"}\n"
_CHECKED_FROM = len(_OPENING % (b"0" * 16))


def seal(name: str, token: str, record: Struct) -> bytes:
    """The stored bytes. The checksum covers the name too, so a record copied to another slot is refused."""
    rest = token.encode() + _BETWEEN + msgspec.json.encode(record) + _CLOSING
    return _OPENING % xxh3_64_hexdigest(name.encode() + rest).encode() + rest


def token_of(data: bytes) -> str:
    return data[_CHECKED_FROM:].partition(_BETWEEN)[0].decode(errors="replace")


def unseal(store: Store, name: str, data: bytes, type_: type[R]) -> R:
    rest = data[_CHECKED_FROM:]
    if data[:_CHECKED_FROM] != _OPENING % xxh3_64_hexdigest(name.encode() + rest).encode():
        raise corrupt(store, name, "it does not match its checksum")
    record = rest.partition(_BETWEEN)[2].removesuffix(_CLOSING)
    try:
        gate.check_can_read(store, record)
        return msgspec.json.decode(record, type=type_)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise corrupt(store, name, f"it is not a valid record ({error})") from error


def read_record(store: Store, name: str, type_: type[R]) -> R | None:
    data = store.read(name)
    return None if data is None else unseal(store, name, data, type_)


def corrupt(store: Store, name: str, problem: str) -> CorruptError:
    return CorruptError(
        f"{store.show(name)} is damaged: {problem}. Restore that file from a copy, or save the data to a new path."
    )
