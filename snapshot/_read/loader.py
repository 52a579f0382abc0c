"""`Loader`: epochs of a dataset for one rank, and the state that resumes them."""

from collections.abc import Iterator
from typing import Any

from snapshot._arguments import whole_number
from snapshot._notices import notice
from snapshot._read.loading.callers import is_trained_on_by_lightning, refuse_a_state_past_lightnings
from snapshot._read.loading.epochs import Epochs


class Loader:
    """Each loop over it is one epoch. Get one from `Dataset.loader`."""

    def __init__(self, epochs: Epochs, source: str) -> None:
        self._epochs, self._source = epochs, source
        self._has_warned_of_lightning = False

    @property
    def epoch(self) -> int:
        """The epoch of the loop under way, or once its last batch has been received, of the next."""
        return self._epochs.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop that epoch. If it is the current one, a loaded position is kept."""
        self._epochs.set_epoch(whole_number("epoch", epoch))

    def skip(self, rows: int) -> None:
        """Start the next loop after this rank's first `rows` rows of the current epoch, without reading them."""
        self._epochs.skip(whole_number("rows", rows))

    def __len__(self) -> int:
        """The batches that this rank gets in a whole epoch."""
        return self._epochs.batches()

    def __bool__(self) -> bool:
        return self._epochs.schedule.known_length() is None or len(self) > 0

    def __iter__(self) -> Iterator[Any]:
        if not self._has_warned_of_lightning and is_trained_on_by_lightning():
            self._has_warned_of_lightning = True
            notice(
                "warning: Lightning takes this loader for a plain iterable, so a capped epoch or a resume may repeat "
                "or lose rows; give it snapshot.torch.DataLoader(ds, batch_size, ...) in place of ds.loader(...)"
            )
        return self._epochs.loop()

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that the caller has received. It is JSON, and the same on every rank."""
        refuse_a_state_past_lightnings()
        return self._epochs.state()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next loop go on from a state, in its version of each snapshot."""
        self._epochs.restore(state)

    def __repr__(self) -> str:
        options = self._epochs.options
        return (
            f"<Loader of {self._source}: batch_size={options.formatter.batch_size}, shuffle={options.shuffle!r}, "
            f"rank {options.partition.rank} of {options.partition.world_size}, epoch {self._epochs.cursor.epoch}>"
        )


def epochs_of(loader: Loader) -> Epochs:
    """For this package's own adapters."""
    return loader._epochs  # noqa: SLF001 (an attribute would be public)
