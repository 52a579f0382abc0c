"""What decides a save's rows, as digests only: a closure or an option may hold a password."""

import functools
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from snapshot._table.records import InputPart
from snapshot._table.request import COUNTED_IN_ITEMS, METADATA, THE_INPUT, InputDescription
from snapshot._write.fingerprint.comparison import Comparison
from snapshot._write.fingerprint.dependencies import dependencies_digest
from snapshot._write.fingerprint.modules import is_installed
from snapshot._write.fingerprint.stamps import digest
from snapshot._write.observing.versions import Libraries
from snapshot._write.sources.source import Source
from snapshot._write.workers.options import SaveOptions
from snapshot.errors import InvalidArgumentError

_OBJECTS_NAMED = 10


def is_of_the_input(name: str) -> bool:
    """Of a fingerprint's entries."""
    return name.startswith(THE_INPUT)


class Fingerprint:
    """It is taken in two steps, as a cache hit may be known before the input is planned."""

    def __init__(self, function: Callable[..., Any] | None, options: SaveOptions, depends_on: Any, url: str) -> None:
        self.comparison = Comparison()
        self.has_dependencies, self.has_code = depends_on is not None, function is not None
        self.of_the_rest = _of_options(options)
        if function is not None:
            of_map = self.comparison.of_callable(function, "map") | _of_package(function)
            self.of_the_rest |= {f"map's {name}": part for name, part in of_map.items()}
        if depends_on is not None:
            self.of_the_rest["depends_on"] = dependencies_digest(depends_on, url)

    def describe(self, source: Source) -> InputDescription:
        parts = list(source.parts())
        self.has_code |= source.runs_code
        if (held := source.held()) is not None:
            parts = [replace(part, stamp=self.comparison.of_data(held, "data")) for part in parts]
        if source.has_only_sizes:
            self.comparison.unseen["input files whose server gives no ETag or date"] = None
        if source.is_stream and not source.runs_code:
            self.comparison.unseen["an iterator or a pipe, without reading it"] = None
        return self._with_parts(source, parts)

    def _with_parts(self, source: Source, parts: list[InputPart]) -> InputDescription:
        size = f"{source.units:,}{COUNTED_IN_ITEMS}" if source.units_are_items else f"{len(parts):,} parts"
        fingerprint = {THE_INPUT: f"{size} with digest {digest(parts)}"}
        fingerprint |= {f"{THE_INPUT} option {name!r}": digest(value) for name, value in source.settings().items()}
        if interpretation := source.interpretation():
            fingerprint[f"{THE_INPUT}'s types, classes or folders"] = digest(interpretation)
        return InputDescription(parts, fingerprint | self.of_the_rest)

    def describe_like(self, source: Source, now: InputDescription, earlier: list[InputPart]) -> InputDescription:
        parts = source.parts_like(now.parts, earlier)
        return now if parts is now.parts else self._with_parts(source, parts)

    def refuse_what_is_unseen(self) -> None:
        """For `mode="cache"`."""
        unseen = list(self.comparison.unseen)
        if len(unseen) > _OBJECTS_NAMED:
            unseen[_OBJECTS_NAMED:] = [f"and {len(unseen) - _OBJECTS_NAMED:,} more"]
        if unseen and not self.has_dependencies:
            raise InvalidArgumentError(
                f"mode='cache' cannot tell whether these have changed: {'; '.join(unseen)}. Name what decides the "
                "rows, such as a version, a seed or the Path of a file, in depends_on (--depends-on)."
            )


def _of_options(options: SaveOptions) -> dict[str, str]:
    fingerprint = {}
    if options.map_batch_size:
        fingerprint["map_batch_size"] = str(options.map_batch_size)
    if options.exact:
        fingerprint["exact"] = "True"
    if options.schema is not None:
        fingerprint["schema"] = digest(options.schema.to_string(show_schema_metadata=False))
    if options.metadata:
        fingerprint[METADATA] = digest(options.metadata)
    return fingerprint


def _of_package(function: Any) -> dict[str, str]:
    """A `map` from the user's own package may have been installed, and then its code is not followed."""
    while isinstance(function, functools.partial):
        function = function.func
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    if not is_installed(package):
        return {}
    libraries = Libraries()
    return {f"package {name}": libraries.version(name) for name in libraries.holding(package)}
