"""What was found out about a dataset, and the words and charts that its text and its page share."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from humanize import intword, naturalsize

from snapshot._integrations.look.figures import ColumnFigures, Distribution

_BARS = 5
_FEW_VALUES = 0.5  # of the rows: where the commonest values have more, they say more than a histogram does


@dataclass(frozen=True)
class Overview:
    name: str
    rows: int
    state: str  # "open", "failed" or "finished"
    version: int
    versions: int
    tags: dict[str, int]
    bytes: int | None  # stored; None for a view
    columns: dict[str, ColumnFigures]

    @property
    def sampled(self) -> bool:
        return any(column.rows_read < self.rows for column in self.columns.values())

    def to_dict(self) -> dict[str, Any]:
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.name != "columns"}
        return own | {"sampled": self.sampled, "columns": {name: each.to_dict() for name, each in self.columns.items()}}

    def facts(self) -> list[str]:
        rows = counted(self.rows, "row") + {"open": " so far", "failed": " before its save failed"}.get(self.state, "")
        stored = [] if self.bytes is None else [f"{naturalsize(self.bytes)} stored"]
        version = f"version {self.version}" + f" of {self.versions}" * (self.versions > 1)
        return [rows, counted(len(self.columns), "column"), *stored, version]

    def caveat(self) -> str:
        """Which figures are estimates, if any are."""
        read = sorted({column.rows_read for column in self.columns.values()} - {0, self.rows})
        if not read:
            return ""
        return f"Columns marked ~ are estimated from {' or '.join(f'{n:,}' for n in read)} rows, sampled from all over."

    def mark(self, column: ColumnFigures) -> str:
        return "~" * (column.rows_read < self.rows)


@dataclass(frozen=True)
class HistogramChart:
    low: str
    high: str
    unit: str
    bins: list[tuple[float, str]]  # each one's height from 0 to 1, and what it holds


@dataclass(frozen=True)
class Bar:
    label: str
    count: int
    share: float


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{100 * share:.{1 if 0 < share < 0.1 or 0.99 < share < 1 else 0}f}%"


def number(value: Any, unit: str | None = None) -> str:
    if isinstance(value, str):
        return value[:19].replace("T", " ") if value[:1].isdigit() else value
    if unit == "bytes":
        return naturalsize(value)
    return f"{round(value):,}" if isinstance(value, int) or 1000 <= abs(value) < 1e15 else f"{value:.3g}"


def bars(column: ColumnFigures, rows: int) -> list[Bar]:
    """The commonest values, where they are classes or take up most rows."""
    if not (top := column.top):
        return []
    if not column.classes and (sum(each.count for each in top) <= _FEW_VALUES * rows or _BARS < len(top) == rows):
        return []
    found = [Bar(label(each.value, column.classes), each.count, each.count / rows) for each in top]
    shown = found if len(found) <= _BARS else found[: _BARS - 1]
    rest = rows - (column.nulls or 0) - sum(bar.count for bar in shown)
    return shown + [Bar("others", rest, rest / rows)] * (len(shown) < len(found))


def label(value: Any, classes: list[str] | None) -> str:
    return str(classes[value] if classes and type(value) is int and 0 <= value < len(classes) else value)


def histogram(column: ColumnFigures) -> HistogramChart | None:
    """None where all are alike."""
    candidates = [(column.widths, "pixels wide"), (column.lengths, column.length_unit), (column.values, "")]
    for found, unit in candidates:
        if found and found.histogram and found.min != found.max:
            edges, counts = [number(edge, unit) for edge in found.histogram.edges], found.histogram.counts
            bins = [
                (count / max(*counts, 1), f"{low} to {high}: {counted(count, 'row')}")
                for low, high, count in zip(edges, edges[1:], counts, strict=False)
            ]
            shown = "" if unit == "bytes" else unit or ""
            return HistogramChart(number(found.min, unit), number(found.max, unit), shown, bins)
    return None


def remarks(column: ColumnFigures, rows: int) -> list[str]:
    """Its figures, in words."""
    if rows and not column.rows_read:
        each = "" if column.bytes is None else f", about {naturalsize(column.bytes / rows)} a row"
        return [f"too large to sample{each}"]
    found = [f"{len(column.classes):,} classes"] if column.classes else []
    if column.widths and column.heights:
        found.append(f"{_range(column.widths)} by {_range(column.heights)} pixels")
    if (lengths := column.lengths) and lengths.total is not None:
        unit = column.length_unit
        found.append(f"{_range(lengths, unit)} {'each' if unit == 'bytes' else unit}{_middle(lengths, unit)}")
        if unit == "items":
            found.append(f"{intword(lengths.total) if lengths.total >= 1e9 else f'{lengths.total:,}'} items in all")
    if column.values and not column.classes:
        found.append(f"{'values ' * bool(column.lengths)}{_range(column.values)}{_middle(column.values)}")
    return found + ([f"{column.not_finite:,} NaN or infinite"] if column.not_finite else [])


def type_name(column: ColumnFigures) -> str:
    if column.media and column.media != column.type:
        return f"{column.media} {'bytes' if column.type != 'dict' else 'file'}"
    return column.type


def _range(found: Distribution, unit: str | None = None) -> str:
    low, high = number(found.min, unit), number(found.max, unit)
    return low if low == high else f"{low} to {high}"


def _middle(found: Distribution, unit: str | None = None) -> str:
    if found.mean is None or found.quantiles is None or found.min == found.max:
        return ""
    return f", mean {number(found.mean, unit)}, median {number(found.quantiles['50%'], unit)}"
