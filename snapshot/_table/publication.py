"""One manifest record in the making, with the checks that rows must pass before readers see them."""

from typing import Any

from msgspec.structs import replace

from snapshot._format.features import features_of
from snapshot._format.rowtype import Conflict, RowType
from snapshot._storage.urls import without_credentials
from snapshot._table import gate
from snapshot._table.manifest import Manifest
from snapshot._table.records import Chunk, Entry, Failure, Head, Output, Trace


class Publication:
    def __init__(self, manifest: Manifest, head: Head, max_errors: int) -> None:
        self._manifest, self._head, self._max_errors = manifest, head, max_errors
        self._stored_type = self._type = None if head.type_at is None else manifest.row_type(head.type_at)
        self._checked: dict[str, Any] | None = None
        self._chunks: list[Chunk] = []
        self._skipped: list[Failure] = []
        self._traces: list[Trace] = []
        self._warnings: dict[str, str] = {}
        self._rows = head.rows

    def add(self, output: Output) -> Failure | None:
        """Take the output, or return why the save must fail in its place."""
        gate.check_can_write(self._manifest.store, output)
        allowed = self._max_errors - self._head.skipped - len(self._skipped)
        if output.skipped and len(output.skipped) > allowed:
            return past_max_errors(output.skipped[max(allowed, 0)], self._max_errors)
        if output.row_type is not None and output.row_type != self._checked:
            try:
                self._widen(RowType.from_json(output.row_type), output.lenient)
            except Conflict as conflict:
                last = self._rows + (output.chunk.rows if output.chunk else 1) - 1
                rows = f"row {last}" if last == self._rows else f"the chunk of row {self._rows} to row {last}"
                return Failure("SchemaError", conflict.at(rows), rows)
            self._checked = output.row_type
        self._skipped += output.skipped
        self._warnings |= {kind: text for kind, text in output.warnings.items() if kind not in self._warnings}
        if output.trace:
            self._traces.append(replace(output.trace, lineage=self._head.save.lineage, row=self._rows))
        if output.chunk:
            self._chunks.append(output.chunk)
            self._rows += output.chunk.rows
        return None

    def _widen(self, row_type: RowType, lenient: bool) -> None:
        if self._head.prior_type_at is not None:  # an append never turns an older version's column into JSON
            self._manifest.row_type(self._head.prior_type_at).widen(row_type)
        self._type = row_type if self._type is None else self._type.widen(row_type, lenient)

    def entry(self, **changes: Any) -> Entry:
        head = self._head
        new_type = self._type if self._type != self._stored_type else None
        warnings = merged_warnings(self._manifest, head, self._warnings)
        if self._traces and head.traces_at is None:
            head = replace(gate.require(head, writers=[gate.DERIVED]), traces_at=self._manifest.log.length)
        head = replace(
            gate.require(head, features_of(new_type.schema)) if new_type else head,
            chunks=head.chunks + len(self._chunks),
            rows=self._rows,
            size=head.size + sum(chunk.size for chunk in self._chunks),
            skipped=head.skipped + len(self._skipped),
            type_at=self._manifest.log.length if new_type else head.type_at,
            warnings_at=self._manifest.log.length if warnings else head.warnings_at,
            **changes,
        )
        row_type = new_type.to_json() if new_type else None
        skipped, traces = self._skipped, self._traces
        return Entry("publish", head, self._chunks, row_type, skipped=skipped, warnings=warnings, traces=traces)


def merged_warnings(manifest: Manifest, head: Head, found: dict[str, str]) -> dict[str, str]:
    """The version's warnings with those `found`, of which it keeps the first of each kind. Empty if none is new."""
    stored = manifest.warnings(head) if found else {}
    new = {kind: without_credentials(message) for kind, message in found.items() if kind not in stored}
    return stored | new if new else {}


def finish_entry(manifest: Manifest, head: Head, empty_type: RowType | None) -> Entry:
    if head.type_at is not None or empty_type is None:
        return Entry("finish", replace(head, state="finished"))
    head = gate.require(head, features_of(empty_type.schema))
    return Entry("finish", replace(head, state="finished", type_at=manifest.log.length), row_type=empty_type.to_json())


def past_max_errors(failure: Failure, max_errors: int) -> Failure:
    if not max_errors:
        return failure
    return replace(failure, message=f"More than max_errors={max_errors} items failed. The last: {failure.message}")
