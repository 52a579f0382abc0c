"""The user's Python objects, named as `file.py:name` or `module:name`, made ready to travel to workers."""

import contextlib
import functools
import importlib
import importlib.util
import inspect
import os
import pickle
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from snapshot import InvalidArgumentError, SaveFailedError, SnapshotError

_RENAMED = "_file"  # added to the name of a file that `import` would not find by its own


def load_map(reference: str) -> Any:
    function = find(reference)
    if not callable(function):
        raise InvalidArgumentError(f"--map needs a function or a class, but {reference} is {type(function).__name__}.")
    return _portable(function, reference)


def load_source(reference: str) -> Any:
    data = find(reference)
    if inspect.isgeneratorfunction(data):  # it can move to another process, which its generator cannot
        return _portable(data, reference)
    if inspect.isroutine(data) or isinstance(data, type | functools.partial):
        with _blaming_the_user(f"Calling {reference}"):
            data = data()
    if not _travels(type(data)):  # then workers must import its class
        for name in cloudpickle.list_registry_pickle_by_value():
            if not name.endswith(_RENAMED):
                cloudpickle.unregister_pickle_by_value(sys.modules[name])
    return data


def find(reference: str) -> Any:
    home, _, name = reference.rpartition(":")
    if not home or not all(part.isidentifier() for part in name.split(".")):
        raise InvalidArgumentError(f"{reference!r} does not name a Python object. Write file.py:name or module:name.")
    module = _run_file(Path(home).resolve()) if home.endswith(".py") else _import(home)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise InvalidArgumentError(f"{home} has no {name!r}. It defines: {', '.join(own[:20]) or 'nothing'}.") from None


def _run_file(file: Path) -> types.ModuleType:
    if not file.is_file():
        raise InvalidArgumentError(f"There is no Python file {file}.")
    with _importing_from(file.parent):
        name = file.stem.replace(".", "_")
        if _file_of(name) != str(file):  # such as random.py, which must not take the place of Python's own
            name += _RENAMED
        while name in sys.modules and _file_of(name) != str(file):
            name += _RENAMED
        if name not in sys.modules:
            module = sys.modules[name] = types.ModuleType(name)
            module.__file__ = str(file)
            with _blaming_the_user(f"Loading {file}"):
                exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return sys.modules[name]


def _import(name: str) -> types.ModuleType:
    with _importing_from(Path.cwd()), _blaming_the_user(f"Importing {name}"):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise InvalidArgumentError(f"There is no module {name!r}. For a file, write {name}.py:name.") from None


def _file_of(name: str) -> str | None:
    """What importing this name would give."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None)
    spec = importlib.util.find_spec(name)
    return spec.origin if spec else None


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Modules that come from the folder are sent by value, since a cluster's machines may not have them."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that nothing there hides a module that we need
    importlib.invalidate_caches()
    before = set(sys.modules)
    yield
    for name in sys.modules.keys() - before:
        module = sys.modules[name]
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        in_a_package = file.startswith(f"{folder / name.partition('.')[0]}{os.sep}")
        if file.endswith(".py") and (Path(file).parent == folder or in_a_package):
            cloudpickle.register_pickle_by_value(module)


@contextlib.contextmanager
def _blaming_the_user(doing: str) -> Iterator[None]:
    """Report an error with the frames of the user's code, and none of ours."""
    try:
        yield
    except SnapshotError:
        raise
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        machinery = (__file__, contextlib.__file__, importlib.__file__, "<frozen importlib")
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(machinery)]
        trace = "".join(report.format()).rstrip()
        raise SaveFailedError(f"{doing} failed, so nothing was saved.\n\n{trace}", traceback=trace) from error


def _travels(value: Any) -> bool:
    try:
        cloudpickle.dump(value, types.SimpleNamespace(write=lambda _: None))
    except (pickle.PickleError, TypeError, ValueError, AttributeError, RuntimeError, OSError):
        return False
    return True


def _portable(function: Any, reference: str) -> Any:
    if _travels(function):
        return function
    home, _, name = reference.rpartition(":")
    wrapped = _FoundAgain(function)
    wrapped.reference = f"{Path(home).resolve()}:{name}" if home.endswith(".py") else reference
    return wrapped


class _FoundAgain(functools.partial[Any]):
    """A function that uses what cannot be pickled, such as a lock. Each worker loads its file for itself.

    It is a `partial` because a save looks through those, to the function or the class.
    """

    reference: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _find_again, (self.reference,)


def _find_again(reference: str) -> Any:
    """Still portable, since a detached save sends it on to workers of its own."""
    return _portable(find(reference), reference)
