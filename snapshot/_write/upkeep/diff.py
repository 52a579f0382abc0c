"""`diff`."""

from dataclasses import dataclass

from snapshot._arguments import PathLike, StorageOptions
from snapshot._read.dataset import Dataset, load, rows_of
from snapshot._table.row_ids import Runs, numbers_in
from snapshot.errors import FailedPreconditionError, InvalidArgumentError


@dataclass(frozen=True)
class Diff:
    added: Dataset  # these and the changed ones are rows of the new version
    deleted: Dataset  # rows of the old one
    changed: Dataset


def diff(
    path: PathLike, old: int | str, new: int | str | None = None, *, storage_options: StorageOptions = None
) -> Diff:
    """The rows that differ between a version and a later one, by default the newest. It compares ids, not values."""
    before, after = (load(path, version=version, storage_options=storage_options) for version in (old, new))
    then, now = (rows_of(dataset).versions()[0] for dataset in (before, after))
    if before.version > after.version:
        raise InvalidArgumentError(f"Version {before.version} is later than {after.version}. Name the older one first.")
    if then.numbering != now.numbering:
        if then.head.family == now.head.family:
            raise FailedPreconditionError(
                f"An earlier release deleted rows of {now.store.url} after version {before.version}, and did not "
                "record which. Compare from the version of that delete on (snapshot log)."
            )
        return Diff(after, before, after[:0])  # an overwrite makes new rows
    changed = numbers_in(now.row_ids.changed_since(before.version))
    return Diff(
        _rows_in(after, now.row_ids.missing_from(then.row_ids)),
        _rows_in(before, then.row_ids.missing_from(now.row_ids)),
        after.take(changed[now.row_ids.ids_of(changed) < then.row_ids.next_id]),
    )


def _rows_in(dataset: Dataset, runs: Runs) -> Dataset:
    if len(runs) == 1:  # as after appends, however long
        first, count, _ = map(int, runs[0].item())
        return dataset[first : first + count]
    return dataset.take(numbers_in(runs))
