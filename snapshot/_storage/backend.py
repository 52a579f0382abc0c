"""What a kind of store must offer. Names are relative to the snapshot, with forward slashes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

TEMP_SUFFIX = ".tmp"


class Draft(Protocol):
    """A file written piece by piece, which gets its name, durably, only when it is whole."""

    def add(self, parts: Sequence[Any]) -> None: ...

    def publish(self) -> None: ...

    def close(self) -> None:
        """Remove what is left of it under a temporary name."""


class Backend(ABC):
    """Single attempts, which may fail in any way. `FileNotFoundError` alone means that a name is absent."""

    remote = False
    can_create = True
    can_list = True
    in_process = False  # no other process can see it

    @abstractmethod
    def create(self, name: str, data: bytes) -> None:
        """Make the name appear, durably and with all its bytes, or raise because it exists."""

    @abstractmethod
    def put(self, name: str, parts: Sequence[Any], durable: bool) -> None:
        """Write a file whole, over whatever has its name."""

    def draft(self, name: str) -> Draft | None:
        """None where a file must be sent whole."""
        return None

    @abstractmethod
    def get(self, name: str) -> bytes: ...

    @abstractmethod
    def get_range(self, name: str, start: int, stop: int) -> Any:
        """A buffer, which is short if the file is."""

    @abstractmethod
    def size(self, name: str) -> int: ...

    @abstractmethod
    def children(self, folder: str) -> list[str]:
        """The base names of the files and folders directly in a folder."""

    @abstractmethod
    def walk(self, folder: str) -> Iterator[str]:
        """The name of every file below a folder."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    def remove_empty_folders(self, folder: str) -> None:  # noqa: B027
        """Those below a folder, on a store that has any. A writer that loses its own makes it again."""

    @abstractmethod
    def may_pass(self, error: Exception) -> bool:
        """Whether trying again could help."""

    def may_hang(self, has_deadline: bool) -> bool:
        """Whether a call is worth a thread of its own, which its caller can leave behind."""
        return False

    def redact(self, text: str) -> str:
        return text
