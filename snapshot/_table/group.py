"""The position that shared readers have in common: a log whose newest record says what is done and who holds what."""

from collections.abc import Callable
from typing import Any

from msgspec import field
from msgspec.structs import replace

from snapshot._storage.store import Store
from snapshot._table import ranges
from snapshot._table.heartbeat import Heartbeat, Pulses, Watch
from snapshot._table.log import Log
from snapshot._table.records import Count, Range, Record
from snapshot._table.row_ids import Numbering
from snapshot.errors import StateMismatchError

LEASE = 10.0
RECORD_EVERY = 1.0
NOTHING: Range = (0, 0)

# Given the free ranges and the number of readers, the range to take.
Chooser = Callable[[list[Range], int], Range]


class GroupState(Record, frozen=True):
    version: Count
    epoch: Count
    order: dict[str, Any]  # what decides which row a position is
    generation: Count = 0  # a rewind starts the next, and voids all that was done in the one before
    done: list[Range] = field(default_factory=list)
    held: dict[str, Range] = field(default_factory=dict)  # a reader that waits holds an empty range


class Leg(Record, frozen=True):
    """A group's positions from `start` on are the rows that its view has in these versions, and had in none before."""

    lineages: list[str]  # one for each snapshot of the view
    versions: list[Count]
    start: Count
    count: Count | None  # None if the rows were not all known
    rows: str  # what its readers must agree on
    made_by: str  # a digest of the view's recipe, which can be compared without its rows


class FirstLeg(Record, frozen=True):
    """Tells the readers of any version of one numbering where their group is."""

    lineage: str


class LegIds(Record, frozen=True):
    """Which rows a leg's view has, where only a look at their values could tell."""

    bits: list[bytes]  # for each snapshot: zstd of a bit for each id, the lowest first


def first_leg_name(name: str, numbering: Numbering, epoch: int, number: int) -> str:
    return f"groups/.first/{name}/{numbering.snapshot}-{numbering.start}-{epoch}-{number}.json"


def legs_log(store: Store, folder: str) -> Log[Leg]:
    return Log(store, f"{folder}/legs", Leg)


def read_legs(log: Log[Leg]) -> list[Leg]:
    log.refresh()
    return [*log.store.each(log.require, range(log.length - 1)), log.last] if log.last else []


def group_folder(name: str, lineage: str, epoch: int) -> str:
    return f"groups/{name}/{lineage}-{epoch}"


def group_log(store: Store, folder: str) -> Log[GroupState]:
    return Log(store, f"{folder}/log", GroupState)


def group_pulses(store: Store, folder: str) -> Pulses:
    return Pulses(store, f"{folder}/alive")


class GroupMember:
    """One reader's part in a group. Not thread-safe."""

    def __init__(self, store: Store, folder: str, blank: GroupState) -> None:
        self._store, self._blank, self._log = store, blank, group_log(store, folder)
        self._me = store.clock.token()
        self._pulses = group_pulses(store, folder)
        self._watch, self._gone = Watch(self._pulses), set[str]()
        self.heartbeat = Heartbeat(self._pulses, self._me, LEASE)
        self._log.refresh()
        self._generation = self.state.generation
        self.newly_done: Range = NOTHING  # by our last record
        self.withheld: list[Range] = []  # positions that this reader must leave alone

    @property
    def state(self) -> GroupState:
        state = self._log.last or self._blank
        if state.order != self._blank.order:
            raise StateMismatchError(
                f"The readers at {self._store.show(self._log.folder)} use {state.order}, and this one "
                f"{self._blank.order}. Use the same settings, or another name."
            )
        return state

    def exchange(self, done: Range, keep: Range | None, choose: Chooser | None = None, limit: int = 0) -> Range:
        """Record what is done, and return what we hold now.

        That is `keep`, if it is still ours, or else what `choose` takes of the free positions below `limit`.
        With neither, we leave the group.
        """
        self._log.refresh()
        while True:
            state = self.state
            held = {who: range_ for who, range_ in state.held.items() if who != self._me and who not in self._gone}
            current = state.generation == self._generation
            all_done = ranges.merged([*state.done, done]) if current else state.done
            mine = NOTHING
            if choose:
                free = ranges.gaps([*all_done, *held.values(), *self.withheld], limit)
                mine = choose(free, len(held) + 1) if free else NOTHING
            elif keep and current and self._me in state.held:
                mine = keep
            if choose or (keep and self._me in state.held):
                held[self._me] = mine
            after = replace(state, done=all_done, held=held)
            if after == state or self._log.append(after):
                self._generation, self.newly_done = state.generation, done if current else NOTHING
                self._gone &= held.keys()
                return mine

    def free(self, limit: int) -> list[Range]:
        return ranges.gaps([*self.state.done, *self.state.held.values(), *self.withheld], limit)

    def rewind(self, done: list[Range]) -> None:
        self._log.refresh()
        while not self._log.append(replace(self.state, generation=self.state.generation + 1, done=done, held={})):
            pass
        self._generation = self.state.generation

    def look_for_the_gone(self, most: int | None = None) -> bool:
        """Note the readers whose ranges the next exchange frees. True if some may yet turn out to be gone."""
        others = [who for who in self.state.held if who != self._me]
        if most is not None:
            others = sorted(others, key=lambda _: self._store.clock.random())[:most]
        verdicts = self._store.each(lambda who: self._watch.judge(who, LEASE)[0], others)
        self._gone |= {who for who, verdict in zip(others, verdicts, strict=True) if verdict in ("dead", "silent")}
        unsure = [who for who, verdict in zip(others, verdicts, strict=True) if verdict == "unsure"]
        return bool(self._gone) or any(self._watch.seems_late(who, 2 * RECORD_EVERY) for who in unsure)
