"""`mix`, `Mixture` and its loader."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from snapshot._arguments import whole_number
from snapshot._read.cursor import Cursor, Loop
from snapshot._read.dataset import Dataset, rows_of
from snapshot._read.loadable import Loadable
from snapshot._read.loader import Loader
from snapshot._read.mixture_feed import MixtureFeed
from snapshot._read.mixture_spec import MixSpec, shares_table, summary
from snapshot._read.options import LoaderOptions
from snapshot._read.plan.stages import checked_stages
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.views.concat import joined_metadata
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
    return Mixture(spec)


class Mixture(Loadable["MixtureLoader"]):
    """Get one from `mix`. It prints as a table of each source's share and passes."""

    def __init__(self, spec: MixSpec) -> None:
        self._spec = spec

    @property
    def metadata(self) -> dict[str, Any]:
        """What its sources agree on, and all their classes in the order of its labels."""
        return joined_metadata(list(self._spec.sources.values()))

    def _loader_with(self, options: LoaderOptions) -> "MixtureLoader":
        return MixtureLoader(Cursor(MixtureFeed(self._spec, options)), f"a mixture of {', '.join(self._spec.sources)}")

    def __len__(self) -> int:
        return self._spec.length()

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
        from snapshot._integrations.look.viewer import mixture_html

        sources = {name: Dataset(rows) for name, rows in self._spec.sources.items()}
        return mixture_html(*shares_table(self._spec), sources)


class MixtureLoader(Loader):
    def counts(self) -> dict[str, int]:
        """How many of the rows before `position` came from each source."""
        return counts_of(self._cursor, self._trained())


def counts_of(cursor: Cursor, loop: Loop) -> dict[str, int]:
    if not isinstance(cursor.feed, MixtureFeed):
        raise AttributeError("Only the loader of a mixture has counts().")
    return cursor.feed.counts(loop.place)


def sources_of(mixture: Mixture) -> list[Rows]:
    """For this package's own adapters."""
    return list(mixture._spec.used().values())  # noqa: SLF001 (this module owns the class)
