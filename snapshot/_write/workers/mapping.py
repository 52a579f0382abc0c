"""Runs `map` on an item or a batch, and tries it again if it fails."""

import copy
import functools
import inspect
import random
import threading
import time
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import pyarrow as pa

from snapshot._format.capture import capture_each
from snapshot._format.columns import batches_of, decode_columns
from snapshot._format.conform import conform_batch
from snapshot._format.decode import decode_rows
from snapshot._format.encode import encode_rows
from snapshot._format.rowtype import Conflict, RowType, same_schema
from snapshot._format.rules import Rules
from snapshot._write.observing.observer import Observer
from snapshot._write.workers import event_loop
from snapshot._write.workers.chunk_writer import Stopped
from snapshot._write.workers.outcomes import INTERRUPTIONS, HeldOutcome, Outcome, Raised, Result, Row, preview_of

_TASKS_AT_ONCE = 64
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 60.0
_CHECK_EVERY = 0.05
_UNWINDING = (Stopped, *INTERRUPTIONS)
_UNFINISHED = frozenset({types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType})

Check = Callable[[], None]  # raises `Stopped` once the outcome is no longer wanted


@dataclass
class Transform:
    function: Callable[..., Any]
    batch_size: int | None
    rules: Rules  # for what it returns
    isolate_errors: bool  # when a batch fails, map its items one by one, so that only the bad ones are skipped
    concurrency: int | None = None
    retries: int = 0
    observer: Observer | None = None

    def __post_init__(self) -> None:
        self._built = threading.local()  # workers that are threads each have their own
        function = self.function
        while isinstance(function, functools.partial) and not (function.args or function.keywords):
            function = function.func
        # Types whose instances cannot be called, such as `str` or `dict`, are conversions.
        is_built = isinstance(function, type) and any("__call__" in vars(base) for base in function.__mro__)
        self._class = function if is_built else None
        self._function = self._observed(self.function)
        code = function.__call__ if is_built else _code_of(function)  # type: ignore[operator]
        self.is_async = inspect.iscoroutinefunction(code) or inspect.isasyncgenfunction(code)
        self.generates = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        self.at_once = self.concurrency or (_TASKS_AT_ONCE if self.is_async else 1)
        self.is_concurrent = self.is_async or self.at_once > 1

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def _observed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self.observer.watching(function) if self.observer else function

    def build(self) -> Callable[..., Any] | Raised:
        """What to call. A class is built once for the calling thread, which is a worker's own."""
        if self._class is None:
            return self._function
        if not hasattr(self._built, "instance"):
            make = functools.partial(self.observer.call, self._class) if self.observer else self._class
            try:
                # An HTTP session, for one, can only be made while its loop runs.
                self._built.instance = self._observed(event_loop.call(make) if self.is_async else make())
            except INTERRUPTIONS:
                raise
            except BaseException as error:  # no item is to blame, so none is skipped
                return Raised.by("building map", error, fatal=True)
        instance: Callable[..., Any] = self._built.instance
        return instance

    def __call__(self, payload: Any, check: Check = lambda: None, function: Any = None) -> Outcome:
        """Run one call on this thread. `function` is from `build`, for a thread that helps a worker."""
        if function is None:
            function = self._function if self._class is None else self.build()
        if type(function) is Raised:
            return iter([function])
        if self.batch_size and self.isolate_errors:
            return self._isolating_errors(function, payload, check)
        return self._retried(function, payload, check) if self.retries else self._once(function, payload, check)

    def _isolating_errors(self, function: Callable[..., Any], pieces: list[Any], check: Check) -> Iterator[Result]:
        attempt: Callable[..., Any] = self._retried if self.retries else self._once
        for number, result in enumerate(attempt(function, pieces, check)):
            if number or not (singles := self.items_to_isolate(result, pieces)):
                yield result
                continue
            for offset, single in enumerate(singles):
                yield from at_offset(attempt(function, single, check), offset)

    def items_to_isolate(self, first: Result, pieces: list[Any]) -> list[list[Any]]:
        """Each item as a batch of its own, if their batch failed before it gave anything."""
        if not (self.batch_size and self.isolate_errors and isinstance(first, Raised) and not first.fatal):
            return []
        singles = [[piece[i : i + 1]] for piece in pieces for i in range(len(piece))]
        return singles if len(singles) > 1 else []

    def _retried(self, function: Callable[..., Any], payload: Any, check: Check) -> Outcome:
        for backoff in self.backoffs():
            held = HeldOutcome.of(self._once(function, own_copy(payload), check))
            if not held.is_worth_a_retry:
                return held.outcome()
            _sleep(backoff, check)
        return self._once(function, payload, check)

    def backoffs(self) -> Iterator[float]:
        longest = _FIRST_BACKOFF
        for _ in range(self.retries):
            yield longest * random.SystemRandom().uniform(0.5, 1)  # the program's own random numbers stay as they are
            longest = min(2 * longest, _LONGEST_BACKOFF)

    def _once(self, function: Callable[..., Any], payload: Any, check: Check) -> Outcome:
        try:
            value = function(self.columns_of(payload) if self.batch_size else payload)
            if type(value) in _UNFINISHED:
                if type(value) is types.GeneratorType:
                    return self._generated(value, payload)
                if type(value) is types.AsyncGeneratorType:
                    return self._generated(event_loop.iterate(value, check), payload)
                value = event_loop.wait_for(value, check)
        except _UNWINDING:
            raise
        except BaseException as error:
            return iter([self.error_of(error, payload)])
        return self._generated([value], payload) if self.batch_size else tuple.__new__(Row, (value,))

    def _generated(self, values: Iterable[Any], payload: Any) -> Iterator[Result]:
        given = 0
        try:
            for value in values:
                if not self.batch_size:  # the usual case, in line for speed
                    given += 1
                    yield tuple.__new__(Row, (value,))
                    continue
                for batch in self.results_of(value):
                    given += len(batch)
                    yield batch
        except _UNWINDING:
            raise
        except BaseException as error:
            yield self.error_of(error, payload, given)

    def results_of(self, value: Any) -> Iterable[Row | pa.RecordBatch]:
        if not self.batch_size:
            return (Row(value),)
        if value is None:
            raise Conflict((), "is None", "Is a `return` missing? For no rows, return empty columns")
        return batches_of(value, self.rules)

    def error_of(self, error: BaseException, payload: Any, rows: int = 0) -> Raised:
        if not self.batch_size:
            return Raised.by("map", error, preview=preview_of(payload), rows=rows)
        if isinstance(error, Conflict):
            message = error.at("the batch that map returned").replace("In", "in", 1)
            return Raised("SchemaError", message, None, fatal=True)
        return Raised.by("map", error, rows=rows)

    def columns_of(self, pieces: list[Any]) -> Any:
        """`pieces` are Arrow batches and lists of items."""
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


def _code_of(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return function if inspect.isroutine(function) else type(function).__call__


def own_copy(payload: Any) -> Any:
    """For a call that runs while the source goes on, or that may be made again after `map` has changed its item."""
    pieces = payload if type(payload) is list else ()
    unchanging = {id(piece): piece for piece in pieces if isinstance(piece, pa.RecordBatch)}
    try:
        return copy.deepcopy(payload, unchanging)
    except Exception:  # open files and the like
        return payload


def at_offset(results: Iterable[Result], offset: int) -> Iterator[Result]:
    return (result._replace(offset=offset) if isinstance(result, Raised) else result for result in results)


def _sleep(seconds: float, check: Check) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _CHECK_EVERY))
        check()
