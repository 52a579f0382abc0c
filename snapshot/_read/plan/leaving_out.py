"""A stage that takes rows out of their batches. Every other row keeps its position."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from snapshot._read.plan.randomness import Numbers, hashes, running_total
from snapshot._read.plan.sorting import grouped
from snapshot._read.plan.spans import Picks, RankSpan, Stocked, Wait, as_array, stocked_for
from snapshot.errors import FailedPreconditionError

_TRIES = 48
_SEARCHED_AT_ONCE = 1 << 16


class Gaps(NamedTuple):
    """What each source leaves out."""

    tests: Sequence[Callable[[Numbers], Numbers] | None]  # each gives a mask of some rows
    count: Callable[[int], int]  # of a source's known rows; 0 if it is not to give any
    is_drawn: Callable[[int], Numbers | None]  # a mask of a source's rows that have a weight, if it has weights

    def in_picks(self, picks: Picks) -> Numbers:
        return self._by_source(self._in_source, picks)

    def cannot_stand_in(self, picks: Picks) -> Numbers:
        return self._by_source(self._never_come, picks)

    def _by_source(self, test: Callable[[int, Numbers], Numbers], picks: Picks) -> Numbers:
        if len(self.tests) == 1:
            return test(0, picks.rows)
        found = np.zeros(len(picks.rows), bool)
        for source, places, _ in grouped(picks.sources):
            found[places] = test(source, picks.rows[places])
        return found

    def _in_source(self, source: int, rows: Numbers) -> Numbers:
        test = self.tests[source]
        return test(rows) if test else np.zeros(len(rows), bool)

    def _never_come(self, source: int, rows: Numbers) -> Numbers:
        is_drawn, is_out = self.is_drawn(source), self._in_source(source, rows)
        return is_out if is_drawn is None else is_out | ~is_drawn[rows]

    def candidates(self, sources: Numbers, rows: Numbers) -> Iterator[Picks]:
        """To stand in for these rows: first near ones, whose blocks are at hand, and then from ever further off."""
        counts = np.array([self.count(source) for source in sources.tolist()])
        for attempt in range(_TRIES):
            distance = (hashes(rows, attempt) >> np.uint64(63 - attempt)).view(np.int64) + 1
            picks = Picks.of(np.abs(rows - distance) % counts, sources)
            yield picks._replace(is_repeat=np.ones(len(rows), bool))

    def stand_ins(self, picks: Picks) -> Picks:
        """They depend on these picks alone, so a resumed run has the same."""
        found, wanted = Picks(*map(np.array, picks)), np.ones(len(picks.rows), bool)
        for candidates in self._candidates_anywhere(picks):
            will_do = wanted & ~self.cannot_stand_in(candidates)
            found.sources[will_do], found.rows[will_do] = candidates.sources[will_do], candidates.rows[will_do]
            wanted &= ~will_do
            if not wanted.any():
                return found
        found.sources[wanted], found.rows[wanted] = self._any_row()
        return found

    def _candidates_anywhere(self, picks: Picks) -> Iterator[Picks]:
        """Or if a whole source is left out, one row would stand in for all of it."""
        yield from self.candidates(picks.sources, picks.rows)
        spread = (hashes(picks.rows, _TRIES) >> np.uint64(2)).view(np.int64)
        for source in filter(self.count, range(len(self.tests))):
            yield from self.candidates(np.full_like(picks.sources, source), spread)

    def _any_row(self) -> tuple[int, int]:
        for source in range(len(self.tests)):
            for start in range(0, count := self.count(source), _SEARCHED_AT_ONCE):
                rows = np.arange(start, min(start + _SEARCHED_AT_ONCE, count))
                if len(kept := rows[~self._never_come(source, rows)]):
                    return source, int(kept[0])
        raise FailedPreconditionError("Every row is excluded or deleted, so none is left to fill a batch with.")


def leave_out(
    plan: Iterator[RankSpan | Wait], gaps: Gaps, refills: bool, has_a_budget: bool
) -> Iterator[RankSpan | Wait]:
    """With `refills`, other rows of its batch take a row's place. Otherwise the batch is shorter, or does not come."""
    for span in _in_whole_batches(plan):
        if isinstance(span, Wait) or not (is_out := gaps.in_picks(span.picks)).any():
            yield span
        elif not refills:
            yield _without(span, is_out)
        else:
            yield _refilled(span, is_out, gaps, has_a_budget)
        del span


