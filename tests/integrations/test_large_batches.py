"""Large batches reach worker processes as files in memory."""

import itertools
import os
import pathlib
import random

import pytest

import snapshot
import snapshot.torch
from snapshot._integrations.torch import serialized

ROWS = [{"id": number, "x": random.Random(number).randbytes(100_000)} for number in range(96)]


def open_batches():
    links = (os.path.realpath(each) for each in pathlib.Path("/proc/self/fd").iterdir())
    return [link for link in links if "snapshot-batch" in link]


def loader(path):
    snapshot.save(ROWS, path)
    return snapshot.torch.DataLoader(snapshot.load(path), 8, num_workers=2, collate_fn=list)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_they_arrive_whole_and_none_outlives_a_loop(path, monkeypatch):
    made, create = [], os.memfd_create
    monkeypatch.setattr(os, "memfd_create", lambda name: made.append(name) or create(name))
    batches = loader(path)
    assert list(itertools.chain.from_iterable(batches)) == ROWS
    assert len(made) == 12
    for _ in batches:
        break
    assert not open_batches()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_they_are_piped_where_that_is_forbidden(path, monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(serialized.reduction, "DupFd", refuse)
    assert list(itertools.chain.from_iterable(loader(path))) == ROWS
    assert not open_batches()
