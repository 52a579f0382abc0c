"""Once the type of the rows is known, they are captured by code that is made for it, straight into columns' values.

That takes half the time of copying each dict and taking it apart later. Only the dicts and lists are taken for granted:
any value may stand where a plain one is expected, and the encoder settles each column's type as it always does.
"""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from snapshot._format import capture, kinds, packed
from snapshot._format.capture import ByteBudget, capture_into
from snapshot._format.encode import Column, Encoder, encode_rows, list_column, number_column, record_column, types_of
from snapshot._format.kinds import FieldPath
from snapshot._format.rowtype import Conflict, RowType
from snapshot._format.rules import Rules

_MOST_NODES, _DEEPEST = 256, 6
_USUAL = {pa.string(): "str", pa.binary(): "bytes", pa.int64(): "int", pa.float64(): "float", pa.bool_(): "bool"}

CaptureInto = Callable[[list[Any], Iterator[Any], ByteBudget], bool]


class _Node(NamedTuple):
    """A place in a row. All but dicts have a slot in a shredded row: a value or a length, or a list of them."""

    kind: Literal["dict", "list", "ints", "value"]
    path: FieldPath
    slot: str
    children: tuple["_Node", ...] = ()
    usual: str | None = None  # the name of a value's type

    @property
    def is_repeated(self) -> bool:
        return kinds.ITEM in self.path

    def walk(self) -> Iterator["_Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


class _Shredded(msgspec.Struct, gc=False):
    root: ClassVar[_Node]
    slots_of: ClassVar[Callable[[list[Any]], dict[str, list[Any]]]]  # each one's value in each of some rows


class RowCapturer:
    """`into` is as `capture_into`. What it appends is for `encode_captured` and `assembled`."""

    def __init__(self) -> None:
        self.into: CaptureInto = capture_into

    def expect(self, row_type: RowType | None) -> None:
        """Rows of this type, up to the first that is unlike it."""

        def begin(captured: list[Any], rows: Iterator[Any], budget: ByteBudget) -> bool:
            root = row_type and _root_of(row_type)
            self.into = into = functools.partial(_shredder(root), self._give_up) if root else capture_into
            return into(captured, rows, budget)

        self.into = begin

    def _give_up(self, captured: list[Any], rows: Iterator[Any], budget: ByteBudget, unlike: Any) -> bool:
        self.into = capture_into
        return capture_into(captured, itertools.chain([unlike], rows), budget)


def _root_of(row_type: RowType) -> _Node | None:
    numbers = itertools.count()

    def node(field: pa.Field, path: FieldPath) -> _Node:
        type_, slot = field.type, f"v{next(numbers)}"
        if len(path) < _DEEPEST and not field.metadata and not row_type.has_nulls(path):
            if _has_fixed_keys(type_):
                return _Node("dict", path, slot, tuple(node(child, (*path, child.name)) for child in type_))
            if kinds.is_list(type_):
                item = (*path, kinds.ITEM)
                if pa.types.is_integer(type_.value_type) and not row_type.has_nulls(item):
                    return _Node("ints", path, slot)
                if (child := node(type_.value_field, item)).kind != "value":
                    return _Node("list", path, slot, (child,))
        return _Node("value", path, slot, usual=None if type_.num_fields else _usual(type_))

    if len(row_type.schema) > _MOST_NODES:
        return None
    root = node(kinds.root_field(row_type.schema), ())
    return root if (root.kind != "value" or root.usual) and next(numbers) <= _MOST_NODES else None


def _usual(type_: pa.DataType) -> str | None:
    return next((name for each, name in _USUAL.items() if each == type_), None)


def _has_fixed_keys(type_: pa.DataType) -> bool:
    if not pa.types.is_struct(type_) or not type_.num_fields:
        return False
    return not any(child.name == kinds.ITEM or kinds.has(child, kinds.ABSENT) for child in type_)


@functools.lru_cache(64)
def _shredder(root: _Node) -> Callable[..., bool]:
    """Keys reach the code as variables, so the data never shapes it."""
    slots = [node for node in root.walk() if node.kind != "dict"]
    names = [node.slot for node in slots]
    steps = [f"{node.slot}s = []" for node in slots if node.is_repeated] + list(_steps(root, "row"))
    steps.append(f"size += {max(_bytes_of(root), capture.ROW_BYTES)}")
    for node in slots:
        if node.kind == "ints":
            lists = f"tuple({node.slot}s)" if node.is_repeated else f"({node.slot},)"
            steps += [f"if not ({node.slot} := pack_ints({lists})): break", f"size += len({node.slot}) * 8 // 5"]
    values = (node.slot + "s" * (node.is_repeated and node.kind != "ints") for node in slots)
    code = f"""
def shred(give_up, captured, rows, budget):
    size = budget.used
    for row in rows:
        try:
            {(chr(10) + " " * 12).join(steps)}
        except (KeyError, TooDeep):
            break
        captured.append(Shredded({", ".join(values)}))
        if size >= budget.limit:
            return True
    else:
        budget.used = size
        return False
    budget.used = size
    return give_up(captured, rows, budget, row)

def slots_of(rows):
    return dict({", ".join(f"{name}=[row.{name} for row in rows]" for name in names)})
"""
    scope: dict[str, Any] = {f"key_{node.slot}": node.path[-1] for node in root.walk() if node.path}
    scope |= {"__name__": __name__, "capture": capture.capture, "TooDeep": capture.TooDeep, "SMALL": capture.SMALL}
    scope |= {"pack_ints": packed.pack_ints}
    exec(code, scope)
    members = {"root": root, "slots_of": scope["slots_of"]}
    scope["Shredded"] = msgspec.defstruct("Shredded", names, bases=(_Shredded,), namespace=members)
    shred: Callable[..., bool] = scope["shred"]
    return shred


def _steps(node: _Node, source: str) -> Iterator[str]:
    """The lines that capture one place of a row. They raise `KeyError` if it is unlike the type."""
    name, width = node.slot, len(node.children)
    if source != name:
        yield f"{name} = {source}"
    if node.kind == "dict":
        yield f"if type({name}) is not dict or len({name}) != {width}: raise KeyError"
        for child in node.children:
            yield from _steps(child, f"{name}[key_{child.slot}]")
        return
    if node.kind == "value":
        copy = f"{name}, more = capture({name}, {len(node.path)}); size += more"
        if node.usual in ("str", "bytes"):
            yield from (f"if type({name}) is {node.usual}: size += len({name})", f"elif {name} is not None: {copy}")
        else:
            is_unusual = f"type({name}) is not {node.usual} and " if node.usual else ""
            yield f"if {is_unusual}type({name}) not in SMALL: {copy}"
    elif node.kind == "ints":  # `marshal` would follow every branch of a list of things that hold each other
        yield f"if type({name}) is not list or ({name} and type({name}[-1]) is not int): raise KeyError"
    else:
        yield f"if type({name}) is not list: raise KeyError"
    if node.kind == "list":
        (item,) = node.children
        yield f"for {item.slot} in ({name} := {name}.copy()):"
        yield from (f"    {line}" for line in _steps(item, item.slot))
        yield from (f"{name} = len({name})", f"size += {name} * {_bytes_of(item)}")
    if node.is_repeated:
        yield f"{name}s.append({name})"


def _bytes_of(node: _Node) -> int:
    """Apart from the text and the items that it holds."""
    return sum(map(_bytes_of, node.children)) if node.kind == "dict" else capture.FLAT_VALUE_BYTES


def encode_captured(rows: list[Any], rules: Rules) -> pa.RecordBatch:
    """Raises `Conflict` for rows that fit no one type."""
    types = types_of(rows)
    if not (shredded := [kind for kind in types if issubclass(kind, _Shredded)]):
        return encode_rows(rows, rules)
    if len(types) == 1 and not _is_serialized(root := shredded[0].root, rules):
        encoder = Encoder(rules)
        with contextlib.suppress(Conflict):  # whole rows may fit some other way
            return encoder.batch(*_column(root, shredded[0].slots_of(rows), len(rows), encoder))
    return encode_rows(list(map(assembled, rows)), rules)


def _is_serialized(root: _Node, rules: Rules) -> bool:
    """Whether what was taken apart is by now to be kept whole."""
    apart = (node.path for node in root.walk() if node.kind != "value")
    return any(path in rules.serialized or (*path, kinds.ITEM) in rules.serialized for path in apart)


def _column(node: _Node, slots: dict[str, list[Any]], count: int, encoder: Encoder) -> Column:
    path = node.path
    if not count:
        return encoder.column([], path)
    if node.kind == "dict":
        children = [_column(child, slots, count, encoder) for child in node.children]
        return record_column([child.path[-1] for child in node.children], children, count, path)
    values = slots[node.slot]
    if node.kind == "ints":
        ints, lengths = packed.joined_ints(values)
        inner = (*path, kinds.ITEM)
        return list_column(lengths, number_column(ints, inner) if len(ints) else encoder.column([], inner), path)
    if node.is_repeated:
        values = functools.reduce(operator.iadd, values, [])
    if node.kind == "value":
        return encoder.column(values, path)
    lengths = np.array(values, np.int64)
    return list_column(lengths, _column(node.children[0], slots, int(lengths.sum()), encoder), path)


def assembled(row: Any) -> Any:
    """As `capture` would have given it, but for the order of its keys."""
    if not isinstance(row, _Shredded):
        return row

    def values_at(node: _Node) -> Iterator[Any]:
        if node.kind == "dict":
            keys = [child.path[-1] for child in node.children]
            members = zip(*map(values_at, node.children), strict=True)
            return (dict(zip(keys, each, strict=True)) for each in members)
        held = getattr(row, node.slot)
        if node.kind == "ints":
            return packed.packed_apart(held)
        values = held if node.is_repeated else [held]
        if node.kind == "value":
            return iter(values)
        items = values_at(node.children[0])
        return (list(itertools.islice(items, length)) for length in values)

    return next(values_at(row.root))
