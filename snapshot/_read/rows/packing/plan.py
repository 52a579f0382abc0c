"""Which pieces of which documents make each packed row."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from snapshot._read.plan.layout import Layout
from snapshot._read.plan.randomness import Numbers, running_total
from snapshot._read.rows.packing.documents import Documents


@dataclass(frozen=True)
class PackStats:
    """Of the packed rows so far. Tokens include each `eos`."""

    documents: int = 0
    tokens: int = 0
    padding: int = 0
    truncated: int = 0
    unlabelled: int = 0  # documents that were truncated, and have no label left


class Pieces(NamedTuple):
    """Those of some rows, row after row. A document's `eos` counts as its last token."""

    counts: Numbers  # for each row
    documents: Numbers  # places among those that were loaded
    starts: Numbers
    sizes: Numbers

    def offsets(self) -> Numbers:
        """Where in its row each begins."""
        before = running_total(self.sizes)
        offsets: Numbers = before[:-1] - np.repeat(before[running_total(self.counts)[:-1]], self.counts)
        return offsets


class PackPlan(ABC):
    """It never changes, so threads need no lock. As documents come, a planner makes another."""

    planned: int  # how many documents it has seen
    is_complete: bool
    rows: int
    stats: PackStats
    scanned: Any  # what its planner has learnt by reading, and goes on from; picklable

    @abstractmethod
    def layout(self) -> Layout: ...

    @abstractmethod
    def documents_behind(self, rows: int) -> int:
        """A number of documents that decide the first rows, which stays the same as more come."""

    @abstractmethod
    def pieces(self, rows: Numbers, load: Callable[[Numbers], Documents]) -> tuple[Documents, Pieces]:
        """For ascending rows. It calls `load` once, with ascending documents."""
