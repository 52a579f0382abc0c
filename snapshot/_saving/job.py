"""`Job`: a handle on a save that runs elsewhere."""

import html

from snapshot._arguments import timeout_seconds
from snapshot._protocol.catalog import outcome
from snapshot._protocol.manifest import Manifest
from snapshot._protocol.records import Save
from snapshot._read.waiting import wait_while_open
from snapshot._saving.progress import progress_bar
from snapshot._storage.store import Store
from snapshot._upkeep.actions import CANCELLED
from snapshot._upkeep.status import Status, status_of


class Job:
    """Get one from `distributed_save`. Dropping it does not stop the save."""

    def __init__(self, store: Store, snapshot: str, save: Save, progress: bool | None) -> None:
        self._store, self._snapshot, self._save, self._progress = store, snapshot, save, progress

    def _manifest(self) -> Manifest:
        manifest = Manifest(self._store, self._snapshot)
        manifest.check_still_there()
        manifest.refresh()
        return manifest

    def wait(self, timeout: float | None = None) -> Status:
        """Return when the save is finished, or raise what ended it. `timeout` is the longest wait without progress."""
        manifest = self._manifest()
        with progress_bar(self._store, self._snapshot, self._progress):
            wait_while_open(manifest, self._save, timeout_seconds(timeout))
        return status_of(manifest, outcome(manifest, self._save))

    def status(self) -> Status:
        return status_of(self._manifest())

    def cancel(self) -> None:
        """Stop the save, unless it has ended. Its rows are kept, and `mode="resume"` goes on from them."""
        self._manifest().fail(self._save, CANCELLED)

    def __repr__(self) -> str:
        return f"<Job saving {self._store.url}>"

    def _repr_html_(self) -> str:
        status = self.status()
        value = "" if status.done_fraction is None else f' value="{status.done_fraction:.3f}"'
        bar = f"<progress{value}></progress> " if value or status.state == "writing" else ""
        error = f"<pre>{html.escape(status.error)}</pre>" if status.error else ""
        return (
            f"<div><b>Job</b> <code>{html.escape(self._store.url)}</code><br>{bar}{status.state}: {status.rows:,} rows, "
            f"{status.bytes / 1e6:,.1f} MB in {status.chunks:,} chunks from {len(status.streams)} streams{error}</div>"
        )
