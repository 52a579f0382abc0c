"""A web server, which can only be read, and cannot be listed."""

import secrets
from typing import Any

from snapshot._arguments import StorageOptions
from snapshot._storage import faults
from snapshot._storage.remote import RemoteBackend

_FORBIDDEN = 403


class HttpBackend(RemoteBackend):
    can_list = False

    def __init__(self, url: str, options: StorageOptions) -> None:
        super().__init__(url, options)
        self._readable: str | None = None  # a name that the server has sent
        self._hides_absence = False

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__(), {"_readable": self._readable}

    def _path(self, name: str) -> str:
        root, mark, query = self._root.partition("?")
        return f"{root.rstrip('/')}/{name}{mark}{query}"

    def get(self, name: str) -> bytes:
        """A public bucket that may not be listed answers 403 for a missing name, as it does for an expired link."""
        try:
            data = super().get(name)
        except Exception as error:
            if faults.status_of(error) != _FORBIDDEN or not self._forbids_only_the_absent():
                raise
            return self._get_again(name)
        self._readable = self._readable or name
        return data

    def _forbids_only_the_absent(self) -> bool:
        if self._readable is None or self._status(self._readable) is not None:
            return False
        self._hides_absence = self._hides_absence or self._status(secrets.token_hex(8)) == _FORBIDDEN
        return self._hides_absence

    def _status(self, name: str) -> int | None:
        """How the server refuses a name, if it does."""
        try:
            super().get(name)
        except FileNotFoundError:
            return 404
        except Exception as error:
            if faults.status_of(error) != _FORBIDDEN:
                raise
            return _FORBIDDEN
        return None

    def _get_again(self, name: str) -> bytes:
        """The first refusal may have been a passing one, of everything."""
        try:
            return super().get(name)
        except Exception as error:
            if faults.status_of(error) == _FORBIDDEN:
                raise FileNotFoundError(name) from None
            raise

    def size(self, name: str) -> int:
        try:
            size: Any = self._fs.size(self._path(name))
        except FileNotFoundError as error:
            raise faults.behind_not_found(error) from None
        return len(self.get(name)) if size is None else int(size)
