"""Digests of whatever a function holds, following the user's own code and objects."""

import collections
import contextlib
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
from snapshot._write.fingerprint.introspection import CACHED_FUNCTION, is_python, is_routine, pickled, results_in, wraps
from snapshot._write.fingerprint.libraries import Incomparable, content_of, is_a_generator, settings_of
from snapshot._write.fingerprint.plain import plain_digest
from snapshot.errors import InvalidArgumentError

_SCALARS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes})
_WITHOUT_REFERENCES = 2  # a later version of marshal tells equal strings from identical ones
_DEEPEST = 120  # with room for a view's recipe, which nests up to `DEEPEST_RECIPE`
_AT_ONCE = 1024  # of a long list's items
_BY_TEXT = frozenset({"eval", "exec", "globals", "__import__", "import_module", ".import_module"})
_REFLECTION = ("getattr", "vars", "dir", ".__dict__", "attrgetter", ".attrgetter", "getmembers", ".getmembers")
_NOTES = {  # on a function or a class; each counts where the code may read it
    "__name__": (),
    "__qualname__": (),
    "__version__": (),
    "__doc__": ("getdoc",),
    "__annotations__": ("signature", "get_type_hints", "get_annotations"),
}

Parts = Iterator[tuple[str, Any]]
Known = dict[tuple[int, Any], tuple[Any, Any]]  # by id and use; the object is kept so that no other gets its id


class Site(NamedTuple):
    """Where a value was found."""

    name: str
    is_looked_up: bool = False  # the code only looks things up in it, so a dict's order cannot matter
    in_library: bool = False  # within an installed class's object, which is compared whole or not at all


def hash_of(*values: Any) -> str:
    return xxh3_64_hexdigest(marshal.dumps(values, _WITHOUT_REFERENCES))


