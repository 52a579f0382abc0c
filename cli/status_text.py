"""A snapshot's status, in words."""

import dataclasses
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .messages import counted, printable, say, size

if TYPE_CHECKING:
    from snapshot import Status

_SKIPPED_IN_A_REPORT, _SKIPPED_IN_A_STATUS = 3, 10


def report(done: str, status: "Status") -> None:
    """What a command says when it has done its work."""
    still_open = "; it is open until `snapshot finish`" if done == "added to" and status.state != "finished" else ""
    summary = f"{done} {status.path}: version {status.version}, {_contents(status)}{still_open}"
    say("\n".join([summary, *_skipped(status, _SKIPPED_IN_A_REPORT)]))


def as_json(status: "Status") -> str:
    return json.dumps(dataclasses.asdict(status))


def as_text(status: "Status") -> str:
    unfinished = status.state != "finished"
    done = f", {int(status.done_fraction * 100)}% done" if unfinished and status.done_fraction is not None else ""
    lines = [f"{status.path}: {status.state}{done}", f"version {status.version}, {_contents(status)}"]
    if status.is_queue:
        lines += _queue_advice(status)
    elif status.state == "stalled":
        lines.append("No writer is alive. Go on with `snapshot save --resume`, or `snapshot finish` after --no-finish.")
    if status.held_up_by:
        lines.append(f"The next rows to publish are those of {status.held_up_by}, for {status.held_up_for:.0f} s now.")
    lines += _skipped(status, _SKIPPED_IN_A_STATUS)
    lines += [f"warning: {warning}" for warning in status.warnings]
    if status.unfinished_rewrite:
        lines.append("A compact, delete or upsert is unfinished. If it no longer runs, run it again to go on.")
    lines += status.advice
    if status.streams:
        # Those at work come first, where a short terminal still shows them.
        streams = sorted(status.streams, key=lambda stream: stream.state == "closed")
        rows = [
            [s.name, s.state, f"{s.host}:{s.pid}" if s.host else "", f"{s.rows:,}", f"{s.chunks:,}", size(s.bytes)]
            for s in streams
        ]
        lines += table(["stream", "state", "process", "rows", "chunks", "size"], rows, words=3)
    if status.groups:
        rows = [[g.name, str(g.version), str(g.epoch), f"{g.rows_done:,}", f"{g.readers:,}"] for g in status.groups]
        lines += table(["shared group", "version", "epoch", "rows done", "readers"], rows, words=1)
    if status.error:
        lines += ["", status.error]
    return printable("\n".join(lines))


def _queue_advice(status: "Status") -> list[str]:
    unread = status.rows - sum(group.rows_done for group in status.groups)
    lines = [f"It is a queue with {counted(unread, 'unread row')}."]
    dead = sorted({f"{stream.host}:{stream.pid}" for stream in status.streams if stream.state == "dead"})
    if dead and status.state != "failed":
        lines.append(f"Dead producers: {', '.join(dead)}. A pass that one did not end waits until another calls end().")
    elif status.state == "stalled":
        lines.append("No producer is alive. Open it with snapshot.Queue to put more rows, or to call end().")
    if unread and not any(group.readers for group in status.groups):
        lines.append("No consumer is reading. Open it with snapshot.Queue, and loop over it.")
    return lines


def _contents(status: "Status") -> str:
    return f"{counted(status.rows, 'row')}, {size(status.bytes)} in {counted(status.chunks, 'chunk')}"


def _skipped(status: "Status", most: int) -> list[str]:
    if not status.skipped:
        return []
    lines = [f"skipped {counted(status.skipped, 'item')}:"]
    shown = status.skipped_items[:most]
    for skipped in shown:
        error = skipped.error.partition("\n")[0]
        lines.append(f"  {error}" if not skipped.item or skipped.item in error else f"  {skipped.item}: {error}")
    if status.skipped > len(shown):
        lines.append(f"  and {status.skipped - len(shown):,} more; `snapshot status --json` lists the first 100")
    return lines


def table(header: Sequence[str], rows: Sequence[Sequence[str]], words: int) -> list[str]:
    """The first `words` columns are set to the left, and the numbers after them to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    layout = "  ".join(f"{{:{'<' if index < words else '>'}{width}}}" for index, width in enumerate(widths))
    return ["", *(layout.format(*row) for row in (header, *rows))]
