"""`Dataset.export`: the rows in shards, each written by one worker."""

import collections
import contextlib
import itertools
import math
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from snapshot._arguments import PathLike, StorageOptions, byte_count, one_of
from snapshot._bars import is_watched, new_bar
from snapshot._format.decode import decode_in_parts
from snapshot._format.json_values import json_lines
from snapshot._integrations.export.features import HubFormat
from snapshot._integrations.export.folder import OpenFolder, check_is_free, whole_folder
from snapshot._integrations.export.survey import Survey, survey_of
from snapshot._integrations.export.webdataset import WebDatasetFormat
from snapshot._integrations.parquet import ParquetWriter
from snapshot._read.dataset import Dataset, batches_of, rows_of
from snapshot._read.plan.randomness import running_total
from snapshot._storage.whole_file import whole_file
from snapshot._write.engines.choose import connect
from snapshot._write.engines.engine import Engine
from snapshot._write.engines.pickling import dump
from snapshot._write.workers.deaths import WorkerDied, are_too_many
from snapshot._write.workers.options import SaveOptions
from snapshot.errors import FailedPreconditionError


class _ShardFormat(Protocol):
    def write(self, file: Any, batches: Iterable[pa.RecordBatch], first_row: int) -> None: ...


class _ParquetFormat:
    def __init__(self, survey: Survey) -> None:
        self._hub = HubFormat(survey)

    def write(self, file: Any, batches: Iterable[pa.RecordBatch], first_row: int) -> None:
        writer = ParquetWriter(file, self._hub.schema, "the export")
        for batch in batches:
            writer.write(self._hub.batch(batch))
        writer.close()


class _JsonLinesFormat:
    def write(self, file: Any, batches: Iterable[pa.RecordBatch], first_row: int) -> None:
        for rows in itertools.chain.from_iterable(map(decode_in_parts, batches)):
            file.write(json_lines(rows))


_FORMATS: dict[str, tuple[str, Callable[[Survey], _ShardFormat]]] = {
    "parquet": ("parquet", _ParquetFormat),
    "jsonl": ("jsonl", lambda _: _JsonLinesFormat()),
    "webdataset": ("tar", WebDatasetFormat),
}


class _OpenShard(NamedTuple):
    name: str
    start: int
    stop: int


@dataclass(frozen=True)
class _Export:
    """What every worker gets."""

    dataset: Dataset
    format: _ShardFormat
    folder: OpenFolder


def export(
    dataset: Dataset,
    path: PathLike,
    format_: str,
    shard_bytes: int | str,
    workers: int | None,
    engine: Any,
    progress: bool | None,
    storage_options: StorageOptions,
) -> list[str]:
    suffix, make_format = _FORMATS[one_of("format", format_, _FORMATS)]
    size, options = byte_count("shard_bytes", shard_bytes), SaveOptions.checked(workers=workers)
    store = check_is_free(path, storage_options)  # before any wait for a save
    with contextlib.ExitStack() as stack:
        runner = None if engine == "local" and workers is None else connect(engine, options)
        if runner:
            stack.callback(runner.close)
        survey = survey_of(dataset)
        shards, shard_format = _shards(dataset, survey, size, suffix), make_format(survey)
        folder = whole_folder(path, storage_options, suffix, may_straggle=bool(runner and not runner.signals_workers))
        job = _Export(dataset, shard_format, stack.enter_context(folder))
        is_shown = is_watched() if progress is None else progress
        bar = stack.enter_context(new_bar(total=survey.rows, unit=" rows", unit_scale=True, disable=not is_shown))
        done = _on_workers(runner, workers, job, shards) if runner else (_write(job, shard) for shard in shards)
        for count in stack.enter_context(contextlib.closing(done)):
            bar.update(count)
    return [store.show(shard.name) for shard in shards]


def _shards(dataset: Dataset, survey: Survey, size: int, suffix: str) -> list[_OpenShard]:
    """They are cut by the sizes of the chunks, so that a run of large rows gets more of them."""
    rows, count = rows_of(dataset), max(min(math.ceil(survey.bytes / size), survey.rows), 1)
    cuts = np.linspace(0, survey.rows, count + 1)
    if survey.rows and rows.is_in_stored_order():
        layout = rows.layout()
        before = running_total(np.maximum(layout.sizes, 1))
        cuts = np.interp(np.linspace(0, before[-1], count + 1), before, layout.starts)
    edges = np.unique(cuts.round().astype(np.int64)).tolist() if survey.rows else [0, 0]
    digits = max(len(str(len(edges) - 1)), 5)
    return [
        _OpenShard(f"{number:0{digits}}-of-{len(edges) - 1:0{digits}}.{suffix}", start, stop)
        for number, (start, stop) in enumerate(itertools.pairwise(edges))
    ]


def _write(job: _Export, shard: _OpenShard) -> int:
    job.folder.check_is_ours()
    with whole_file(f"{job.folder.url}/{shard.name}", job.folder.options) as file:
        job.format.write(file, batches_of(job.dataset[shard.start : shard.stop]), shard.start)
        job.folder.check_is_ours()  # the export may have failed meanwhile, and been cleared away
    return shard.stop - shard.start


def _on_workers(engine: Engine, workers: int | None, job: _Export, shards: list[_OpenShard]) -> Generator[int]:
    """A shard whose worker dies is written again."""
    engine.share(job, b"" if engine.shares_memory else dump(job))
    waiting, deaths = collections.deque(shards), collections.defaultdict[_OpenShard, list[str]](list)
    running: dict[Future[Any], _OpenShard] = {}
    try:
        while waiting or running:
            while waiting and len(running) < (workers or len(shards)):
                running[engine.submit(_write, waiting[0])] = waiting[0]
                waiting.popleft()
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                shard = running.pop(future)
                if not isinstance(death := future.exception(), WorkerDied):
                    yield future.result()
                    continue
                deaths[shard].append(str(death))
                if are_too_many(deaths[shard]):
                    raise FailedPreconditionError(
                        f"Workers kept dying ({death}) on rows {shard.start:,} to {shard.stop:,}. Check their memory."
                    )
                waiting.append(shard)
    finally:
        for future in running:
            engine.withdraw(future)
        engine.close()  # before the folder is cleared
