"""Digests of whatever a function holds, following the user's own code and objects."""

import copyreg
import functools
import inspect
import marshal
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from snapshot._write.fingerprint import attributes, bytecode, modules
from snapshot._write.fingerprint.attributes import Attributes
from snapshot._write.fingerprint.libraries import Incomparable, content_of, settings_of
from snapshot._write.fingerprint.ordering import Order
from snapshot._write.fingerprint.plain import plain_digest
from snapshot.errors import InvalidArgumentError

_SCALARS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes})
_WITHOUT_REFERENCES = 2  # a later version of marshal tells equal strings from identical ones
_DEEPEST = 80
_MOST_WALKED = 1000  # of a list's items, where there is a quicker way
_HEAP_TYPE = 1 << 9
_BY_TEXT = ("eval", "exec", "globals")
_OF_THE_PROCESS = frozenset({"argv", "environ", "getenv"})  # they differ among ranks, so they are only named
_NOTES = frozenset({"__doc__", "__name__", "__version__", "__annotations__"})  # they count where the code reads them

Parts = Iterator[tuple[str, Any]]
Known = dict[tuple[int, Any], tuple[Any, Any]]  # by id and use; the object is kept so that no other gets its id


class Place(NamedTuple):
    """Where a value was found."""

    name: str
    order: Order = Order.UNKNOWN
    names: frozenset[str] = frozenset()  # of the attributes that the code reads, of anything
    in_library: bool = False  # within an installed class's object, which is compared whole or not at all

    @staticmethod
    def of(name: str, reading: bytecode.Reading, owner: str = "") -> "Place":
        return Place(f"{owner}.{name}" if owner else name, Order.of(name, reading), frozenset(reading.names))


def hash_of(*values: Any) -> str:
    return xxh3_64_hexdigest(marshal.dumps(values, _WITHOUT_REFERENCES))


