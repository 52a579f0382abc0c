"""Which code is the user's own, which is followed, and which is installed, and counts by its name and version."""

import collections
import contextlib
import functools
import glob
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from snapshot._write.fingerprint.bytecode import with_inner
from snapshot._write.fingerprint.introspection import is_made_at_run_time, is_python

_STANDARD = sysconfig.get_path("stdlib")
OUR_PACKAGES = ("snapshot", "snapshot_cli")
_MOST_FUNCTIONS = 1000  # of one package; all of a library's checkout would take minutes


class OwnCode:
    """The user's, as one walk meets it."""

    def __init__(self) -> None:
        self._is_installed = functools.cache(is_installed)
        self._followed: dict[str, set[CodeType]] = collections.defaultdict(set)  # by package
        self.libraries: set[str] = set()  # the installed packages that were asked about

    def has(self, thing: Any) -> bool:
        """A module, a class or a callable."""
        if isinstance(thing, FunctionType):  # its `__module__` may be that of a function which it wraps
            return self.has_module(thing.__globals__.get("__name__") or "")
        if isinstance(thing, ModuleType):
            return self.has_module(thing.__name__)
        if not isinstance(thing, type):
            return self.has_module(thing.__module__ or "")
        if thing.__module__ in ("builtins", "types", "abc"):  # made by `exec` or a call
            is_there = getattr(sys.modules[thing.__module__], thing.__name__, None) is thing
            return is_made_at_run_time(thing) and is_python(thing) and not is_there
        return self.has_module(thing.__module__ or "") and is_made_at_run_time(thing)

    def has_module(self, name: str) -> bool:
        if is_a_library := self._is_installed(top := name.partition(".")[0]):
            self.libraries.add(top)
        return not is_a_library

    def follow(self, function: FunctionType) -> str | None:
        """Count it. Past the limit, returns words for what is not followed."""
        package = str(function.__globals__.get("__name__")).partition(".")[0]
        followed = self._followed[package]
        if len(followed) >= _MOST_FUNCTIONS and function.__code__ not in followed:
            return f"the code of {package} past {_MOST_FUNCTIONS:,} functions, as it is not installed"
        followed.add(function.__code__)
        return None


def location_of(top: str) -> str | None:
    """The folder of a top-level package, or the file of such a module. It imports nothing."""
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(top):
            found = next(iter(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None)
            return found and os.fspath(found)
    return getattr(sys.modules.get(top), "__file__", None)


def is_installed(name: str) -> bool:
    top = name.partition(".")[0]
    if top in ("__main__", "__mp_main__", ""):
        return False
    if (location := location_of(top)) is None:
        return top in sys.stdlib_module_names
    return top in OUR_PACKAGES or is_installed_at(location) or os.path.basename(location) in _installed_beside(location)


def is_installed_at(path: str) -> bool:
    return path.startswith(_STANDARD + os.sep) or "site-packages" in path or "dist-packages" in path


def _installed_beside(location: str) -> set[str]:
    """As by `pip install --target`, or a build tool."""
    records = glob.glob(os.path.join(glob.escape(os.path.dirname(location)), "*.dist-info", "RECORD"))
    return set().union(*map(top_level_names, records))


@functools.cache
def top_level_names(record: str) -> frozenset[str]:
    """Of the files and folders that a distribution has installed."""
    with open(record, errors="replace") as lines:
        return frozenset(line.partition(",")[0].partition("/")[0] for line in lines)


def named_by(imports: Iterable[tuple[str, int, Any]], package: str | None) -> list[str]:
    """The modules that import statements may name, with the packages that they are in."""
    names = set()
    for name, level, members in imports:
        with contextlib.suppress(ImportError):
            steps = importlib.util.resolve_name("." * level + name, package).split(".")
            names |= {".".join(steps[:count]) for count in range(1, len(steps) + 1)}
            names |= {".".join([*steps, member]) for member in members or ()}
    return sorted(names)


def source_of(name: str) -> tuple[list[Any], list[str]] | None:
    """A module's code, and the modules that it may import. None if it has no source. It imports nothing."""
    with contextlib.suppress(ImportError, ValueError, AttributeError, SyntaxError, OSError):
        spec: Any = importlib.util.find_spec(name.partition(".")[0])
        for step in name.split(".")[1:]:
            spec = importlib.machinery.PathFinder.find_spec(
                f"{spec.name}.{step}", spec.submodule_search_locations or []
            )
        codes = list(with_inner(spec.loader.get_code(name)))
        # Not by `listing`, which is too slow for all of a large package.
        content = [
            (
                code.co_code,
                code.co_names,
                code.co_varnames,
                code.co_exceptiontable,
                list(map(_constant, code.co_consts)),
            )
            for code in codes
        ]
        return content, named_by((found for code in codes for found in _imports(code)), spec.parent)
    return None


def _constant(value: Any) -> Any:
    return value.co_name if isinstance(value, CodeType) else value


def _imports(code: CodeType) -> Iterator[tuple[str, int, Any]]:
    import modulefinder

    for what, arguments in modulefinder.ModuleFinder().scan_opcodes(code):
        if what != "store":
            *level, members, name = arguments
            yield name, sum(level), members
