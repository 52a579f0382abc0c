"""What Python's own objects are and hold, where `inspect` does not say."""

import copyreg
import functools
import gc
import inspect
import types
from typing import Any

CACHED_FUNCTION = type(functools.cache(len))
_HEAP_TYPE = 1 << 9


def results_in(cached: Any) -> list[Any]:
    """The arguments and results that a `functools.cache` holds, which only the garbage collector shows."""
    held = gc.get_referents(cached) if cached.cache_info().currsize else []
    own = (cached.__wrapped__, vars(cached), CACHED_FUNCTION, type(cached.cache_info()))
    is_bounded = cached.cache_info().maxsize is not None  # then its dict holds only the links of a list
    return [
        each
        for each in held
        if not any(each is other for other in own)
        and type(each) is not object
        and not (is_bounded and _holds_links(each))
    ]


def _holds_links(value: Any) -> bool:
    first = next(iter(value.values()), None) if type(value) is dict else value
    return "_lru_list_elem" in (type(first).__name__, getattr(first, "__name__", None))


def wraps(value: Any) -> bool:
    return "__wrapped__" in getattr(value, "__dict__", ())


def is_routine(value: Any) -> bool:
    """`inspect` takes any object with a `__get__` for one, such as that of a decorator which is a class."""
    is_a_method = isinstance(value, functools.partialmethod | functools.singledispatchmethod)
    is_an_object = isinstance(getattr(type(value), "__get__", None), types.FunctionType)
    return is_a_method or (inspect.isroutine(value) and not is_an_object)


def is_python(kind: type) -> bool:
    """Whether its objects keep all their state in attributes."""
    new: Any = kind.__new__
    allocates_nothing = new is object.__new__ or isinstance(new, types.FunctionType)
    return kind is types.SimpleNamespace or (is_made_at_run_time(kind) and allocates_nothing)


def pickled(value: Any) -> list[Any]:
    """What pickle would store."""
    registered = copyreg.dispatch_table.get(type(value))
    reduced = registered(value) if registered else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [type(value), reduced]
    return [*reduced[:3], *(items and list(items) for items in reduced[3:5])]


def is_made_at_run_time(kind: type) -> bool:
    return bool(kind.__flags__ & _HEAP_TYPE)
