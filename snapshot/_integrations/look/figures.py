"""The figures of one column, gathered a batch at a time."""

import collections
import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snapshot._format import kinds
from snapshot._format.decode import decode_column
from snapshot._format.json_values import as_builtins
from snapshot._format.rowtype import describe
from snapshot._format.tensors import Array, TensorType
from snapshot._integrations.look.media import IMAGE, Media, image_size, is_bytes, is_file, media_of, usual_media

_BINS, _TOP, _LONGEST_VALUE = 20, 10, 200
_QUANTILES = (5, 25, 50, 75, 95)
_MOST_FILES = 5000  # that are opened for their kind and size


@dataclass(frozen=True)
class Histogram:
    edges: list[Any]  # one more than the counts, as NumPy's
    counts: list[int]


@dataclass(frozen=True)
class Distribution:
    min: Any
    max: Any
    mean: float | None = None
    quantiles: dict[str, float] | None = None
    histogram: Histogram | None = None
    total: int | None = None


@dataclass(frozen=True)
class ValueCount:
    value: Any
    count: int


@dataclass
class ColumnFigures:
    """Counts are of the whole dataset: those of a sample are scaled up."""

    type: str
    rows_read: int
    bytes: int | None = None  # None where no row was read
    nulls: int | None = None
    not_finite: int | None = None
    values: Distribution | None = None
    lengths: Distribution | None = None
    length_unit: str | None = None
    media: str | None = None
    widths: Distribution | None = None
    heights: Distribution | None = None
    top: list[ValueCount] | None = None
    classes: list[str] | None = None

    def to_dict(self) -> dict[str, Any]:
        held = dataclasses.asdict(self, dict_factory=lambda pairs: {k: v for k, v in pairs if v is not None})
        values: dict[str, Any] = held.pop("values", {})
        return {"type": self.type, "bytes": None, "nulls": None} | held | values


class ColumnTally:
    """It keeps what the figures need of each batch: of a list or a file, that is only its size."""

    def __init__(self, field: pa.Field, expected_rows: int) -> None:
        self._field, self._stride = field, expected_rows // _MOST_FILES + 1
        self._rows = self._nulls = self._bytes = self._files = 0
        self._values: list[pa.Array] = []
        self._lengths: list[Array] = []
        self._unit = "items"
        self._extremes: list[Any] = []
        self._media = collections.Counter[Media | None]()
        self._sizes: list[tuple[int, int]] = []

    def add(self, column: pa.Array) -> None:
        self._rows += len(column)
        self._bytes += kinds.column_size(column)
        field = self._field
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
            field = field.with_type(column.type)
        if isinstance(column, pa.FixedShapeTensorArray):
            column = column.storage
        self._nulls += column.null_count
        if column.null_count == len(column):
            return
        if is_file(field):
            column, field = column.flatten()[field.type.get_field_index("bytes")], field.type.field("bytes")
        elif TensorType.of(field) and pa.types.is_struct(column.type):
            column = column.flatten()[0]
        self._add_present(column, field)

    def _add_present(self, column: pa.Array, field: pa.Field) -> None:
        type_ = column.type
        if is_bytes(field):
            self._add_files(_without_nulls(column.cast(pa.large_binary())))
        elif kinds.is_list(type_):
            self._add_lists(column, TensorType.of(field))
        elif kinds.kind_of(field) not in (None, kinds.PATH):
            return
        elif kinds.is_text(type_):
            self._values.append(text := _without_nulls(column.cast(pa.large_string())))
            self._add_lengths(kinds.as_numpy(pc.utf8_length(text)), "characters")
        elif pa.types.is_decimal(type_):
            self._values.append(column.drop_null().cast(pa.float64()))
        elif pa.types.is_primitive(type_) and not pa.types.is_interval(type_):
            self._values.append(pa.concat_arrays([column.drop_null()]))  # a copy, which lets go of its block

    def _add_lengths(self, lengths: Array, unit: str) -> None:
        self._lengths.append(lengths.astype(np.int64))
        self._unit = unit

    def _add_lists(self, column: pa.Array, tensor: TensorType | None) -> None:
        if tensor and (tensor.dtype.kind not in "biuf" or tensor.dtype.isbuiltin != 1):
            return  # its items are not its values
        self._add_lengths(kinds.list_lengths(column)[kinds.as_numpy(column.is_valid())], "items")
        if _is_number(column.type.value_type):
            items = _finite(kinds.as_numpy(_without_nulls(kinds.list_items(column))))
            self._extremes += [items.min().item(), items.max().item()] if len(items) else []

    def _add_files(self, files: pa.Array) -> None:
        self._add_lengths(kinds.as_numpy(pc.binary_length(files)), "bytes")
        for index in range(-self._files % self._stride, len(files), self._stride):
            data = memoryview(files[index].as_buffer())
            self._media[media := media_of(data)] += 1
            if media and media.kind == IMAGE and (size := image_size(data)):
                self._sizes.append(size)
        self._files += len(files)

    def figures(self, rows: int, classes: list[str] | None, total: int | None) -> ColumnFigures:
        """`rows` are those of the dataset, and `total` is its lists' items, where that is stored."""
        type_name = describe(self._field).replace("string (str)", "string")
        figures = ColumnFigures(type_name, self._rows, classes=classes)
        if rows and not self._rows:
            return figures
        scale = rows / self._rows if rows else 1
        figures.bytes, figures.nulls = round(self._bytes * scale), round(self._nulls * scale)
        if self._values:
            self._fill_values(figures, pa.chunked_array(self._values), scale)
        if self._extremes:
            figures.values = Distribution(min(self._extremes), max(self._extremes))
        if self._lengths and len(lengths := np.concatenate(self._lengths)):
            total = total if total and scale != 1 and self._unit == "items" else round(int(lengths.sum()) * scale)
            figures.lengths = dataclasses.replace(_distribution(lengths, scale), total=total)
            figures.length_unit = self._unit
        if media := usual_media(self._media):
            figures.media = media.kind
        if figures.media == IMAGE and self._sizes:
            scale *= self._files / self._media.total()
            figures.widths, figures.heights = (_distribution(side, scale) for side in np.array(self._sizes).T)
        return figures

    def _fill_values(self, figures: ColumnFigures, values: pa.ChunkedArray, scale: float) -> None:
        if not len(values):
            return
        if _is_number(values.type):
            numbers = _finite(np.concatenate([kinds.as_numpy(chunk) for chunk in values.chunks]))
            figures.not_finite = round((len(values) - len(numbers)) * scale) or None
            figures.values = _distribution(numbers, scale) if len(numbers) else None
        elif pa.types.is_temporal(values.type):
            figures.values = _distribution_of_times(values.combine_chunks(), scale)
        if not pa.types.is_floating(values.type) and not pa.types.is_temporal(values.type):
            figures.top = _commonest(values, scale, even_alone=bool(figures.classes))


