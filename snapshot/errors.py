"""The errors, grouped by what the caller does next. `exit_code` is what the command exits with."""


class SnapshotError(Exception):
    """The base of every error that this package raises."""

    exit_code = 1


class InvalidArgumentError(SnapshotError, ValueError):
    """A bad option, codec or address. Nothing was created."""

    exit_code = 2


class NotFoundError(SnapshotError, FileNotFoundError):
    """There is no snapshot, or no such version, at the path."""

    exit_code = 3


class NotFinishedError(SnapshotError):
    """The snapshot has no finished version yet."""

    exit_code = 3


class AlreadyExistsError(SnapshotError, FileExistsError):
    """The path holds a started or finished snapshot, or other files."""

    exit_code = 4


class SaveFailedError(SnapshotError):
    """`map` or the source raised, or the save was cancelled or replaced.

    `item` describes the item that failed and `traceback` is the original one, where there are any.
    """

    exit_code = 5

    def __init__(self, message: str, item: str | None = None, traceback: str | None = None) -> None:
        super().__init__(message)
        self.item = item
        self.traceback = traceback


class CorruptError(SnapshotError):
    """Stored data is damaged or missing."""

    exit_code = 6


class WaitTimeoutError(SnapshotError, TimeoutError):
    """Nothing moved for `timeout` seconds."""

    exit_code = 7


class FailedPreconditionError(SnapshotError):
    """The store, the workers or the installation cannot do what was asked."""

    exit_code = 8


class InputError(SnapshotError, ValueError):
    """An input cannot be read."""

    exit_code = 9


class SchemaError(SnapshotError, ValueError):
    """A value cannot be stored, or conflicts with the rows before it."""

    exit_code = 9


class SourceChangedError(SnapshotError):
    """The input or `map` is not the one that the save was started with."""

    exit_code = 10


class StateMismatchError(SnapshotError):
    """A reader's state belongs to another snapshot, seed or shuffle."""

    exit_code = 10


class StorageError(SnapshotError, OSError):
    """The store still fails after retries, or is full."""

    exit_code = 1
