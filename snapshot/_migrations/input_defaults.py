"""Unfinished saves that an earlier release began, on input that it read otherwise than this one does."""

from collections.abc import Iterable

from snapshot.errors import SourceChangedError

# By the kind of warning that it stored then: what the rows so far lack, and how to go on as it did.
_READ_OTHERWISE = {
    "partition": ("the columns that folders like lang=en name", "partitions=False"),
    "webdataset member": ("the webdataset library's choice of members", 'members="all"'),
    "webdataset suffix": ("the webdataset library's lower-case suffixes", 'members="all"'),
    "megatron modes": ("the modes of their sequences", None),
    "class names": ("labels that are matched by name", None),
}


def check_is_read_alike(url: str, warnings: Iterable[str]) -> None:
    """Its fingerprint has the options that were given, and so misses a default that has changed."""
    for kind in warnings:
        if kind in _READ_OTHERWISE:
            lacking, option = _READ_OTHERWISE[kind]
            as_it_was = f", or go on as it began with {option} and force=True (--force)" if option else ""
            raise SourceChangedError(
                f"Cannot go on with {url}: an earlier release began it, and its rows so far lack {lacking}. Start "
                f"again with mode='overwrite' (--overwrite){as_it_was}."
            )
