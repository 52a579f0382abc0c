"""An overview as a table for a terminal."""

import math

from humanize import naturalsize

from snapshot._integrations.look.figures import ColumnFigures
from snapshot._integrations.look.overview import Overview, bars, histogram, percent, remarks, type_name

_HEIGHTS, _BAR_WIDTH, _LONGEST = " ▁▂▃▄▅▆▇█", 20, 32


def as_text(overview: Overview) -> str:
    lines = [_printable(overview.name, 1000), ", ".join(overview.facts())]
    if overview.tags:
        lines.append("tags: " + ", ".join(f"{name} (version {number})" for name, number in overview.tags.items()))
    lines += filter(None, [overview.caveat()])
    table = [["column", "type", "size", "nulls", ""]]
    for name, column in overview.columns.items():
        mark = overview.mark(column)
        size = "" if column.bytes is None else mark + naturalsize(column.bytes)
        nulls = "" if column.nulls is None else f"{mark}{column.nulls:,}"
        first, *others = _details(column, overview.rows) or [""]
        table.append([_printable(name), _printable(type_name(column)), size, nulls, first])
        table += [["", "", "", "", line] for line in others]
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    layout = "{:<%d}  {:<%d}  {:>%d}  {:>%d}  {}" % tuple(widths[:4])  # noqa: UP031
    return "\n".join([*lines, "", *(layout.format(*cells).rstrip() for cells in table)] if overview.columns else lines)


def _details(column: ColumnFigures, rows: int) -> list[str]:
    lines = remarks(column, rows)
    if found := bars(column, rows):
        labels = [_printable(bar.label) for bar in found]
        for label, bar in zip(labels, found, strict=True):
            drawn = "█" * round(bar.share * _BAR_WIDTH) or "▏"
            lines.append(f"{label:<{max(map(len, labels))}}  {drawn} {percent(bar.share)} ({bar.count:,})")
    elif chart := histogram(column):
        drawn = "".join(_HEIGHTS[math.ceil(height * 8)] for height, _ in chart.bins)
        lines.append(f"{chart.low} {drawn} {chart.high} {chart.unit}")
    return lines


def _printable(text: str, longest: int = _LONGEST) -> str:
    """A terminal would obey control characters."""
    text = "".join(each if each.isprintable() else repr(each)[1:-1] for each in text[: longest + 1])
    return text if len(text) <= longest else text[: longest - 1] + "…"
