"""Results that are kept beside a snapshot. One process works each out, while the others wait for it.

None is ever needed: where one is damaged, or the store refuses, a process does the work for itself.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import msgspec
import zstandard
from xxhash import xxh3_128_digest

from snapshot._notices import notice
from snapshot._storage.store import Store
from snapshot._table.heartbeat import Heartbeat, Pulses, Watch
from snapshot._ticker import Ticker
from snapshot.errors import CorruptError, FailedPreconditionError, StorageError

KEPT = "kept"

_LEASE = 10.0
_CHECKSUM_BYTES = 16
_SAY_AFTER = 5.0
_REFUSALS = StorageError, FailedPreconditionError, CorruptError


def once(store: Store, key: str, work: Callable[[], list[bytes]]) -> list[bytes]:
    """`key` must name all that decides the result."""
    name = f"{KEPT}/{key}.bin"
    with contextlib.ExitStack() as turn:
        may_write = False
        with contextlib.suppress(*_REFUSALS):
            for _ in _until_our_turn(store, key, turn):
                if (found := _read(store, name)) is not None:
                    return found
            may_write = True
        result = work()
        if may_write:
            body = zstandard.compress(msgspec.msgpack.encode(result), 1)
            with contextlib.suppress(*_REFUSALS):
                store.put(name, [_checksum(name, body), body], durable=False)
        return result


def _checksum(name: str, body: bytes) -> bytes:
    return xxh3_128_digest(name.encode() + body)


def _read(store: Store, name: str) -> list[bytes] | None:
    data = store.read(name) or b""
    if data[:_CHECKSUM_BYTES] != _checksum(name, body := data[_CHECKSUM_BYTES:]):
        return None
    try:
        return msgspec.msgpack.decode(zstandard.decompress(body), type=list[bytes])
    except (zstandard.ZstdError, msgspec.DecodeError):
        return None


def _until_our_turn(store: Store, key: str, turn: contextlib.ExitStack) -> Iterator[None]:
    """Yields whenever the result may have come. It ends with a claim on the work, which lasts as long as `turn`."""
    yield
    pulses = Pulses(store, f"{KEPT}/alive")
    numbers = itertools.count()
    claim = f"{KEPT}/{key}.{next(numbers)}.claim"
    while (holder := store.read(claim) or _claim(pulses, claim, turn)) is not None:
        _wait_for(pulses, holder.hex())
        yield
        if store.read(claim) == holder:  # it died, so the next claim counts
            claim = f"{KEPT}/{key}.{next(numbers)}.claim"
    yield  # another may have finished just before we claimed


def _claim(pulses: Pulses, claim: str, turn: contextlib.ExitStack) -> bytes | None:
    """None if it is ours, or else who has it."""
    store = pulses.store
    store.check_can_create()
    me = store.clock.token().encode()
    heartbeat = Heartbeat(pulses, me.hex(), _LEASE)

    def beat() -> float:
        with contextlib.suppress(StorageError):
            heartbeat.beat()
        return heartbeat.interval

    def give_up() -> None:
        with contextlib.suppress(StorageError):
            store.delete(claim)

    with contextlib.ExitStack() as held:
        heartbeat.beat()
        held.callback(heartbeat.leave)
        if (winner := store.create(claim, me)) is None:
            held.callback(give_up)
            held.enter_context(Ticker(beat, heartbeat.interval, lambda _: None))
            turn.enter_context(held.pop_all())
        return winner


def _wait_for(pulses: Pulses, holder: str) -> None:
    store, watch = pulses.store, Watch(pulses)
    delays, say_at = store.poll_delays(), store.clock.now() + _SAY_AFTER
    while watch.judge(holder, _LEASE)[0] not in ("dead", "silent"):
        if store.clock.now() > say_at:
            say_at = float("inf")
            notice(f"waiting for another process, which is going through the rows of {store.url} for this view")
        store.clock.sleep(next(delays))
