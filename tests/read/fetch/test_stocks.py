"""A mixture's stock gives way to its last rows, so that a packed source holds little more than one window."""

import weakref

import numpy as np
import pytest

import snapshot
from snapshot._read.plan.stocking import SourceStocks
from snapshot._read.rows.packing import packed
from tests.support.loading import count_reads

OPTIONS = {"shuffle": True, "shuffle_bytes": "8MiB"}  # windows of eight spans


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    random = np.random.default_rng(0)
    documents = (random.integers(50_000, size=size, dtype=np.int32) for size in random.integers(1, 2000, 12_000))
    snapshot.save(({"x": ids} for ids in documents), path := tmp_path_factory.mktemp("stocks") / "rows")
    return path


@pytest.mark.parametrize("options", [{}, {"rank": 1, "world_size": 2}])
@pytest.mark.parametrize("view", [lambda ds: ds.pack(512, eos=7), lambda ds: ds.pack(2048, mode="whole"), None])
def test_it_changes_neither_the_rows_nor_the_bytes_read(saved, monkeypatch, view, options):
    def epoch():
        rows = view(dataset) if view else dataset
        mixture, before = snapshot.mix({"only": rows}, stop=len(rows)), reads["bytes"]
        batches = mixture.loader(32, format="arrow", **OPTIONS, **options)
        return list(batches), reads["bytes"] - before

    def watched(stocks, place, held):
        rests.append((kept := give_way(stocks, place, held)).stock.rest_of)
        return kept

    reads, rests, give_way = count_reads(dataset := snapshot.load(saved)), [], SourceStocks._from
    monkeypatch.setattr(SourceStocks, "_from", lambda stocks, place, held: held)
    _, plain = epoch(), epoch()  # the first also reads the indexes
    monkeypatch.setattr(SourceStocks, "_from", watched)
    assert epoch() == plain and any(rests)


def test_a_window_is_gone_before_the_next_is_read(saved, monkeypatch):
    windows, still_held, load = [], [], packed.load_documents

    def watched(*arguments):
        still_held.append(sum(window() is not None for window in windows))
        windows.append(weakref.ref((documents := load(*arguments)).blocks[0][0]))
        return documents

    monkeypatch.setattr(packed, "load_documents", watched)
    rows = snapshot.load(saved).pack(512, eos=7)
    assert sum(len(batch["x"]) for batch in snapshot.mix({"only": rows}, stop=len(rows)).loader(32, **OPTIONS)) > 20_000
    assert still_held == [0, 0, 0]
