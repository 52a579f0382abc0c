"""PyTorch's side of the loader: a `DataLoader` that needs no set-up, and an `IterableDataset` for any other."""

from snapshot._arguments import import_extra

import_extra("torch", "torch", "snapshot.torch")

from snapshot._integrations.torch.dataloader import DataLoader  # noqa: E402
from snapshot._integrations.torch.iterable import IterableDataset  # noqa: E402

__all__ = ["DataLoader", "IterableDataset"]
