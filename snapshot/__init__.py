"""Write a dataset once with many workers, read it while it is being written, and resume at the exact row."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from snapshot.errors import (
    AlreadyExistsError,
    CorruptError,
    FailedPreconditionError,
    InputError,
    InvalidArgumentError,
    NotFinishedError,
    NotFoundError,
    SaveFailedError,
    SchemaError,
    SnapshotError,
    SourceChangedError,
    StateMismatchError,
    StorageError,
    WaitTimeoutError,
)

if sys.platform == "win32":
    raise ImportError("snapshot needs a POSIX system, such as Linux or macOS. On Windows, run it under WSL.")

if TYPE_CHECKING:
    from snapshot._read.dataset import Dataset, concat, load
    from snapshot._read.loader import Loader
    from snapshot._read.mixture import Mixture, mix
    from snapshot._share.queue.queue import Queue
    from snapshot._write.facade import distributed_save, save
    from snapshot._write.rewrite.compact import compact
    from snapshot._write.rewrite.delete import delete
    from snapshot._write.rewrite.upsert import upsert
    from snapshot._write.save.job import Job
    from snapshot._write.sources.files import files
    from snapshot._write.upkeep.actions import cancel, clean, finish, wait
    from snapshot._write.upkeep.copy import copy
    from snapshot._write.upkeep.diff import diff
    from snapshot._write.upkeep.history import tag, untag, versions
    from snapshot._write.upkeep.prune import prune
    from snapshot._write.upkeep.status import Status, status
    from snapshot._write.upkeep.verify import verify
    from snapshot._write.workers.writer import Writer

__version__ = "0.3.0"

# Names load on first use, so that `snapshot --help` does not wait for pyarrow.
_HOMES = {
    "_share.queue.queue": ["Queue"],
    "_read.dataset": ["Dataset", "concat", "load"],
    "_read.loader": ["Loader"],
    "_read.mixture": ["Mixture", "mix"],
    "_write.rewrite.compact": ["compact"],
    "_write.rewrite.delete": ["delete"],
    "_write.rewrite.upsert": ["upsert"],
    "_write.save.job": ["Job"],
    "_write.facade": ["distributed_save", "save"],
    "_write.sources.files": ["files"],
    "_write.upkeep.actions": ["cancel", "clean", "finish", "wait"],
    "_write.upkeep.copy": ["copy"],
    "_write.upkeep.diff": ["diff"],
    "_write.upkeep.history": ["tag", "untag", "versions"],
    "_write.upkeep.prune": ["prune"],
    "_write.upkeep.status": ["Status", "status"],
    "_write.upkeep.verify": ["verify"],
    "_write.workers.writer": ["Writer"],
}

__all__ = [
    "AlreadyExistsError",
    "CorruptError",
    "Dataset",
    "FailedPreconditionError",
    "InputError",
    "InvalidArgumentError",
    "Job",
    "Loader",
    "Mixture",
    "NotFinishedError",
    "NotFoundError",
    "Queue",
    "SaveFailedError",
    "SchemaError",
    "SnapshotError",
    "SourceChangedError",
    "StateMismatchError",
    "Status",
    "StorageError",
    "WaitTimeoutError",
    "Writer",
    "cancel",
    "clean",
    "compact",
    "concat",
    "copy",
    "delete",
    "diff",
    "distributed_save",
    "files",
    "finish",
    "load",
    "mix",
    "prune",
    "save",
    "status",
    "tag",
    "untag",
    "upsert",
    "verify",
    "versions",
    "wait",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("torch", "transformers"):
            return importlib.import_module(f"snapshot.{name}")
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"snapshot.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'snapshot' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
