"""When the deaths of workers are an item's fault."""

from collections.abc import Sequence

from snapshot._table.records import SplitRecord
from snapshot._table.streams import LOST

SIGNALS_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "exit code 143")
_MOST_CRASHES = 3
# The others mostly come from outside. But the kernel kills too when an item takes all the memory, and a cluster
# cannot tell a crash from a worker that was taken away.
_MOST_DEATHS = 8


class WorkerDied(Exception):
    """The argument says how."""


def needs_care(split: SplitRecord) -> bool:
    """Whether to work on it alone, and commit often, so as to find the item that ends its workers."""
    return split.crashes >= 2


def are_too_many(deaths: Sequence[str]) -> bool:
    crashes = sum(not death.startswith((*SIGNALS_FROM_OUTSIDE, LOST)) for death in deaths)
    return crashes >= _MOST_CRASHES or len(deaths) >= _MOST_DEATHS


def blame(deaths: Sequence[str]) -> str:
    return (
        f"workers died {len(deaths)} times ({', '.join(dict.fromkeys(deaths))}): it crashes the process or takes all "
        "the memory. Fix or leave out that item, then resume with force=True (--resume --force)."
    )
