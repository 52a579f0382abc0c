"""What a mixture is made of, checked once."""

import math
import numbers
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from snapshot._arguments import whole_number
from snapshot._format import kinds
from snapshot._format.rowtype import NO_ROWS, RowType
from snapshot._notices import notice
from snapshot._read.plan.blend import Stage
from snapshot._read.rows.packing.spec import SEGMENTS
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.views.concat import widest
from snapshot.errors import InvalidArgumentError, SchemaError

SCALE = 1 << 32  # what a stage's weights add up to, so that 1 to 3 and 0.25 to 0.75 are the same


@dataclass(frozen=True)
class MixSpec:
    sources: dict[str, Rows]
    given_stages: list[Stage] | None  # None weighs by length
    stop: int | None
    source_column: str | None

    def stages(self) -> list[Stage]:
        if self.given_stages is not None:
            return self.given_stages
        if growing := [name for name, rows in self.sources.items() if not rows.poll().is_complete]:
            notice(
                f"a mixture by length waits for the save of {growing[0]!r} to finish; with weights it starts at once"
            )
        lengths = {name: rows.wait_for().rows for name, rows in self.sources.items()}
        if not any(lengths.values()):
            raise InvalidArgumentError("Every source of the mixture is empty. Check their filters and paths.")
        return [Stage(0, _scaled(lengths))]

    def used(self) -> dict[str, Rows]:
        """The sources that have a weight in some stage."""
        if self.given_stages is None:
            return self.sources
        names = {name for stage in self.given_stages for name, _ in stage.weights}
        return {name: rows for name, rows in self.sources.items() if name in names}

    def check_is_not_empty(self, name: str) -> None:
        if self.given_stages is not None and self.sources[name].extent() == (0, True):
            raise InvalidArgumentError(
                f"The source {name!r} has a weight, but no rows. Check its filter and path, or give it no weight."
            )

    def row_type(self) -> RowType:
        """That of the sources' rows so far, without the source's name."""
        types = {f"the source {name!r}": rows.row_type() for name, rows in self.used().items() if _has_a_type(rows)}
        _check_packed_alike(types)
        row_type = widest(types, "mixture") if types else NO_ROWS
        if self.source_column is not None and kinds.kind_of(row_type.schema):
            raise InvalidArgumentError("source_column adds a key to each row, so the sources' rows must all be dicts.")
        if self.source_column in row_type.schema.names:
            raise InvalidArgumentError(f"A source has a column {self.source_column!r}. Choose another source_column.")
        return row_type


def _has_a_type(rows: Rows) -> bool:
    """A view of documents that have shown no tokens yet has none, though their save has rows."""
    if not any(version.rows for version in rows.versions()):
        return False
    return not all(map(pa.types.is_null, rows.row_type().schema.types)) or rows.extent().rows > 0


def _check_packed_alike(types: dict[str, RowType]) -> None:
    """Widening would make lists of their batches, which no model takes."""
    shapes = {name: _packed_shape(row_type.schema) for name, row_type in types.items()}
    for name, shape in shapes.items():
        first = next(iter(shapes))
        if shape != shapes[first]:
            raise SchemaError(
                f"The rows of {first} are {shapes[first]} and those of {name} are {shape}, so they cannot share a "
                "batch. Pack every source to one length, with the same columns."
            )


def _packed_shape(schema: pa.Schema) -> str:
    if SEGMENTS not in schema.names or not pa.types.is_fixed_size_list(type_ := schema.field(SEGMENTS).type):
        return "not packed"
    return f"packed to {type_.list_size:,} with the columns {', '.join(sorted(schema.names))}"


def checked_stages(weights: Any, names: Sequence[str]) -> list[Stage]:
    given = [(0, weights)] if isinstance(weights, Mapping) else weights
    is_pairs = isinstance(given, Sequence) and all(isinstance(each, Sequence) and len(each) == 2 for each in given)
    if not is_pairs or not given or not all(isinstance(each[1], Mapping) for each in given):
        raise InvalidArgumentError(
            f"weights must be {{name: number}}, or stages [(0, {{...}}), (first_row, {{...}})], not {weights!r}."
        )
    stages: list[Stage] = []
    last = -1
    for first_row, stage_weights in given:
        first_row = whole_number("A stage's first row", first_row)
        if first_row <= last or (last < 0 < first_row):
            raise InvalidArgumentError(
                f"The stages must start at row 0 and rise, but they start at {[each[0] for each in given]}."
            )
        last, scaled = first_row, _scaled(_checked_weights(stage_weights, names, first_row))
        if not stages or stages[-1].weights != scaled:  # a stage that changes nothing must not change the order
            stages.append(Stage(min(first_row, 2**61), scaled))
    return stages


def _checked_weights(weights: Mapping[str, Any], names: Sequence[str], first_row: int) -> Mapping[str, float]:
    for name, weight in weights.items():
        if name not in names:
            raise InvalidArgumentError(
                f"weights names {name!r}, which is no source. The sources are: {', '.join(names)}."
            )
        if isinstance(weight, bool) or not isinstance(weight, numbers.Real) or not _is_in_range(weight):
            raise InvalidArgumentError(f"The weight of {name!r} must be a finite number of at least 0, not {weight!r}.")
    if not any(weights.values()):
        raise InvalidArgumentError(f"The weights from row {first_row:,} are all zero. Give some source a weight.")
    return weights


def _is_in_range(weight: Any) -> bool:
    return bool(0 <= (weight if isinstance(weight, int) else float(weight)) <= sys.float_info.max)


def _scaled(weights: Mapping[str, float]) -> tuple[tuple[str, int], ...]:
    most = float(max(weights.values()))
    total = math.fsum(float(weight) / most for weight in weights.values())
    return tuple((n, max(round(float(w) / most / total * SCALE), 1)) for n, w in sorted(weights.items()) if w)
