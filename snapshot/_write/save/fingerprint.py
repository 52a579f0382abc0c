"""What decides a save's rows, as digests only: a closure or an option may hold a password."""

import functools
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from snapshot._notices import notice
from snapshot._table.records import InputPart
from snapshot._table.request import COUNTED_IN_ITEMS, SCHEME, THE_INPUT, Description
from snapshot._write.fingerprint.comparison import Comparison
from snapshot._write.fingerprint.dependencies import dependencies_digest
from snapshot._write.fingerprint.stamps import code_parts, digest, noting_gaps
from snapshot._write.sources.source import Source
from snapshot._write.workers.options import SaveOptions

_OBJECTS_NAMED = 10


def is_of_the_input(name: str) -> bool:
    """Of a fingerprint's entries."""
    return name.startswith(THE_INPUT)


class Fingerprint:
    """It is taken in two steps, as a cache hit may be known before the input is planned."""

    def __init__(self, function: Callable[..., Any] | None, options: SaveOptions, depends_on: Any, url: str) -> None:
        self._function, self._options, self._url = function, options, url
        self.comparison = Comparison()
        self.has_dependencies = depends_on is not None
        self.of_the_rest = self._of_options(
            self.comparison.of_callable(function, "map") if function is not None else {}
        )
        if depends_on is not None:
            self.of_the_rest["depends_on"] = dependencies_digest(depends_on, url)

    def _of_options(self, of_map: dict[str, str]) -> dict[str, str]:
        options = self._options
        fingerprint = {f"map's {name}": part for name, part in of_map.items()}
        if options.map_batch_size:
            fingerprint["map_batch_size"] = str(options.map_batch_size)
        if options.exact:
            fingerprint["exact"] = "True"
        if options.schema is not None:
            fingerprint["schema"] = digest(options.schema.to_string(show_schema_metadata=False))
        return fingerprint

    def describe(self, source: Source) -> Description:
        with noting_gaps() as gaps:
            parts = list(source.parts())
        if (gaps or source.runs_code) and (held := source.held()) is not None:
            parts = [replace(part, stamp=self.comparison.of_data(held, "data")) for part in parts]
        if source.runs_code and not self.has_dependencies:
            self.comparison.unseen["whatever the code of data reads"] = None
        if source.has_only_sizes and not self.has_dependencies:
            self.comparison.unseen["the input files, of which their server tells only the size"] = None
        return self._with_parts(source, parts)

    def _with_parts(self, source: Source, parts: list[InputPart]) -> Description:
        fingerprint = _of_input(source, parts)
        if interpretation := source.interpretation():
            fingerprint[f"{THE_INPUT}'s types, classes or folders"] = digest(interpretation)
        return Description(parts, fingerprint | self.of_the_rest)

    def describe_like(self, source: Source, now: Description, scheme: int, earlier: list[InputPart]) -> Description:
        parts = source.parts_like(now.parts, earlier)
        if scheme == SCHEME:
            return now if parts is now.parts else self._with_parts(source, parts)
        with noting_gaps() as gaps:
            parts = parts if source.held() is None else list(source.parts())
            of_map = {} if self._function is None else dict(code_parts(self._function))
        fingerprint = _of_input(source, parts) | self._of_options(of_map)
        return Description(parts, fingerprint, bool(gaps) or self.has_dependencies)

    def say_what_is_unseen(self) -> None:
        unseen = list(self.comparison.unseen)
        if len(unseen) > _OBJECTS_NAMED:
            unseen[_OBJECTS_NAMED:] = [f"and {len(unseen) - _OBJECTS_NAMED:,} more"]
        if unseen:
            _say_once(
                f"could not compare {', '.join(unseen)}, so a change there goes unnoticed at {self._url}. Name "
                "whatever bears on the rows in depends_on (--depends-on)."
            )


_say_once = functools.cache(notice)


def _of_input(source: Source, parts: list[InputPart]) -> dict[str, str]:
    size = f"{source.units:,}{COUNTED_IN_ITEMS}" if source.units_are_items else f"{len(parts):,} parts"
    fingerprint = {THE_INPUT: f"{size} with digest {digest(parts)}"}
    return fingerprint | {f"{THE_INPUT} option {name!r}": digest(value) for name, value in source.settings().items()}
