"""A rank's steps made into batches: here, or by worker processes, and pinned if asked."""

import contextlib
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch._utils import ExceptionWrapper
from torch.utils import data

from snapshot._integrations.torch.serialized import BatchSerializer, SerializedBatch
from snapshot._integrations.torch.spool import Spool
from snapshot._read.fetch.executor import Execution
from snapshot._read.fetch.formats import Faulty, Formatter, MapFailure
from snapshot._read.fetch.mapping import Runs, formatted
from snapshot._read.fetch.memory import keep_freed_memory
from snapshot._read.options import LoaderOptions
from snapshot._read.plan.randomness import key_of


class Workers:
    """`options` are those of a stock DataLoader, which runs the processes."""

    def __init__(self, options: dict[str, Any], generator_seed: int | str) -> None:
        self._options, self._generator_seed = options, generator_seed
        self._pool: tuple[Formatter, int, Spool, _Tasks, data.DataLoader[Any]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}

    def runs(self, execution: Execution, options: LoaderOptions, epoch: int) -> Runs:
        if self._options["num_workers"]:
            return self._from_processes(execution, options, epoch)
        runs = formatted(execution, options.formatter, epoch, options.threads)
        return self._pinned(runs) if self._options["pin_memory"] else runs

    def _pinned(self, runs: Runs) -> Runs:
        with contextlib.closing(runs):
            work, items = _AsTheyAre(), itertools.chain.from_iterable(runs)
            options: dict[str, Any] = self._options | {"generator": torch.Generator()}
            yield iter(data.DataLoader(work, None, sampler=items, collate_fn=_unchanged, **options))

    def _from_processes(self, execution: Execution, options: LoaderOptions, epoch: int) -> Runs:
        is_persistent = self._options["persistent_workers"]
        formatter, key = options.formatter, key_of(options.seed, options.partition.rank, self._generator_seed)
        # A loop takes the pool for its time, so one inside it gets workers of its own.
        pool, self._pool = self._pool, None
        if pool is None or pool[:2] != (formatter, key):
            work, tasks = _Work(formatter, key, spool := Spool.new()), _Tasks()
            stock = data.DataLoader(work, None, sampler=tasks, collate_fn=_unchanged, **self._options)
            pool = formatter, key, spool, tasks, stock
        _, _, spool, tasks, stock = pool
        tasks.current = serializer = BatchSerializer(execution, epoch, spool)
        stock.generator = torch.Generator().manual_seed(key_of(key, epoch))
        results = iter(stock)
        try:
            for result in results:
                if result is not None:
                    serializer.due.popleft()
                    yield iter([(result[0], _with_errors(result[1], _received))])
        finally:
            self._pool = pool if is_persistent else None
            execution.close()
            if not is_persistent:  # a traceback may keep `results` alive, and with it the workers
                results._shutdown_workers()  # type: ignore[attr-defined]  # noqa: SLF001 (no public way)
        if serializer.due:  # torch raises a worker's error again here, where this one passes for the end
            raise RuntimeError("map or collate_fn raised StopIteration in a worker.")
        if serializer.error:
            raise serializer.error


class _Tasks:
    """The sampler of the stock DataLoader that runs the workers. It hands them rows where others hand out numbers."""

    current: Iterable[SerializedBatch | None] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.current)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Tasks, ()


class _AsTheyAre(data.Dataset[Any]):
    def __getitem__(self, item: Any) -> Any:
        return item


class _Work(data.Dataset[Any]):
    def __init__(self, formatter: Formatter, key: int, spool: Spool) -> None:
        self._formatter, self._key, self._spool = formatter, key, spool

    def __getitem__(self, step: SerializedBatch | None) -> Any:
        if step is None:
            return None
        keep_freed_memory(31 << 20)  # all that it can
        # A seed for each batch: a resumed run then draws what an undisturbed one would, with any number of workers.
        key = key_of(self._key, step.epoch, step.position)
        random.seed(key_of(key, "random"))
        np.random.seed(divmod(key_of(key, "numpy"), 1 << 32))
        torch.default_generator.manual_seed(key_of(key, "torch"))
        item = _with_errors(step.open(self._formatter, self._spool), _to_send)
        return self._spool.put_back((step.position, item), step.stream.slot)


def _with_errors(item: Any, convert: Callable[[Any], Any]) -> Any:
    if type(item) is not Faulty:
        return item
    return Faulty(item.items, [MapFailure(source, row, convert(error)) for source, row, error in item.failures])


def _to_send(error: Exception) -> tuple[Any, str]:
    """As torch sends its own: not every error can be pickled."""
    wrapped = ExceptionWrapper((type(error), error, error.__traceback__), "in a DataLoader's worker")
    return wrapped, f"{type(error).__name__}: {error}"


def _received(sent: tuple[Any, str]) -> Exception | None:
    try:
        sent[0].reraise()
    except Exception as error:
        vars(error)["summary"] = sent[1]
        return error.with_traceback(None)  # its frames would keep the workers until garbage is collected
    return None


def _unchanged(result: Any) -> Any:
    return result
