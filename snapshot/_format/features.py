"""Which marks of a schema a reader has to know."""

import pyarrow as pa

from snapshot._format import kinds

FEATURES = frozenset({"exact", "mixed", "surrogates", "list_records"})


def features_of(schema: pa.Schema) -> set[str]:
    """The marks in use that a reader who did not know them would pass over, giving other values."""
    found = set[str]()
    if b"snapshot:" not in schema.serialize().to_pybytes():  # much quicker than a walk over thousands of columns
        return found
    for _, field in kinds.walk(kinds.root_field(schema)):
        uses = {
            "exact": kinds.is_exact(field),
            "mixed": kinds.kind_of(field) == kinds.MIXED,
            "surrogates": kinds.has(field, kinds.ESCAPED),
            "list_records": kinds.has(field, kinds.AS_LIST),
        }
        found |= {name for name, is_used in uses.items() if is_used}
    return found
