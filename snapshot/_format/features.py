"""Which marks of a schema a reader has to know."""

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.conflict import Conflict

_HOLDS = {
    "exact": "is saved with exact=True",
    "mixed": "holds values of mixed types",
    "surrogates": "holds text with lone surrogates",
    "list_records": "holds a list of unlike values",
}
FEATURES = frozenset(_HOLDS)


def features_of(schema: pa.Schema) -> set[str]:
    """The marks in use that a reader of format 1 would pass over, and so give other values without a word."""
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


def refuse_in_format_1(schema: pa.Schema) -> None:
    if found := features_of(schema):
        advice = "Convert the snapshot to format 2 with `snapshot save OLD NEW`, and add the rows to that."
        raise Conflict((), f"{_HOLDS[min(found)]}, which a snapshot of format 1 cannot store", advice)