def _without_nulls(column: pa.Array) -> pa.Array:
    return column.drop_null() if column.null_count else column


def _is_number(type_: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type_) or pa.types.is_floating(type_))


def _finite(numbers: Array) -> Array:
    return numbers[np.isfinite(numbers)] if numbers.dtype.kind == "f" else numbers


def _scaled(counts: Sequence[int] | Array, scale: float) -> list[int]:
    return [round(int(count) * scale) for count in counts]


def _distribution(numbers: Array, scale: float) -> Distribution:
    low, high, floats = numbers.min().item(), numbers.max().item(), numbers.astype(np.float64)
    if isinstance(low, int) and max(-low, high) < 2**52:  # bins of a whole width, or some would hold more numbers
        width = (high - low) // _BINS + 1
        edges = np.arange(low, high + width + 1, width)
    else:
        edges = np.unique([low, high, *(2 * np.linspace(low / 2, high / 2, _BINS + 1))[1:-1]]).astype(np.float64)
        edges = edges if len(edges) > 1 else np.repeat(edges, 2)
    room = 2.0**-64 if max(-low, high) > 1e280 else 1  # or sums and differences would overflow
    quantiles = np.percentile(floats * room, _QUANTILES) / room
    return Distribution(
        low,
        high,
        float((floats * room).mean() / room),
        {f"{percent}%": float(value) for percent, value in zip(_QUANTILES, quantiles, strict=True)},
        Histogram(edges.tolist(), _scaled(np.histogram(floats, edges)[0], scale)),
    )


def _distribution_of_times(times: pa.Array, scale: float) -> Distribution:
    """With the times as ISO text."""
    as_integers = pa.int64() if times.type.bit_width == 64 else pa.int32()
    ticks = _distribution(kinds.as_numpy(times.view(as_integers)), scale)
    assert ticks.histogram is not None

    def spelled(tick: float) -> Any:
        time = pa.array([min(max(int(tick), ticks.min), ticks.max)], as_integers).view(times.type)
        with contextlib.suppress(TypeError, ValueError):
            return as_builtins(decode_column(time, pa.field("", times.type))[0])
        return int(tick)

    edges = list(map(spelled, ticks.histogram.edges))
    return Distribution(spelled(ticks.min), spelled(ticks.max), histogram=Histogram(edges, ticks.histogram.counts))


def _commonest(values: pa.ChunkedArray, scale: float, even_alone: bool) -> list[ValueCount] | None:
    """None where there are many values and none comes twice."""
    distinct, counts = pc.value_counts(values).flatten()
    counts = kinds.as_numpy(counts)
    if counts.max() == 1 and len(counts) > _TOP and not even_alone:
        return None
    order = np.argsort(-counts, kind="stable")[:_TOP]
    cut = [v[:_LONGEST_VALUE] if isinstance(v, str) else v for v in distinct.take(order).to_pylist()]
    return list(map(ValueCount, cut, _scaled(counts[order], scale)))
