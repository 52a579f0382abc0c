"""Hears of the files and environment variables that Python code touches, and tells whoever listens on that thread."""

import functools
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from snapshot._table.observations import Kind
from snapshot._write.fingerprint.modules import is_installed
from snapshot._write.observing.patching import Function, Patches, Wrapper

EVERY_VARIABLE = "="  # no variable has this name
# They read code, which is in the fingerprint.
_READERS_OF_CODE = (
    "importlib._bootstrap",
    "_frozen_importlib",
    "importlib.metadata",
    "zipimport",
)
_GO_BETWEENS = frozenset({"os", "collections.abc", "genericpath", "posixpath", "pathlib", "glob"})
_WORD_OF_A_SHELL = re.compile(r"""(?<=')[^']+(?=')|(?<=")[^"]+(?=")|[^\s'"<>|;&=()]+""")
_GIVE_DATES = frozenset({"", "stat", "getmtime", "getctime"})
_SCANS = frozenset({"ItemsView.__iter__", "ValuesView.__iter__", "_Environ.copy"})  # heard of as a whole
_is_installed = functools.cache(is_installed)


class Listener(Protocol):
    def read(self, kind: Kind, name: str) -> None: ...

    def looked_at(self, path: str, sees_dates: bool) -> None: ...

    def wrote(self, kind: Kind, name: str) -> None: ...

    def was_given(self, value: Any) -> None: ...


listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_listeners = weakref.WeakSet[Listener]()  # a pool's thread may serve one save after another, so it tells them all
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
        for each in [own] if own else list(_listeners) if _is_a_helper() else ():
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


def _on_program(_: Any, arguments: list[Any], *__: Any) -> None:
    words = [word for each in arguments if isinstance(each, str) for word in _WORD_OF_A_SHELL.findall(each)]
    _tell(lambda each: each.was_given([*arguments, *words]))


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "sqlite3.connect": lambda path: _on_path("file", os.fsdecode(path).removeprefix("file:").partition("?")[0]),
    "os.listdir": lambda path: _on_path("folder", "." if path is None else path),
    "os.scandir": lambda path: _on_path("folder", "." if path is None else path),
    "os.rename": lambda _, path, *__: _on_path("file", path, True),
    "os.mkdir": lambda path, *_: _on_path("file", path, True),
    "tempfile.mkdtemp": lambda path: _on_path("folder", path, True),
    "os.putenv": lambda name, _: _on_path("variable", name, True),
    "subprocess.Popen": _on_program,
}


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and _is_heard() and not (caller := _caller()).startswith(_READERS_OF_CODE):
        is_for_a_traceback = caller in ("linecache", "tokenize") and str(arguments[0]).endswith((".py", ">"))
        if not is_for_a_traceback:
            _EVENTS[event](*arguments)


def _caller() -> str:
    """The module whose code caused the event."""
    frame = sys._getframe(1).f_back  # noqa: SLF001 (it has no public name)
    return str(frame.f_globals.get("__name__")) if frame else ""


def _asked_by_the_user() -> str | None:
    """The function that they called, or "" for the wrapped one itself. None for a library, which looks at its locks."""
    frame, called = sys._getframe(1).f_back, ""  # noqa: SLF001
    while frame and str(frame.f_globals.get("__name__")).partition("._")[0] in _GO_BETWEENS:
        called = frame.f_code.co_name
        frame = frame.f_back
    return called if frame and not _is_installed(str(frame.f_globals.get("__name__"))) else None


def _hearing_of_threads(start: Function) -> Function:
    def note_and_start(self: threading.Thread) -> Any:
        if _is_heard():
            _started_by_a_map.add(self)
        return start(self)

    return note_and_start


def _hearing_of_a_variable(get: Function) -> Function:
    def get_and_tell(self: Any, name: Any) -> Any:
        if _is_heard() and not _is_in_a_scan():
            _on_path("variable", name)
        return get(self, name)

    return get_and_tell


def _is_in_a_scan() -> bool:
    frame = sys._getframe(1).f_back  # noqa: SLF001
    return frame is not None and frame.f_code.co_qualname in _SCANS


def _hearing_of_all_variables(iterate: Function) -> Function:
    def tell_and_iterate(self: Any) -> Any:
        if _is_heard() and _asked_by_the_user() is not None:  # libraries search it for proxies
            _on_path("variable", EVERY_VARIABLE)
        return iterate(self)

    return tell_and_iterate


def _hearing_of_looks(look: Function) -> Function:
    def tell_and_look(path: Any, *arguments: Any, **options: Any) -> Any:
        if _is_heard() and isinstance(path, str | bytes | os.PathLike) and (called := _asked_by_the_user()) is not None:
            _tell(lambda each: each.looked_at(os.fsdecode(path), look.__name__ == "stat" and called in _GIVE_DATES))
        return look(path, *arguments, **options)

    return tell_and_look


# Python has no audit event for these.
_patches = Patches(
    Wrapper(threading.Thread, "start", _hearing_of_threads),
    Wrapper(type(os.environ), "__getitem__", _hearing_of_a_variable),
    Wrapper(type(os.environ), "__iter__", _hearing_of_all_variables),
    Wrapper(os, "stat", _hearing_of_looks),
    Wrapper(os, "access", _hearing_of_looks),
)
_add_audit_hook = functools.cache(lambda: sys.addaudithook(_hear))  # Python cannot remove it


def subscribe(each: Listener) -> Callable[[], Any]:
    """Until the result is called, or the listener is dropped."""
    _add_audit_hook()
    _patches.acquire()
    _listeners.add(each)
    unsubscribe = weakref.finalize(each, _unsubscribe, weakref.ref(each))
    unsubscribe.atexit = False  # a save may go on while the program exits
    return unsubscribe


def _unsubscribe(reference: weakref.ref[Listener]) -> None:
    if each := reference():
        _listeners.discard(each)
    _patches.release()
