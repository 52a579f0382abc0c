"""Which code is the user's own, which is followed, and which is installed, and counts by its name."""

import contextlib
import importlib.util
import sys
import sysconfig
from types import CodeType

from snapshot._write.fingerprint import bytecode

_STANDARD = sysconfig.get_path("stdlib")
_OURS = ("snapshot", "snapshot_cli")


def is_installed(name: str) -> bool:
    """Imports nothing."""
    top = name.partition(".")[0]
    if top in ("__main__", "__mp_main__", ""):
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or getattr(sys.modules.get(top), "__file__", None)
    if file is None:
        with contextlib.suppress(ImportError, ValueError):
            if spec := importlib.util.find_spec(top):
                file = spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None)
    if file is None:
        return top in sys.stdlib_module_names
    return top in _OURS or file.startswith(_STANDARD) or "site-packages" in file or "dist-packages" in file


def imported_by(code: CodeType, package: str | None) -> list[str]:
    """The modules that its import statements may name."""
    names = set()
    for name, level, members in bytecode.read(code).imports:
        with contextlib.suppress(ImportError):
            module = importlib.util.resolve_name("." * level + name, package)
            names |= {module, *(f"{module}.{member}" for member in members)}
    return sorted(names)


def source_of(name: str) -> tuple[CodeType, str | None] | None:
    """A module's code and its package, whether or not it has been imported yet. None if it has no source."""
    parent = name.rpartition(".")[0]
    with contextlib.suppress(ImportError, ValueError, AttributeError, SyntaxError, OSError):
        if parent and not importlib.util.find_spec(parent).submodule_search_locations:  # type: ignore[union-attr]
            return None  # asking would run `parent`
        spec = importlib.util.find_spec(name)
        if code := spec.loader.get_code(name):  # type: ignore[union-attr]
            return code, spec.parent  # type: ignore[union-attr]
    return None