class Walker:
    def __init__(self, known: Known | None = None, of_path: Callable[[str], Any] = str) -> None:
        """`known` keeps what is costly, such as an array's digest."""
        self._known, self._of_path = {} if known is None else known, of_path
        self._walked: dict[tuple[int, bool], tuple[Any, str]] = {}
        self._within: dict[int, int] = {}
        self._own = modules.OwnCode()
        self._sources = functools.cache(modules.source_of)
        self._uses: set[str] = set()  # what any code met so far does: see `_code_uses`
        self._denied: set[str] = set()
        self.unseen: dict[str, None] = {}  # words for each thing that could not be compared
        self.libraries = self._own.libraries
        self.texts: set[str] = set()  # that may name files

    def whole(self, value: Any, name: str) -> str:
        return self._named(lambda: iter([("", self.digest(value, Site(name)))]), value, name).popitem()[1]

    def parts(self, function: Any, name: str) -> dict[str, str]:
        """A named digest for each thing that decides what a callable does."""
        return self._named(lambda: self._callable(function, name), function, name)

    def sequence_parts(self, items: Any, name: str) -> dict[str, str]:
        return self._named(lambda: self._object_parts(items, ["__len__", "__getitem__"], name), items, name)

    def _named(self, parts: Callable[[], Parts], value: Any, name: str) -> dict[str, str]:
        while True:
            try:
                found = {what: hash_of(part) for what, part in parts()}
            except InvalidArgumentError:
                raise
            except Exception:  # as in `digest`
                return {"type": hash_of(self._give_up(value, name))}
            if self._denied.isdisjoint(self._uses):
                return found
            self._walked, self._denied = {}, set()

    def _code_uses(self, *names: str) -> bool:
        """Any of these globals or attributes. If code that is met later does, the walk is made again."""
        if self._uses.isdisjoint(names):
            self._denied.update(names)
            return False
        return True

    def _give_up(self, value: Any, name: str) -> Any:
        self.unseen[_words(value, name)] = None
        return "unseen", type(value).__name__

    def digest(self, value: Any, place: Site) -> Any:
        """A value that marshal takes."""
        if type(value) in _SCALARS:
            if type(value) is str:
                self.texts.add(value)
            return value
        key = id(value), place.is_looked_up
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

    def _content(self, value: Any, place: Site) -> Any:
        if type(value) in (list, tuple, set, frozenset, dict, types.MappingProxyType):
            return self._container(value, place)
        if isinstance(value, types.CodeType):
            return self.digest(bytecode.listing(value), place)
        if isinstance(value, types.ModuleType):
            return self._module(value, place)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, functools.partial) or is_routine(value) or attributes.functions_in(value):
            return list(self._callable(value, place.name))
        if isinstance(value, os.PathLike) and not self._own.has(type(value)):
            self.texts.add(os.fsdecode(value))
            return "path", self._of_path(os.fsdecode(value))
        return self._object(value, place)

    def _container(self, value: Any, place: Site) -> Any:
        inner = place._replace(is_looked_up=False)
        if isinstance(value, list | tuple):
            return isinstance(value, list), self._items(value if type(value) is list else list(value), inner)
        keys = list(value)
        if isinstance(value, set | frozenset) or (
            place.is_looked_up and not isinstance(value, collections.OrderedDict)
        ):
            are_alike = len(kinds := set(map(type, keys))) == 1 and kinds <= {str, bytes, int}
            keys.sort(key=None if are_alike else lambda key: hash_of(self.digest(key, inner)))
        if isinstance(value, set | frozenset):
            return "set", self._items(keys, inner)
        return "dict", self._items(keys, inner), self._items([value[key] for key in keys], inner)

    def _items(self, items: list[Any], place: Site) -> list[Any]:
        if len(items) < _AT_ONCE:
            return [self.digest(item, place) for item in items]
        if type(items[0]) is str and os.path.isfile(items[0]):
            self.texts.update(item for item in items if type(item) is str)
        walk = functools.partial(self.digest, place=place)
        runs = (items[start : start + _AT_ONCE] for start in range(0, len(items), _AT_ONCE))
        return [plain_digest(run, walk) or hash_of(*map(walk, run)) for run in runs]

    def _module(self, module: types.ModuleType, place: Site) -> Any:
        """By the values that the code may read: its source does not tell what it loaded, or what was set since."""
        if not self._own.has(module):
            return module.__name__
        if not str(getattr(module, "__file__", None) or ".py").endswith(".py"):
            self.texts.add(str(module.__file__))  # it is compiled
        names = [name for name in vars(module) if not name.startswith("__") or name in ("__getattr__", "__version__")]
        used = [name for name in names if name == "__getattr__" or self._code_uses(f".{name}", *_REFLECTION)]
        return list(self._attributes(Attributes({name: vars(module)[name] for name in used}), place.name))

    def _class(self, kind: type) -> Any:
        if not self._own.has(kind):
            return kind.__module__, kind.__qualname__
        members = dict(attributes.members_of(kind))
        if self._code_uses(".__subclasses__"):
            members["__subclasses__"] = type.__subclasses__(kind)
        bases = [self.digest(base, Site(kind.__name__)) for base in kind.__bases__]
        return (
            kind.__name__,
            bases,
            list(self._attributes(Attributes(members=members), kind.__name__)),
            self._notes(kind),
        )

    def _notes(self, thing: Any) -> list[Any]:
        def is_read(note: str) -> bool:
            return self._code_uses(f".{note}", *_NOTES[note], *(f".{reader}" for reader in _NOTES[note]))

        return [self.digest(getattr(thing, note, None), Site(note)) for note in _NOTES if is_read(note)]

    def _object(self, value: Any, place: Site) -> Any:
        is_own, inner = self._own.has(type(value)), place._replace(is_looked_up=False)
        if is_a_generator(value) and not place.in_library:
            self._give_up(value, place.name)
        if (content := self._known_content(value)) is not None:
            return self.digest(content, inner), self._whole(value, place.name) if is_own else None
        if (settings := self._known_content(value, settings_of)) is not None:
            # A vocabulary has another order in each process.
            is_a_tokenizer = hasattr(type(value), "get_vocab")
            places = {name: Site(f"{place.name}.{name}", is_a_tokenizer) for name in sorted(settings)}
            return self.digest(type(value), inner), [
                (name, self.digest(settings[name], places[name])) for name in places
            ]
        if isinstance(value, list | tuple | set | frozenset | dict):
            factory = self.digest(getattr(value, "default_factory", None), inner)
            return self._container(value, place), factory, self._whole(value, place.name)
        if wraps(value) and not is_own:
            return type(value).__name__, self.digest(value.__wrapped__, Site(place.name))
        is_open = is_own or type(value).__name__ in ("SimpleNamespace", "Namespace")
        if is_open and all(map(is_python, type(value).__mro__[:-1])):
            return self._whole(value, place.name)
        return self.digest(pickled(value), inner._replace(in_library=place.in_library or not is_open))

    def _known_content(self, value: Any, content: Callable[[Any], Any] = content_of) -> Any:
        key = id(value), content
        if key not in self._known:
            if (found := content(value)) is None:
                return None
            self._known[key] = value, found
        return self._known[key][1]

    def _whole(self, value: Any, name: str) -> list[tuple[str, Any]]:
        return list(self._attributes(attributes.all_attributes(value), name))

    def _attributes(self, found: Attributes, owner: str) -> Parts:
        def digests(values: dict[str, Any]) -> Parts:
            for name in sorted(values):
                is_looked_up = isinstance(values[name], dict) and self._code_uses(f".{name}")
                is_looked_up = is_looked_up and not self._code_uses(f"passes on .{name}", *_REFLECTION)
                yield name, self.digest(values[name], Site(f"{owner}.{name}", is_looked_up))

        yield "code", list(digests(found.members))
        yield from ((f"attribute {name!r}", part) for name, part in digests(found.values))

    def _callable(self, function: Any, name: str) -> Parts:
        if isinstance(function, functools.partial):
            yield from self._callable(function.func, name)
            yield f"arguments{_layers(function)}", self._arguments(function.func, function.args, function.keywords)
        elif isinstance(function, types.MethodType):
            method = function.__func__
            yield "method", self.digest(method, Site(name))
            is_found = inspect.getattr_static(function.__self__, getattr(method, "__name__", ""), None) is method
            yield from self._object_parts(function.__self__, [method.__name__] if is_found else None, name)
        elif isinstance(function, types.FunctionType):
            yield from self._function(function)
        elif isinstance(function, type):
            yield "code", self._class(function)
        elif inner := attributes.functions_in(function):
            yield "code", self.digest([type(function), inner], Site(name))
        elif isinstance(function, functools.partialmethod):
            yield "code", self.digest([function.func, function.args, function.keywords], Site(name))
        elif isinstance(function, functools.singledispatchmethod):
            yield "code", self.digest(dict(function.dispatcher.registry), Site(name))
        elif is_routine(function):
            self._own.has_module(getattr(function, "__module__", None) or "")
            names = ["__wrapped__"] if wraps(function) else ["__module__", "__qualname__"]
            yield "code", self.digest([getattr(function, each, None) for each in names], Site(name))
            if not isinstance(owner := getattr(function, "__self__", None), types.ModuleType | None):  # `table.get`
                yield "object", self.digest(owner, Site(name))
            if type(function) is CACHED_FUNCTION and self._own.has_module(function.__module__ or ""):
                yield "results", self.digest(results_in(function), Site(f"the results of {name}"))
        else:
            yield from self._object_parts(function, ["__call__"], name)

    def _object_parts(self, value: Any, used: list[str] | None, name: str) -> Parts:
        if found := used and self._reachable(value, used):
            yield from self._attributes(found, name)
            return
        yield "object", self.digest(value, Site(name))
        if _words(value, name) in self.unseen:  # its settings can still be told apart
            public = {key: item for key, item in getattr(value, "__dict__", {}).items() if not key.startswith("_")}
            yield from self._attributes(Attributes(public), name)

    def _arguments(self, function: Any, positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
        code = function.__code__ if isinstance(function, types.FunctionType) and self._own.has(function) else None
        names = code.co_varnames[: code.co_argcount] if code else ()
        given = [(names[at] if at < len(names) else f"argument {at}", value) for at, value in enumerate(positional)]
        usage = bytecode.usage_of(code) if code else bytecode.Usage()
        return [(name, self._variable(value, name, usage, usage.variables)) for name, value in [*given, *named.items()]]

    def _function(self, function: types.FunctionType) -> Parts:
        code, is_own = function.__code__, self._own.has(function)
        if is_own and (too_much := self._own.follow(function)):
            self.unseen[too_much] = None
            return
        usage = bytecode.usage_of(code) if is_own else bytecode.Usage()
        self._uses |= usage.names | {f"passes on {name}" for name in usage.passed_on}
        for name in sorted(usage.names & _BY_TEXT):
            self.unseen[f"what {code.co_name} reaches through {name.lstrip('.')}()"] = None
        if not is_own:
            yield "code", (function.__globals__.get("__name__"), code.co_qualname)
            if wraps(function) and not self._own.has(inspect.unwrap(function)):
                yield "wrapped", self.digest(function.__wrapped__, Site(code.co_name))  # type: ignore[attr-defined]
                return
        else:
            yield "code", (self.digest(code, Site(code.co_name)), self._notes(function))
            last = reversed(code.co_varnames[: code.co_argcount])
            defaults = dict(zip(last, reversed(function.__defaults__ or ()), strict=False))
            if defaults := defaults | (function.__kwdefaults__ or {}):
                yield "defaults", self._arguments(function, (), defaults)
            if noted := {name: value for name, value in vars(function).items() if not name.startswith("__")}:
                yield "attributes", self.digest(noted, Site(code.co_name))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:  # not bound yet
                continue
            yield f"closure variable {name!r}", self._variable(value, name, usage, usage.variables)
        for name in sorted(usage.globals.keys() & function.__globals__.keys() - {"__name__", "__file__"}):
            yield f"global {name!r}", self._variable(function.__globals__[name], name, usage, usage.globals)
        if usage.imports:
            yield "imports", self._imports(usage, function.__globals__.get("__package__"))

    def _variable(self, value: Any, name: str, usage: bytecode.Usage, uses: dict[str, bytecode.Use]) -> Any:
        """Settings such as `args` also hold the rank and the number of workers, so only what is read counts."""
        use = uses.get(name, bytecode.Use(whole=True))
        place = Site(name, name in uses and name not in usage.passed_on)
        if issubclass(type(value), types.ModuleType):
            return self.digest(value, place), self._settings_of_library(value, use.chains)
        if use.whole or type(value) in _SCALARS:
            return self.digest(value, place)
        if type(value) is dict and not use.chains:
            return self.digest({key: value[key] for key in sorted(use.keys, key=repr) if key in value}, place)
        found = None if use.keys else self._reachable(value, use.attributes)
        return list(self._attributes(found, name)) if found else self.digest(value, place)

    def _settings_of_library(self, module: types.ModuleType, chains: Iterable[tuple[str, ...]]) -> list[Any]:
        """The plain values that the code reads from an installed module, where a program may have set them."""
        found = []
        for chain in () if self._own.has(module) else sorted(chains):
            value: Any = module
            name = module.__name__
            with contextlib.suppress(Exception):  # then the code will fail too, if it gets there
                for step in chain:
                    if isinstance(value, types.ModuleType):
                        value, name = getattr(value, step), f"{name}.{step}"
                if is_a_generator(getattr(value, "__self__", None)):
                    self.unseen[f"the numbers from {name}()"] = None
                elif value is sys.argv:
                    found.append(self.digest(sys.argv[1:], Site(name)))
                elif module is not sys and type(value) in (*_SCALARS, list, tuple, set, frozenset, dict):
                    found.append(self.digest(value, Site(name)))
        return found

    def _reachable(self, value: Any, names: Iterable[str]) -> Attributes | None:
        try:
            return attributes.reachable(value, names, self._own.has)
        except Exception:  # `digest` will say so, of this value alone
            return None

    def _imports(self, usage: bytecode.Usage, package: str | None) -> list[Any]:
        """What a function imports for itself. A module of the user's that has yet to run counts by its source."""
        found: dict[str, Any] = {}
        names = modules.named_by(usage.imports, package)
        if {"random", "numpy.random"} & set(names):
            self.unseen["the numbers from the random module"] = None
        while names:
            name = names.pop()
            if name in found or not self._own.has_module(name):
                continue
            found[name] = None
            if name in sys.modules:
                found[name] = self.digest(sys.modules[name], Site(name))
            elif source := self._sources(name):
                found[name] = hash_of(source[0])
                names += source[1]
                self._uses.add("getattr")  # it may read anything in the modules that have run
        return [found[name] for name in sorted(found) if found[name]]


def _words(value: Any, name: str) -> str:
    return f"{name} ({type(value).__name__})"


def _layers(partial: functools.partial[Any]) -> str:
    """Tells apart the arguments of a partial from those of one within it."""
    return "'" + _layers(partial.func) if isinstance(partial.func, functools.partial) else ""
