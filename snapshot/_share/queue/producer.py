"""What `Queue.producer` returns."""

from collections.abc import Callable
from typing import Any, Protocol, Self

from snapshot._share.queue.writer import ProducerPlace, QueueWriter
from snapshot.errors import InvalidArgumentError


class _Queue(Protocol):
    def fail(self, error: BaseException) -> None: ...

    def _own_writer(self) -> QueueWriter: ...

    def _free_seat(self, number: int) -> None: ...


class Producer:
    """One of a queue's `producers`, whichever threads call it. It may be pickled, to go on in another process."""

    def __init__(self, queue: _Queue, name: str, first_pass: int) -> None:
        self._queue, self._place, self._first_pass = queue, ProducerPlace(name, first_pass), first_pass
        self._writer: QueueWriter | None = None
        self._closed = False

    def __reduce__(self) -> tuple[Callable[..., "Producer"], tuple[Any, ...]]:
        return Producer, (self._queue, self._place.name, self._place.earliest)

    def put(self, row: Any, timeout: float | None = None) -> None:
        """Add a row to this producer's pass. It blocks as `Queue.put` does."""
        self._own_writer().put(self._place, row, timeout)

    def end(self) -> None:
        """Flush, and end this producer's part of its pass. Its next rows are of the next."""
        self._own_writer().end(self._place)

    def fail(self, error: BaseException) -> None:
        """As `Queue.fail`. An exception that leaves the `with` block does this."""
        self._queue.fail(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        """It flushes, and ends no pass: another producer may go on in its place."""
        if self._closed:
            return
        self._closed = True
        if self._place.earliest == self._first_pass:
            self._queue._free_seat(self._first_pass)  # noqa: SLF001
        if isinstance(error, Exception):
            self.fail(error)
        elif self._writer and error is None:
            self._writer.leave(self._place)

    def _own_writer(self) -> QueueWriter:
        if self._closed:
            raise InvalidArgumentError("This producer's block has ended. Get another from queue.producer().")
        writer = self._queue._own_writer()  # noqa: SLF001
        if self._writer not in (None, writer):  # after a fork
            self._place = ProducerPlace(self._place.name, self._place.earliest)
        self._writer = writer
        return writer
