"""Quick digests of items and of data in memory. They are stored, so what they give must never change.

They see only plain data. The first scheme of fingerprints took `map` this way too.
"""

import argparse
import array
import collections
import contextlib
import datetime
import fractions
import functools
import inspect
import operator
import os
import re
import sys
import sysconfig
import types
import zoneinfo
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from snapshot._format.capture import is_instance, tensor_as_array
from snapshot._format.columns import python_values
from snapshot._format.facts import EXACT_IN_FLOAT
from snapshot._write.fingerprint.arrays import array_digest, arrow_digest, inner_dictionaries

_DEEPEST = 20
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_SAID_BY_THEIR_TEXT = (
    *(datetime.date, datetime.time, datetime.timedelta, datetime.timezone, zoneinfo.ZoneInfo),
    *(fractions.Fraction, pa.DataType, pa.Field, pa.Schema),
)
_SAID_BY_THEIR_TEXT_TOO = [("pandas", "Period"), ("pandas", "Interval"), ("torch", "dtype")]
_PANDAS_COLUMNS = [("pandas", "Series"), ("pandas", "Index"), ("pandas.api.extensions", "ExtensionArray")]
_passed_over: ContextVar[set[type] | None] = ContextVar("passed_over", default=None)


@contextlib.contextmanager
def noting_gaps() -> Iterator[set[type]]:
    """Gives the types of the objects whose content the digests in this block did not wholly see."""
    gaps: set[type] = set()
    token = _passed_over.set(gaps)
    try:
        yield gaps
    finally:
        _passed_over.reset(token)


def _pass_over(value: Any) -> None:
    if (gaps := _passed_over.get()) is not None:
        gaps.add(type(value))


def digest(value: Any, object_depth: int = 0, within: tuple[Any, ...] = ()) -> str:
    """Plain data counts by its content. Another object counts by its type, and to `object_depth` by its public
    attributes too: the rest of it may be locks, caches and addresses."""

    def stand_in(item: Any) -> Any:
        return _stand_in(item, object_depth, within)

    try:
        packed = msgspec.msgpack.encode(value, enc_hook=stand_in, order="deterministic")
    except (TypeError, ValueError, OverflowError, RecursionError, BufferError):
        packed = _spelled(value, object_depth, within, ()).encode(errors="backslashreplace")
    return xxh3_64_hexdigest(packed)


def _spelled(value: Any, object_depth: int, within: tuple[Any, ...], parents: tuple[int, ...]) -> str:
    """The slow way, for what msgpack refuses: huge integers, odd keys, cycles."""
    if id(value) in parents or len(parents) > _DEEPEST:
        return "..."
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        items = value.items() if isinstance(value, Mapping) else value
        spelled = [_spelled(item, object_depth, within, (*parents, id(value))) for item in items]
        return repr(spelled if isinstance(value, list | tuple) else sorted(spelled))
    if isinstance(value, int):
        try:
            return repr(value)
        except ValueError:  # it has more than 4,300 digits
            return hex(value)
    if value is None or isinstance(value, float | str | bytes):
        return repr(value)
    return repr(_stand_in(value, object_depth, within))


def _stand_in(value: Any, object_depth: int, within: tuple[Any, ...]) -> Any:
    if is_instance(value, "torch", "Tensor") and not value.is_sparse and not value.is_meta:
        value = tensor_as_array(value)
    if isinstance(value, np.ma.MaskedArray):
        _pass_over(value)
    if isinstance(value, np.ndarray | np.generic):
        return _array_digest(np.asarray(value), within)
    if isinstance(value, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray):
        if inner_dictionaries(value):
            _pass_over(value)
        return arrow_digest(value)
    if any(is_instance(value, *name) for name in _PANDAS_COLUMNS):
        zone = getattr(value.dtype, "tz", None)  # with one, NumPy would get an object for each value
        if zone is not None:
            return digest([str(zone), value.to_numpy(f"datetime64[{value.dtype.unit}]")])
        values = value.to_numpy()
        if value.dtype.kind in "iu" and values.dtype.kind == "f" and (abs(values) >= EXACT_IN_FLOAT).any():
            _pass_over(value)
        return digest(values, 0, within)
    if is_instance(value, "polars", "Series"):
        return digest(python_values(value) or value.to_numpy(), 0, within)
    if is_instance(value, "pandas", "DataFrame"):
        return digest([value.index, list(value.items())], 0, within)
    if is_instance(value, "polars", "DataFrame"):
        return digest(value.to_dict(), 0, within)
    if isinstance(value, _SAID_BY_THEIR_TEXT) or any(is_instance(value, *name) for name in _SAID_BY_THEIR_TEXT_TOO):
        return str(value)
    if is_instance(value, "PIL.Image", "Image"):
        if value.palette is not None:
            _pass_over(value)
        return [value.mode, value.size, xxh3_64_hexdigest(value.tobytes())]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, range | complex | slice | np.dtype | str | bytes | int | float):
        return repr(value)
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.CodeType):
        return digest([value.co_code, value.co_consts, value.co_names, value.co_argcount])
    if any(value is outer for outer in within) or len(within) > _DEEPEST:
        return "..."
    if isinstance(value, Mapping):
        return digest(dict(value), object_depth, (*within, value))
    if isinstance(value, collections.deque | array.array):
        return digest(list(value), object_depth, (*within, value))
    if inspect.isroutine(value) or isinstance(value, (type, functools.partial, *_GETTERS)):
        return digest(dict(code_parts(value, within)))
    is_settings = isinstance(value, types.SimpleNamespace | argparse.Namespace)
    if not is_settings:
        _pass_over(value)
    attributes = _public(value) if object_depth or is_settings else {}
    return [type(value).__qualname__, digest(attributes, max(object_depth - 1, 0), (*within, value))]


