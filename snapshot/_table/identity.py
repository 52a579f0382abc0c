"""`snapshot.json`: the format version, and the random id under which the manifest lies."""

import json
import re
from typing import Literal, NamedTuple

from xxhash import xxh3_64_hexdigest

from snapshot._storage.backend import TEMP_SUFFIX
from snapshot._storage.store import Store
from snapshot._table.records import corrupt
from snapshot.errors import AlreadyExistsError, CorruptError, FailedPreconditionError, StorageError

NAME = "snapshot.json"
Format = Literal[1, 2]
FORMAT: Format = 2  # of a new snapshot


class Identity(NamedTuple):
    format: Format
    id: str

    def contents(self) -> bytes:
        checksum = xxh3_64_hexdigest(f"{self.format} {self.id}".encode())
        return json.dumps({"format": self.format, "id": self.id, "checksum": checksum}).encode() + b"\n"


def read_id(store: Store) -> str | None:
    found = read(store)
    return found.id if found else None


def read(store: Store) -> Identity | None:
    data = store.read(NAME)
    return None if data is None else _parse(store, data)


def _parse(store: Store, data: bytes) -> Identity:
    try:
        stored = json.loads(data)
        format_, id_ = stored["format"], stored.get("id")
    except (ValueError, KeyError, TypeError) as error:
        raise corrupt(store, NAME, "it is not a snapshot's description") from error
    if isinstance(format_, int) and format_ > FORMAT:
        raise FailedPreconditionError(
            f"{store.show(NAME)} says that the snapshot has format {format_}, and this release reads up to format "
            f"{FORMAT}. Upgrade snapshot-data."
        )
    found = Identity(format_, id_)
    is_valid = format_ in (1, 2) and isinstance(id_, str) and re.fullmatch("[0-9a-f]{16}", id_)
    if not is_valid or stored != json.loads(found.contents()):
        raise corrupt(store, NAME, "it does not match its checksum")
    return found


def establish(store: Store, format_: Format = FORMAT) -> Identity:
    """The identity of the snapshot here, after making one of this format if the path is empty."""
    store.check_can_create()
    # Listing comes first: files that a snapshot being made beside us adds are newer than its snapshot.json.
    others = other_files(store)
    try:
        found = read(store)
    except CorruptError:
        if "manifest" in others:
            raise
        found, others = None, [NAME, *others]
    made = False
    if found is None:
        if others:
            raise AlreadyExistsError(
                f"{store.url} holds files that are not a snapshot's, such as {others[0]!r}. Save to an empty path."
            )
        found = Identity(format_, store.clock.token())
        winner = store.create(NAME, found.contents())
        found, made = (found, True) if winner is None else (_parse(store, winner), False)
    try:
        store.check_is_atomic(NAME, found.contents())
    except FailedPreconditionError:
        if made:
            store.delete(NAME)
        raise
    return found


def other_files(store: Store) -> list[str]:
    try:
        names = store.children("")
    except StorageError as error:
        if isinstance(error.__cause__, NotADirectoryError):
            raise AlreadyExistsError(f"{store.url} is a file, or lies in one. Save to a new or empty folder.") from None
        raise
    ours = (NAME, "lost+found")
    return sorted(n for n in names if n not in ours and not (n.startswith(f"{NAME}.") and n.endswith(TEMP_SUFFIX)))
