"""A mixture's ends, its limits, and saves that go wrong while it follows them."""

import contextlib
import itertools
import pickle
import threading
from unittest import mock

import numpy as np
import pytest

import snapshot
from snapshot._read.fetch.blocks import BlockReader
from snapshot._read.fetch.stocks import StockReader
from snapshot._read.plan import blend
from snapshot._read.plan.stages import checked_stages, window_bytes
from snapshot._read.rows.stored import Stored
from tests.support.loading import flat, global_steps, ids, no_early_flush, numbered


@pytest.fixture
def small(tmp_path):
    return numbered(tmp_path / "small", 100)


def test_a_longer_run_gives_the_rows_that_were_dropped(small):
    short, longer = (snapshot.mix({"a": small}, stop=stop).loader(8, remainder="drop") for stop in (20, 40))
    first = ids(short)
    assert (short.position, short.counts(), short.epoch) == (16, {"a": 16}, 1)
    longer.load_state_dict(short.state_dict())
    assert flat(first + ids(longer)) == list(range(40))


@pytest.mark.parametrize(("world", "row"), [(1, 7), (2, 16)])
def test_a_stage_can_be_added_after_a_skip_into_a_batch(small, world, row):
    def loader(*later):
        mixture = snapshot.mix({"a": small[:50], "b": small[50:]}, [(0, {"a": 1}), *later], stop=24)
        return mixture.loader(4, rank=0, world_size=world)

    skipped = loader()
    skipped.skip(7)
    assert skipped.position == row
    with pytest.raises(snapshot.StateMismatchError, match=f"stage at row {row}:"):
        loader((row - 1, {"b": 1})).load_state_dict(skipped.state_dict())
    resumed = loader((row, {"b": 1}))
    resumed.load_state_dict(skipped.state_dict())
    assert flat(ids(resumed)) == flat(ids(loader((row, {"b": 1}))))[7:]


@pytest.mark.parametrize("case", ["stage", "stored", "live", "contiguous"])
def test_large_rows_after_small_ones_do_not_come_all_at_once(tmp_path, case):
    snapshot.save({"x": [b""] * 6000}, tmp_path / "tiny")
    snapshot.save({"x": [bytes(100_000)] * 100}, tmp_path / "large")
    tiny, large = (snapshot.load(tmp_path / name) for name in ("tiny", "large"))
    if case == "stage":
        mixture = snapshot.mix({"tiny": tiny, "large": large}, [(0, {"tiny": 1}), (6000, {"large": 1})], stop=6100)
    else:
        mixture = snapshot.mix({"both": snapshot.concat([tiny, large])}, stop=6100)
    options = {"stage": {"shuffle": True}, "live": {"shuffle": "live"}, "contiguous": {"contiguous": True}}
    with mock.patch.object(StockReader, "load", autospec=True, side_effect=StockReader.load) as load:
        sizes = [
            len(x) for batch in mixture.loader(4, shuffle_bytes="1MiB", **options.get(case, {})) for x in batch["x"]
        ]
    assert sum(sizes) == 10_000_000
    windows = [sum(sizes[number] for number in call.args[1].picks.numbers.tolist()) for call in load.call_args_list]
    assert max(windows) < 2.5e6 and len(windows) < 60


def test_a_tiny_source_goes_through_few_epochs_in_one_read(small):
    with mock.patch.object(StockReader, "load", autospec=True, side_effect=StockReader.load) as load:
        assert flat(ids(snapshot.mix({"one": small[:1]}, stop=600).loader(4, shuffle_bytes="1MiB"))) == [0] * 600
    assert max(len(call.args[1].picks.rows) for call in load.call_args_list) <= 32


@pytest.mark.parametrize("count", [2, 100, 3000])
def test_the_buffers_of_any_number_of_sources_stay_near_shuffle_bytes(count):
    weights = {str(number): 1 for number in range(count)}
    sizes = window_bytes(2**30, checked_stages(weights, list(weights)))
    assert 0.99 * 2**30 <= sum(sizes.values()) <= 2 * 2**30


@pytest.mark.parametrize(("world", "shuffle"), [(1, True), (1, False), (4, True)])
def test_a_source_that_fits_a_rank_is_read_once_for_all_its_passes(small, world, shuffle):
    mixture = snapshot.mix({"a": small}, stop=2000)
    with mock.patch.object(Stored, "load", autospec=True, side_effect=Stored.load) as load:
        assert len(flat(ids(mixture.loader(4, shuffle=shuffle, rank=0, world_size=world)))) == 2000 // world
    assert load.call_count == 1