def _array_digest(array: np.ndarray[Any, Any], within: tuple[Any, ...]) -> Any:
    if array.dtype.kind in "OT":
        return digest(array.tolist(), 0, within)
    return [array.dtype.name, array.shape, array_digest(array)]


def sequence_digest(items: Any) -> str:
    """Like `digest`, without a second copy of a long list."""
    return digest([digest(items[start : start + 256], 1) for start in range(0, len(items), 256)])


def _public(value: Any) -> dict[str, Any]:
    return {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}


def code_parts(function: Any, within: tuple[Any, ...] = ()) -> Iterator[tuple[str, str]]:
    """A named digest for each thing that decides what a callable does."""
    inner = (*within, function)
    if isinstance(function, functools.partial):
        yield from code_parts(function.func, inner)
        yield "arguments", digest([function.args, function.keywords], 0, inner)
    elif isinstance(function, types.MethodType):
        yield from code_parts(function.__func__, inner)
        yield "object", digest(function.__self__, 1, inner)
    elif isinstance(function, _GETTERS):
        yield "arguments", digest(function.__reduce__(), 0, inner)
    elif not isinstance(function, type) and not inspect.isroutine(function):
        _pass_over(function)
        yield "code", digest([type(function), getattr(function, "__name__", None)], 0, inner)
        yield "object", digest(_public(function), 0, inner)
    elif hasattr(function, "__wrapped__") and not isinstance(function, types.FunctionType):
        yield from code_parts(function.__wrapped__, inner)
    elif _is_from_a_library(function) and (within or not isinstance(function, types.FunctionType)):
        yield "code", digest([getattr(function, "__module__", None), getattr(function, "__qualname__", None)])
        if not isinstance(owner := getattr(function, "__self__", None), types.ModuleType | None):  # as in `table.get`
            yield "object", digest(owner, 0, inner)
    elif isinstance(function, type):
        members = {
            name: getattr(member, "__func__", getattr(member, "fget", member))
            for name, member in vars(function).items()
            if not name.startswith("_") or inspect.isfunction(member)
        }
        yield "code", digest([members, function.__bases__], 0, inner)
    else:
        yield from _function_parts(function, inner)


def _function_parts(function: Any, within: tuple[Any, ...]) -> Iterator[tuple[str, str]]:
    code = function.__code__
    yield "code", digest(code)
    if function.__defaults__ or function.__kwdefaults__:
        yield "defaults", digest([function.__defaults__, function.__kwdefaults__], 0, within)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield f"closure variable {name!r}", digest(cell.cell_contents, 0, within)
        except ValueError:  # not bound yet
            continue
    read, assigned = _globals_of(code)
    # One that it assigns is a cache, such as a model loaded on first use; it differs after any run.
    for name in sorted((read - assigned) & function.__globals__.keys() - {"__name__", "__file__"}):
        value = function.__globals__[name]
        if isinstance(value, types.ModuleType) and not _is_library_module(value.__name__):  # as in `helpers.clean(...)`
            value = {used: vars(value)[used] for used in code.co_names if used in vars(value)}
        yield f"global {name!r}", digest(value, 0, within)


def _globals_of(code: types.CodeType) -> tuple[set[str], set[str]]:
    import dis

    steps = list(dis.get_instructions(code))
    read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    assigned = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner_read, inner_assigned = _globals_of(constant)
            read, assigned = read | inner_read, assigned | inner_assigned
    return read, assigned


def _is_from_a_library(function: Any) -> bool:
    if isinstance(function, types.FunctionType):
        file = function.__code__.co_filename
        return file.startswith((*_LIBRARIES, "<frozen")) and not hasattr(function, "__wrapped__")
    return not isinstance(function, type) or _is_library_module(function.__module__)


def _is_library_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name != "__main__" and (name in sys.stdlib_module_names or file.startswith(_LIBRARIES))
