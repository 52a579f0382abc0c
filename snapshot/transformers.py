"""transformers' `Trainer` with a snapshot's loader inside, and packed rows as a model's arguments."""

from snapshot._arguments import import_extra

for _module in ("torch", "accelerate", "transformers"):
    import_extra(_module, "transformers", "snapshot.transformers")

from snapshot._integrations.transformers.collate import collate_packed  # noqa: E402
from snapshot._integrations.transformers.trainer import Trainer, TrainerMixin  # noqa: E402

__all__ = ["Trainer", "TrainerMixin", "collate_packed"]
