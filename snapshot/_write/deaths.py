"""When the deaths of workers are an item's fault."""

from collections.abc import Sequence

KILLED = "SIGKILL"
_MOST_CRASHES = 3
_MOST_KILLS = 8  # these mostly come from outside, but the kernel sends them too when an item takes all the memory


class WorkerDied(Exception):
    """The argument says how."""


def are_too_many(deaths: Sequence[str]) -> bool:
    return len(deaths) - deaths.count(KILLED) >= _MOST_CRASHES or len(deaths) >= _MOST_KILLS


def blame(deaths: Sequence[str]) -> str:
    return (
        f"workers died {len(deaths)} times ({', '.join(dict.fromkeys(deaths))}): it crashes the process or takes all "
        "the memory. Fix or leave out that item, then resume with force=True (--resume --force)."
    )
