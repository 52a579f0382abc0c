"""Finding a reader's group, whichever version that began on, and taking it on to the reader's versions."""

from typing import Any

from msgspec.structs import replace

from snapshot._read.rows.rows import Rows
from snapshot._read.rows.split import upgrade_step
from snapshot._read.rows.stored import ALL_ROWS
from snapshot._read.rows.views.row_ids import has_ids
from snapshot._share.course import Course, lineages_of
from snapshot._storage.store import Store
from snapshot._table.group import (
    FirstLeg,
    GroupState,
    Leg,
    first_leg_name,
    group_folder,
    group_log,
    legs_log,
    read_legs,
)
from snapshot._table.log import create_record
from snapshot._table.records import read_record
from snapshot._write.fingerprint.stamps import digest
from snapshot.errors import StateMismatchError


def joined_course(rows: Rows, store: Store, name: str, epoch: int, settings: dict[str, Any]) -> Course:
    course = Course(rows, store, group_folder(name, lineages_of(rows)[0], epoch))
    if (state := _state_at(store, course.folder)) is None:
        course.folder = group_folder(name, _first_lineage(course, name, epoch), epoch)
        state = _state_at(store, course.folder)
    log, own = legs_log(store, course.folder), lineages_of(rows)
    if state and (theirs := {key: state.order.get(key) for key in settings}) != settings:
        raise _mismatch(course, theirs, settings)
    while True:
        course.legs = legs = read_legs(log)
        if not legs:
            first = _first_leg(course, state)
            if not log.append(first):
                continue
            course.legs = legs = [first]
            if first.lineages == own and first.count is not None and has_ids(rows):
                course.store_ids()
        _check_view(course, legs[0])
        if found := [number for number, leg in enumerate(legs) if leg.lineages == own]:
            course.legs = legs[: found[0] + 1]
            if found[0]:
                _check_view(course, course.legs[-1])
            break
        if log.append(_add_leg(course)):
            if course.legs[-1].count is not None:
                course.store_ids()
            break
    others = [f"{version.id}-{lineage}" for version, lineage in zip(rows.versions(), legs[0].lineages, strict=True)][1:]
    course.order = settings | {"rows": legs[0].rows} | ({"others": " ".join(others)} if others else {})
    return course


def _state_at(store: Store, folder: str) -> GroupState | None:
    log = group_log(store, folder)
    log.refresh()
    return log.last


def _first_lineage(course: Course, name: str, epoch: int) -> str:
    """That in the name of the group's folder."""
    store, own, number = course.store, course.rows.versions()[0], 0
    while True:
        file = first_leg_name(name, own.numbering, epoch, number)
        if (first := read_record(store, file, FirstLeg)) is None:
            first = FirstLeg(_of_an_earlier_release(course, name, epoch) or own.head.save.lineage)
            first = create_record(store, file, first) or first
        if first.lineage == own.head.save.lineage or _has_the_same_ids(course, first.lineage):
            return first.lineage
        number += 1


def _of_an_earlier_release(course: Course, name: str, epoch: int) -> str | None:
    """The lineage of its last group, for which it left no `FirstLeg`."""
    folders = [folder.rpartition("-") for folder in course.store.children(f"groups/{name}")]
    others = {other for other, _, its in folders if its == str(epoch)} - {lineages_of(course.rows)[0]}
    for other in reversed(course.catalog_of(course.rows.versions()[0]).heads if others else {}):
        is_alike = other in others and _has_the_same_ids(course, other)
        if is_alike and _state_at(course.store, group_folder(name, other, epoch)):
            return other
    return None


def _has_the_same_ids(course: Course, lineage: str) -> bool:
    """A save that was overwritten before its first chunk shares a numbering with the next, but no rows."""
    catalog = course.catalog_of(own := course.rows.versions()[0])
    if lineage not in catalog.heads:
        catalog.poll(thorough=True)
    head = catalog.heads.get(lineage)
    if head is None or (head.state != "finished" and lineage != catalog.manifest.head.save.lineage):
        return False
    return catalog.numbering_of(head) == own.numbering


def _first_leg(course: Course, state: GroupState | None) -> Leg:
    """With a `state`, that of a group which an earlier release began."""
    if state is None:
        return _own_leg(course, 0)
    others = [other.partition("-")[2] for other in state.order.get("others", "").split()]
    lineages = [course.folder.rpartition("/")[2].rpartition("-")[0], *others]
    course.legs = [leg := Leg(lineages, [state.version], 0, None, str(state.order.get("rows")), "")]
    _check_view(course, leg)
    view = course.view_at(lineages)
    return replace(leg, versions=[version.head.version for version in view.versions()], made_by=_made_by(course, view))


def _own_leg(course: Course, start: int) -> Leg:
    """While its view is growing it is named by how it is made, as its rows are not known."""
    rows, made_by = course.rows, _made_by(course, course.rows)
    count, is_complete = rows.poll()
    has_ended = is_complete and all(version.head.state == "finished" for version in rows.versions())
    described = rows.describe() if is_complete else made_by
    numbers = [version.head.version for version in rows.versions()]
    return Leg(lineages_of(rows), numbers, start, count if has_ended else None, described, made_by)


def _made_by(course: Course, view: Rows) -> str:
    return ALL_ROWS if course.is_whole else f"made by {digest(view.recipe())}"


def _add_leg(course: Course) -> Leg:
    last, own, where = course.legs[-1], course.rows.versions(), course.store.show(course.folder)
    if any(version.head.version < number for version, number in zip(own, last.versions, strict=True)):
        raise StateMismatchError(
            f"The readers at {where} have gone on to version {', '.join(map(str, last.versions))}, and never had this "
            f"one. Load {course.rows.name()} again, or use another name."
        )
    if not has_ids(course.rows):
        raise StateMismatchError(
            f"The readers at {where} use version {', '.join(map(str, last.versions))}, and packed rows have no ids by "
            "which to go on in another. Load that version, or use another name."
        )
    with course.needing(last):
        count = course.rows_of_leg(-1).wait_for().rows if last.count is None else last.count
    course.legs = [*course.legs, leg := _own_leg(course, last.start + count)]
    if leg.count is not None:
        course.legs[-1] = replace(leg, count=course.rows_of_leg(-1).extent().rows)
    return course.legs[-1]


def _check_view(course: Course, leg: Leg) -> None:
    if len(leg.lineages) != len(course.rows.versions()):
        raise _mismatch(course, {"snapshots": len(leg.lineages)}, {"snapshots": len(course.rows.versions())})
    with course.needing(leg):
        view = course.view_at(leg.lineages)
        made_by = _made_by(course, view)
        if leg.rows == made_by or (leg.made_by == made_by and view is not course.rows):
            return
        if leg is course.legs[0] and course.was_named(leg.rows):
            return
        if (described := view.describe() if view.poll().is_complete else made_by) != leg.rows:
            raise _mismatch(course, {"rows": leg.rows}, {"rows": described}, upgrade_step(view))


def _mismatch(course: Course, theirs: dict[str, Any], ours: dict[str, Any], more: str = "") -> StateMismatchError:
    return StateMismatchError(
        f"The readers at {course.store.show(course.folder)} use {theirs}, and this one {ours}. Use the same settings, "
        f"or another name.{more}"
    )
