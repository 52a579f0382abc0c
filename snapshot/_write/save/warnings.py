"""Shows a save's warnings to its caller. They come from the manifest, as a worker's stderr may be far away."""

import contextlib
import threading
from collections.abc import Iterator

from snapshot._notices import Warnings, show_warning
from snapshot._storage import limits
from snapshot._table.manifest import Manifest
from snapshot._table.records import Head
from snapshot._ticker import Ticker
from snapshot.errors import SnapshotError

_LOOK_EVERY = 2.0


class WarningPrinter:
    def __init__(self, manifest: Manifest, head: Head, planning: Warnings) -> None:
        """Shows those known so far. A save that had finished already has shown its own."""
        self._store, self._snapshot, self._save = manifest.store, manifest.id, head.save.id
        known = planning | manifest.warnings(head)
        self._shown = set(known)
        for message in known.values() if head.state == "open" else ():
            show_warning(message)

    def show(self, manifest: Manifest, head: Head) -> None:
        for kind, message in manifest.warnings(head).items() if head.save.id == self._save else ():
            if kind not in self._shown:
                self._shown.add(kind)
                show_warning(message)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Shows them as they are published, so that a long save can be stopped early."""
        manifest, ended = Manifest(self._store, self._snapshot), threading.Event()

        def look() -> float:
            with contextlib.suppress(SnapshotError), limits.until(ended):  # the save itself reports a store's faults
                if manifest.refresh():
                    self.show(manifest, manifest.head)
            return _LOOK_EVERY

        with Ticker(look, _LOOK_EVERY, lambda _: None):
            try:
                yield
            finally:
                ended.set()
