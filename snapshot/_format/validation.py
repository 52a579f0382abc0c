"""Checks of what a checksum cannot show: that whoever wrote a chunk wrote something possible."""

import pyarrow as pa

from snapshot._format import kinds, narrowing
from snapshot._format.tensors import TensorType, is_storable


def check_block(batch: pa.RecordBatch) -> None:
    """Arrow follows offsets and indices without looking, so a bad one would crash it or give out other memory."""
    try:
        batch.validate(full=True)
    except pa.ArrowInvalid:
        batch.validate()
        for column in batch.columns:
            column.view(_without_ranges(column.type)).validate(full=True)


def _without_ranges(type_: pa.DataType) -> pa.DataType:
    """Arrow also refuses a decimal past its precision or a date64 with hours, which inputs have and are kept."""
    if pa.types.is_decimal(type_) or pa.types.is_time(type_) or pa.types.is_date(type_):
        return pa.binary(type_.byte_width)
    if pa.types.is_struct(type_):
        return pa.struct([field.with_type(_without_ranges(field.type)) for field in type_])
    if pa.types.is_map(type_):
        return pa.map_(_without_ranges(type_.key_type), _without_ranges(type_.item_type))
    if type(type_) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType):
        return kinds.list_like(type_, type_.value_field.with_type(_without_ranges(type_.value_type)))
    return type_


def check_schema(schema: pa.Schema) -> None:
    """Raises `ValueError` unless its names are text, and each field has a type that its marks can stand on."""
    try:
        root = kinds.root_field(narrowing.written_schema(schema))
        unsuited = [path for path, field in kinds.walk(root) if not _suits_its_marks(field)]
    except Exception as error:  # it may be wrong in any way
        raise ValueError(f"its schema is impossible ({error!r})") from error
    if unsuited:
        raise ValueError(f"{kinds.field_name(unsuited[0])} has a type that does not go with its marks")


def _suits_its_marks(field: pa.Field) -> bool:
    tensor = TensorType.of(field) if kinds.kind_of(field) == kinds.ARRAY else None
    if tensor is None:
        return True
    return is_storable(tensor.dtype) and min(tensor.shape or [0]) >= 0 and _sizes(field) == _sizes(tensor.field(""))


def _sizes(field: pa.Field) -> list[object]:
    """Its type, but for the width of offsets."""
    type_ = field.type
    children = [_sizes(type_.field(number)) for number in range(type_.num_fields)]
    return [getattr(type_, "list_size", None), *children] if children else [type_]
