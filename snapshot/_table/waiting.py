"""Waiting that says what it waits for, and gives up after a time without progress."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from snapshot._notices import notice
from snapshot._storage import limits
from snapshot._storage.store import Store
from snapshot._table.heartbeat import BEATS_IN_A_LEASE, Pulse, Pulses
from snapshot._table.manifest import Manifest
from snapshot._table.records import Save
from snapshot.errors import WaitTimeoutError

_SAY_AFTER = 15.0  # longer than a healthy save goes between commits
_CHECK_EVERY_ON_DISK, _CHECK_EVERY_REMOTE = 1.0, 15.0
_PULSES_SAMPLED = 8


def has_live_writer(manifest: Manifest) -> bool:
    """As far as one look at the heartbeats tells. Where they cannot be listed, the answer is yes."""
    return _any_writer(manifest, lambda pulses, _, pulse: pulses.seems_alive(pulse))


def _any_writer(manifest: Manifest, is_alive: Callable[[Pulses, str, Pulse], bool]) -> bool:
    store = manifest.store
    if not store.backend.can_list:
        return True
    pulses = Pulses.of_save(store, manifest.head.save.id)
    members = pulses.members()
    for start in range(0, len(members), _PULSES_SAMPLED):
        some = members[start : start + _PULSES_SAMPLED]
        found = zip(some, store.each(pulses.read, some), strict=True)
        if any([is_alive(pulses, who, pulse) for who, pulse in found if pulse]):  # noqa: C419 (all are to be seen)
            return True
    return False


class Waiter:
    def __init__(self, store: Store, timeout: float, stop: threading.Event | None = None) -> None:
        self._store, self._clock, self._timeout, self._stop = store, store.clock, timeout, stop
        self._check_every = _CHECK_EVERY_REMOTE if store.remote else _CHECK_EVERY_ON_DISK
        self._beats: dict[str, tuple[int, float]] = {}  # each writer's newest, and when we first saw it
        self.progressed()

    @contextlib.contextmanager
    def limiting(self) -> Iterator[None]:
        """In this block, a store that does not answer is waited for only until the deadline, or until `stop`."""
        with limits.deadline(self._timeout, lambda: self._clock.now() - self._since), limits.until(self._stop):
            yield

    def progressed(self) -> None:
        self._since = self._clock.now()
        self._next_check = self._since + min(self._check_every, 2.0)
        self._delays = self._store.poll_delays()
        self._said_waiting = self._said_stalled = self._overdue = False

    def is_time_to_check(self) -> bool:
        """Whether to spend requests on why nothing is moving. It always is just before giving up."""
        now = self._clock.now()
        if now < min(self._next_check, self._since + self._timeout):
            return False
        self._next_check = now + self._check_every
        return True

    def check_on(self, manifest: Manifest) -> None:
        manifest.check_still_there()
        if not self._said_stalled and not _any_writer(manifest, self._may_be_alive) and not manifest.refresh():
            self._said_stalled = self._said_waiting = True
            pushed = manifest.head.save.order == "pushed"
            way_out = "a writer comes or `snapshot finish` is run" if pushed else "the save is resumed (--resume)"
            notice(f"no writer is alive at {self._store.url}; waiting until {way_out}")

    def _may_be_alive(self, pulses: Pulses, who: str, pulse: Pulse) -> bool:
        """An old date may come from a wrong clock, so the writer must also miss a beat while we watch."""
        now = self._clock.now()
        if self._beats.get(who, (None,))[0] != pulse.beat:
            self._beats[who] = pulse.beat, now
        missed_a_beat = now - self._beats[who][1] > 1.5 * pulse.lease / BEATS_IN_A_LEASE
        return pulses.seems_alive(pulse) or not (pulses.is_dead(pulse) or missed_a_beat)

    def pause(self, what: str, say_after: float = _SAY_AFTER, is_found: bool = False) -> bool:
        """Sleep until the next look. False if `stop` was set."""
        waited = self._clock.now() - self._since
        if self._overdue:
            raise WaitTimeoutError(
                f"No progress for {self._timeout:g} s while waiting for {what}. Check "
                f"{'' if is_found else 'the path and '}that a save is running (snapshot status), or raise the timeout."
            )
        if waited >= say_after and not self._said_waiting:
            self._said_waiting = True
            notice(f"waiting for {what}")
        # Only a look that began after the deadline shows that nothing came: we may have been frozen since the last.
        self._overdue = waited >= self._timeout
        delay = min(next(self._delays), max(self._timeout - waited, 0))
        if self._stop:
            return not self._stop.wait(delay)
        self._clock.sleep(delay)
        return True


def wait_while_open(manifest: Manifest, save: Save, timeout: float) -> None:
    waiter = Waiter(manifest.store, timeout)
    with waiter.limiting():
        while manifest.head.is_open(save):
            checking = waiter.is_time_to_check()
            if manifest.refresh(thorough=checking):
                waiter.progressed()
                continue
            if checking:
                waiter.check_on(manifest)
            waiter.pause(f"the save to {manifest.store.url} to finish")
