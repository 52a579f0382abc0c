"""`ds.pack`, as a view."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from snapshot._format.rowtype import NO_ROWS, RowType
from snapshot._notices import notice
from snapshot._read.fetch.blocks import Columns
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.combined import with_only
from snapshot._read.fetch.memory import WORTH_GIVING_BACK, give_back_memory
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.fetch.projection import column_names
from snapshot._read.plan.layout import PIECE, Layout
from snapshot._read.plan.randomness import Numbers, key_of, running_total, runs
from snapshot._read.plan.sorting import distinct
from snapshot._read.rows.kept import kept_work
from snapshot._read.rows.lists import stored_lengths
from snapshot._read.rows.packing.answers import check_answers_have_prompts
from snapshot._read.rows.packing.blanked import Blanked, BlankingContext
from snapshot._read.rows.packing.buffer import PackedBuffer, Shape
from snapshot._read.rows.packing.documents import Documents, LengthScanner, load_documents, stored_totals
from snapshot._read.rows.packing.plan import PackPlan, PackStats
from snapshot._read.rows.packing.spec import PackedColumn, PackSpec
from snapshot._read.rows.packing.split_plan import BlockTotals, plan_split
from snapshot._read.rows.packing.whole_plan import Grouping, group_tokens, plan_whole
from snapshot._read.rows.rows import Awaited, Beneath, Extent, Rows
from snapshot._read.rows.views.row_ids import HAS_NO_ID
from snapshot.errors import InvalidArgumentError, SchemaError


class Packed(Rows):
    keeps_ids = False

    def __init__(self, documents: Rows, spec: PackSpec, scanned: Any = None) -> None:
        self.parents, self._spec, self._scanned = [documents], spec, scanned
        self.settings, self._scanner = spec.settings(), LengthScanner(documents)
        self._plan: PackPlan | None = None
        self._shape: Shape | None = None
        self._is_shape_final = self._has_said_truncated = self._has_said_it_waits = False
        self._look_at_the_columns()

    def __reduce__(self) -> tuple[Any, ...]:
        """With what has been scanned, or each worker process would read every length again."""
        return Packed, (self.parents[0], self._spec, self._plan.scanned if self._plan else self._scanned)

    def over(self, parents: Sequence[Rows]) -> Rows:
        return Packed(parents[0], self._spec)

    def beneath(self, numbers: Numbers) -> list[Beneath]:
        raise InvalidArgumentError(HAS_NO_ID)

    def from_stored(self, source: int, numbers: Numbers) -> Numbers:
        raise InvalidArgumentError(HAS_NO_ID)

    def _look_at_the_columns(self) -> Shape | None:
        """None until the documents have shown their types."""
        if not self._is_shape_final:
            has_ended = all(version.complete for version in self.versions())
            has_rows = any(version.rows for version in self.versions())
            columns = self._spec.columns_of(self.parents[0].row_type(), has_ended and has_rows)
            if self._shape and columns and [c[:4] for c in columns] != [c[:4] for c in self._shape.columns]:
                raise SchemaError(
                    f"The packed columns of {self.name()} changed their type while it was being saved. Load it again, "
                    "or declare their types with save's schema."
                )
            if columns and not self._shape:
                self._shape = Shape(self._spec.length, columns, self._spec.row_type(columns))
            self._is_shape_final = has_ended
        return self._shape

    def plan(self) -> PackPlan | None:
        """For all the documents that are known. None if none of them has tokens."""
        (documents,), plan = self.parents, self._plan
        extent = documents.extent()
        if plan is None or (plan.planned, plan.is_complete) < extent:
            if (shape := self._look_at_the_columns()) is None:
                self._say_if_it_waits(extent)
                return None
            plan = self._planned(extent.rows, shape.columns, plan.scanned if plan else self._scanned)
            if self._plan is None or (plan.planned, plan.is_complete) > (self._plan.planned, self._plan.is_complete):
                self._plan = plan  # unless another thread has come further
            self._say_if_truncated(plan)
            if not plan.rows and not self._has_said_it_waits and (why := self._holds_back()):
                self._has_said_it_waits = True
                notice(why)
        return plan

    def _planned(self, count: int, columns: list[PackedColumn], scanned: Any) -> PackPlan:
        (documents,), is_whole = self.parents, self._spec.mode != "split"
        planner: Callable[..., PackPlan] = plan_whole if is_whole else plan_split
        plan_from = functools.partial(planner, documents, self._spec, columns, self._scanner)
        if scanned is None and (is_whole or stored_totals(documents, columns) is None):
            type_: Any = Grouping if is_whole else BlockTotals
            settings = ["pack", self.settings, self._spec.overflow]
            scanned = kept_work(documents, count, settings, lambda: plan_from(None).scanned, type_)
        return plan_from(scanned)

    def waits_for(self) -> Awaited:
        version, why = super().waits_for()
        return Awaited(version, self._holds_back() or why)

    def _holds_back(self) -> str:
        plan = self._plan
        if self._spec.mode == "split" or plan is None or plan.is_complete or not len(waiting := plan.scanned.rest):
            return ""
        return (
            f'pack(mode="whole") fits documents in groups of {group_tokens(self._spec):,} tokens, and the next has '
            f'{int(waiting.sum()):,} so far. Its rows come once it is full or the save ends, unlike mode="split".'
        )

    def _say_if_it_waits(self, documents: Extent) -> None:
        """A wrong name is an error only once the save has ended, which may be hours away."""
        if documents.rows and not self._has_said_it_waits:
            self._has_said_it_waits = True
            wanted = " and ".join(map(repr, self._spec.columns)) if self._spec.columns else "a column"
            known = ", ".join(column_names(self.parents[0].row_type())) or "none"
            notice(f"pack waits for lists of numbers in {wanted} of {self.name()}, whose columns so far are: {known}")

    def _say_if_truncated(self, plan: PackPlan) -> None:
        if plan.stats.truncated and not self._has_said_truncated:
            self._has_said_truncated = True
            unlabelled = f", which left {plan.stats.unlabelled:,} with no label" if plan.stats.unlabelled else ""
            notice(
                f"pack truncated {plan.stats.truncated:,} tokens{'' if plan.is_complete else ' so far'} from documents "
                f'longer than {self._spec.length:,}{unlabelled}; overflow="split" keeps them'
            )

    def stats(self) -> PackStats:
        plan = self.plan()
        return plan.stats if plan else PackStats()

    def extent(self) -> Extent:
        is_complete = self.parents[0].extent().is_complete
        plan = self.plan()
        return Extent(plan.rows, plan.is_complete) if plan else Extent(0, is_complete)

    def layout(self) -> Layout:
        is_complete, none = self.parents[0].extent().is_complete, np.empty(0, np.int64)
        plan = self.plan()
        return (
            plan.layout()
            if plan
            else Layout(np.zeros(1, np.int64), none, none, is_complete, lambda _: np.empty(0, PIECE))
        )

    def row_type(self, as_of: int | None = None) -> RowType:
        shape = self._look_at_the_columns()
        return shape.row_type if shape else NO_ROWS

    def check(self) -> None:
        super().check()
        self._look_at_the_columns()

    def is_counted(self) -> bool:
        (documents,), plan = self.parents, self._plan
        if not documents.is_counted():
            return False
        if plan is not None and plan.planned == documents.extent().rows:
            return True
        columns = self._shape.columns if self._shape else []
        return self._spec.mode == "split" and stored_totals(documents, columns) is not None

    def describe(self, first: int | None = None) -> str:
        spec, plan = self._spec, None if first == 0 else self.plan()
        # Further columns may come and go, as they do for any loader.
        ids = self._shape.columns[0] if plan and self._shape else None
        tokens = plan.stats.tokens if plan and first is None else ""  # a name may have been given to another column
        cut = key_of(*spec.state_key(ids), tokens)
        behind = plan.documents_behind(first) if plan and first else first
        return f"pack {spec.length} {cut:016x} of {self.parents[0].describe(behind)}"

    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        plan, shape = self.plan(), self._shape
        assert plan is not None and shape is not None
        wanted, order = distinct(numbers)
        if len(wanted) < plan.rows and 2 * len(wanted) * shape.length > WORTH_GIVING_BACK:
            give_back_memory()
        loaded: list[Numbers] = []

        def load(some: Numbers) -> Documents:
            loaded.append(some)
            return load_documents(self.parents[0], some, shape.columns, reading)

        documents, pieces = plan.pieces(wanted, load)
        if self._spec.guards_answers:
            check_answers_have_prompts(documents, loaded[0], pieces, shape.columns)
        buffer: Buffer = PackedBuffer.of(shape, documents, pieces, order)
        if isinstance(reading, BlankingContext):
            is_blank = reading.is_blank(self.parents[0], loaded[0][pieces.documents])
            buffer = Blanked(buffer, shape, pieces, is_blank, order) if is_blank.any() else buffer
        return with_only(buffer, columns)

    def pieces_of(self, numbers: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """For each piece of these rows: which of them has it, its document, and `Trace.pieces`. It reads no token."""
        plan, shape, (parent,) = self.plan(), self._shape, self.parents
        assert plan is not None and shape is not None
        (wanted, order), loaded = distinct(numbers), list[Numbers]()

        def measure(some: Numbers) -> Documents:
            loaded.append(some)
            lengths = None if shape.columns[0].is_wrapped else stored_lengths(parent, shape.columns[0].stored, some)
            if lengths is None:
                return load_documents(parent, some, shape.columns[:1], ReadContext(is_final=False))
            return Documents([], some[:0], some[:0], lengths)

        _, pieces = plan.pieces(wanted, measure)
        picked = runs(running_total(pieces.counts)[order], counts := pieces.counts[order])
        bounds = np.stack([pieces.offsets(), pieces.starts, pieces.starts + pieces.sizes])
        return np.repeat(np.arange(len(numbers)), counts), loaded[0][pieces.documents[picked]], bounds[:, picked]