def _in_whole_batches(plan: Iterator[RankSpan | Wait]) -> Iterator[RankSpan | Wait]:
    """So that what fills a batch does not depend on where a window ends."""
    held: Picks | None = None
    for span in plan:
        if isinstance(span, Wait):
            yield span._replace(if_it_fails=None)
            continue
        if held:
            ends = as_array(span.ends) + len(held.rows)
            span = span._replace(picks=Picks.joined([held, span.picks]), ends=ends, stocked=None)
        count = int(span.ends[-1]) if len(span.ends) else 0
        held = span.picks.cut(count, None) if count < len(span.picks.rows) else None
        if count:
            yield _taking(span, np.arange(count)) if held else span
        del span


def _without(span: RankSpan, is_out: Numbers) -> RankSpan:
    ends = running_total(~is_out)[as_array(span.ends)]
    comes = np.diff(ends, prepend=0) > 0
    return _taking(span, np.flatnonzero(~is_out))._replace(ends=ends[comes], positions=as_array(span.positions)[comes])


def _refilled(span: RankSpan, is_out: Numbers, gaps: Gaps, has_a_budget: bool) -> RankSpan:
    edges, out, kept = np.append(0, as_array(span.ends)), np.flatnonzero(is_out), np.flatnonzero(~is_out)
    out_before = np.searchsorted(out, edges)
    kept_before, batches = edges - out_before, np.repeat(np.arange(len(edges) - 1), np.diff(out_before))
    left, turns = np.diff(kept_before)[batches], np.arange(len(out)) - out_before[batches]
    places, has_some = np.arange(len(is_out)), left > 0
    places[out[has_some]] = kept[(kept_before[batches] + turns % np.maximum(left, 1))[has_some]]
    span = _taking(span, places)
    span = span._replace(picks=span.picks._replace(is_repeat=span.picks.is_repeat | is_out))
    if has_some.all():
        return span
    span = _with_stand_ins(span, out[~has_some], gaps)
    if has_a_budget:  # which only a single row of unknown length is sure to fit
        return _without(span, np.bincount(out[~has_some & (turns > 0)], minlength=len(is_out)) > 0)
    return span


def _with_stand_ins(span: RankSpan, places: Numbers, gaps: Gaps) -> RankSpan:
    others, picks = gaps.stand_ins(span.picks.take(places)), Picks(*map(np.array, span.picks))
    picks.sources[places], picks.rows[places] = others.sources, others.rows
    if span.stocked is None:
        return span._replace(picks=picks)
    extra, parts = stocked_for(others), []
    for stock, some, at in span.stocked.parts:
        if (stays := ~np.isin(some, places)).any():
            parts.append((stock, some[stays], at[stays]))
    parts += [(stock, places[some], at) for stock, some, at in extra.parts]
    return span._replace(picks=picks, stocked=Stocked(span.stocked.stocks + extra.stocks, parts))


def _taking(span: RankSpan, places: Numbers) -> RankSpan:
    """Its ends stay as they are."""
    picks, stocked = span.picks.take(places), span.stocked
    if stocked is None:
        return span._replace(picks=picks)
    owners, inner = np.empty_like(span.picks.rows), np.empty_like(span.picks.rows)
    for number, (_, some, at) in enumerate(stocked.parts):
        owners[some], inner[some] = number, at
    parts = [(stocked.parts[number][0], some, inner[places[some]]) for number, some, _ in grouped(owners[places])]
    return span._replace(picks=picks, stocked=stocked._replace(parts=parts))
