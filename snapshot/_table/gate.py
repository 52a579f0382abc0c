"""The feature gate. A record names what a reader, or only a writer, must know, so a new feature needs no new format.

To add one, put its name in a set below, and `require` it in the first record that uses it.
"""

from collections.abc import Collection
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from snapshot._format import features
from snapshot._storage.store import Store
from snapshot.errors import FailedPreconditionError

ROW_IDS, SPLICES, UPGRADED = "row_ids", "splices", "upgraded"
READER_FEATURES = frozenset({*features.FEATURES, ROW_IDS, SPLICES, UPGRADED})
DERIVED = "derived"
WRITER_FEATURES = frozenset({DERIVED})


class Gated(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """These two fields keep their names and places, whatever else a feature changes in a record."""

    reader_features: tuple[str, ...] = ()
    writer_features: tuple[str, ...] = ()


class _AnyRecord(msgspec.Struct):
    head: Gated = Gated()
    output: Gated = Gated()


G = TypeVar("G", bound=Gated)


def require(gated: G, readers: Collection[str] = (), writers: Collection[str] = ()) -> G:
    """A head, or an output, that also needs these features. No later record of a manifest needs fewer."""
    return replace(
        gated,
        reader_features=tuple(sorted({*gated.reader_features, *readers})),
        writer_features=tuple(sorted({*gated.writer_features, *writers})),
    )


def check_can_read(store: Store, record: bytes) -> None:
    """Before a record is decoded, as a feature may have changed its fields."""
    if b'"reader_features"' in record:
        found = msgspec.json.decode(record, type=_AnyRecord)
        _refuse_unknown(store, "read", found.head.reader_features + found.output.reader_features, READER_FEATURES)


def check_can_write(store: Store, gated: Gated) -> None:
    _refuse_unknown(store, "change", gated.writer_features, READER_FEATURES | WRITER_FEATURES)


def _refuse_unknown(store: Store, verb: str, needed: Collection[str], known: frozenset[str]) -> None:
    if unknown := sorted(set(needed) - known):
        raise FailedPreconditionError(
            f"This release cannot {verb} {store.url}, which uses the newer {_named(unknown)}. Upgrade snapshot-data."
        )


def _named(names: list[str]) -> str:
    return f"feature{'s' * (len(names) > 1)} {', '.join(map(repr, names))}"
