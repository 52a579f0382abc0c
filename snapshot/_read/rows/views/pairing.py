"""Which rows of several datasets go together: by a key, by the row that they come from, or by number."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from snapshot._format import kinds
from snapshot._migrations.pairing import check_pair_by_number
from snapshot._read.plan.randomness import Numbers, runs
from snapshot._read.rows.rows import Extent, Rows, own_versions
from snapshot._read.rows.views.ancestry import BY_KEY, kin_of
from snapshot._read.rows.views.columns import checked_names
from snapshot._read.rows.views.or_none import OrNone
from snapshot._read.rows.views.picked import Picked
from snapshot._table.derivation import Table, joined, table_of
from snapshot._table.row_ids import ABSENT
from snapshot.errors import InvalidArgumentError

_MISSING = ("error", "drop", "none")


class PairingRule(NamedTuple):
    on: tuple[str, ...] = ()
    missing: str = "error"


def pairing_rule(on: Any, missing: Any) -> PairingRule:
    if not isinstance(missing, str) or missing not in _MISSING:
        raise InvalidArgumentError(f"missing must be one of {', '.join(map(repr, _MISSING))}, not {missing!r}.")
    return PairingRule(() if on is None else tuple(checked_names(on, "on")), missing)


class Alignment(NamedTuple):
    sides: Sequence[Rows]  # with the rows that go together at the same numbers
    alike: int | None = None  # so many first rows go together as they lie; None for all
    limit: int | None = None  # of the rows that are known, until the saves have ended


class _Partners(NamedTuple):
    pairs: Table  # ascending runs, whose `key` is a row of the first dataset, and `place` its partner
    stale: Table

    @property
    def alike(self) -> int:
        first = self.pairs[:1]
        return int(first["count"][(first["key"] == 0) & (first["place"] == 0)].sum())

    def numbers(self, count: int) -> Numbers:
        found = np.full(count, ABSENT)
        found[runs(self.pairs["key"], self.pairs["count"])] = runs(self.pairs["place"], self.pairs["count"])
        return found


def align(parents: Sequence[Rows], extents: Sequence[Extent], rule: PairingRule, as_columns: bool) -> Alignment:
    """While a save runs, rows are given for as long as they go together as they lie. The rest wait for its end."""
    (first, *others), counts = parents, [extent.rows for extent in extents]
    has_ended = all(extent.is_complete for extent in extents)
    if rule.on and not has_ended:
        return Alignment(parents, 0, 0)
    each = [_partners(first, other, (counts[0], count), rule) for other, count in zip(others, counts[1:], strict=True)]
    if not any(each):
        if rule.missing != "error" and has_ended and len(set(counts)) > 1:
            raise InvalidArgumentError(
                f"missing={rule.missing!r} cannot tell which rows lack a partner, as these datasets pair by number. "
                f"Give them one length, or {BY_KEY}."
            )
        return Alignment(parents)
    alike = min([*counts, *(partners.alike for partners in each if partners)])
    if not has_ended:
        starts = np.concatenate([parent.layout().starts for parent in parents])  # a listed chunk may not change
        return Alignment(parents, alike, int(starts[starts <= alike].max()))
    if any(not partners and count != counts[0] for partners, count in zip(each, counts[1:], strict=True)):
        return Alignment(parents)  # which is refused for its lengths
    if alike == counts[0]:
        sides = [rows if count == alike else Picked(rows, slice(alike)) for rows, count in zip(parents, counts)]  # noqa: B905
        return Alignment(sides, alike)
    numbers = [partners.numbers(counts[0]) if partners else np.arange(counts[0]) for partners in each]
    for other, partners, own in zip(others, each, numbers, strict=True):
        if rule.missing == "error" and partners and own.min() == ABSENT:
            raise _missing(first, other, np.flatnonzero(own == ABSENT), partners.stale)
    if rule.missing == "drop" and len(kept := np.flatnonzero(np.min(numbers, 0) != ABSENT)) < counts[0]:
        first, numbers = Picked(first, kept), [own[kept] for own in numbers]
    picked = [
        OrNone(other, own, first, as_columns) if (own == ABSENT).any() else Picked(other, own)
        for other, own in zip(others, numbers, strict=True)
    ]
    return Alignment([first, *picked], alike)


def _partners(a: Rows, b: Rows, counts: tuple[int, int], rule: PairingRule) -> _Partners | None:
    """None if they pair by number."""
    if rule.on:
        return _by_key(a, b, counts, rule.on)
    if (kin := kin_of(a, b, counts)) is None:
        check_pair_by_number(own_versions(a), own_versions(b), BY_KEY)
        return None
    pairs = kin.current[np.argsort(kin.current["key"], kind="stable")]
    if len(twice := np.flatnonzero(np.diff(pairs["key"]) < pairs["count"][:-1])):
        one, other = pairs[twice[0]], pairs[twice[0] + 1]
        raise InvalidArgumentError(
            f"Row {other['key']:,} of {a.name()} has two partners in {b.name()}, the rows "
            f"{one['place'] + other['key'] - one['key']:,} and {other['place']:,}. Keep one of them, or put the "
            "dataset with more rows first."
        )
    return _Partners(joined(pairs), kin.stale)


def _by_key(a: Rows, b: Rows, counts: tuple[int, int], on: Sequence[str]) -> _Partners:
    from snapshot._read.rows.views.keys import checked_keys, key_schema, places_in  # it is slow to import

    names = [a.name(), b.name()] if a.name() != b.name() else ["the first dataset", "the other dataset"]
    sides = {name: rows for name, rows, count in zip(names, (a, b), counts, strict=True) if count}
    schema, found, stale = key_schema(sides, on) if sides else None, np.full(counts[0], ABSENT), table_of(0)
    keys = [checked_keys(rows, name, schema, may_repeat=name == names[0]) for name, rows in sides.items()]
    if len(keys) > 1:
        places = places_in(keys[1], keys[0]).combine_chunks()
        found[kinds.as_numpy(places.is_valid())] = kinds.as_numpy(places.drop_null())
        with contextlib.suppress(InvalidArgumentError):  # the key is the way out of those
            stale = kin.stale if (kin := kin_of(a, b, counts)) else stale
        rows = runs(stale["key"], stale["count"])
        found[rows[found[rows] == runs(stale["place"], stale["count"])]] = ABSENT
    rows = np.flatnonzero(found != ABSENT)
    return _Partners(joined(table_of(len(rows), key=rows, place=found[rows])), stale)


def _missing(a: Rows, b: Rows, lacking: Numbers, stale: Table) -> InvalidArgumentError:
    is_stale = ((stale["key"] <= lacking[0]) & (lacking[0] < stale["key"] + stale["count"])).any()
    problem = "was changed by an upsert, and is not what its partner in {} was made from"
    others = f" So {len(lacking):,} rows lack one." * (len(lacking) > 1)
    return InvalidArgumentError(
        f"Row {lacking[0]:,} of {a.name()} {(problem if is_stale else 'has no partner in {}').format(b.name())}."
        f"{others} Bring it up to date with mode='cache', or pass missing='drop' or 'none' (--missing)."
    )
