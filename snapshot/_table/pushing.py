"""A writer's part in a save. It has no splits, and publishes its chunks straight to the manifest."""

from snapshot._format.rowtype import RowType
from snapshot._table.catalog import outcome
from snapshot._table.manifest import Manifest
from snapshot._table.publication import Publication, finish_entry
from snapshot._table.records import Entry, Head, Output, Save
from snapshot.errors import SaveFailedError


def push(manifest: Manifest, save: Save, output: Output, max_errors: int = 0) -> None:
    """Publish output. Raises if the version has ended."""

    def decide(head: Head | None) -> Entry | None:
        assert head is not None
        publication = Publication(manifest, head, max_errors)
        failure = publication.add(output) if head.is_open(save) else None
        if failure is None and head.is_open(save):
            return publication.entry()
        if output.chunk:
            manifest.store.delete(output.chunk.file)
        if failure:
            raise failure.error()
        check_version_is_open(manifest, save)
        return None

    manifest.refresh()
    manifest.append(decide)


def check_version_is_open(manifest: Manifest, save: Save) -> None:
    if not manifest.head.is_open(save):
        raise SaveFailedError(
            f"Version {outcome(manifest, save).version} of {manifest.store.url} is finished, so no more rows can be "
            "added to it. Open another writer with mode='append'."
        )


def finish(manifest: Manifest, save: Save, empty_type: RowType | None = None) -> Head:
    def decide(head: Head | None) -> Entry | None:
        return finish_entry(manifest, head, empty_type) if head and head.is_open(save) else None

    manifest.append(decide)
    return outcome(manifest, save)
