"""Whether a save is a retry of skipped items, and of which."""

from snapshot._notices import notice
from snapshot._table.catalog import Catalog
from snapshot._table.manifest import Manifest
from snapshot._table.records import InputPart
from snapshot._table.request import Changes, Request, Retry
from snapshot._table.skipped import Skipped, skipped_items, spans_of
from snapshot._write.save.fingerprint import is_of_the_input
from snapshot.errors import SourceChangedError


def plan_retry(manifest: Manifest, request: Request, is_asked_for: bool) -> tuple[Retry, list[Skipped]]:
    """For the newest version if that is finished, or else for the retry that is under way."""
    store, head, catalog = manifest.store, manifest.head, Catalog(manifest)
    retried = max(catalog.finished().values(), key=lambda each: each.version)
    changes = Changes(store, head.save, request)
    if head.save.order == "pushed" or any(map(is_of_the_input, changes.names)):
        raise SourceChangedError(
            f"Cannot find the skipped items of {store.url}: {changes.in_words()}. Give the input as it was, or save "
            "the changed one with mode='cache' (--cache-mode)."
        )
    if changes.is_of_an_older_scheme and not request.force:
        raise SourceChangedError(
            f"Cannot find the skipped items of {store.url}: {changes.in_words()}. If the input is as it was, pass "
            "force=True (--force)."
        )
    if changes.names and not (is_asked_for or request.force):
        raise SourceChangedError(
            f"Cannot resume the retry of skipped items at {store.url}: {changes.in_words()}. To go on with the "
            "change, pass retry_skipped=True (--retry-skipped)."
        )

    def parts_like(earlier: list[InputPart]) -> list[InputPart]:
        assert request.described_like is not None
        now = request.described_like(earlier).parts
        # An older scheme stamped data in memory otherwise, and files alike.
        is_as_it_was = changes.is_of_an_older_scheme and [("", part.units) for part in earlier] == [
            (p.name, p.units) for p in now
        ]
        return earlier if is_as_it_was else now

    skipped = skipped_items(catalog, retried, parts_like)
    if head.save.fingerprint.get("map_batch_size") != request.fingerprint.get("map_batch_size") and any(
        each.at.rows for each in skipped
    ):
        raise SourceChangedError(
            f"Some rows of a batch that failed are saved in {store.url}, and other batches would repeat or lose the "
            f"rest. Try again with map_batch_size={head.save.fingerprint.get('map_batch_size')}."
        )
    if not skipped:
        notice(f"{store.url} has no skipped items to try again.")
    return Retry(retried.save.id, spans_of(skipped)), skipped
