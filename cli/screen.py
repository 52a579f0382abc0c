"""Text that is shown again whenever it changes: in place on a terminal, and one after another elsewhere."""

import shutil
import sys

import click


class Screen:
    def __init__(self, in_place: bool, gap: str) -> None:
        self._in_place, self._gap = in_place and sys.stdout.isatty(), gap
        self._shown = ""

    def show(self, text: str, last: bool = False) -> None:
        if self._in_place and not last:
            text = _fitted(text)
        if text == self._shown:
            return
        lines = self._shown.count("\n") + 1
        before = f"\x1b[{lines}F\x1b[J" if self._in_place else self._gap
        click.echo((before if self._shown else "") + text)
        self._shown = text


def _fitted(text: str) -> str:
    """What wraps or scrolls cannot be drawn over."""
    columns, rows = shutil.get_terminal_size()
    lines, room = text.split("\n"), max(rows - 1, 2)
    if len(lines) > room:
        lines[room - 1 :] = [f"... and {len(lines) - room + 1:,} more lines"]
    return "\n".join(line[: columns - 1] for line in lines)
