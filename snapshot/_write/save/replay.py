"""Makes a few of a save's calls again. That shows what no hook can hear: native code, services and the clock."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from snapshot._table.observations import Sample
from snapshot._table.records import InputPart, Position, Span
from snapshot._write.sources.spans import Spans
from snapshot._write.workers.calls import NOTHING, Call, batch_calls, item_calls
from snapshot._write.workers.outcomes import Row
from snapshot._write.workers.sampling import PLACES, digest_of, items_in
from snapshot._write.workers.worker import Work

BATCHES = 3


def chosen(samples: list[Sample], are_batches: bool) -> list[Sample]:
    """A few, from across the input."""
    by_place = {(each.start.unit, each.start.items, each.save): each for each in samples}
    ordered, most = [by_place[place] for place in sorted(by_place)], BATCHES if are_batches else PLACES
    return [ordered[at] for at in sorted({(len(ordered) - 1) * n // (most - 1) for n in range(most)}) if ordered]


def moved(sample: Sample, then: list[InputPart], now: list[InputPart]) -> Sample:
    """To where it is once files have been added."""
    spans_then, spans_now = (Spans([part.units for part in parts]) for parts in (then, now))

    def position(at: Position) -> Position:
        index, offset = spans_then.find(min(at.unit, spans_then.total - 1))
        start = spans_now.start([part.name for part in now].index(then[index].name))
        return Position(start + offset, at.items)

    return replace(sample, start=position(sample.start), end=position(sample.end))


class Replay:
    def __init__(self, work: Work) -> None:
        self._source = work.source
        # A class is built anew, so that the save's own instance has seen no item.
        self._transform = work.transform and dataclasses.replace(work.transform, isolate_errors=False)

    def digests(self, samples: list[Sample]) -> dict[Sample, str | None]:
        """None for a call that fails. A batch that no longer has the same items is left out."""
        found: dict[Sample, str | None] = {}
        for _, group in itertools.groupby(sorted(samples, key=self._place), lambda each: self._place(each)[0]):
            wanted = {self._place(each): each for each in group}
            try:
                found |= dict(self._in_one_unit(wanted))
            except Exception:  # of the source
                found |= dict.fromkeys(wanted.values())
        return found

    def _place(self, sample: Sample) -> tuple[int, int]:
        at = sample.start
        return (at.unit + at.items, 0) if self._source.units_are_items else (at.unit, at.items)

    def _in_one_unit(self, wanted: dict[tuple[int, int], Sample]) -> Iterator[tuple[Sample, str | None]]:
        transform, source = self._transform, self._source
        size = transform and transform.batch_size
        read: Callable[..., Iterator[Call]] = functools.partial(batch_calls, size=size) if size else item_calls
        (unit, first), last = min(wanted), max(wanted)
        stop = source.units if size or not source.units_are_items else unit + 1
        with contextlib.closing(read(source, Span(Position(unit, first), stop), True)) as calls:  # type: ignore[type-var]
            for call in calls:
                place = call.start.unit, call.start.items
                if (sample := wanted.pop(place, None)) and (not size or self._is_the_batch(call, sample)):
                    yield sample, self._digest(call)
                if place >= last:
                    break
        yield from ((sample, None) for sample in wanted.values() if not size)  # the source has fewer items now

    def _is_the_batch(self, call: Call, sample: Sample) -> bool:
        ends_alike = self._source.units_are_items or (call.end.unit, call.end.items) == (
            sample.end.unit,
            sample.end.items,
        )
        return ends_alike and items_in(call) == sample.items

    def _digest(self, call: Call) -> str | None:
        if call.payload is NOTHING:
            return None
        return digest_of(self._transform(call.payload) if self._transform else Row(call.payload))
