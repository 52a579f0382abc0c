"""What a worker brings to a save, and what it holds."""

from collections.abc import Callable
from dataclasses import dataclass

from snapshot._format.rowtype import RowType
from snapshot._table.records import Save, Span, SplitRecord
from snapshot._table.replan import Boundary


@dataclass(frozen=True)
class WorkerConfig:
    save: Save
    stream: str
    spans: list[Span]
    boundary: Boundary
    first_split: int
    workers: int  # how many the engine starts; more may join
    lease: float
    flush_interval: float
    chunk_bytes: int
    max_errors: int
    empty_type: Callable[[], RowType | None] = lambda: None  # the schema if no row comes


@dataclass
class ClaimedSplit:
    """A split, and the newest record of its log, which is ours."""

    split: int
    number: int
    record: SplitRecord
    lost: bool = False
