"""Runs `map` on an item or a batch, and says what came of it."""

import functools
import reprlib
import threading
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from snapshot._format.capture import capture_each
from snapshot._format.columns import batches_of, decode_columns
from snapshot._format.conform import conform_batch
from snapshot._format.decode import decode_rows
from snapshot._format.encode import encode_rows
from snapshot._format.rowtype import Conflict, RowType, same_schema
from snapshot._format.rules import Rules
from snapshot._storage.urls import without_credentials
from snapshot._table.records import Failure
from snapshot.errors import SnapshotError

_LONGEST_MESSAGE, _LONGEST_TRACEBACK = 2_000, 20_000


class _Preview(reprlib.Repr):
    """Credentials go first: shortening a URL may keep its end, and lose what shows that to be a query."""

    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(without_credentials(x), level)

    def repr_instance(self, x: Any, level: int) -> str:
        try:
            return without_credentials(repr(x))[: self.maxother]
        except Exception:
            return f"<{type(x).__name__}>"


_preview = _Preview()
_preview.maxstring = _preview.maxother = 80


# Any other exception is a failure, even one that is no `Exception`, such as the panic of a Rust library.
INTERRUPTIONS = (KeyboardInterrupt, GeneratorExit)


class Raised(NamedTuple):
    """An error, as text that can cross processes. `offset` is the item's place in its batch, if that is known."""

    kind: str
    message: str
    traceback: str | None
    offset: int | None = None
    preview: str | None = None
    fatal: bool = False  # `max_errors` does not cover it
    rows: int = 0  # that the call gave first

    @staticmethod
    def by(culprit: str, error: BaseException, **details: Any) -> "Raised":
        if culprit == "the source" and isinstance(error, SnapshotError):
            public = next(kind for kind in type(error).__mro__ if kind.__module__ == SnapshotError.__module__)
            return Raised(public.__name__, str(error)[:_LONGEST_MESSAGE], None, **details)
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__", "").startswith("snapshot._"):
            frames = frames.tb_next
        trace = "".join(traceback.format_exception(type(error), error, frames))[-_LONGEST_TRACEBACK:]
        message = f"{culprit} raised {traceback.format_exception_only(error)[-1].strip()}"[:_LONGEST_MESSAGE]
        # An exit may come from the program's signal handler, so it is no reason to skip the item.
        return Raised("SaveFailedError", message, trace, **{"fatal": isinstance(error, SystemExit), **details})

    def failure(self, where: str) -> Failure:
        item = f"{where} ({self.preview})" if self.preview else where
        located = self.traceback or self.fatal
        message = f"At {item}, {self.message}" if located else self.message
        return Failure(self.kind, *(text and _printable(text) for text in (message, item, self.traceback)))  # type: ignore[arg-type]


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


class Row(NamedTuple):
    """What a plain function returned."""

    value: Any


# What one call gave: a row, or any number of rows and batches with the errors among them.
Outcome = Row | Iterator[Row | pa.RecordBatch | Raised]


@dataclass
class Transform:
    function: Callable[..., Any]
    batch_size: int | None
    rules: Rules  # for what it returns
    isolate_errors: bool  # when a batch fails, map its items one by one, so that only the bad ones are skipped

    def __post_init__(self) -> None:
        self._built = threading.local()  # workers that are threads each have their own

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.function, self.batch_size, self.rules, self.isolate_errors)

    def _callable(self) -> Callable[..., Any]:
        function = self.function
        # Types whose instances cannot be called, such as `str` or `dict`, are conversions.
        if not (isinstance(function, type) and any("__call__" in vars(base) for base in function.__mro__)):
            return function
        if not hasattr(self._built, "instance"):
            self._built.instance = function()
        instance: Callable[..., Any] = self._built.instance
        return instance

    def __call__(self, payload: Any) -> Outcome:
        try:
            function = self._callable()
        except INTERRUPTIONS:
            raise
        except BaseException as error:  # no item is to blame, so none is skipped
            return iter([Raised.by("building map", error, fatal=True)])
        if self.batch_size:
            return self._of_batch(payload)
        try:
            result = function(payload)
        except INTERRUPTIONS:
            raise
        except BaseException as error:
            return iter([Raised.by("map", error, preview=_shown(payload))])
        return self._generated(result, payload) if type(result) is types.GeneratorType else Row(result)

    def _generated(self, rows: Iterator[Any], item: Any) -> Iterator[Row | Raised]:
        given = 0
        try:
            for row in rows:
                yield Row(row)
                given += 1
        except INTERRUPTIONS:
            raise
        except BaseException as error:
            yield Raised.by("map", error, preview=_shown(item), rows=given)

    def _of_batch(self, pieces: list[Any], offset: int | None = None) -> Iterator[pa.RecordBatch | Raised]:
        """`pieces` are Arrow batches and lists of items."""
        began, given = False, 0
        try:
            result = self._callable()(self._columns(pieces))
            if result is None:
                raise Conflict((), "is None", "Is a `return` missing? For no rows, return empty columns")
            for columns in result if type(result) is types.GeneratorType else [result]:
                for batch in batches_of(columns, self.rules):
                    began, given = True, given + batch.num_rows
                    yield batch
        except Conflict as conflict:
            yield Raised(
                "SchemaError",
                conflict.at("the batch that map returned").replace("In", "in", 1),
                None,
                offset,
                fatal=True,
            )
        except INTERRUPTIONS:
            raise
        except BaseException as error:
            singles = [piece[i : i + 1] for piece in pieces for i in range(len(piece))]
            if began or not self.isolate_errors or len(singles) == 1 or isinstance(error, SystemExit):
                yield Raised.by("map", error, offset=offset, rows=given)
                return
            for index, single in enumerate(singles):
                yield from self._of_batch([single], index)

    def _columns(self, pieces: list[Any]) -> Any:
        batch = self._joined(pieces) if all(isinstance(piece, pa.RecordBatch) for piece in pieces) else None
        if batch is None:
            items = [item for p in pieces for item in (decode_rows(p) if isinstance(p, pa.RecordBatch) else p)]
            try:
                batch = encode_rows(capture_each(items), self.rules.for_map())
            except Conflict:  # only what map returns has to be storable
                return _transposed(items)
        return decode_columns(batch, RowType.of(batch))

    def _joined(self, batches: list[pa.RecordBatch]) -> pa.RecordBatch | None:
        """Joined as Arrow where that can be done, since Python rows would lose the width of their numbers."""
        try:
            if not all(same_schema(batch.schema, batches[0].schema) for batch in batches):
                schema = functools.reduce(RowType.widen, (RowType.of(b, self.rules.exact) for b in batches)).schema
                batches = [conform_batch(batch, schema) for batch in batches]
            return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        except (Conflict, pa.ArrowException):
            return None


def _transposed(items: list[Any]) -> Any:
    if all(isinstance(item, Mapping) for item in items):
        return {key: [item.get(key) for item in items] for key in dict.fromkeys(key for item in items for key in item)}
    if all(isinstance(item, tuple) and len(item) == len(items[0]) for item in items):
        return tuple(map(list, zip(*items, strict=True)))
    return items


def _shown(item: Any) -> str:
    return _preview.repr(item)[:300]
