"""`prune`: remove the data of old versions."""

import datetime
from dataclasses import dataclass

from snapshot._arguments import PathLike, StorageOptions, duration
from snapshot._bars import is_watched, new_bar
from snapshot._notices import notice
from snapshot._table.catalog import Catalog
from snapshot._table.kept import KEPT
from snapshot._table.leftovers import INCOMING
from snapshot._table.manifest import STAGED
from snapshot._table.pruning import complete, mark_pruned
from snapshot._write.upkeep.history import origin_of, tags_with_deleted_rows
from snapshot._write.upkeep.opening import open_to_change
from snapshot._write.upkeep.status import versions_in_use

_FILES_AT_ONCE = 256


@dataclass(frozen=True)
class Pruned:
    """What was removed, or in a dry run would be."""

    versions: list[int]
    files: list[str]
    bytes: int  # of the chunks among them
    kept: list[int]  # the versions that are left
    tags_with_deleted_rows: list[str]


def prune(
    path: PathLike,
    *,
    older_than: float | datetime.timedelta | str = "7d",
    dry_run: bool = False,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> Pruned:
    """Remove the versions that stopped being the newest so long ago and have no tag, and all that `clean` would.

    What views have kept goes too, as it may tell of deleted rows. It is worked out again when it is needed.
    """
    seconds = duration("older_than", older_than)
    catalog = open_to_change(path, storage_options, dry_run)
    store = catalog.manifest.store
    in_use = versions_in_use(store)
    before, after, files, _ = pruning = mark_pruned(catalog, seconds, in_use, dry_run)
    files = files + store.walk(KEPT)
    size = _bytes_in(catalog, files)
    if not dry_run:
        shown = is_watched() if progress is None else progress
        with new_bar(desc="prune", total=len(files), unit=" files", disable=not (shown and files)) as bar:
            for start in range(0, len(files), _FILES_AT_ONCE):
                bar.update(len(store.each(store.delete, files[start : start + _FILES_AT_ONCE])))
        for folder in ("streams", "splits", KEPT, INCOMING, catalog.manifest.log.folder + STAGED):
            store.backend.remove_empty_folders(folder)
        complete(catalog, pruning)
    heads = catalog.finished().values()
    gone = [head.version for head in heads if after.is_pruned(head) and not before.is_pruned(head)]
    kept = [head.version for head in heads if not after.is_pruned(head)]
    tags = tags_with_deleted_rows(catalog, after)
    if tags:
        notice(words_on_tags(tags))
    untagged = set(kept) - set(after.tags.values())
    if spared := sorted(untagged & in_use & set(after.spared)):
        notice(f"shared readers are at work on version {', '.join(map(str, spared))}. Prune again once they are done.")
    recent = [head for head in heads if head.is_rewrite and head.version - 1 in untagged - set(spared)]
    if any(origin_of(catalog.manifest, head).deleted for head in recent):
        notice("deleted rows are still in versions too recent to prune. To remove them now, pass --older-than 0.")
    return Pruned(gone, files, size, kept, tags)


def words_on_tags(tags: list[str]) -> str:
    named = f"the tag{'s' * (len(tags) > 1)} {', '.join(map(repr, tags))}"
    return f"deleted rows may still be kept by {named}. To remove them, untag and then prune."


def _bytes_in(catalog: Catalog, files: list[str]) -> int:
    store, table = catalog.manifest.store, catalog.chunks
    sizes = dict(zip(table["file"].tolist(), table["size"].tolist(), strict=True))
    chunks = [file for file in files if file.startswith("streams/")]
    unpublished = store.each(store.size, [file for file in chunks if file.encode() not in sizes])
    return sum(sizes.get(file.encode(), 0) for file in chunks) + sum(filter(None, unpublished))
