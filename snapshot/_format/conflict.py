"""Values that cannot be stored, and the words for them."""

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.kinds import FieldPath
from snapshot._format.tensors import TensorType

_ONE_TYPE = "Convert it to one type in `map`, or keep each value as it is given with exact=True (--exact)."


class Conflict(Exception):
    """A field that cannot be stored. Whoever knows the row turns it into a `SchemaError`."""

    def __init__(self, path: FieldPath, problem: str, advice: str = _ONE_TYPE) -> None:
        super().__init__(path, problem, advice)
        self.path, self.problem, self.advice = path, problem, advice

    def at(self, row: str) -> str:
        return f"In {row}, {kinds.field_name(self.path)} {self.problem}. {self.advice}"


def check_names(type_: pa.DataType, path: FieldPath = ()) -> None:
    """Arrow allows two columns of one name, and a row could hold only one of them."""
    names, is_list = set(), kinds.is_list(type_)
    for index in range(type_.num_fields):
        field = type_.field(index)
        inner = (*path, kinds.ITEM if is_list else field.name)
        if field.name in names and pa.types.is_struct(type_):
            raise Conflict(inner, "is the name of two columns", "Rename one of them.")
        names.add(field.name)
        if field.type.num_fields:
            check_names(field.type, inner)


def describe(field: pa.Field) -> str:
    kind = kinds.kind_of(field)
    if tensor := TensorType.of(field):
        return str(tensor)
    if kind == kinds.TUPLE:
        return f"{'list' if kinds.has(field, kinds.AS_LIST) else 'tuple'} of {field.type.num_fields}"
    if kind:
        return kind.decode()
    if pa.types.is_struct(field.type):
        return "dict"
    if kinds.is_list(field.type):
        return f"list of {describe(field.type.value_field)}"
    return {"string": "string (str)", "double": "float64", "float": "float32", "binary": "bytes"}.get(
        str(field.type), str(field.type)
    )
