"""The progress bar of a save, for terminals and notebooks."""

import contextlib
from collections.abc import Iterator

from snapshot._bars import is_watched, new_bar
from snapshot._storage.store import Store
from snapshot._table.completion import done_fraction
from snapshot._table.heartbeat import Pulses
from snapshot._table.manifest import Manifest
from snapshot._ticker import Ticker
from snapshot.errors import SnapshotError

_MOST_WORKERS_ASKED = 64  # among more, what is published follows the work closely enough


@contextlib.contextmanager
def progress_bar(store: Store, snapshot: str, wanted: bool | None) -> Iterator[None]:
    if not (is_watched() if wanted is None else wanted):
        yield
        return
    from tqdm import tqdm

    manifest = Manifest(store, snapshot)
    manifest.refresh()
    first, began = manifest.head, store.clock.now()
    first_fraction = first.done_fraction or 0.0
    layout = "{percentage:3.0f}%|{bar}| {desc}" if first.save.units > 1 else "{desc}"

    def draw() -> float:
        manifest.refresh()
        head, elapsed = manifest.head, max(store.clock.now() - began, 1e-3)
        pulses = Pulses.of_save(store, head.save.id)
        is_worth_asking = head.state == "open" and head.save.units > 1 and len(pulses.members()) <= _MOST_WORKERS_ASKED
        fraction = done_fraction(head, pulses, pulses.all().values() if is_worth_asking else ())
        fraction = fraction and max(fraction, bar.n)  # an estimate may fall back
        words = [
            f"{head.rows:,} rows",
            tqdm.format_sizeof(head.size, "B"),
            f"{tqdm.format_sizeof((head.rows - first.rows) / elapsed)} rows/s",
            f"{tqdm.format_interval(elapsed)} elapsed",
        ]
        # Until then, most of the time has gone on starting, and an estimate would be far too long.
        if fraction and fraction - first_fraction > (0.1 if elapsed < 10 else 0):
            words.append(f"{tqdm.format_interval(elapsed * (1 - fraction) / (fraction - first_fraction))} left")
        bar.n = fraction or 0
        bar.set_description_str(", ".join(words))
        return 1.0 if store.remote else 0.2

    with new_bar(total=1.0, bar_format=layout) as bar:
        try:
            with Ticker(draw, 0, lambda _: None):
                yield
        finally:
            with contextlib.suppress(SnapshotError):
                draw()
