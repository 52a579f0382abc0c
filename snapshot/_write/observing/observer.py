"""Notes what the user's code touches while one process runs it for a save."""

import contextlib
import itertools
import os
import threading
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from snapshot._table.observations import Kind, Touched
from snapshot._write.fingerprint.comparison import Comparison
from snapshot._write.fingerprint.modules import is_installed_at
from snapshot._write.observing import hooks
from snapshot._write.observing.state import Caller, is_of_the_process, quoted, state_of
from snapshot._write.observing.versions import Libraries

T = TypeVar("T")
_MOST_BYTES_READ = 256 << 20
_LONGEST_PATH = 1024
_LOOKS_FOR_PATHS = 256  # values in a row that name no file, after which the items are taken to hold no paths
_MOST_TEXTS = 2000
_OF_THE_SYSTEM = ("/proc/", "/sys/", "/dev/")


class Observer:
    """Native code opens files unheard, so a file that the code or an item names is presumed to be read."""

    def __init__(self, destination: str, known: Iterable[Touched] = (), caller: Caller | None = None) -> None:
        """`caller` is given in a copy for a worker."""
        self._destination, self._caller = destination, caller
        self._unsubscribe: Callable[[], Any] | None = None
        self._lock = threading.RLock()
        self._touched = {(each.kind, each.name): each for each in known}
        self._new = dict(self._touched)
        self._outputs: set[tuple[Kind, str]] = set()
        self._own_folders = {destination}
        self._may_read, self._looks_left = _MOST_BYTES_READ, _LOOKS_FOR_PATHS

    def __reduce__(self) -> tuple[Any, ...]:
        return Observer, (self._destination, self.touched(), self._caller or Caller.of_this_process())

    def touched(self) -> list[Touched]:
        with self._lock:
            return list(self._touched.values())

    def add(self, touched: Iterable[Touched]) -> None:
        with self._lock:
            for each in touched:
                key = each.kind, each.name
                if key not in self._touched or (self._touched[key].how == "presumed" and each.how != "presumed"):
                    self._touched[key] = self._new[key] = each

    @contextlib.contextmanager
    def taking_news(self) -> Iterator[list[Touched]]:
        """They stay new unless the block ends well. Another thread waits for it, as its rows may depend on them."""
        with self._lock:
            yield [self._new[key] for key in sorted(self._new)]
            self._new = {}

    def add_news(self, touched: Iterable[Touched]) -> None:
        """That were taken from another observer, or from this one by a worker that is a thread."""
        with self._lock:
            self.add(news := list(touched))
            self._new |= {(each.kind, each.name): self._touched[each.kind, each.name] for each in news}

    def uses(self, code: Comparison) -> None:
        """Note the libraries and the files that the code names."""
        libraries, packages, texts = Libraries(), code.libraries, code.texts
        self.add(
            replace(each, how="presumed") for each in code.inherited if each.kind != "library" and each.how != "written"
        )
        self.add(Touched("library", quoted(name), libraries.version(name)) for name in libraries.behind(packages))
        paths = sorted(text for text in texts if 0 < len(text) < _LONGEST_PATH)
        folders = [path for path in paths if path.strip("./") and os.path.isdir(path)]
        names = (path.lstrip("/") for path in paths if "." in path)
        joined = itertools.starmap(os.path.join, ((folder, name) for name in names for folder in folders))
        for path in itertools.chain(paths, itertools.islice(joined, _MOST_TEXTS)):
            self._presume(path)

    def _presume(self, path: str) -> bool:
        if is_a_file := os.path.isfile(path):
            self._note("file", path, is_presumed=True)
        return is_a_file

    def was_given(self, value: Any) -> None:
        self._looks_left = _LOOKS_FOR_PATHS
        self._look_for_paths(value)

    def _look_for_paths(self, value: Any) -> None:
        self._looks_left -= 1
        if isinstance(value, os.PathLike) or (isinstance(value, str) and len(value) < _LONGEST_PATH):
            if self._presume(os.fsdecode(value)):
                self._looks_left = _LOOKS_FOR_PATHS
        elif type(value) in (dict, list, tuple):
            for inner in value.values() if type(value) is dict else value:
                if self._looks_left <= 0 or (type(value) is list and type(inner) in (int, float)):
                    break
                self._look_for_paths(inner)

    def read(self, kind: Kind, name: str) -> None:
        self._note(kind, name, is_presumed=False)

    def looked_at(self, path: str, sees_dates: bool) -> None:
        self._note("file", path, is_presumed=True)
        if sees_dates and not self._is_no_input("file", path):
            self._note("date", path, is_presumed=True)

    def _note(self, kind: Kind, name: str, is_presumed: bool) -> None:
        known = self._touched.get((kind, quoted(name)))
        if (known and (is_presumed or known.how != "presumed")) or self._is_no_input(kind, name):
            return
        state, size = state_of(kind, name, self._may_read)
        self._may_read -= size
        state = self._caller.as_it_can_check(state) if self._caller else state
        self.add([replace(state, how="presumed") if is_presumed else state])

    def _is_no_input(self, kind: Kind, name: str) -> bool:
        if kind == "variable":
            return is_of_the_process(name) or (kind, name) in self._outputs
        path = os.path.abspath(name)
        if (path.startswith(_OF_THE_SYSTEM) and not path.startswith("/dev/shm/")) or is_installed_at(path):
            return True
        folders = itertools.accumulate(path.split("/"), lambda above, step: f"{above}/{step}")
        return (kind, path) in self._outputs or not self._own_folders.isdisjoint(folders)

    def wrote(self, kind: Kind, name: str) -> None:
        """What the code made itself is no input."""
        if kind == "folder":
            self._own_folders.add(os.path.abspath(name))
        self._outputs.add((kind, name if kind == "variable" else os.path.abspath(name)))
        for key in ((kind, quoted(name)), ("date", quoted(name))):
            if (known := self._touched.get(key)) and known.how == "presumed":
                self.add([Touched(known.kind, known.name, "", how="written")])

    def _listen(self) -> None:
        with self._lock:
            self._unsubscribe = self._unsubscribe or hooks.subscribe(self)

    def stop(self) -> list[Touched]:
        """Leave the process as it was, until the code is next called. Returns all that it touched."""
        with self._lock:
            if self._unsubscribe:
                self._unsubscribe()
            self._unsubscribe = None
        return self.touched()

    def call(self, function: Callable[[], T]) -> T:
        self._listen()
        token = hooks.listener.set(self)
        try:
            return function()
        finally:
            hooks.listener.reset(token)

    def watching(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """`map`, observed for as long as it works on a call."""
        begin, end = hooks.listener.set, hooks.listener.reset
        unfinished: dict[type, Callable[[Any], Any]] = {
            types.GeneratorType: self.iterate,
            types.CoroutineType: self._await,
            types.AsyncGeneratorType: self._iterate_async,
        }

        def call(item: Any) -> Any:
            if not self._unsubscribe:
                self._listen()
            if self._looks_left > 0:
                self._look_for_paths(item)
            token = begin(self)
            try:
                result = function(item)
            finally:
                end(token)
            return unfinished[type(result)](result) if type(result) in unfinished else result

        return call

    def iterate(self, values: Iterable[T]) -> Iterator[T]:
        iterator = self.call(lambda: iter(values))
        begin, end = hooks.listener.set, hooks.listener.reset
        while True:
            token = begin(self)
            try:
                value = next(iterator)
            except StopIteration:
                return
            finally:
                end(token)
            yield value

    async def _await(self, awaitable: Awaitable[T]) -> T:
        token = hooks.listener.set(self)
        try:
            return await awaitable
        finally:
            hooks.listener.reset(token)

    async def _iterate_async(self, values: Any) -> AsyncIterator[Any]:
        async with contextlib.aclosing(values):
            with contextlib.suppress(StopAsyncIteration):
                while True:
                    yield await self._await(anext(values))


class ObservedIterator(itertools.chain[Any]):
    """Observing begins and ends at each item, or once for all those that `draw` takes."""

    _values: Iterator[Any]
    _observer: Observer

    def __new__(cls, values: Iterable[Any], observer: Observer) -> Self:
        values = itertools.chain(values)
        self = super().__new__(cls, observer.iterate(values))  # as a chain, it adds no call in Python
        self._values, self._observer = values, observer
        return self

    def draw(self, take: Callable[[Iterator[Any]], bool]) -> bool:
        """Whatever `take` touches between the items counts too."""
        return self._observer.call(lambda: take(self._values))
