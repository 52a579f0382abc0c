"""What an MDS index and the reader of its shards both speak of."""

import msgspec

from snapshot.errors import InputError


class ShardFile(msgspec.Struct):
    basename: str
    bytes: int
    hashes: dict[str, str] = {}


def refuse_encoding(file: str, column: str, encoding: str) -> InputError:
    why = "is pickled, and loading it could run any code" if encoding == "pkl" else f"has the encoding {encoding!r}"
    return InputError(
        f"The column {column!r} of {file} {why}. If you trust the files, read them with streaming.LocalDataset and "
        "save that."
    )
