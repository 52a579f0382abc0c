"""A loader's state: one position, and the settings that give it its meaning."""

import re
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from snapshot.errors import FailedPreconditionError, StateMismatchError

FORMAT = 1  # also names the order: a release that changes any order must raise it

S = TypeVar("S")
Shuffle = bool | Literal["live", "exact"]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Positive = Annotated[int, Meta(ge=1, le=2**62)]


class State(Struct, frozen=True):
    """Its keys never vary, as torch.distributed.checkpoint loads only those of a fresh loader."""

    format: int
    snapshot: str  # a digest, where a view has several
    version: Positive  # of the first
    lineage: str  # tells a version from one of the same number that was overwritten before it finished
    rows: str  # see `Scope`
    shuffle: Shuffle
    seed: int
    shuffle_bytes: Count
    epoch: Count
    position: Count
    lanes: Positive  # the global batch that the epoch began with
    least_step: Positive  # with fewer rows than this left, the epoch was over


class Scope(NamedTuple):
    """Which rows a state is about. It is stored as one text, which for a plain dataset is just `view`."""

    view: str
    versions: tuple[int, ...] = ()  # of the snapshots after the first
    first: tuple[int, ...] = ()  # how many rows `view` speaks of, if not of all
    runs: tuple[int, ...] = ()  # with `contiguous`, how many ranks there were
    skip: tuple[int, ...] = ()  # the rows of the next step that each rank skips, of how many, and how many ranks

    def __str__(self) -> str:
        notes = zip(self._fields[1:], self[1:], strict=True)
        return "; ".join([self.view, *(f"{name} {' '.join(map(str, value))}" for name, value in notes if value)])

    @staticmethod
    def parse(text: str) -> "Scope":
        match = _SCOPE.fullmatch(text)
        assert match
        view, *notes = match.groups("")
        return Scope(view, *(tuple(map(int, note.split())) for note in notes))


_NUMBER, _POSITIVE = r" [0-9]{1,18}", r" [1-9][0-9]{0,17}"
_SCOPE = re.compile(
    rf"(.*?)(?:; versions((?:{_POSITIVE})+))?(?:; first({_NUMBER}))?(?:; runs({_POSITIVE}))?"
    rf"(?:; skip((?:{_POSITIVE}){{3}}))?",
    re.DOTALL,
)


def parse_state(stored: object, type_: type[S], whose: str) -> S:
    if isinstance(stored, dict) and isinstance(stored.get("format"), int) and stored["format"] > FORMAT:
        raise FailedPreconditionError("This loader state is from a newer release. Upgrade snapshot-data.")
    try:
        return msgspec.convert(stored, type_)
    except msgspec.ValidationError as error:
        raise StateMismatchError(
            f"This is not {whose} state ({error}). Pass what state_dict() returned, unchanged."
        ) from None


def check_settings(state: object, **given: Any) -> None:
    for name, value in given.items():
        if (saved := getattr(state, name)) != value:
            raise StateMismatchError(
                f"This state was saved with {name}={saved!r}, but the loader has {name}={value!r}. "
                f"Pass {name}={saved!r}, or start without the state."
            )
