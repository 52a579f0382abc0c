"""What an export must know and a schema does not say, from a sample of the rows."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.classes import Classes, classes_in
from snapshot._format.kinds import FieldPath
from snapshot._format.rowtype import RowType
from snapshot._format.tensors import TensorType
from snapshot._integrations.look.media import Media, is_bytes, media_of, usual_media
from snapshot._integrations.look.sample import plan_samples, read_sample
from snapshot._read.dataset import Dataset, rows_of
from snapshot._read.fetch.projection import column_of

_BUDGET, _FILES_IN_A_BATCH = 8 << 20, 16


@dataclass(frozen=True)
class Survey:
    rows: int
    row_type: RowType
    bytes: float  # of all the rows, as Arrow
    classes: Classes
    media: dict[FieldPath, Media]  # of the fields whose bytes are images, sounds or videos
    ranks: dict[FieldPath, int]  # of the arrays whose shapes vary, but not their number of axes


def survey_of(dataset: Dataset) -> Survey:
    """On a running save it waits for the end, when the schema is final."""
    rows = rows_of(dataset)
    count = rows.wait_for().rows
    rows.check()
    media = collections.defaultdict[FieldPath, collections.Counter[Media | None]](collections.Counter)
    ranks = collections.defaultdict[FieldPath, set[int]](set)
    size = 0.0
    for sample in plan_samples(dataset, rows.layout(), _BUDGET, at_any_size=True):
        for batch in read_sample(dataset, sample, count):
            size += kinds.size_of(batch) * (1 if sample.numbers is None else count / len(sample.numbers))
            leaves = (leaf for name in sample.columns for leaf in _leaves(*column_of(batch, name), (name,)))
            for path, column, field in leaves:
                if is_bytes(field):
                    files = column.cast(pa.large_binary()).drop_null()[:_FILES_IN_A_BATCH]
                    media[path].update(media_of(memoryview(file.as_buffer())) for file in files)
                elif TensorType.of(field) and pa.types.is_struct(field.type):
                    ranks[path].update(kinds.list_lengths(column.drop_null().field("shape")).tolist())
    return Survey(
        count,
        rows.row_type(),
        size,
        classes_in(dataset.metadata),
        {path: found for path, seen in media.items() if (found := usual_media(seen))},
        {path: min(seen) for path, seen in ranks.items() if len(seen) == 1},
    )


def _leaves(column: pa.Array, field: pa.Field, path: FieldPath) -> Iterator[tuple[FieldPath, pa.Array, pa.Field]]:
    if kinds.is_record(field):
        for child, inner in zip(column.flatten(), field.type, strict=True):
            yield from _leaves(child, inner, (*path, inner.name))
    elif kinds.is_list(field.type) and kinds.kind_of(field) is None:
        yield from _leaves(kinds.list_items(column), field.type.value_field, (*path, kinds.ITEM))
    else:
        yield path, column, field