def test_counting_does_not_go_through_every_stage_again(small):
    stages = [(10 * number, {"a": 1, "b": 1 + number}) for number in range(200)]
    loader = snapshot.mix({"a": small[:50], "b": small[50:]}, stages, stop=2000).loader(4)
    rows = np.array(flat(ids(itertools.islice(loader, 499))))
    loader.counts()
    loader = pickle.loads(pickle.dumps(loader))
    for position in (1996, 1000, 1500, 4):
        loader.skip(position)
        with mock.patch.object(blend, "_Tree", side_effect=blend._Tree) as tree:
            assert loader.counts()["a"] == (rows[:position] < 50).sum()
        assert tree.call_count <= 16


def test_an_endless_mixture_reports_a_wrong_column_once_its_save_has_ended(path):
    with snapshot.Writer(path) as writer:
        writer.write_batch({"id": np.arange(20)})
        writer.flush()
        wrong = snapshot.load(path, wait=True).select_columns(["id", "lable"])
        loader = snapshot.mix({"a": wrong}, {"a": 1}).loader(2)
        loop = iter(loader)
        next(loop)
    for batches in (loop, loader):
        with pytest.raises(snapshot.InvalidArgumentError, match="no column 'lable'"):
            list(itertools.islice(batches, 50))


def test_a_finished_slice_of_a_save_that_widens_later(path):
    with no_early_flush(), snapshot.Writer(path) as writer:
        writer.write_batch({"id": np.arange(10)})
        writer.flush()
        whole = snapshot.load(path, wait=True)
        loop = iter(snapshot.mix({"a": whole[:10]}, {"a": 1}, stop=400).loader(2))
        rows = ids(itertools.islice(loop, 1))
        writer.write({"id": 0.5, "late": "x"})
    assert len(whole) == 11
    assert flat(rows + ids(loop)) == list(range(10)) * 40


@pytest.mark.parametrize("shuffle", [False, True, "live"])
@pytest.mark.parametrize("ending", ["fails", "is empty", "has no tokens"])
def test_a_save_that_ends_badly_is_reported(tmp_path, shuffle, ending):
    snapshot.save([{"ids": [1, 2, 3]}] * 50, tmp_path / "good")
    error = snapshot.SaveFailedError if ending == "fails" else snapshot.InvalidArgumentError
    with contextlib.suppress(ZeroDivisionError), snapshot.Writer(tmp_path / "bad") as writer:
        writer.write_batch({"ids": {"fails": [[4, 5]] * 90, "is empty": [], "has no tokens": [[]]}[ending]})
        writer.flush()
        named = {name: snapshot.load(tmp_path / name, wait=True, timeout=30).pack(4) for name in ("good", "bad")}
        named = {name: packed.select_columns(["ids", "segment_ids"]) for name, packed in named.items()}
        loader = snapshot.mix(named, {"good": 1, "bad": 1}).loader(2, shuffle=shuffle)
        if ending == "fails":
            raise ZeroDivisionError
    with pytest.raises(error, match="bad"):
        list(itertools.islice(loader, 200))


def test_the_sources_of_a_stage_share_one_buffer_and_auto_grows_with_them(path):
    snapshot.save(range(10), path)
    weights = {str(number): 1 / (number + 1) for number in range(100)}
    mixture = snapshot.mix(dict.fromkeys(weights, snapshot.load(path)), [(0, weights), (800, {"0": 1})])
    parts = window_bytes(2**28, mixture._spec.stages()).values()
    assert 0.999 < sum(parts) / 2**28 <= 1 and min(parts) > 2**28 / 200
    states = [mixture.loader(8, shuffle=True, shuffle_bytes="auto", rank=0, world_size=n).state_dict() for n in (1, 8)]
    assert [state["shuffle_bytes"] >> 20 for state in states] == [64, 8 * 500]


def test_asking_for_rows_in_the_wrong_way_names_the_right_one(path):
    snapshot.save(range(10), path)
    ds = snapshot.load(path)
    wrong = {"take": [lambda: ds[[1, 2]], lambda: ds[np.ones(10, bool)]], "head": [lambda: ds.take(3)]}
    wrong["Trainer"] = [lambda: snapshot.mix({"a": ds})[0], lambda: list(snapshot.mix({"a": ds}, stop=3))]
    for name, calls in wrong.items():
        for call in calls:
            with pytest.raises(TypeError, match=name):
                call()
    assert ds[np.int64(3)] == 3
    mixture = snapshot.mix({"a": ds}, stop=12)
    with pytest.raises(snapshot.InvalidArgumentError, match="loader"):
        snapshot.save(mixture, path.with_name("mixed"))
    assert snapshot.save(mixture.loader(shuffle=True), path.with_name("mixed")).rows == 12


