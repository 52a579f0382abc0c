"""Which rows a loader leaves out: those of `exclude`, and those that were deleted since its state was taken."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import Rows, own_versions
from snapshot._read.rows.tracing import LeavesOut, traced
from snapshot._table.row_ids import ABSENT, Numbering
from snapshot._table.version import Version
from snapshot.errors import InvalidArgumentError

Sources = Mapping[str | None, Rows]  # a dataset's one source has no name

_TRACED_AT_ONCE = 1 << 20
_SLOTS_FOR_AN_ID = 16


class IdSet:
    """A table of each id's low bits rules most others out, which is several times as quick as a search."""

    def __init__(self, ids: Numbers) -> None:
        self._ids = np.sort(ids)
        highest = int(self._ids[-1]) if len(ids) else 0
        self._slots = np.zeros(1 << min(highest, len(ids) * _SLOTS_FOR_AN_ID).bit_length(), bool)
        self._slots[ids & (len(self._slots) - 1)] = True
        self._is_exact = highest < len(self._slots)

    def __reduce__(self) -> tuple[Any, ...]:
        return IdSet, (self._ids,)

    def has(self, ids: Numbers) -> Numbers:
        found: Numbers = self._slots[ids & (len(self._slots) - 1)]
        if self._is_exact:
            found &= ids < len(self._slots)
        else:
            found[found] = self._ids.take(self._ids.searchsorted(ids[found]), mode="clip") == ids[found]
        return found


class Excluded(NamedTuple):
    source: str | None  # None for every source
    numbering: Numbering | None  # None for ids that came without their snapshot
    ids: IdSet


def checked_exclude(exclude: object) -> tuple[Excluded, ...]:
    if isinstance(exclude, pa.Table) and {"source", "row_id"} <= set(exclude.column_names):  # from `locate`
        names, ids = exclude["source"].to_pylist(), exclude["row_id"].to_numpy()
        exclude = {name: ids[np.array(names, object) == name] for name in set(names)}
    by_source = exclude if isinstance(exclude, Mapping) else {} if exclude is None else {None: exclude}
    return tuple(each for name, rows in by_source.items() for each in _excluded(name, rows))


def _excluded(source: str | None, given: Any) -> list[Excluded]:
    if isinstance(rows := getattr(given, "_rows", None), Rows):
        found = {version.numbering: [np.empty(0, np.int64)] for version in own_versions(rows)}
        for start in range(0, count := rows.wait_for().rows, _TRACED_AT_ONCE):
            for trace in traced(rows, np.arange(start, min(start + _TRACED_AT_ONCE, count))):
                found[trace.version.numbering].append(trace.ids)
        return [Excluded(source, numbering, IdSet(np.concatenate(ids))) for numbering, ids in found.items()]
    ids = np.asarray(list(given) if isinstance(given, Iterable) and not hasattr(given, "__array__") else given)
    if ids.ndim != 1 or (ids.size and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= 2**63)):
        raise InvalidArgumentError(
            "exclude takes a list of row ids, {source: row ids} for a mixture, or a view such as ds.filter(...), "
            f"not {given!r:.80}."
        )
    return [Excluded(source, None, IdSet(ids.astype(np.int64)))] if ids.size else []


def check_exclude(exclude: Iterable[Excluded], sources: Sources) -> None:
    """An id that might mean another row, or none, must not pass in silence."""
    for name, numbering, _ in exclude:
        if name is not None and name not in sources:
            known = "This is no mixture: give the ids alone." if None in sources else f"They are: {list(sources)}."
            raise InvalidArgumentError(f"exclude names {name!r}, which is no source. {known}")
        meant = sources.values() if name is None else [sources[name]]
        numberings = {version.numbering for rows in meant for version in own_versions(rows)}
        if numbering is None and len(numberings) > 1:
            by_name = "{source: row ids}, or " if len(meant) > 1 else ""
            raise InvalidArgumentError(
                f"These rows are from several snapshots, each with ids of its own. Give exclude {by_name}a view of the "
                "rows, as in snapshot.load(path).take(row_ids=ids)."
            )
        if numbering is not None and numbering not in numberings:
            raise InvalidArgumentError(
                "exclude is a view of another snapshot than the loader reads (one that was overwritten since is "
                "another), so its ids mean other rows. Make it from the loader's own dataset and version."
            )


class Deletions:
    """For each version that a state has put in the place of a later one that was loaded: that later one."""

    def __init__(self, loaded: Mapping[Version, Version] | None = None) -> None:
        self._loaded = dict(loaded or {})
        self._counts = {
            version: count
            for version, later in self._loaded.items()
            if later.head.version > version.head.version and later.head.id_files != version.head.id_files
            if later.numbering == version.numbering
            if (count := int(version.row_ids.missing_from(later.row_ids)["count"].sum()))
        }

    def after(self, replaced: Iterable[tuple[Version, Version]]) -> "Deletions":
        return Deletions({new: self._loaded.get(old, old) for old, new in replaced})

    def count(self) -> int:
        return sum({(version.id, version.head.version): count for version, count in self._counts.items()}.values())

    def later_than(self, version: Version) -> Version | None:
        """If it lacks any of that one's rows."""
        return self._loaded[version] if version in self._counts else None

    def has(self, version: Version, ids: Numbers) -> Numbers:
        later = self.later_than(version)
        return later.row_ids.numbers_of(ids) == ABSENT if later else np.zeros(len(ids), bool)


def leaving_out(name: str | None, rows: Rows, exclude: Iterable[Excluded], deletions: Deletions) -> LeavesOut | None:
    """None if a source has nothing to leave out."""
    own = [each for each in exclude if each.source in (None, name)]
    has_deleted = deletions.count() and any(map(deletions.later_than, rows.versions()))

    def is_excluded(version: Version, ids: Numbers) -> Numbers:
        found = np.zeros(len(ids), bool)
        for each in own:
            if each.numbering in (None, version.numbering):
                found |= each.ids.has(ids)
        return found

    leaves_out = LeavesOut(is_excluded if own else None, deletions.has if has_deleted else None)
    return leaves_out if any(leaves_out) else None