class Walker:
    def __init__(self, known: Known, package: str | None = None, of_path: Callable[[str], Any] = str) -> None:
        """`known` keeps what is costly, such as an array's digest. `package` is followed even if it is installed."""
        self._known, self._package, self._of_path = known, package, of_path
        self._walked: dict[tuple[int, Any], tuple[Any, str]] = {}
        self._within: dict[int, int] = {}
        self._installed = functools.cache(modules.is_installed)
        self.unseen: dict[str, None] = {}  # words for each thing that could not be compared

    def parts(self, function: Any, name: str) -> dict[str, str]:
        """A named digest for each thing that decides what a callable does."""
        return self._named(self._callable(function, name), function, name)

    def sequence_parts(self, items: Any, name: str) -> dict[str, str]:
        return self._named(self._object_parts(items, ["__len__", "__getitem__"], name), items, name)

    def _named(self, parts: Parts, value: Any, name: str) -> dict[str, str]:
        try:
            return {what: hash_of(part) for what, part in parts}
        except Exception:  # as in `digest`
            return {"type": hash_of(self._give_up(value, name))}

    def _give_up(self, value: Any, name: str) -> Any:
        self.unseen[_words(value, name)] = None
        return "unseen", type(value).__name__

    def digest(self, value: Any, place: Place) -> Any:
        """A value that marshal takes."""
        if type(value) in _SCALARS:
            return value
        key = id(value), place.names if type(value) is types.ModuleType else place.order
        if key in self._walked:
            return (self._walked[key][1],)
        if id(value) in self._within:
            return "cycle", len(self._within) - self._within[id(value)]
        self._within[id(value)] = len(self._within)
        try:
            if len(self._within) > _DEEPEST:
                raise Incomparable
            found = hash_of(self._content(value, place))
        except InvalidArgumentError:
            raise
        except Exception:  # looking at a proxy or a lazy object runs its code, which must not stop a save
            if place.in_library:
                raise
            return self._give_up(value, place.name)
        finally:
            del self._within[id(value)]
        self._walked[key] = value, found
        return (found,)

    def _is_own(self, thing: Any) -> bool:
        """Of a function, class or module."""
        if isinstance(thing, types.FunctionType):
            name = thing.__globals__.get("__name__")  # its `__module__` may be that of a function which it wraps
        elif isinstance(thing, type) and not thing.__flags__ & _HEAP_TYPE:
            return False
        elif isinstance(thing, type) and thing.__module__ == "builtins":  # as is a class that `exec` made
            return _is_python(thing)
        else:
            name = thing.__name__ if isinstance(thing, types.ModuleType) else thing.__module__
        return self._is_own_module(name or "")

    def _is_own_module(self, name: str) -> bool:
        return name.partition(".")[0] == self._package or not self._installed(name)

    def _content(self, value: Any, place: Place) -> Any:
        if type(value) in (list, tuple, set, frozenset, dict, types.MappingProxyType):
            return self._container(value, place)
        if isinstance(value, types.CodeType):
            return self.digest(bytecode.listing(value), place)
        if isinstance(value, types.ModuleType):
            return self._module(value, place)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, functools.partial) or _is_routine(value) or attributes.functions_in(value):
            return list(self._callable(value, place.name))
        if isinstance(value, os.PathLike) and not self._is_own(type(value)):
            return "path", self._of_path(os.fsdecode(value))
        return self._object(value, place)

    def _container(self, value: Any, place: Place) -> Any:
        if isinstance(value, list | tuple):
            items = list(value)
            if _SCALARS.issuperset(map(type, items)):
                return isinstance(value, list), items
            quick = plain_digest(items) if len(items) > _MOST_WALKED else None
            return isinstance(value, list), quick or [self.digest(item, place) for item in items]
        keys = list(value)
        if len(kinds := set(map(type, keys))) == 1 and kinds <= {str, bytes, int}:
            names = keys
        else:
            names = [hash_of(self.digest(key, place)) for key in keys]
        if isinstance(value, set | frozenset):
            return "set", sorted(names)
        order: Any = range(len(keys))
        if not place.order.counts_in(value):
            order = sorted(order, key=names.__getitem__)
        values, place = list(value.values()), place._replace(order=place.order.within())
        return "dict", [names[at] for at in order], self._container([values[at] for at in order], place)

    def _module(self, module: types.ModuleType, place: Place) -> Any:
        """Its source does not tell what it loaded on import, or what was set there since."""
        if not self._is_own(module):
            return module.__name__
        held = {name: vars(module)[name] for name in (place.names & vars(module).keys()) - {"__name__", "__file__"}}
        within = place._replace(order=place.order.within())
        values = [
            (name, self.digest(held[name], within._replace(name=f"{place.name}.{name}"))) for name in sorted(held)
        ]
        return self._sources([module.__name__]) or module.__name__, values

    def _class(self, kind: type) -> Any:
        if not self._is_own(kind):
            return kind.__module__, kind.__qualname__
        members = dict(attributes.members_of(kind))
        found = Attributes(members=members)
        for name, member in members.items():
            found.note(name, member)
        bases = [self.digest(base, Place(kind.__name__)) for base in kind.__bases__]
        return kind.__name__, bases, list(self._attributes(found, kind.__name__))

    def _object(self, value: Any, place: Place) -> Any:
        if (content := self._known_content(value)) is not None:
            own = list(self._whole(value, place.name)) if self._is_own(type(value)) else None
            return self.digest(content, place._replace(order=Order.UNKNOWN)), own
        if (settings := self._known_content(value, settings_of)) is not None:
            reading = attributes.all_attributes(value, self._is_own).reading
            found = Attributes(settings, {"__class__": type(value)}, reading, is_a_librarys=True)
            return list(self._attributes(found, place.name))
        if isinstance(value, list | tuple | set | frozenset | dict):
            factory = self.digest(getattr(value, "default_factory", None), place)
            return self._container(value, place), factory, list(self._whole(value, place.name))
        if _wraps(value) and not self._is_own(type(value)):  # a cache, whose own state is only what it has seen
            return type(value).__name__, self.digest(value.__wrapped__, place._replace(in_library=False))
        is_open = self._is_own(type(value)) or type(value).__name__ in ("SimpleNamespace", "Namespace")
        if is_open and all(map(_is_python, type(value).__mro__[:-1])):
            return list(self._whole(value, place.name))
        order = place.order if place.order is Order.LOOPED_OVER else Order.UNKNOWN
        return self.digest(_pickled(value), place._replace(order=order, in_library=place.in_library or not is_open))

    def _known_content(self, value: Any, content: Callable[[Any], Any] = content_of) -> Any:
        key = id(value), content
        if key not in self._known:
            if (found := content(value)) is None:
                return None
            self._known[key] = value, found
        return self._known[key][1]

    def _whole(self, value: Any, name: str) -> Parts:
        return self._attributes(attributes.all_attributes(value, self._is_own), name)

    def _attributes(self, found: Attributes, owner: str) -> Parts:
        for name in sorted(found.filled_later):
            self.unseen[f"{owner}.{name} (set as the code runs)"] = None

        def digests(values: dict[str, Any]) -> Parts:
            for name in sorted(values.keys() - found.filled_later):
                place = Place.of(name, found.reading, owner)
                if found.is_a_librarys and place.order is Order.LOOKED_UP:
                    place = place._replace(order=Order.UNKNOWN)
                yield name, self.digest(values[name], place)

        yield "code", list(digests(found.members))
        yield from ((f"attribute {name!r}", part) for name, part in digests(found.values))

    def _callable(self, function: Any, name: str) -> Parts:
        if isinstance(function, functools.partial):
            yield from self._callable(function.func, name)
            yield f"arguments{_layers(function)}", self._arguments(function.func, function.args, function.keywords)
        elif isinstance(function, types.MethodType):
            method = function.__func__
            yield "method", self.digest(method, Place(name))
            is_found = inspect.getattr_static(function.__self__, getattr(method, "__name__", ""), None) is method
            yield from self._object_parts(function.__self__, [method.__name__] if is_found else None, name)
        elif isinstance(function, types.FunctionType):
            yield from self._function(function)
        elif isinstance(function, type):
            yield "code", self._class(function)
        elif inner := attributes.functions_in(function):
            yield "code", self.digest([type(function), inner], Place(name))
        elif isinstance(function, functools.partialmethod):
            yield "code", self.digest([function.func, function.args, function.keywords], Place(name))
        elif isinstance(function, functools.singledispatchmethod):
            yield "code", self.digest(dict(function.dispatcher.registry), Place(name))
        elif _is_routine(function):
            names = ["__wrapped__"] if _wraps(function) else ["__module__", "__qualname__"]
            yield "code", self.digest([getattr(function, each, None) for each in names], Place(name))
            if not isinstance(owner := getattr(function, "__self__", None), types.ModuleType | None):  # `table.get`
                yield "object", self.digest(owner, Place(name))
        else:
            yield from self._object_parts(function, ["__call__"], name)

    def _object_parts(self, value: Any, used: list[str] | None, name: str) -> Parts:
        if found := used and self._reachable(value, used):
            yield from self._attributes(found, name)
            return
        yield "object", self.digest(value, Place(name))
        if _words(value, name) in self.unseen:  # its settings can still be told apart
            public = {key: item for key, item in getattr(value, "__dict__", {}).items() if not key.startswith("_")}
            yield from self._attributes(Attributes(public, is_a_librarys=True), name)

    def _arguments(self, function: Any, positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
        code = function.__code__ if isinstance(function, types.FunctionType) and self._is_own(function) else None
        names = code.co_varnames[: code.co_argcount] if code else ()
        given = [(names[at] if at < len(names) else f"argument {at}", value) for at, value in enumerate(positional)]
        reading = bytecode.read(code) if code else bytecode.Reading()
        return [
            (name, self._variable(value, name, reading, reading.variables.get(name, bytecode.Use(whole=True))))
            for name, value in [*given, *sorted(named.items())]
        ]

    def _function(self, function: types.FunctionType) -> Parts:
        code, is_own = function.__code__, self._is_own(function)
        reading = bytecode.read(code) if is_own else bytecode.Reading()
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not is_own:
            yield "code", (function.__globals__.get("__name__"), code.co_qualname)
            if _wraps(function) and not self._is_own(inspect.unwrap(function)):
                yield "wrapped", self.digest(function.__wrapped__, Place(code.co_name))  # type: ignore[attr-defined]
                return
        else:
            yield "code", self.digest(code, Place(code.co_name))
            last = reversed(code.co_varnames[: code.co_argcount])
            defaults = dict(zip(last, reversed(function.__defaults__ or ()), strict=False))
            if defaults := defaults | (function.__kwdefaults__ or {}):
                yield "defaults", self._arguments(function, (), defaults)
            if noted := {name: value for name, value in vars(function).items() if not name.startswith("__")}:
                yield "attributes", self.digest(noted, Place(code.co_name))
        for name, cell in cells.items():
            use = reading.variables.get(name, bytecode.Use(whole=True))
            try:
                value = cell.cell_contents
            except ValueError:  # not bound yet
                continue
            yield f"closure variable {name!r}", self._variable(value, name, reading, use)
        for name, use in sorted(reading.globals.items()):
            if use.assigned:  # a cache, such as a model that is loaded on first use
                self.unseen[f"{name} (set as the code runs)"] = None
            elif name in function.__globals__ and name not in ("__name__", "__file__"):
                yield f"global {name!r}", self._variable(function.__globals__[name], name, reading, use)
            elif name in _BY_TEXT:
                self.unseen[f"what {code.co_name} reaches through {name}()"] = None
        imported = modules.imported_by(code, function.__globals__.get("__package__")) if is_own else []
        if sources := self._sources(imported):
            yield "imports", sources

    def _variable(self, value: Any, name: str, reading: bytecode.Reading, use: bytecode.Use) -> Any:
        """Settings such as `args` also hold the rank and the number of workers, so only what is read counts."""
        place = Place.of(name, reading)
        if value is sys or value is os:
            self.unseen |= {f"{value.__name__}.{each}": None for each in sorted(use.attributes & _OF_THE_PROCESS)}
        if issubclass(type(value), type | types.FunctionType) and (notes := sorted(use.attributes & _NOTES)):
            return self.digest([value, *(getattr(value, note, None) for note in notes)], place)
        if use.whole or type(value) in _SCALARS:
            return self.digest(value, place)
        if type(value) is dict and not use.attributes:
            return self.digest({key: value[key] for key in sorted(use.keys, key=repr) if key in value}, place)
        is_installed = issubclass(type(value), types.ModuleType) and not self._is_own(value)
        found = None if use.keys or is_installed else self._reachable(value, use.attributes)
        if not found:
            return self.digest(value, place)
        found.reading.add_attributes(reading)
        found.filled_later |= reading.filled_later & use.attributes
        return list(self._attributes(found, name))

    def _reachable(self, value: Any, names: Iterable[str]) -> Attributes | None:
        try:
            return attributes.reachable(value, names, self._is_own)
        except Exception:  # `digest` will say so, of this value alone
            return None

    def _sources(self, names: list[str]) -> list[Any]:
        """All the code of the user's modules among these, and of those that they import."""
        found: dict[str, Any] = {}
        while names:
            name = names.pop()
            if name not in found and self._is_own_module(name):
                found[name] = None
                if source := modules.source_of(name):
                    found[name] = self.digest(source[0], Place(name))
                    names += modules.imported_by(*source)
                elif getattr(sys.modules.get(name), "__file__", None) or name == "__main__":
                    self.unseen[f"the module {name}"] = None
        return sorted(part for part in found.values() if part)


def _words(value: Any, name: str) -> str:
    return f"{name} ({type(value).__name__})"


def _layers(partial: functools.partial[Any]) -> str:
    """Tells apart the arguments of a partial from those of one within it."""
    return "'" + _layers(partial.func) if isinstance(partial.func, functools.partial) else ""


def _wraps(value: Any) -> bool:
    return "__wrapped__" in getattr(value, "__dict__", ())


def _is_routine(value: Any) -> bool:
    """`inspect` takes any object with a `__get__` for one, such as that of a decorator which is a class."""
    is_a_method = isinstance(value, functools.partialmethod | functools.singledispatchmethod)
    is_an_object = isinstance(getattr(type(value), "__get__", None), types.FunctionType)
    return is_a_method or (inspect.isroutine(value) and not is_an_object)


def _is_python(kind: type) -> bool:
    """Whether its objects keep all their state in attributes."""
    new: Any = kind.__new__
    allocates_nothing = new is object.__new__ or isinstance(new, types.FunctionType)
    return kind is types.SimpleNamespace or (bool(kind.__flags__ & _HEAP_TYPE) and allocates_nothing)


def _pickled(value: Any) -> list[Any]:
    """What pickle would store."""
    registered = copyreg.dispatch_table.get(type(value))
    reduced = registered(value) if registered else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [type(value), reduced]
    return [*reduced[:3], *(items and list(items) for items in reduced[3:5])]