def test_sources_are_read_at_once_so_that_their_latencies_do_not_add_up(tmp_path, monkeypatch):
    for name in "ab":
        snapshot.save(iter(range(10)), tmp_path / name)
    both, load = threading.Barrier(2, timeout=30), Stored.load
    monkeypatch.setattr(Stored, "load", lambda *arguments: (both.wait(), load(*arguments))[1])
    mixture = snapshot.mix({name: snapshot.load(tmp_path / name) for name in "ab"}, stop=8)
    assert next(iter(mixture.loader(8))).tolist() == list(range(8))  # each lane has the row of its own number


@pytest.mark.parametrize("shuffle", [False, True, "live", "exact"])
@pytest.mark.parametrize(("width", "batch", "world"), [(0, 256, 1), (0, 64, 4), (16384, 4, 2)])
def test_a_source_that_fits_gives_every_row_before_it_repeats_one(path, shuffle, width, batch, world):
    ds = numbered(path, 1000, width=width).select_columns("id")
    mixture, options = snapshot.mix({"large": ds[:900], "small": ds[900:]}, stop=2500), {"shuffle": shuffle}
    rows = flat(ids(mixture.loader(batch * world, **options)))
    for own in (range(900), range(900, 1000)):
        drawn = [row for row in rows if row in own]
        passes = [drawn[start : start + len(own)] for start in range(0, len(drawn), len(own))]
        assert len(passes) == 3 and all(len(set(each)) == len(each) for each in passes)
    ranks = [mixture.loader(batch, rank=rank, world_size=world, remainder="keep", **options) for rank in range(world)]
    assert flat(global_steps(list(map(ids, ranks)))) == rows


def test_a_contiguous_state_from_inside_its_first_batch_is_refused_on_other_ranks(small):
    mixture = snapshot.mix({"a": small}, stop=100)
    (loader := mixture.loader(8, contiguous=True)).skip(3)
    with pytest.raises(snapshot.StateMismatchError, match="Resume on 1 ranks"):
        mixture.loader(4, contiguous=True, rank=0, world_size=2).load_state_dict(loader.state_dict())


def test_sources_that_are_retired_or_yet_to_begin_may_be_compacted_and_pruned(tmp_path):
    stages = [(0, {"retired": 1, "running": 1}), (16, {"running": 1}), (48, {"running": 1, "coming": 1})]
    names = ["retired", "running", "coming"]

    def loader(state=None, *later):
        sources = {name: snapshot.load(tmp_path / name) for name in names}
        made = snapshot.mix(sources, [*stages, *later], stop=80).loader(8, shuffle="exact")
        if state:
            made.load_state_dict(state)
        return made

    def rewrite(name):
        snapshot.compact(tmp_path / name)
        snapshot.prune(tmp_path / name, older_than=0)

    for name in names:
        numbered(tmp_path / name, 60, rows_in_a_chunk=10)
    steps, stopped = ids(loader()), loader()
    ids(itertools.islice(stopped, 3))
    state = stopped.state_dict()
    rewrite("retired"), rewrite("coming")
    resumed = loader(state)
    assert ids(itertools.islice(resumed, 2)) == steps[3:5]
    assert ids(loader(resumed.state_dict())) == steps[5:]
    with pytest.raises(snapshot.StateMismatchError, match="version 1"):
        loader(resumed.state_dict(), (64, {"retired": 1}))
    resumed.seek(0)
    with pytest.raises(snapshot.StateMismatchError, match="'retired'"):
        next(iter(resumed))
    rewrite("running")
    with pytest.raises(snapshot.StateMismatchError, match="version 1"):
        loader(state)


def test_the_indexes_of_sources_are_read_at_once_too(tmp_path, monkeypatch):
    sources = {name: numbered(tmp_path / name, 400, width=4096) for name in "ab"}
    both, blocks_of, waited = threading.Barrier(2, timeout=30), BlockReader.blocks_of, set()

    def waiting(reader, chunks):
        if reader not in waited:
            waited.add(reader)
            both.wait()
        return blocks_of(reader, chunks)

    monkeypatch.setattr(BlockReader, "blocks_of", waiting)
    assert len(next(iter(snapshot.mix(sources).loader(8, shuffle=True)))["id"]) == 8
