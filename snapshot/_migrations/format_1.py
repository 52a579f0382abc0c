"""Format 1 is read, and never written. The first change to such a snapshot upgrades it, and leaves its chunks alone.

Two writes do that, and a crash between them does no harm. `snapshot.json` turns the first release away. Then a feature
in the manifest turns away the second, which takes all of a version's chunks to be of one format.
"""

import struct

import numpy as np
import pyarrow as pa

from snapshot._format.chunk import BLOCK, packed_table
from snapshot._format.frames import Damaged
from snapshot._format.messages import END_OF_STREAM
from snapshot._storage.store import Store
from snapshot._table import gate, identity
from snapshot._table.records import Head

_TABLE_AT = len(END_OF_STREAM) + 8


def awaits_upgrade(head: Head) -> bool:
    return head.format == 1 and gate.UPGRADED not in head.reader_features


def upgraded(store: Store, id_: str, head: Head) -> Head:
    """The head of the next record, which may be added only after this call."""
    if identity.read(store) == (1, id_):
        store.put(identity.NAME, [identity.Identity(identity.FORMAT, id_).contents()])
    return gate.require(head, [gate.UPGRADED])


def index_in_format_2(index: pa.Buffer) -> pa.Buffer:
    """A chunk's last frame. In format 1 its table begins with an offset of 0, and in format 2 with a size."""
    if index[_TABLE_AT : _TABLE_AT + 4].to_pybytes() != bytes(4):
        return index
    (count,) = struct.unpack_from("<Q", index, len(END_OF_STREAM))
    if (stop := _TABLE_AT + count * BLOCK.itemsize) > len(index):
        raise Damaged("its index is cut short")
    table = np.frombuffer(index, BLOCK, count, _TABLE_AT)
    is_too_large = any((table[name] >> 32).any() for name in ("size", "raw_size", "rows"))
    if is_too_large or (table["offset"] != np.cumsum(table["size"]) - table["size"]).any():
        raise Damaged("its index does not agree with its blocks")
    return pa.py_buffer(b"".join([index[:_TABLE_AT], packed_table(table), index[stop:]]))
