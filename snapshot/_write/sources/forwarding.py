"""A source that is another in all but what it overrides."""

from typing import Any, cast

from snapshot._write.sources.source import Source


class Forwarding:
    """It is no subclass of `Source`, whose defaults would hide the other's values."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_source":  # pickle asks before there is a source
            raise AttributeError(name)
        return getattr(self._source, name)

    def as_source(self) -> Source:
        return cast(Source, self)
