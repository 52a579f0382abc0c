"""A loader's state: one position, and the settings that give it its meaning."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from snapshot.errors import FailedPreconditionError, StateMismatchError

FORMAT = 1  # also names the order: a release that changes any order must raise it

Shuffle = bool | Literal["live"]
_Count = Annotated[int, Meta(ge=0, le=2**62)]
_Positive = Annotated[int, Meta(ge=1, le=2**62)]


class State(Struct, frozen=True):
    format: int
    snapshot: str
    version: _Positive
    lineage: str  # tells a version from one of the same number that was overwritten before it finished
    rows: str  # which of the version's rows the dataset has
    shuffle: Shuffle
    seed: int
    shuffle_bytes: _Count
    epoch: _Count
    position: _Count
    lanes: _Positive  # the global batch that the epoch began with
    least_step: _Positive  # with fewer rows than this left, the epoch was over

    def to_dict(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)

    @staticmethod
    def parse(stored: object) -> "State":
        if isinstance(stored, dict) and isinstance(stored.get("format"), int) and stored["format"] > FORMAT:
            raise FailedPreconditionError("This loader state is from a newer release. Upgrade snapshot-data.")
        try:
            return msgspec.convert(stored, State)
        except msgspec.ValidationError as error:
            raise StateMismatchError(
                f"This is not a loader's state ({error}). Pass what state_dict() returned, unchanged."
            ) from None

    def check_settings(self, own: "State", url: str) -> None:
        """Raise unless a loader whose state is `own` has the same order as this, given the same version."""
        if self.snapshot != own.snapshot:
            raise StateMismatchError(
                f"This state is from another snapshot than the one at {url} (a snapshot that is saved again is "
                "another one). Load the snapshot that it came from, or start without the state."
            )
        for name in ("shuffle", "seed", "shuffle_bytes"):
            saved, given = getattr(self, name), getattr(own, name)
            if saved != given:
                raise StateMismatchError(
                    f"This state was saved with {name}={saved!r}, but the loader has {name}={given!r}. "
                    f"Pass {name}={saved!r}, or start without the state."
                )
        if self.rows != own.rows:
            raise StateMismatchError(
                f"This state is for the rows [{self.rows}] of {url}, but the loader has the rows [{own.rows}]. "
                "Slice or take the same rows, or start without the state."
            )
