"""What a DataLoader of ours shows as its sampler."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch.utils import data

from snapshot._integrations.torch.driven import DrivenLoader
from snapshot._read.loader import cursor_of
from snapshot.errors import InvalidArgumentError


class Recipe(NamedTuple):
    """The arguments that made a DataLoader."""

    source: Any
    batch_size: int | None
    collate_fn: Any
    generator: Any
    reading: dict[str, Any]  # for `source.loader`
    working: dict[str, Any]  # for `Workers`


class Sampler(data.DistributedSampler[Any], data.SequentialSampler):
    """It chooses no rows. Its base classes tell Lightning to put no other in its place, to distribute or to overfit."""

    def __init__(self, loader: DrivenLoader, recipe: Recipe) -> None:
        self._loader, self.recipe, self.data_source = loader, recipe, recipe.source

    def __getstate__(self) -> dict[str, Any]:
        """`map` may be a lambda, and a process group cannot be pickled: the loader has both, in forms that can."""
        options = cursor_of(self._loader).options
        reading = self.recipe.reading | {"map": None}
        if not options.launch.is_auto:
            reading |= {"rank": options.partition.rank, "world_size": options.partition.world_size}
        return vars(self) | {"recipe": self.recipe._replace(reading=reading)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        function = cursor_of(self._loader).options.formatter.map
        self.recipe.reading["map"] = function and function.function

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_samplers_epoch(epoch)

    def __len__(self) -> int:
        return cursor_of(self._loader).feed.length()

    def __iter__(self) -> Iterator[int]:
        """Whoever asks is building a stock DataLoader from the parts of ours, which is right only for plain rows."""
        options = cursor_of(self._loader).options
        formatter, is_whole = options.formatter, options.partition.world_size == 1
        is_reordered = options.shuffle or options.exclude or options.length
        if is_reordered or formatter.map or formatter.pad or formatter.masks or not is_whole:
            raise InvalidArgumentError(
                "Another DataLoader has been built from the sampler of a snapshot.torch.DataLoader, and would lose "
                "its shuffle, ranks and map. Loop over the snapshot.torch.DataLoader itself. Under Accelerate, write "
                "loader = accelerator.prepare(loader); if you have, this release of accelerate is not supported."
            )
        return iter(range(len(self)))
