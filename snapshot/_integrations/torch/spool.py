"""A file in memory, through which large batches pass to worker processes and back.

Its pages are used again and again. torch's shared memory is made anew for each tensor, and can fill /dev/shm.
"""

import contextlib
import ctypes
import io
import os
import pickle
import weakref
from multiprocessing import reduction
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from snapshot._storage.local import read_into

_SLOT_BYTES = 1 << 40  # the file is sparse
_WORTH_SPOOLING = 32 << 10
_memfd_create = getattr(ctypes.CDLL(None), "memfd_create", None)  # Linux has it, and conda's `os` does not
_CLOSE_ON_EXEC = 1


class Parcel(NamedTuple):
    """A pickle, less the buffers that lie end to end in a slot."""

    pickled: bytes
    slot: int
    sizes: list[int]


class Spool:
    """Each batch that is under way needs a slot of its own. It can be pickled only for a process that is starting."""

    def __init__(self, file: int, first_file: int) -> None:
        """Descriptors, in this process and in the one that made it. With -1, everything stays in its pickle."""
        self._file, self._first_file = file, first_file
        if file >= 0:
            weakref.finalize(self, os.close, file)

    @staticmethod
    def new() -> "Spool":
        file = _memfd_create(b"snapshot-batches", _CLOSE_ON_EXEC) if _memfd_create else -1  # a sandbox may forbid it
        return Spool(file, file)

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherited, (reduction.DupFd(self._file) if self._file >= 0 else None, self._first_file)

    def put(self, value: Any, slot: int) -> Parcel:
        sizes, at = list[int](), slot * _SLOT_BYTES

        def stays_in_the_pickle(buffer: pickle.PickleBuffer) -> bool:
            nonlocal at
            with contextlib.suppress(OSError):
                if (size := len(data := buffer.raw())) >= _WORTH_SPOOLING and os.pwrite(self._file, data, at) == size:
                    sizes.append(size)
                    at += size
                    return False
            return True

        _Pickler(pickled := io.BytesIO(), 5, True, stays_in_the_pickle).dump(value)
        return Parcel(pickled.getvalue(), slot, sizes)

    def get(self, parcel: Parcel) -> Any:
        """A copy, so the slot is free again."""
        return _unpacked(self._file, parcel)

    def put_back(self, value: Any, slot: int) -> object:
        """For the first process, where unpickling this gives the value. So torch's pinning thread finds its tensors."""
        return _Reply(self._first_file, self.put(value, slot))


def _inherited(handle: Any, first_file: int) -> Spool:
    return Spool(handle.detach() if handle else -1, first_file)


class _Reply:
    def __init__(self, file: int, parcel: Parcel) -> None:
        self._arguments = file, parcel

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, self._arguments


def _unpacked(file: int, parcel: Parcel) -> Any:
    buffers, at = [memoryview(pa.allocate_buffer(size)) for size in parcel.sizes], parcel.slot * _SLOT_BYTES
    for buffer in buffers:
        at += read_into(file, buffer, at)
    return pickle.loads(parcel.pickled, buffers=buffers)


class _Pickler(reduction.ForkingPickler):
    """Tensors go as arrays, whose buffers pickle hands over. Those that NumPy cannot stand for go torch's own way."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and not value.flags.writeable:  # or it would arrive read-only
            return value.copy("K").__reduce_ex__(5)
        if type(value) is torch.Tensor and (value.is_conj() or value.is_neg()):  # torch's way would drop that mark
            return torch.as_tensor, (value.resolve_conj().resolve_neg(),)
        with contextlib.suppress(TypeError, RuntimeError):
            if type(value) is torch.Tensor and value.is_contiguous():
                return torch.from_numpy, (value.numpy(),)
        return NotImplemented
