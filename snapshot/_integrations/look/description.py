"""`Dataset.describe`."""

from dataclasses import dataclass
from typing import Any

from snapshot._format import kinds
from snapshot._format.classes import classes_in
from snapshot._integrations.look.figures import ColumnFigures, ColumnTally
from snapshot._integrations.look.overview import Overview
from snapshot._integrations.look.page import description_html
from snapshot._integrations.look.sample import plan_samples, read_sample
from snapshot._integrations.look.text import as_text
from snapshot._read.dataset import Dataset, rows_of
from snapshot._read.fetch.projection import column_of, fields_of
from snapshot._read.plan.layout import Layout
from snapshot._read.rows.lists import list_totals
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.stored import Stored
from snapshot._table import retention

BUDGET = 32 << 20


@dataclass(frozen=True, repr=False)
class Description:
    """It prints as a table, and draws in a notebook."""

    _overview: Overview

    def to_dict(self) -> dict[str, Any]:
        """Only JSON's types."""
        return self._overview.to_dict()

    def __repr__(self) -> str:
        return as_text(self._overview)

    def _repr_html_(self) -> str:
        return description_html(self._overview)


def overview_of(dataset: Dataset, budget: int = BUDGET) -> Overview:
    """Of the rows that are published now. It never waits for more."""
    rows = rows_of(dataset)
    rows.poll()
    layout, versions = rows.layout(), list(dict.fromkeys(rows.versions()))
    head, manifest = versions[0].head, versions[0].catalog.manifest
    is_whole = isinstance(rows, Stored)
    return Overview(
        name=rows.name(),
        rows=layout.rows,
        state=head.state if is_whole else "finished" if layout.complete else "open",
        version=head.version,
        versions=manifest.head.version,
        tags=dict(retention.read(manifest).tags) if len(versions) == 1 else {},
        bytes=head.size if is_whole else None,
        columns=_columns(dataset, layout, budget),
    )


def _columns(dataset: Dataset, layout: Layout, budget: int) -> dict[str, ColumnFigures]:
    rows, count, tallies = rows_of(dataset), layout.rows, {}
    for sample in plan_samples(dataset, layout, budget):
        expected = count if sample.numbers is None else len(sample.numbers)
        for batch in read_sample(dataset, sample, count):
            for name in sample.columns:
                column, field = column_of(batch, name)
                if name not in tallies:
                    tallies[name] = ColumnTally(field, expected)
                tallies[name].add(column)
    columns, classes = {}, classes_in(dataset.metadata)
    for name, field in fields_of(dataset.schema).items():
        total = _stored_total(rows, layout, name) if kinds.is_list(field.type) else None
        columns[name] = tallies.get(name, ColumnTally(field, 0)).figures(count, classes.get(name), total)
    unread = [figures for figures in columns.values() if figures.bytes is None]
    if len(unread) == 1 and isinstance(rows, Stored):
        unread[0].bytes = max(int(layout.sizes.sum()) - sum(each.bytes or 0 for each in columns.values()), 0)
    return columns


def _stored_total(rows: Rows, layout: Layout, column: str) -> int | None:
    totals = list_totals(rows, column)
    return None if totals is None else int(totals.of_chunks[: len(layout.sizes), 0].sum())
