"""What was seen in a field. An Arrow type alone cannot say whether old chunks would survive a widening."""

import itertools
from collections.abc import Iterator, Set

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.kinds import FieldPath
from snapshot._format.tensors import TensorType

Fact = tuple[FieldPath, str]
NULL, NEGATIVE, PAST_INT64, PAST_FLOAT = "null", "negative", "past_int64", "past_float"
PAST_NANOSECONDS = "past_nanoseconds"
EMPTY = "empty"  # it has a type but no values; the only fact that later rows can undo
GIVEN_INT = "given_int"  # an int is stored as a float
GIVEN_NONE = "given_none"  # a key was there with None, which is not the same as its being absent
WHOLE_FLOAT = "whole_float"  # a float such as 1.0; looked for only where values are kept as given
EXACT: Fact = ((), "exact")
NESTED: Fact = ((), "nested_as_given")  # the dicts within rows widen only in ways that keep their keys and ints

UNITS = ["s", "ms", "us", "ns"]
EXACT_IN_FLOAT = 2**53


def is_nested(path: FieldPath) -> bool:
    """Whether a field lies in a dict or tuple within the row, and so is none of the table's own columns."""
    return len(path) > 1 and any(key != kinds.ITEM for key in path[1:])


def facts_of(column: pa.Array, field: pa.Field, path: FieldPath, exact: bool = False) -> Iterator[Fact]:
    type_, exact = field.type, exact or is_nested(path)
    has_values = column.null_count < len(column)
    if column.null_count:
        yield path, NULL
    if not has_values and not pa.types.is_null(type_):
        yield path, EMPTY
    if isinstance(column, pa.lib.NumericArray):  # first, as wide tables have thousands
        if has_values:
            yield from zip(itertools.repeat(path), _about_values(column, field, exact))
    elif kinds.is_record(field):
        for child, child_field in zip(column.flatten(), type_, strict=True):
            inner = (*path, child_field.name)
            if (exact or path) and child.null_count > column.null_count and not kinds.has(child_field, kinds.ABSENT):
                yield inner, GIVEN_NONE
            yield from facts_of(child, child_field, inner, exact)
    elif kinds.is_list(type_) and kinds.kind_of(field) is None:
        yield from facts_of(kinds.list_items(column), type_.value_field, (*path, kinds.ITEM), exact)
    elif kinds.kind_of(field) == kinds.ARRAY:
        tensor = TensorType.of(field)
        if tensor and not pa.types.is_struct(type_) and not (tensor.shape and all(tensor.shape) and has_values):
            yield from [] if len(column.flatten()) else [((*path, kinds.ITEM), EMPTY)]
    elif pa.types.is_dictionary(type_):
        found = facts_of(column.dictionary, field.with_type(type_.value_type), path, exact)
        yield from (fact for fact in found if fact[1] != EMPTY)
    elif has_values:
        yield from ((path, fact) for fact in _about_values(column, field, exact))


def _about_values(column: pa.Array, field: pa.Field, exact: bool) -> Iterator[str]:
    type_ = field.type
    if pa.types.is_integer(type_):
        low, high = kinds.extremes(column)
        seen = {NEGATIVE: low < 0, PAST_INT64: high >= 2**63, PAST_FLOAT: max(-low, high) > EXACT_IN_FLOAT}
        yield from (fact for fact, holds in seen.items() if holds)
    elif pa.types.is_timestamp(type_) or pa.types.is_duration(type_):
        values = kinds.as_numpy(column.drop_null().view(pa.int64()))
        if max(-int(values.min()), int(values.max())) * 1000 ** UNITS[::-1].index(type_.unit) >= 2**63:
            yield PAST_NANOSECONDS
    elif exact and pa.types.is_floating(type_) and not kinds.has(field, kinds.INTS):
        values = kinds.as_numpy(column.drop_null())
        values = values[np.isfinite(values)]
        if (values == np.trunc(values)).any():
            yield WHOLE_FLOAT


def assuming(rule: Fact, field: pa.Field, path: FieldPath, facts: Set[Fact]) -> Set[Fact]:
    """The facts of rows that were not saved under EXACT or NESTED, with the worst assumed where nobody looked."""
    if rule in facts or EXACT in facts:
        return facts
    assumed = {rule}
    for at, inner in kinds.walk(field, path):
        if NESTED in facts if is_nested(at) else rule == NESTED:
            continue
        if pa.types.is_floating(getattr(inner.type, "value_type", inner.type)) and not kinds.has(inner, kinds.INTS):
            assumed.add((at, WHOLE_FLOAT))
        if (at, NULL) in facts and not kinds.has(inner, kinds.ABSENT):
            assumed.add((at, GIVEN_NONE))
    return facts | assumed


def empty_paths(facts: Set[Fact]) -> set[FieldPath]:
    return {path for path, fact in facts if fact == EMPTY}


def paths_with_values(field: pa.Field, path: FieldPath, facts: Set[Fact]) -> set[FieldPath]:
    typed = [(at, inner) for at, inner in kinds.walk(field, path) if not pa.types.is_null(inner.type)]
    elements = {(*at, kinds.ITEM) for at, inner in typed if TensorType.of(inner)}
    return ({at for at, _ in typed} | elements) - empty_paths(facts)
