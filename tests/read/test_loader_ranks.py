import numpy as np
import pytest

import snapshot
from tests.support.loading import count_reads, flat, global_steps, ids, numbered, version_of

pytestmark = pytest.mark.filterwarnings("ignore:With .* rows on")


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Enough blocks and bytes for lanes, and for several windows."""
    return numbered(tmp_path_factory.mktemp("wide") / "s", 3001, width=4096, rows_in_a_chunk=40)


def ranks_of(dataset, batch, world, **options):
    loaders = [dataset.loader(batch, rank=rank, world_size=world, **options) for rank in range(world)]
    batches = [ids(loader) for loader in loaders]
    assert list(map(len, batches)) == list(map(len, loaders))
    return batches


@pytest.mark.parametrize("shuffle", [False, True, "live"])
@pytest.mark.parametrize("rows", [0, 5, 192, 1000, 3001])
def test_steps_hold_the_same_rows_on_any_number_of_ranks(wide, rows, shuffle):
    options = {"shuffle": shuffle, "shuffle_bytes": "6MiB", "remainder": "keep"}
    steps = ids(wide[:rows].loader(192, **options))
    assert sorted(flat(steps)) == list(range(rows))
    assert (flat(steps) == list(range(rows))) == (not shuffle or not rows)
    for world in (2, 3, 8, 64):
        ranks = ranks_of(wide[:rows], 192 // world, world, **options)
        assert global_steps(ranks) == steps
        assert all(flat(ranks))


@pytest.mark.parametrize("shuffle", [False, True, "live"])
@pytest.mark.parametrize(("rows", "world", "batch"), [(5, 8, 4), (1, 3, 1), (97, 3, 4), (100, 8, 3), (2000, 3, 7)])
def test_remainders(wide, rows, world, batch, shuffle):
    dataset, step = wide[:rows], world * batch
    order = flat(ids(dataset.loader(step, shuffle=shuffle)))
    padded = ranks_of(dataset, batch, world, shuffle=shuffle, remainder="pad")
    assert len({tuple(map(len, rank)) for rank in padded}) == 1
    assert set(flat(flat(padded))) == set(order)
    assert len(flat(flat(padded))) - rows < world
    dropped = ranks_of(dataset, batch, world, shuffle=shuffle, remainder="drop")
    assert flat(global_steps(dropped)) == order[: rows - rows % step]
    assert ranks_of(dataset, batch, world, shuffle=shuffle) == (
        padded if shuffle else ranks_of(dataset, batch, world, remainder="keep")
    )


@pytest.mark.parametrize("shuffle", [False, True, "live"])
def test_a_batch_larger_than_the_snapshot(wide, shuffle):
    (batch,) = ids(wide.loader(10**12, shuffle=shuffle))
    assert sorted(batch) == list(range(3001))


def test_rows_are_dealt_in_turn(wide):
    for rank in range(4):
        assert [row["id"] for row in wide[:10].loader(rank=rank, world_size=4)] == list(range(rank, 10, 4))


@pytest.mark.filterwarnings("error")
def test_keep_warns_only_when_step_counts_differ(wide):
    with pytest.warns(UserWarning, match='remainder="pad"'):
        list(wide[:9].loader(4, rank=0, world_size=2))
    assert ids(wide[:10].loader(4, rank=1, world_size=2)) == [[4, 5, 6, 7], [9]]


@pytest.mark.parametrize("shuffle", [False, True])
def test_ranks_fetch_only_their_own_blocks(wide, shuffle):
    dataset = snapshot.load(version_of(wide).store.url)
    reads = count_reads(dataset)
    ranks_of(dataset, 240, 4, shuffle=shuffle)
    assert reads["bytes"] <= 1.25 * version_of(dataset).chunks["size"].sum()


@pytest.mark.parametrize("shuffle", [False, True, "live"])
def test_slices_and_takes(wide, shuffle):
    picks = np.random.default_rng(0).integers(0, 3001, 2000).tolist()
    for dataset, rows in (
        (wide[123:2900], range(123, 2900)),
        (wide[::-7], range(3000, -1, -7)),
        (wide.take(picks), picks),
    ):
        batches = [list(dataset.loader(16, shuffle=shuffle, rank=r, world_size=2, remainder="keep")) for r in (0, 1)]
        assert all((batch["x"] == batch["id"][:, None]).all() for batch in flat(batches))
        got = flat(global_steps(list(map(ids, batches))))
        assert sorted(got) == sorted(rows)
        assert (got == list(rows)) == (not shuffle)


def test_sorted_tiny_rows_mix_in_a_small_buffer(path):
    dataset = numbered(path, 40_000)
    ours = [len(set(batch["id"] // 400)) for batch in dataset.loader(64, shuffle=True, shuffle_bytes=80_000)]
    true = [len(set(batch)) for batch in (np.random.default_rng(0).permutation(40_000) // 400).reshape(-1, 64)]
    assert np.mean(ours) >= 0.9 * np.mean(true)
    assert np.mean(ours[-20:]) >= 0.9 * np.mean(true)


@pytest.mark.parametrize(
    ("env", "found"),
    [
        ({}, (0, 1)),
        ({"RANK": "2", "WORLD_SIZE": "3", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}, (2, 3)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, (0, 1)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_STEP_ID": "0"}, (0, 4)),
        ({"SLURM_PROCID": "1", "SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "2"}, (1, 2)),
        ({"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4", "SLURM_PROCID": "1", "SLURM_NTASKS": "2"}, (3, 4)),
        ({"PMI_RANK": "1", "PMI_SIZE": "2"}, (1, 2)),
    ],
)
def test_launchers(wide, monkeypatch, env, found):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    rank, world = found
    assert [row["id"] for row in wide[:12].loader(rank="auto")] == list(range(rank, 12, world))
    assert len(wide[:12].loader(rank=0, world_size=1)) == 12
    if world > 1:
        with pytest.raises(snapshot.InvalidArgumentError, match='rank="auto"'):
            wide.loader(4)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"shuffle": 1000},
        {"shuffle": "yes"},
        {"seed": -1},
        {"seed": None},
        {"rank": 1},
        {"world_size": 2},
        {"rank": 2, "world_size": 2},
        {"rank": "0"},
        {"rank": "auto", "world_size": 2},
        {"remainder": "wrap"},
        {"format": "jax"},
        {"shuffle_bytes": "lots"},
        {"map": "decode"},
        {"threads": -1},
    ],
)
def test_bad_arguments_are_named(wide, options):
    with pytest.raises(snapshot.InvalidArgumentError, match=list(options)[-1] + "|rank"):
        wide.loader(**options)
