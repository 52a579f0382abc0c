"""`mix`, `Mixture` and its loader."""

import html
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from snapshot._arguments import whole_number
from snapshot._read.dataset import Dataset, rows_of
from snapshot._read.loader import Loader
from snapshot._read.loading.epochs import Epochs
from snapshot._read.loading.options import loader_options
from snapshot._read.mixing.schedule import MixtureSchedule
from snapshot._read.mixing.spec import MixSpec, checked_stages
from snapshot._read.mixing.summary import summary
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.views.concat import warn_of_unlike_classes
from snapshot.errors import InvalidArgumentError

Weights = Mapping[str, float]


def mix(
    sources: Mapping[str, Dataset],
    weights: Weights | Sequence[tuple[int, Weights]] | None = None,
    *,
    stop: int | None = None,
    source_column: str | None = None,
) -> "Mixture":
    """Rows drawn from several datasets by weight. A source that runs out starts its next epoch."""
    if not isinstance(sources, Mapping) or not sources or not all(isinstance(name, str) for name in sources):
        raise InvalidArgumentError('mix takes a dict of names and datasets, as in mix({"web": web, "code": code}).')
    if source_column is not None and not isinstance(source_column, str):
        raise InvalidArgumentError(f"source_column must be the name of a column to add, not {source_column!r}.")
    spec = MixSpec(
        {name: rows_of(dataset, "mix") for name, dataset in sources.items()},
        None if weights is None else checked_stages(weights, list(sources)),
        None if stop is None else min(whole_number("stop", stop), 2**60),
        source_column,
    )
    spec.row_type()
    for name, rows in spec.used().items():
        if rows.is_counted():
            spec.check_is_not_empty(name)
    warn_of_unlike_classes(list(spec.used().values()))
    return Mixture(spec)


class Mixture:
    """Get one from `mix`. It prints as a table of each source's share and passes."""

    def __init__(self, spec: MixSpec) -> None:
        self._spec = spec

    def loader(self, batch_size: int | None = None, **options: Any) -> "MixtureLoader":
        """This rank's batches. It takes the options of `Dataset.loader`."""
        schedule = MixtureSchedule(self._spec, loader_options(batch_size, **options))
        return MixtureLoader(Epochs(schedule), schedule, f"a mixture of {', '.join(self._spec.sources)}")

    def __len__(self) -> int:
        if self._spec.stop is None:
            raise TypeError("This mixture has no end, so it has no length. Give mix a number of rows to stop at.")
        return self._spec.stop

    def __getitem__(self, key: object) -> NoReturn:
        raise TypeError(
            "A mixture is read in its own order, not by row number. Use mixture.loader(...), "
            "snapshot.torch.DataLoader(mixture, ...) or snapshot.transformers.Trainer."
        )

    def __bool__(self) -> bool:
        return self._spec.stop != 0

    def __repr__(self) -> str:
        return summary(self._spec)

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore">{html.escape(repr(self))}</pre>'


class MixtureLoader(Loader):
    def __init__(self, epochs: Epochs, schedule: MixtureSchedule, source: str) -> None:
        super().__init__(epochs, source)
        self._schedule = schedule

    @property
    def position(self) -> int:
        """The rows given so far, over all ranks: where a new stage can begin."""
        return self._schedule.position(self._epochs.cursor)

    def counts(self) -> dict[str, int]:
        """How many of those came from each source."""
        return self._schedule.counts(self._epochs.cursor)


def sources_of(mixture: Mixture) -> list[Rows]:
    """For this package's own adapters."""
    return list(mixture._spec.used().values())  # noqa: SLF001 (this module owns the class)
