"""Sends rows in groups, for speed, and yet never holds one back while the next is awaited."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

_LONGEST_HOLD = 0.02
_GROUP_BYTES, _MOST_ROWS = 1 << 20, 4096


def pump(rows: Iterable[Any], send: Callable[[list[Any]], int]) -> None:
    """`send` writes a group, and returns its size in bytes. It is never called twice at once.

    An iterator does not say when it is about to wait, so a timer sends whatever has gathered.
    """
    held: list[Any] = []
    group_rows = 1
    failure: Exception | None = None
    sending, ended = threading.Lock(), threading.Event()

    def send_held() -> None:
        nonlocal group_rows, failure
        with sending:
            if failure or not (group := held[:]):
                return
            del held[: len(group)]
            try:
                fitting = len(group) * _GROUP_BYTES // max(send(group), 1)
                group_rows = max(min(fitting, group_rows * 4, _MOST_ROWS), 1)
            except Exception as error:
                failure, group_rows = error, 0

    def on_a_timer() -> None:
        while not ended.wait(_LONGEST_HOLD):
            send_held()

    # It is not joined: after Ctrl-C it may be stuck on a full pipe.
    threading.Thread(target=on_a_timer, name="snapshot-flush", daemon=True).start()
    try:
        for row in rows:
            held.append(row)
            if len(held) >= group_rows:
                send_held()
                if failure:
                    break
    except Exception:
        send_held()  # the rows before an error come first
        raise
    finally:
        ended.set()
    send_held()
    if failure:
        raise failure
