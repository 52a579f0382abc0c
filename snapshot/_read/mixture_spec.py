"""What a mixture is made of, and how it prints."""

import functools
import operator
from dataclasses import dataclass

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.rowtype import NO_ROWS, RowType
from snapshot._notices import notice
from snapshot._read.plan.blend import Stage
from snapshot._read.plan.stages import SCALE, names_in, no_rows, scaled_weights
from snapshot._read.rows.packing.spec import SEGMENTS
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.tracing import packs_in
from snapshot._read.rows.views.classes import with_same_classes
from snapshot._read.rows.views.concat import widest
from snapshot.errors import InvalidArgumentError, SchemaError


@dataclass(frozen=True)
class MixSpec:
    sources: dict[str, Rows]
    given_stages: list[Stage] | None  # None weighs by length
    stop: int | None
    source_column: str | None

    def __post_init__(self) -> None:
        """Here, so that the versions which a state puts in their place are matched anew."""
        matched = with_same_classes(list(self.sources.values()))
        object.__setattr__(self, "sources", dict(zip(self.sources, matched, strict=True)))

    def length(self) -> int:
        if self.stop is None:
            raise TypeError("This mixture has no end, so it has no length. Give mix a number of rows to stop at.")
        return self.stop

    def stages(self) -> list[Stage]:
        return self.given_stages or self._by_length

    @functools.cached_property
    def _by_length(self) -> list[Stage]:
        if growing := [name for name, rows in self.sources.items() if not rows.poll().is_complete]:
            notice(
                f"a mixture by length waits for the save of {growing[0]!r} to finish; with weights it starts at once"
            )
        lengths = {name: rows.wait_for().rows for name, rows in self.sources.items()}
        if not any(lengths.values()):
            raise InvalidArgumentError("Every source of the mixture is empty. Check their filters and paths.")
        return [Stage(0, scaled_weights(lengths))]

    def used(self) -> dict[str, Rows]:
        """The sources that have a weight in some stage."""
        if self.given_stages is None:
            return self.sources
        names = names_in(self.given_stages)
        return {name: rows for name, rows in self.sources.items() if name in names}

    def check_is_not_empty(self, name: str) -> None:
        if self.given_stages is not None and self.sources[name].extent() == (0, True):
            raise no_rows(name)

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
                "batch. Pack every source to one length, with the same columns. To go on at another length, start "
                "a new mixture: no stage can change it."
            )


def _packed_shape(schema: pa.Schema) -> str:
    if SEGMENTS not in schema.names or not pa.types.is_fixed_size_list(type_ := schema.field(SEGMENTS).type):
        return "not packed"
    return f"packed to {type_.list_size:,} with the columns {', '.join(sorted(schema.names))}"


def shares_table(spec: MixSpec) -> tuple[str, list[list[str]]]:
    """A title, and a header with a line for each source. It never waits for a save."""
    extents = {name: rows.poll() for name, rows in spec.sources.items()}
    title = f"Mixture of {'endless' if spec.stop is None else f'{spec.stop:,}'} rows"
    if spec.given_stages is None and not all(extent.is_complete for extent in extents.values()):
        return f"{title} of {', '.join(extents)}, weighed by length once their saves have finished", []
    stages = [stage for stage in spec.stages() if spec.stop is None or stage.first_row < max(spec.stop, 1)]
    stops = [stage.first_row for stage in stages[1:]] + [spec.stop or 0]
    shares = ["share"] if len(stages) == 1 else [f"share from {stage.first_row:,}" for stage in stages]
    filled = {name: _filled(rows) for name, rows in spec.sources.items()}
    of_tokens = [each.replace("share", "tokens") for each in shares if all(filled[name] for name in spec.used())]
    lines = [["source", "rows", *shares, *of_tokens, "passes" if spec.stop is not None else "passes a million rows"]]
    for name, (rows, is_complete) in extents.items():
        own = [dict(stage.weights).get(name, 0) / SCALE for stage in stages]
        spans = [stop - stage.first_row for stage, stop in zip(stages, stops, strict=True)]
        taken = own[-1] * 1e6 if spec.stop is None else sum(map(operator.mul, own, spans))
        passes = f"{taken / rows:,.2f}" if is_complete and rows else "-"
        for stage in stages if of_tokens else ():
            tokens = {each: weight * filled[each] for each, weight in stage.weights}
            own.append(tokens.get(name, 0) / sum(tokens.values()))
        lines.append([name, f"{rows:,}{'' if is_complete else ' so far'}", *(f"{100 * s:.3g}%" for s in own), passes])
    return title, lines


def _filled(rows: Rows) -> float:
    """The part of its packed rows that is no padding, or 0 if it has none."""
    stats = [packed.stats() for packed in packs_in(rows)]
    return sum(each.tokens for each in stats) / max(sum(each.tokens + each.padding for each in stats), 1)


def summary(spec: MixSpec) -> str:
    title, lines = shares_table(spec)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in lines]
    return "\n".join([title, *table])
