"""What a DataLoader of ours shows as its sampler."""

from collections.abc import Iterator
from typing import Any

from torch.utils import data

from snapshot._integrations.torch.driven import DrivenLoader
from snapshot._read.loader import cursor_of
from snapshot.errors import InvalidArgumentError


class Sampler(data.DistributedSampler[Any], data.SequentialSampler):
    """It chooses no rows. Its base classes tell Lightning to put no other in its place, to distribute or to overfit."""

    def __init__(self, loader: DrivenLoader, source: Any) -> None:
        self._loader, self.cursor, self.data_source = loader, cursor_of(loader), source

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_samplers_epoch(epoch)

    def __len__(self) -> int:
        return self.cursor.feed.length()

    def __iter__(self) -> Iterator[int]:
        """Whoever asks is building a stock DataLoader from the parts of ours, which is right only for plain rows."""
        options = self.cursor.options
        formatter, is_whole = options.formatter, options.partition.world_size == 1
        is_reordered = options.shuffle or options.exclude or options.length
        if is_reordered or formatter.map or formatter.pad or formatter.masks or not is_whole:
            raise InvalidArgumentError(
                "Another DataLoader has been built from the sampler of a snapshot.torch.DataLoader, and would lose "
                "its shuffle, ranks and map. Loop over the snapshot.torch.DataLoader itself. Under Accelerate, write "
                "loader = accelerator.prepare(loader); if you have, this release of accelerate is not supported."
            )
        return iter(range(len(self)))
