"""What every output format provides."""

from abc import ABC, abstractmethod
from typing import Any

from snapshot import Dataset, SchemaError

KIND = b"snapshot:kind"  # the mark on a schema or field that says how its values read back


class OutputEncoder(ABC):
    @abstractmethod
    def encode(self, items: list[Any]) -> bytes:
        """The next bytes of the output, for some rows or Arrow batches."""

    def finish(self) -> bytes:
        return b""

    def size_of(self, items: list[Any], encoded: bytes) -> int:
        """About how much memory the items took."""
        return len(encoded)


def changed_midway(change: str, format_: str) -> SchemaError:
    return SchemaError(
        f"{change} after the {format_} output had begun, and that has one schema for all rows. Write to a file (-o), "
        "which waits for the final schema; or run `snapshot wait` first; or use JSON Lines."
    )


def no_columns(dataset: Dataset, format_: str) -> SchemaError:
    return SchemaError(f"The rows of {dataset!r} have no columns, which {format_} cannot express. Use JSON Lines.")
