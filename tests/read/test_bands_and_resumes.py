"""Bands and regrouped steps, through real loaders."""

import itertools
from unittest import mock

import pytest
from msgspec.structs import replace

import snapshot
from snapshot._read.plan import bands
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.state import parse_state, stored_form
from snapshot._read.plan.whole import WholeShuffle
from tests.support.layouts import even_layout, windows_of
from tests.support.loading import flat, global_steps, ids, numbered, version_of

OPTIONS = {"shuffle": True, "shuffle_bytes": "1MiB", "remainder": "keep"}
pytestmark = pytest.mark.filterwarnings("ignore:With .* rows on")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("bands") / "s", 2003, width=2048, rows_in_a_chunk=25)


@pytest.fixture
def small_bands(monkeypatch):
    monkeypatch.setattr(bands, "_CHUNKS_IN_A_BAND", 20)
    monkeypatch.setattr(bands, "_LEAST_BAND_BYTES", 1)
    monkeypatch.setattr(bands, "_BLOCKS_WORTH_HALVING", 1)


def stretch(source, state, batch, world, steps=None):
    ranks = []
    for rank in range(world):
        loader = source.loader(batch, rank=rank, world_size=world, **OPTIONS)
        if state:
            loader.load_state_dict(state)
        ranks.append(ids(itertools.islice(loader, steps)))
    return global_steps(ranks), loader.state_dict()


@pytest.mark.parametrize("view", [lambda ds: ds, lambda ds: snapshot.concat([ds[:7:-1], ds[:8]])])
def test_each_row_comes_once_through_a_chain_of_resumes(dataset, small_bands, view):
    source, seen, state = view(dataset), [], None
    with mock.patch.object(bands, "BandedWindow", side_effect=bands.BandedWindow) as made:
        undisturbed = flat(stretch(source, None, 32, 1)[0])
    assert made.called
    for batch, world, count in ((4, 8, 9), (4, 7, 15), (4, 6, 5), (5, 9, None)):
        steps, state = stretch(source, state, batch, world, count)
        for step in steps:
            assert sorted(step) == sorted(undisturbed[len(seen) : len(seen) + len(step)])
            seen += step
    assert sorted(seen) == list(range(2003))


def test_locate_follows_a_regrouped_step(dataset, small_bands):
    state = stretch(dataset, None, 4, 8, 3)[1]
    loader = dataset.loader(4, rank=0, world_size=3, **OPTIONS)
    loader.load_state_dict(state)
    assert loader.locate(96, 96 + 720)["row_id"].to_pylist() == flat(stretch(dataset, state, 4, 3, 60)[0])


@pytest.mark.parametrize("is_mixed", [False, True])
def test_stored_snapshots_and_released_states_have_no_bands(dataset, request, is_mixed):
    def source_of(rows):
        return snapshot.mix({"a": rows}, stop=2003) if is_mixed else rows

    def order(rows, state=None):
        return stretch(source_of(rows), state, 32, 1, 20)[0]

    plain, old = order(dataset), snapshot.load(version_of(dataset).store.url)
    version_of(old).head = replace(version_of(old).head, banded=False)
    fresh = parse_state(source_of(dataset).loader(32, **OPTIONS).state_dict(), is_mixed)
    released = stored_form(replace(fresh, scope=replace(fresh.scope, has_newest_order=False)), is_mixed)
    request.getfixturevalue("small_bands")
    assert order(old) == order(dataset, released) == plain != order(dataset)


@pytest.mark.parametrize("world", [7, 6])
def test_fewer_ranks_keep_to_their_own_blocks(world):
    layout = even_layout(4096, 61)
    order, most = WholeShuffle(layout, 1, 256 << 20, 256), 0
    for rank in range(world):
        partition = Partition(32, rank, world, "pad", True, 512, lanes=256, regroups=True)
        each = [(w, partition.dealt(max(w.start, 512), w.stop, layout.rows)) for w in windows_of(order, layout)]
        most = max(most, sum(len(set((window.rows_at(mine) // 61).tolist())) for window, mine in each))
    assert most <= 1.2 * 4096 / world
