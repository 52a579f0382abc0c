"""The plan of a forced resume: what the manifest lacks, in the numbering of the changed input."""

import bisect
import itertools
from collections.abc import Callable, Iterator

from snapshot._notices import notice
from snapshot._storage.store import Store
from snapshot._table.records import Head, InputPart, Plan, Position, Save, Span, read_record
from snapshot._table.splits import SplitLogs, plan_name, read_plan, rounds_log, span_of

Boundary = Callable[[int], int]


def everything(parts: list[InputPart]) -> Plan:
    units = sum(part.units for part in parts)
    return Plan(parts, [Span(Position(0), units)] if units else [])


def was_appended(store: Store, save: Save) -> bool:
    """A version that goes on with the same input has a first plan that leaves out what the one before it holds."""
    plan = read_record(store, plan_name(save.first_lineage), Plan)  # a Writer has none
    return plan is None or (plan == everything(plan.parts) and not save.retries)


def changed_parts(old: list[InputPart], new: list[InputPart]) -> Iterator[str]:
    before, after = {part.name: part for part in old}, {part.name: part for part in new}
    for name in before | after:
        if name and before.get(name) != after.get(name):
            yield f"{name} {'is new' if name not in before else 'changed' if name in after else 'is gone'}"
    if before == after and old != new:
        yield 'its files come in another order (releases before 0.3 read them as sort="text" does)'


def remaining_work(
    store: Store, head: Head, parts: list[InputPart], alike: list[InputPart], boundary: Boundary
) -> Plan:
    """`alike` are the same parts, with stamps that compare with those of the head's save."""
    plan = Plan([], []) if head.save.order == "pushed" else read_plan(store, head.save.id)
    left = _by_part(plan.parts, [] if head.state == "finished" else unpublished(store, head, plan))
    left |= {part.name: spans for part, spans in plan.left_out}
    old_parts = {part.name: part for part in [*plan.parts, *(part for part, _ in plan.left_out)]}
    changed = {part.name for part in alike if part.name and old_parts.get(part.name, part).stamp != part.stamp}
    spans: list[Span] = []
    offset = 0
    for part in parts:
        old = old_parts.pop(part.name, None)
        pieces = left.get(part.name, [])
        if old and part.name in changed and pieces[:1] != [Span(Position(0), old.units)]:
            notice(f"{part.name} has changed. The rows already published from it stay as they are.")
        for piece in [*pieces, Span(Position(old.units if old else 0), part.units)]:
            start, stop = (boundary(offset + min(unit, part.units)) for unit in (piece.start.unit, piece.stop))
            if start < stop:
                _extend(spans, Span(Position(start, piece.start.items, piece.start.rows), stop))
        offset += part.units
    return Plan(parts, spans, [(part, left.get(name, [])) for name, part in old_parts.items()])


def _extend(spans: list[Span], span: Span) -> None:
    if spans and spans[-1].stop == span.start.unit and not (spans[-1].start.inside_unit or span.start.inside_unit):
        span = Span(spans.pop().start, span.stop)
    spans.append(span)


def unpublished(store: Store, head: Head, plan: Plan) -> list[Span]:
    log, logs, progress = rounds_log(store, head.save.id), SplitLogs(store, head.save.id), head.progress
    log.refresh()
    spans: list[Span] = []
    for round_ in store.each(log.require, range(log.length)):
        for split in range(max(round_.first, progress.frontier), round_.stop):
            if split in progress.partly:
                _extend(spans, logs.require(split, progress.partly[split] - 1).span)
            elif not progress.is_done(split):
                _extend(spans, span_of(plan.spans, round_, split))
    if log.last is None:
        undealt = plan.spans
    else:
        undealt = [Span(Position(log.last.cuts[-1]), plan.spans[log.last.span].stop), *plan.spans[log.last.span + 1 :]]
    for span in undealt:
        _extend(spans, span)
    return spans


def _by_part(parts: list[InputPart], spans: list[Span]) -> dict[str, list[Span]]:
    """Cut spans at the edges of parts, and count their units from each part's start."""
    offsets = [0, *itertools.accumulate(part.units for part in parts)]
    pieces: dict[str, list[Span]] = {}
    for span in spans:
        start = span.start
        while start.unit < span.stop:
            index = bisect.bisect_right(offsets, start.unit) - 1
            offset, stop = offsets[index], min(span.stop, offsets[index + 1])
            piece = Span(Position(start.unit - offset, start.items, start.rows), stop - offset)
            pieces.setdefault(parts[index].name, []).append(piece)
            start = Position(stop)
    return pieces
