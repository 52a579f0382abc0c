"""Large batches pass to worker processes and back through a file in memory."""

import contextlib
import gc
import itertools
import os
import pathlib
import random
import threading
import time

import numpy as np
import pytest
import torch

import snapshot
import snapshot.torch

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

ROWS = [{"id": number, "x": random.Random(number).randbytes(100_000)} for number in range(96)]


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    snapshot.save(ROWS, path := tmp_path_factory.mktemp("large") / "rows")
    return snapshot.load(path)


def spools():
    return [each for each in pathlib.Path("/proc/self/fd").iterdir() if "snapshot-batches" in os.path.realpath(each)]


def as_an_array(row):
    time.sleep(0.02 * (row["id"] % 24 == 0))  # so that results overtake each other
    return np.frombuffer(row["x"], np.uint8)


def test_they_arrive_whole_and_stay_so_in_a_few_slots(rows):
    gc.collect()
    before, kept = spools(), []
    for batch in snapshot.torch.DataLoader(rows, 4, num_workers=2, map=as_an_array):
        kept.append(batch)
        (spool,) = set(spools()) - set(before)
        size = spool.stat().st_blocks * 512
    assert [row.numpy().tobytes() for row in torch.cat(kept)] == [row["x"] for row in ROWS]
    assert 400_000 < size < 96 * 100_000 / 3 and not any(batch.is_shared() for batch in kept)
    gc.collect()
    assert spools() == before


def test_a_loop_that_was_left_spoils_no_batch_of_the_next(rows):
    loader = snapshot.torch.DataLoader(rows, 4, True, num_workers=2, map=as_an_array, persistent_workers=True)
    plain = snapshot.torch.DataLoader(rows, 4, True, map=as_an_array)
    for count in (2, 3, 24):
        got, expected = (torch.cat(list(itertools.islice(each, count))) for each in (loader, plain))
        assert torch.equal(got, expected)


@pytest.mark.parametrize("most", [0, 1])
def test_a_row_that_failed_keeps_no_worker_alive(rows, most):
    loader = snapshot.torch.DataLoader(
        rows[:4], 2, num_workers=1, persistent_workers=True, map=lambda row: 1 / row["id"], max_errors=most
    )
    gc.collect()
    before = spools()
    gc.disable()  # the collector would wait five seconds for each worker
    try:
        with contextlib.nullcontext() if most else pytest.raises(ZeroDivisionError):
            assert len(list(loader)) == 2
        assert len(loader.skipped) == most and spools() != before
        del loader
        assert spools() == before
    finally:
        gc.enable()


def every_kind(_):
    values = torch.arange(4 * 3 * 64 * 64, dtype=torch.float32).reshape(4, 3, 64, 64)
    tensors = [values, values[1], values.mT, values.bfloat16(), values.bool(), (values * 1j).conj()]
    tensors += [(values * 1j).mH, (values * 1j).conj().imag]  # torch would drop their signs
    tensors += [values.to(memory_format=torch.channels_last), values.clone().requires_grad_(), values.sum(), values[:0]]
    return tensors, np.frombuffer(bytes(range(256)) * 256, np.uint8), np.asfortranarray(values.numpy())


def test_tensors_and_arrays_keep_their_kind(rows):
    ((tensors, read_only, by_column),) = snapshot.torch.DataLoader(rows[:1], 1, num_workers=1, collate_fn=every_kind)
    expected = every_kind(None)
    for got, made in zip(tensors, expected[0], strict=True):
        assert torch.equal(got, made) and (got.dtype, got.requires_grad) == (made.dtype, made.requires_grad)
        assert got.stride() == made.resolve_neg().stride() or not got.numel()
    assert np.array_equal(read_only, expected[1]) and read_only.flags.writeable
    assert np.array_equal(by_column, expected[2]) and by_column.flags.f_contiguous and by_column.flags.writeable


def test_a_result_that_cannot_be_pickled_is_an_error(rows):
    with pytest.raises(TypeError, match="cannot pickle"):
        list(snapshot.torch.DataLoader(rows[:1], 1, num_workers=1, collate_fn=lambda _: threading.Lock()))


@pytest.mark.parametrize("call", ["memfd_create", "pwrite"])
def test_they_are_piped_where_that_is_forbidden(rows, monkeypatch, call):
    def refuse(*_):
        raise PermissionError

    if call == "pwrite":
        monkeypatch.setattr(os, call, refuse)
    else:
        monkeypatch.setattr("snapshot._integrations.torch.spool._memfd_create", lambda *_: -1)
    assert list(itertools.chain(*snapshot.torch.DataLoader(rows, 8, num_workers=2, collate_fn=list))) == ROWS
