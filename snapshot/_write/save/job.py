"""`Job`: a handle on a save that runs elsewhere."""

import humanize

from snapshot._arguments import timeout_seconds
from snapshot._html import escaped
from snapshot._storage.store import Store
from snapshot._table.catalog import outcome
from snapshot._table.manifest import Manifest
from snapshot._table.records import Save
from snapshot._table.waiting import wait_while_open
from snapshot._write.save.progress import progress_bar
from snapshot._write.save.warnings import WarningPrinter
from snapshot._write.upkeep.actions import CANCELLED
from snapshot._write.upkeep.status import Status, status_of


class Job:
    """Get one from `distributed_save`. Dropping it does not stop the save."""

    def __init__(self, store: Store, snapshot: str, save: Save, progress: bool | None, printer: WarningPrinter) -> None:
        self._printer = printer
        self._store, self._snapshot, self._save, self._progress = store, snapshot, save, progress

    def _manifest(self) -> Manifest:
        return Manifest.reopen(self._store, self._snapshot)

    def wait(self, timeout: float | None = None) -> Status:
        """Return when the save is finished, or raise what ended it. `timeout` is the longest wait without progress."""
        seconds = timeout_seconds(timeout)
        store = self._store.with_timeout(seconds)
        manifest = Manifest.reopen(store, self._snapshot)
        with progress_bar(store, self._snapshot, self._progress), self._printer.watching():
            wait_while_open(manifest, self._save, seconds)
        head = outcome(manifest, self._save)
        self._printer.show(manifest, head)
        return status_of(manifest, head)

    def status(self) -> Status:
        return status_of(self._manifest())

    def cancel(self) -> None:
        """Stop the save, unless it has ended. Its rows are kept, and `mode="resume"` goes on from them."""
        self._manifest().fail(self._save, CANCELLED)

    def __repr__(self) -> str:
        return f"<Job saving {self._store.url}>"

    def _repr_html_(self) -> str:
        status = self.status()
        fraction = status.done_fraction
        bar = "<progress></progress> " * (status.state == "writing")  # without a value, it shows only that work goes on
        if fraction is not None:
            bar = f'<progress value="{fraction:.3f}"></progress> {int(fraction * 100)}% '
        writing = sum(stream.state == "writing" for stream in status.streams)
        facts = [f"{status.rows:,} rows", humanize.naturalsize(status.bytes)]
        facts += [f"{count:,} {what}" for count, what in ((writing, "at work"), (status.skipped, "skipped")) if count]
        error = f"<pre>{escaped(status.error, 10_000)}</pre>" if status.error else ""
        warnings = "".join(f"<br>Warning: {escaped(warning, 2000)}" for warning in status.warnings)
        title = f"<b>Job</b> <code>{escaped(status.path, 1000)}</code>"
        return f"<div>{title}<br>{bar}{status.state}: {', '.join(facts)}{warnings}{error}</div>"
