"""The digest of `depends_on`."""

import hashlib
import os
from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from snapshot._write.fingerprint.walker import Walker
from snapshot.errors import InvalidArgumentError


def dependencies_digest(depends_on: Any, destination: str) -> str:
    """Files count by their content, and not by where they are."""
    values = list(depends_on) if isinstance(depends_on, list | tuple) else [depends_on]
    values += [Path(value) for value in values if isinstance(value, str) and _is_a_path(value)]
    walker = Walker(of_path=lambda path: _of_path(path, destination))
    found = walker.whole(values, "depends_on")
    if walker.unseen:
        raise InvalidArgumentError(
            f"Cannot compare {next(iter(walker.unseen))} between runs. Give plain values, such as a name or a "
            "version, and the Path of each file."
        )
    return found


def _is_a_path(text: str) -> bool:
    """A plain word, such as "train", may be a large folder's name by chance."""
    path = os.path.expanduser(text)
    return os.path.isfile(path) or ("/" in text and bool(text.strip("./")) and os.path.isdir(path))


def _of_path(path: str, destination: str) -> Any:
    try:
        return content_at(path, os.path.realpath(destination))
    except OSError as error:
        raise InvalidArgumentError(
            f"Cannot read {error.filename}, which is in depends_on (--depends-on): {error.strerror}."
        ) from None


def content_at(path: str, destination: str = "", above: tuple[str, ...] = ()) -> Any:
    """The digest of a file, or those of the files in a folder."""
    real = os.path.realpath(os.path.expanduser(path))
    if not os.path.isdir(real):
        with open(os.path.expanduser(path), "rb") as file:
            return hashlib.file_digest(file, xxh3_64).hexdigest()
    if real in above:  # a link leads back up
        return None
    names = sorted(name for name in os.listdir(real) if not name.startswith(".") and name != "__pycache__")
    paths = {name: os.path.join(real, name) for name in names}
    return [(name, content_at(at, destination, (*above, real))) for name, at in paths.items() if at != destination]
