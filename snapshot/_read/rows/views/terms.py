"""An expression as a list of terms, each after its arguments. Arrow's expressions and SQL text both become one."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pyarrow as pa

from snapshot._format.kinds import FieldPath
from snapshot.errors import InvalidArgumentError


@dataclass(frozen=True)
class FieldTerm:
    path: FieldPath
    is_dotted: bool = False  # written as `a.b`, which may also be one column's name


@dataclass(frozen=True)
class ValueTerm:
    value: Any  # an Arrow scalar, or a Python number, which has no type until it meets a column


@dataclass(frozen=True)
class CallTerm:
    function: str
    arguments: int
    options: bytes | None = None  # serialized, as Arrow's own cannot be pickled


@dataclass(frozen=True)
class MembershipTerm:
    """Whether its one argument is among some values."""

    values: Any  # an Arrow array, or a list of what a `ValueTerm` holds
    for_null: bool | None
    by_type: dict[pa.DataType, pa.Array] = field(default_factory=dict)  # the values, as each type that was met


Term: TypeAlias = FieldTerm | ValueTerm | CallTerm | MembershipTerm


def terms_of(expression: Any) -> list[Term]:
    """Arrow has no call for this. It serializes an expression as a row of values, whose metadata lists the terms."""
    try:
        file = pa.ipc.open_file(expression.__reduce__()[1][0])
    except pa.ArrowException as error:
        raise InvalidArgumentError(f"The condition {expression} must give its columns by name ({error}).") from None
    row, entries = file.get_batch(0), _metadata_in_order(file.schema)
    terms: list[Term] = []
    arguments, options = [0], None  # the count for each call that is open
    for key, value in entries:
        if key == "call":
            arguments.append(0)
        elif key == "options":
            options = row.select([int(value)])
        else:
            if key == "end":
                terms.append(_call(value, arguments.pop(), options))
            elif key == "literal":
                terms.append(ValueTerm(_untyped(row.column(int(value))[0])))
            elif key == "field_ref":
                terms.append(FieldTerm((value,)))
            else:
                terms.append(FieldTerm(tuple(next(entries)[1] for _ in range(int(value)))))
            arguments[-1], options = arguments[-1] + 1, None
    return terms


def _untyped(scalar: pa.Scalar) -> Any:
    is_a_number = pa.types.is_integer(scalar.type) or pa.types.is_floating(scalar.type)
    return scalar.as_py() if scalar.is_valid and (is_a_number or pa.types.is_decimal(scalar.type)) else scalar


def _call(function: str, arguments: int, options: pa.RecordBatch | None) -> Term:
    import pyarrow.compute as pc

    if function != "cast" and pc.get_function(function).kind != "scalar":
        raise InvalidArgumentError(f"A condition looks at one row at a time, so it cannot use {function}.")
    if options is None:
        return CallTerm(function, arguments)
    if function == "is_in":
        given = options.column(0)[0]
        values, skips_nulls = given["value_set"].values, given["null_matching_behavior"].as_py()
        # As in SQL, None is neither among values nor outside them. Arrow would count it as outside.
        for_null = True if values.null_count and not skips_nulls else None if len(values) else False
        return MembershipTerm(values.drop_null(), for_null)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, options.schema) as writer:
        writer.write_batch(options)
    return CallTerm(function, arguments, sink.getvalue().to_pybytes())


def _metadata_in_order(schema: pa.Schema) -> Iterator[tuple[str, str]]:
    """`schema.metadata` is a dict, and these keys repeat. Arrow's C data interface gives them all."""
    capsule = schema.__arrow_c_schema__()
    get_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    address = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"arrow_schema")[2]
    count, texts = ctypes.c_int32.from_address(address).value, []
    address += 4
    for _ in range(2 * count):
        size = ctypes.c_int32.from_address(address).value
        texts.append(ctypes.string_at(address + 4, size).decode())
        address += 4 + size
    return zip(texts[::2], texts[1::2], strict=True)
