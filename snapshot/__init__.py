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
    from snapshot._api.dataset import Dataset, concat, load
    from snapshot._api.loader import Loader
    from snapshot._api.mixture import Mixture, mix
    from snapshot._queue.queue import Queue
    from snapshot._rewriting.compact import compact
    from snapshot._rewriting.delete import delete
    from snapshot._saving.job import Job
    from snapshot._saving.save import distributed_save, save
    from snapshot._sources.files import files
    from snapshot._upkeep.actions import cancel, clean, finish, wait
    from snapshot._upkeep.history import tag, untag, versions
    from snapshot._upkeep.prune import prune
    from snapshot._upkeep.status import Status, status
    from snapshot._upkeep.verify import verify
    from snapshot._write.writer import Writer

__version__ = "0.1.0"

# Names load on first use, so that `snapshot --help` does not wait for pyarrow.
_HOMES = {
    "_queue.queue": ["Queue"],
    "_api.dataset": ["Dataset", "concat", "load"],
    "_api.loader": ["Loader"],
    "_api.mixture": ["Mixture", "mix"],
    "_rewriting.compact": ["compact"],
    "_rewriting.delete": ["delete"],
    "_saving.job": ["Job"],
    "_saving.save": ["distributed_save", "save"],
    "_sources.files": ["files"],
    "_upkeep.actions": ["cancel", "clean", "finish", "wait"],
    "_upkeep.history": ["tag", "untag", "versions"],
    "_upkeep.prune": ["prune"],
    "_upkeep.status": ["Status", "status"],
    "_upkeep.verify": ["verify"],
    "_write.writer": ["Writer"],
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
    "delete",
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
