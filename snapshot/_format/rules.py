"""How one save turns values into columns."""

import dataclasses
import functools
from collections.abc import Mapping

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.kinds import FieldPath
from snapshot._format.rowtype import RowType


@dataclasses.dataclass(frozen=True)
class Rules:
    lenient: bool = False  # the values are JSON, so a field of unlike ones is kept as JSON rather than refused
    exact: bool = False  # each value comes back as it was given
    schema: pa.Schema | None = None  # as declared
    stores: bool = False  # the batch goes into a chunk, and not to a `map`, which must get its items as they are
    so_far: pa.Schema | None = None  # of the rows before these

    def after(self, so_far: RowType | None) -> "Rules":
        return self if so_far is None else dataclasses.replace(self, so_far=so_far.schema)

    def for_map(self) -> "Rules":
        """Those for the batches that a `map` is given."""
        return Rules(self.lenient, self.exact)

    @property
    def keeps_notes(self) -> bool:
        """See `given`. Exact columns hide nothing, and declared ones do not widen."""
        return self.stores and not self.exact and self.schema is None

    @property
    def escapes_surrogates(self) -> bool:
        return self.exact or (self.lenient and self.stores)

    @functools.cached_property
    def declared(self) -> pa.Schema | None:
        """The declared schema as it is stored, which is with a marked field for `pa.json_()`."""
        if self.schema is None:
            return None
        return pa.schema(map(_with_json_marked, self.schema), metadata=self.schema.metadata)

    @functools.cached_property
    def serialized(self) -> Mapping[FieldPath, bytes | None]:
        """The kind of each field that is known to keep its values whole."""
        schema = self.so_far if self.declared is None else self.declared
        fields = [] if schema is None else list(kinds.walk(kinds.root_field(schema)))
        if self.declared is not None and not kinds.kind_of(self.declared):  # tuples take their types by position
            fields += [found for i, f in enumerate(self.declared) for found in kinds.walk(f, (str(i),))]
        return {path: kinds.kind_of(field) for path, field in fields if kinds.kind_of(field) in kinds.SERIALIZED}


AS_THEY_ARE = Rules()


def _with_json_marked(field: pa.Field) -> pa.Field:
    type_ = field.type
    if isinstance(type_, pa.JsonType):
        return kinds.with_mark(field.with_type(pa.string()), kinds.KIND, kinds.JSON)
    if pa.types.is_struct(type_):
        return field.with_type(pa.struct(map(_with_json_marked, type_)))
    if kinds.is_list(type_):
        return field.with_type(kinds.list_like(type_, _with_json_marked(type_.value_field)))
    return field
