"""Waiting that says what it waits for, and gives up after a time without progress."""

import threading

from snapshot._notices import notice
from snapshot._protocol.heartbeat import Pulses
from snapshot._protocol.manifest import Manifest
from snapshot._protocol.records import Save
from snapshot._storage.store import Store
from snapshot.errors import WaitTimeoutError

_SAY_AFTER = 15.0  # longer than a healthy save goes between commits
_CHECK_EVERY_ON_DISK, _CHECK_EVERY_REMOTE = 1.0, 15.0
_PULSES_SAMPLED = 8


def has_live_writer(manifest: Manifest) -> bool:
    """As far as heartbeats tell. Where they cannot be listed, the answer is yes."""
    store = manifest.store
    if not store.backend.can_list:
        return True
    pulses = Pulses.of_save(store, manifest.head.save.id)
    members = pulses.members()
    for start in range(0, len(members), _PULSES_SAMPLED):
        if any(p and pulses.seems_alive(p) for p in store.each(pulses.read, members[start : start + _PULSES_SAMPLED])):
            return True
    return False


class Waiter:
    def __init__(self, store: Store, timeout: float, stop: threading.Event | None = None) -> None:
        self._store, self._clock, self._timeout, self._stop = store, store.clock, timeout, stop
        self._check_every = _CHECK_EVERY_REMOTE if store.remote else _CHECK_EVERY_ON_DISK
        self.progressed()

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
        if not self._said_stalled and not has_live_writer(manifest) and not manifest.refresh():
            self._said_stalled = self._said_waiting = True
            pushed = manifest.head.save.order == "pushed"
            way_out = "a writer comes or `snapshot finish` is run" if pushed else "the save is resumed (--resume)"
            notice(f"no writer is alive at {self._store.url}; waiting until {way_out}")

    def pause(self, what: str, say_after: float = _SAY_AFTER) -> bool:
        """Sleep until the next look. False if `stop` was set."""
        waited = self._clock.now() - self._since
        if self._overdue:
            raise WaitTimeoutError(
                f"No progress for {self._timeout:g} s while waiting for {what}. Check the path and that a save is "
                "running (snapshot status), or raise the timeout."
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
    while manifest.head.is_open(save):
        checking = waiter.is_time_to_check()
        if manifest.refresh(thorough=checking):
            waiter.progressed()
            continue
        if checking:
            waiter.check_on(manifest)
        waiter.pause(f"the save to {manifest.store.url} to finish")
