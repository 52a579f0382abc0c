"""Which of an object's attributes a piece of code can reach, so that the others may differ between runs."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import msgspec
from msgspec.structs import fields as fields_of

from snapshot._write.fingerprint import bytecode

_MISSING = object()


@dataclasses.dataclass
class Attributes:
    values: dict[str, Any] = dataclasses.field(default_factory=dict)
    members: dict[str, Any] = dataclasses.field(default_factory=dict)  # of its class


def functions_in(member: Any) -> list[FunctionType]:
    """The code of a method, a property or the like."""
    if isinstance(member, property):
        inner = [member.fget, member.fset]
    elif isinstance(member, functools.cached_property):
        inner = [member.func]
    else:
        inner = [member.__func__ if isinstance(member, staticmethod | classmethod) else member]
    return [function for function in inner if isinstance(function, FunctionType)]


def members_of(kind: type) -> Iterator[tuple[str, Any]]:
    """Without what Python and its libraries note on a class."""
    for name, member in vars(kind).items():
        is_note = (name.startswith("_") and name.endswith("_")) or name == "_abc_impl"
        is_code = (functions_in(member) or _is_decorated(member)) and not name.startswith("__annotate")
        if not is_note or is_code or name == "__pydantic_fields__":
            yield name, member
    with contextlib.suppress(NameError):  # then no code can read them either
        yield "__annotations__", inspect.get_annotations(kind)
    if dataclasses.is_dataclass(kind):
        yield "__dataclass_fields__", [each.metadata for each in dataclasses.fields(kind)]
    if issubclass(kind, msgspec.Struct):  # it decodes by these
        yield "__struct_fields__", [(f.encode_name, f.type, f.default, f.default_factory) for f in fields_of(kind)]


def _is_decorated(member: Any) -> bool:
    """Of a special method, such as a `__call__` with a cache."""
    if isinstance(member, staticmethod | classmethod):
        member = member.__func__
    return inspect.ismethoddescriptor(member) and hasattr(member, "__dict__")


def all_attributes(value: Any) -> Attributes:
    return Attributes(_stored(value), {"__class__": type(value)})


def reachable(value: Any, names: Iterable[str], is_own: Callable[[Any], bool]) -> Attributes | None:
    """Those named, and those that its own methods among them use. None if more may be reached."""
    stored, found, waiting = _stored(value), Attributes(), list(names)
    if isinstance(value, type) or isinstance(type(value).__getattribute__, FunctionType):
        return None
    while waiting:
        name = waiting.pop()
        if name in found.values or name in found.members:
            continue
        member = inspect.getattr_static(type(value), name, _MISSING)
        functions = functions_in(member)
        if name in stored and (not functions or isinstance(member, functools.cached_property)):
            found.values[name] = stored[name]
        elif member is _MISSING:  # it is set later
            if isinstance(value, ModuleType) or hasattr(type(value), "__getattr__"):
                return None
        elif name in stored and isinstance(member, FunctionType):
            return None
        elif functions or not hasattr(member, "__get__"):
            found.members[name] = member
            for function in () if isinstance(member, staticmethod) else functions:
                used = _used_of_self(function) if is_own(function) and not isinstance(member, classmethod) else None
                if used is None:
                    return None
                waiting += used
        else:
            return None
    return found


def _used_of_self(method: FunctionType) -> set[str] | None:
    code = method.__code__
    if not code.co_argcount or "__class__" in code.co_freevars:  # it calls super()
        return None
    use = bytecode.usage_of(code).variables.get(code.co_varnames[0], bytecode.Use())
    return None if use.whole or use.keys else use.attributes


def _stored(value: Any) -> dict[str, Any]:
    stored = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, MemberDescriptorType) and hasattr(value, name):
                stored[name] = getattr(value, name)
    return stored
