"""Takes the text of errors and warnings, which may quote rows, out of old manifest records.

It is the one change that is ever made to a record. Nothing that a reader or a writer decides by is touched.
"""

from msgspec.structs import replace

from snapshot._table import gate, retention, summaries
from snapshot._table.catalog import Catalog
from snapshot._table.log import PAGE, paged_name
from snapshot._table.records import Entry, corrupt, seal, token_of, unseal
from snapshot._table.retention import Retention


def erase_errors(catalog: Catalog, state: Retention) -> None:
    """In every record from before the version at the horizon began."""
    manifest, store = catalog.manifest, catalog.manifest.store
    if not state.horizon:
        return
    head = catalog.finished()[state.horizon]
    stop = next((event.number for event in catalog.events if event.save == head.save.lineage), head.began_at)

    def erase(number: int) -> None:
        name = paged_name(manifest.log.folder, number)
        if (data := store.read(name)) is None:
            raise corrupt(store, name, "it is missing")
        entry = unseal(store, name, data, Entry)
        if (erased := _without_text(entry)) != entry:
            store.put(name, [seal(name, token_of(data), erased)])  # its author may yet look for that token

    for start in range(state.erased, stop, PAGE):
        store.each(erase, range(start, min(start + PAGE, stop)))
    if gate.UPGRADED in manifest.head.reader_features:
        summaries.drop_those_with_text(manifest.log, state.erased, stop)
    with retention.unless_full():  # the next prune then reads these records again
        retention.change(manifest, lambda newest: replace(newest, erased=max(newest.erased, stop)))


def _without_text(entry: Entry) -> Entry:
    skipped = [failure.without_text() for failure in entry.skipped]
    return replace(entry, head=entry.head.without_text(), skipped=skipped, warnings={})
