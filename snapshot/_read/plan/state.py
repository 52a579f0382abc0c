"""A loader's state: one position, and all that gives it its meaning."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from snapshot._migrations import loader_states
from snapshot.errors import FailedPreconditionError, StateMismatchError

FORMAT = 2  # also names the order: a release that changes any order must raise it

Shuffle = bool | Literal["live", "exact"]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Positive = Annotated[int, Meta(ge=1, le=2**62)]


class SourceState(Struct, frozen=True, array_like=True):
    """A mixture may have thousands, so there each text is a short digest."""

    name: str
    snapshots: str
    versions: Annotated[list[Positive], Meta(min_length=1)]
    first: Count | None  # how many rows `view` speaks of, if not of all
    view: str
    lineage: str = ""  # tells a version from one of the same number that was overwritten before it finished


class Skip(Struct, frozen=True, array_like=True):
    """The rows of the next step that each rank leaves out."""

    rows: Positive
    batch: Positive
    world_size: Positive


class ByLength(Struct, frozen=True, array_like=True):
    column: str
    batch: Positive
    budget: float | None
    window: tuple[Count, Positive] | None = None  # of a mixture: the rows in it are mixed, so its stages are settled

    def __str__(self) -> str:
        limit = f"batch_size={self.batch}" if self.budget is None else f"batch_budget={self.budget:.15g}"
        return f"length={self.column!r}, {limit}"


class Regrouping(Struct, frozen=True, array_like=True):
    """From this position on, a mixture's steps were dealt in such strips and columns. See `Partition`."""

    position: Count
    width: Positive
    column: Positive


class Scope(Struct, frozen=True, array_like=True):
    """Stored as a list, which torch.distributed.checkpoint takes for one value. New fields go last, with defaults."""

    sources: Annotated[list[SourceState], Meta(min_length=1)]
    stages: str  # a digest of a mixture's, up to the position
    runs: Count  # with `contiguous`, how many ranks there were
    skip: Skip | None
    has_newest_order: bool  # a run that began in format 1 goes on without even passes, bands or most regrouping
    by_length: ByLength | None = None
    weights: list[tuple[str, str]] = []  # by source: a column's name, or a digest
    regroupings: list[Regrouping] | None = None  # None if its windows never follow them, as in a run that began without


class State(Struct, frozen=True):
    """It can gain no field: torch.distributed.checkpoint needs a fresh loader's keys in every older checkpoint."""

    format: Literal[2]
    shuffle: Shuffle
    seed: int
    shuffle_bytes: Count
    epoch: Count
    position: Count
    lanes: Positive | None  # the global batch that the epoch began with, if it has begun
    least_step: Positive  # with fewer rows than this left, the epoch was over
    scope: Scope


def stored_form(state: State, is_mixed: bool) -> dict[str, Any]:
    stored: dict[str, Any] = msgspec.to_builtins(state)
    key, *vacant = loader_states.KEYS[is_mixed]
    stored[key] = stored.pop("scope")
    return stored | dict.fromkeys(vacant)


def parse_state(stored: object, is_mixed: bool) -> State:
    key, *vacant = loader_states.KEYS[is_mixed]
    try:
        fields = msgspec.convert(stored, dict[str, Any])
        if isinstance(fields.get("format"), int) and fields["format"] > FORMAT:
            raise FailedPreconditionError("This loader state is from a newer release. Upgrade snapshot-data.")
        if fields.get("format") == 1:
            fields = loader_states.upgraded(fields, is_mixed)
        msgspec.convert({name: fields.get(name) for name in vacant}, dict[str, None])
        return msgspec.convert(fields | {"scope": fields.get(key)}, State)
    except msgspec.ValidationError as error:
        whose = "a mixture's" if is_mixed else "a loader's"
        raise StateMismatchError(
            f"This is not {whose} state ({error}). Pass what state_dict() returned, unchanged."
        ) from None
