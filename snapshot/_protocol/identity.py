"""`snapshot.json`: the format version, and the random id under which the manifest lies."""

import json
import re

from xxhash import xxh3_64_hexdigest

from snapshot._protocol.records import FORMAT, corrupt
from snapshot._storage.backend import TEMP_SUFFIX
from snapshot._storage.store import Store
from snapshot.errors import AlreadyExistsError, CorruptError, FailedPreconditionError, StorageError

NAME = "snapshot.json"


def _contents(id_: str) -> bytes:
    checksum = xxh3_64_hexdigest(f"{FORMAT} {id_}".encode())
    return json.dumps({"format": FORMAT, "id": id_, "checksum": checksum}).encode() + b"\n"


def read_id(store: Store) -> str | None:
    data = store.read(NAME)
    return None if data is None else _parse(store, data)


def _parse(store: Store, data: bytes) -> str:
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
    if not isinstance(id_, str) or not re.fullmatch("[0-9a-f]{16}", id_) or stored != json.loads(_contents(id_)):
        raise corrupt(store, NAME, "it does not match its checksum")
    return id_


def establish_id(store: Store) -> str:
    """The id of the snapshot here, after making one if the path is empty."""
    store.check_can_create()
    # Listing comes first: files that a snapshot being made beside us adds are newer than its snapshot.json.
    others = _other_files(store)
    try:
        id_ = read_id(store)
    except CorruptError:
        if "manifest" in others:
            raise
        id_, others = None, [NAME, *others]
    made = False
    if id_ is None:
        if others:
            raise AlreadyExistsError(
                f"{store.url} holds files that are not a snapshot's, such as {others[0]!r}. Save to an empty path."
            )
        id_ = store.clock.token()
        winner = store.create(NAME, _contents(id_))
        id_, made = (id_, True) if winner is None else (_parse(store, winner), False)
    try:
        store.check_is_atomic(NAME, _contents(id_))
    except FailedPreconditionError:
        if made:
            store.delete(NAME)
        raise
    return id_


def _other_files(store: Store) -> list[str]:
    try:
        names = store.children("")
    except StorageError as error:
        if isinstance(error.__cause__, NotADirectoryError):
            raise AlreadyExistsError(f"{store.url} is a file, or lies in one. Save to a new or empty folder.") from None
        raise
    ours = (NAME, "lost+found")
    return sorted(n for n in names if n not in ours and not (n.startswith(f"{NAME}.") and n.endswith(TEMP_SUFFIX)))
