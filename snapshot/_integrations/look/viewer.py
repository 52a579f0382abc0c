"""A dataset or a mixture with its first rows, for a notebook or as a page."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from snapshot._integrations.look.cells import Cells
from snapshot._integrations.look.description import overview_of
from snapshot._integrations.look.figures import ColumnFigures
from snapshot._integrations.look.overview import Overview
from snapshot._integrations.look.page import render
from snapshot._integrations.look.preview import first_rows
from snapshot._read.dataset import Dataset
from snapshot.errors import SnapshotError

_COLUMNS, _SOURCES = 30, 8
_ALL_ROWS_UP_TO, _NOTEBOOK_ROWS, _SOURCE_ROWS, _PAGE_ROWS = 100, 10, 3, 50
_NOTEBOOK_SAMPLE, _SOURCE_SAMPLE = 8 << 20, 2 << 20
_NOTEBOOK_MEDIA, _PAGE_MEDIA = 8 << 20, 32 << 20


@dataclass(frozen=True)
class Preview:
    overview: Overview
    columns: dict[str, ColumnFigures]  # those that are shown
    lines: list[list[Markup]]


def dataset_html(dataset: Dataset) -> str:
    try:
        overview = overview_of(dataset, _NOTEBOOK_SAMPLE)
        count = overview.rows if overview.rows <= _ALL_ROWS_UP_TO else _NOTEBOOK_ROWS
        return render("dataset", _preview(dataset, overview, count, Cells(_NOTEBOOK_MEDIA)))
    except SnapshotError as error:
        return render("failure", repr(dataset), str(error))


def mixture_html(title: str, table: Sequence[Sequence[str]], sources: Mapping[str, Dataset]) -> str:
    cells, previews = Cells(_NOTEBOOK_MEDIA), {}
    try:
        for name, source in itertools.islice(sources.items(), _SOURCES):
            previews[name] = _preview(source, overview_of(source, _SOURCE_SAMPLE), _SOURCE_ROWS, cells)
    except SnapshotError as error:
        return render("failure", title, str(error))
    return render("mixture", title, table, previews, len(sources) - len(previews))


def whole_page(dataset: Dataset, overview: Overview) -> str:
    return render("page", _preview(dataset, overview, _PAGE_ROWS, Cells(_PAGE_MEDIA)))


def _preview(dataset: Dataset, overview: Overview, count: int, cells: Cells) -> Preview:
    columns = dict(itertools.islice(overview.columns.items(), _COLUMNS))
    return Preview(overview, columns, first_rows(dataset, min(count, overview.rows), columns, cells))
