"""Hears of the files and environment variables that Python code touches, and tells whoever listens on that thread."""

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from snapshot._table.observations import Kind
from snapshot._write.fingerprint.modules import is_installed

EVERY_VARIABLE = "="  # no variable has this name
# They read code, which is in the fingerprint.
_READERS_OF_CODE = (
    "importlib._bootstrap",
    "_frozen_importlib",
    "importlib.metadata",
    "zipimport",
    "linecache",
    "tokenize",
)


class Listener(Protocol):
    def read(self, kind: Kind, name: str) -> None: ...

    def wrote(self, kind: Kind, name: str) -> None: ...

    def was_given(self, value: Any) -> None: ...


listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
listeners = weakref.WeakSet[Listener]()  # a pool's thread may serve one save after another, so it tells them all
_started_by_a_map = weakref.WeakSet[threading.Thread]()


class _Thread(threading.local):
    is_muted = False


_thread = _Thread()


def _tell(tell: Callable[[Listener], None]) -> None:
    if _thread.is_muted:
        return
    own = listener.get()
    _thread.is_muted = True  # a listener opens files too
    try:
        for each in [own] if own else list(listeners) if _is_a_helper() else ():
            tell(each)
    finally:
        _thread.is_muted = False


def _is_a_helper() -> bool:
    return bool(_started_by_a_map) and threading.current_thread() in _started_by_a_map


def _is_heard() -> bool:
    return listener.get() is not None or _is_a_helper()


def _on_path(kind: Kind, path: Any, is_output: bool = False) -> None:
    if isinstance(path, str | bytes | os.PathLike):
        _tell(lambda each: (each.wrote if is_output else each.read)(kind, os.fsdecode(path)))


def _on_open(path: Any, _: Any, flags: int) -> None:
    _on_path("file", path, bool(flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)))


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "sqlite3.connect": lambda path: _on_path("file", os.fsdecode(path).removeprefix("file:").partition("?")[0]),
    "os.listdir": lambda path: _on_path("folder", "." if path is None else path),
    "os.scandir": lambda path: _on_path("folder", "." if path is None else path),
    "os.rename": lambda _, path, *__: _on_path("file", path, True),
    "tempfile.mkdtemp": lambda path: _on_path("folder", path, True),
    "os.putenv": lambda name, _: _on_path("variable", name, True),
    "subprocess.Popen": lambda _, arguments, *__: _tell(lambda each: each.was_given(arguments)),
}


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and _is_heard() and not _caller().startswith(_READERS_OF_CODE):
        _EVENTS[event](*arguments)


def _caller() -> str:
    """The module whose code caused the event."""
    frame = sys._getframe(1).f_back  # noqa: SLF001 (it has no public name)
    return str(frame.f_globals.get("__name__")) if frame else ""


@functools.cache
def install() -> None:
    """For the life of the process: Python cannot remove a hook. It has no event for all that matters."""
    sys.addaudithook(_hear)
    _hear_of_threads()
    _hear_of_variables()


def _hear_of_threads() -> None:
    start = threading.Thread.start

    @functools.wraps(start)
    def note_and_start(self: threading.Thread) -> None:
        if _is_heard():
            _started_by_a_map.add(self)
        start(self)

    threading.Thread.start = note_and_start  # type: ignore[method-assign]


def _hear_of_variables() -> None:
    environ: Any = type(os.environ)
    get = environ.__getitem__

    def get_and_tell(self: Any, name: Any) -> Any:
        if _is_heard():
            _on_path("variable", name)
        return get(self, name)

    def of_all(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def read_all(self: Any) -> Any:
            # Libraries search it for proxies, and hand it on to programs.
            if _is_heard() and not is_installed(_caller()):
                _on_path("variable", EVERY_VARIABLE)
            return method({name: get(self, name) for name in self})

        return read_all

    environ.__getitem__, environ.copy, environ.items = get_and_tell, of_all(dict), of_all(dict.items)
