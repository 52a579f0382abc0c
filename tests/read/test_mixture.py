import collections
import itertools
import json
import math
import pickle
import random

import numpy as np
import pytest
from msgspec.structs import replace

import snapshot
from snapshot._read.plan.blend import Blend
from snapshot._read.plan.stages import checked_stages
from snapshot._read.plan.state import parse_state, stored_form
from tests.support.loading import count_reads, flat, global_steps, ids, numbered, version_of

pytestmark = pytest.mark.filterwarnings("ignore:With .* rows on")
RANGES = {"web": range(700), "code": range(700, 930), "math": range(930, 937), "books": range(937, 1500)}
WEIGHTS = {"web": 5, "code": 3, "math": 1}


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("sources") / "s", 1500, width=4096, rows_in_a_chunk=90)


@pytest.fixture(scope="module")
def sources(everything):
    return {name: everything[rows.start : rows.stop] for name, rows in RANGES.items()}


def stretch(mixture, state, batch, world, steps, **options):
    """Some global steps, and the state after them."""
    ranks, states = [], []
    for rank in range(world):
        loader = mixture.loader(batch // world, rank=rank, world_size=world, remainder="keep", **options)
        if state:
            loader.load_state_dict(json.loads(json.dumps(state)))
        ranks.append(ids(itertools.islice(loader, steps)))
        states.append(loader.state_dict())
    assert all(each == states[0] for each in states)
    return global_steps(ranks), states[0]


def without_regroupings(state):
    """As it was stored before they were."""
    parsed = parse_state(state, is_mixed=True)
    return stored_form(replace(parsed, scope=replace(parsed.scope, regroupings=None)), is_mixed=True)


def assert_in_epochs(rows, lanes):
    """Each lane has gone through its own places of each source's epochs, so no row is more than a pass ahead."""
    for own in RANGES.values():
        counts = collections.Counter(row for row in rows if row in own)
        passes = counts.total() / len(own)
        slack = 8 * lanes / len(own)
        assert max(counts.values(), default=0) <= math.ceil(passes + slack)
        assert min(counts[row] for row in own) >= math.floor(passes - slack)


@pytest.mark.parametrize("shuffle", [False, True, "live", "exact"])
def test_steps_are_the_same_on_any_ranks_and_after_any_resume(sources, shuffle):
    mixture, options = snapshot.mix(sources, WEIGHTS, stop=1807), {"shuffle": shuffle, "shuffle_bytes": "2MiB"}
    loader, steps, states = mixture.loader(12, **options), [], []
    for batch in loader:
        assert (batch["x"] == batch["id"][:, None]).all()
        steps.append(batch["id"].tolist())
        states.append(loader.state_dict())
    assert (len(loader), loader.position, len(flat(steps))) == (151, 1807, 1807)
    assert loader.counts() == {name: sum(row in own for row in flat(steps)) for name, own in RANGES.items()}
    assert_in_epochs(flat(steps), 12)
    for world in (3, 12):
        ranks = [
            mixture.loader(12 // world, rank=r, world_size=world, remainder="keep", **options) for r in range(world)
        ]
        assert global_steps(list(map(ids, ranks))) == steps
    for done, world in zip(range(1, 149, 7), itertools.cycle([1, 2, 4]), strict=False):
        assert stretch(mixture, states[done - 1], 12, world, 2, **options)[0] == steps[done : done + 2]
    assert {tuple(state) for state in states} == {tuple(mixture.loader(12, **options).state_dict())}


def test_one_source_alone_comes_epoch_after_epoch_shuffled_anew(sources):
    rows = flat(ids(snapshot.mix({"code": sources["code"]}, stop=690).loader(8, shuffle=True)))
    epochs = [rows[:230], rows[230:460], rows[460:]]
    assert [sorted(epoch) for epoch in epochs] == [list(RANGES["code"])] * 3
    assert len(set(map(tuple, epochs))) == 3
    assert flat(ids(snapshot.mix({"math": sources["math"]}, stop=14).loader(4))) == [*RANGES["math"]] * 2


@pytest.mark.parametrize("seed", range(12))
def test_each_count_stays_near_its_share(seed):
    rng = random.Random(seed)
    lanes, count = rng.choice([1, 8, 64, 1024]), rng.choice([2, 3, 10, 100])
    weights = {str(n): rng.choice([1, 10_000, 10 ** rng.uniform(0, 4)]) for n in range(count)}
    blend = Blend(checked_stages(weights, list(weights)), list(weights), lanes, seed)
    shares = np.array(list(weights.values())) / sum(weights.values())
    for steps in [*range(1, 30), *(int(10 ** rng.uniform(1, 6)) for _ in range(30))]:
        taken = blend.taken(steps * lanes)
        assert np.abs(taken.sum(1) - shares * steps * lanes).max() <= 2 * math.sqrt(lanes) + 4
        assert np.abs(taken - shares[:, None] * steps).max() <= 4  # so no rank is stuck with one source
    sources, places = blend.pick(np.arange(40 * lanes))
    for source, depths in enumerate(blend.taken(40 * lanes)):
        expected = [depth * lanes + lane for lane, most in enumerate(depths.tolist()) for depth in range(most)]
        assert sorted(places[sources == source].tolist()) == sorted(expected)


def test_stages_added_at_checkpoints_lose_and_repeat_no_row(sources):
    options, stages, state, steps = {"shuffle": True, "shuffle_bytes": "2MiB"}, [], None, []
    plans = [({"web": 3, "code": 1}, 2), ({"web": 1, "code": 1, "books": 2}, 3), ({"books": 1, "web": 2}, 1)]
    for weights, world in plans:
        stages.append((12 * len(steps), weights))
        named = {name: sources[name] for _, each in stages for name in each}
        more, state = stretch(snapshot.mix(named, stages), state, 12, world, 21, **options)
        steps += more
    assert len(set(flat(steps))) == len(flat(steps))
    assert not set(flat(steps[42:])) & set(RANGES["code"]) and not set(flat(steps[:21])) & set(RANGES["books"])
    final = snapshot.mix(sources, stages)
    assert stretch(final, None, 12, 1, 63, **options)[0] == steps
    assert_in_epochs(flat(steps + stretch(final, state, 12, 2, 120, **options)[0]), 12)
    assert len(json.dumps(state)) < 1024


@pytest.mark.parametrize(("batch", "world"), [(24, 1), (24, 4), (24, 8), (6, 2), (10, 2)])
def test_another_global_batch_loses_and_repeats_no_row(sources, batch, world):
    mixture, options = snapshot.mix(sources, WEIGHTS), {"shuffle": True, "shuffle_bytes": "2MiB"}
    rows = flat(stretch(mixture, None, 12, 1, 65, **options)[0])
    state = stretch(mixture, None, 12, 2, 5, **options)[1]
    steps = [rows[at : at + batch] for at in range(60, 780, batch)]
    rest = stretch(mixture, without_regroupings(state), batch, world, len(steps), **options)[0]
    assert list(map(sorted, rest)) == list(map(sorted, steps))
    rest = stretch(mixture, state, batch, world, len(steps), **options)[0]
    assert (list(map(sorted, rest)) == list(map(sorted, steps))) == (batch != 10)  # whose steps are dealt in strips
    for own in RANGES.values():
        assert [sum(row in own for row in step) for step in rest] == [sum(row in own for row in step) for step in steps]
    web = [row for row in rows[:60] + flat(rest) if row in RANGES["web"]]
    assert len(set(web)) == len(web)
    assert flat(stretch(mixture, state, batch, 1, 720 // batch, **options)[0]) == rows[60:780]


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True, "shuffle_bytes": "1MiB"},
        {"shuffle": True, "shuffle_bytes": "8MiB"},
        {"shuffle": "live", "shuffle_bytes": "1MiB"},
        {"shuffle": True, "shuffle_bytes": "1MiB", "weights": {"web": np.ones(700)}},
    ],
)
def test_each_pass_has_every_row_through_a_chain_of_other_ranks(sources, options):
    mixture, state, rows = snapshot.mix(sources, [(0, {"web": 2, "books": 1}), (301, {"web": 1})]), None, []
    for batch, world, count in ((12, 3, 9), (8, 2, 30), (10, 2, 45), (9, 1, 10), (12, 2, 20), (8, 2, 60)):
        steps, after = stretch(mixture, state, batch, world, count, **options)
        if batch == 10:
            halfway = stretch(mixture, state, batch, world, 20, **options)[1]
            assert stretch(mixture, halfway, batch, world, 25, **options)[0] == steps[20:]
        rows, state = rows + flat(steps), after
    assert [each.position for each in parse_state(state, True).scope.regroupings] == [108, 348, 888, 1128]
    (loader := mixture.loader(8, **options)).load_state_dict(state)
    assert sorted(loader.locate(0, len(rows))["row_id"].to_pylist()) == sorted(rows)
    counts = collections.Counter(loader.locate(0, 2400)["row_id"].to_pylist())
    assert {counts[row] for row in RANGES["web"]} == {3, 4} and {counts[row] for row in RANGES["books"]} == {0, 1}


def test_on_fewer_ranks_each_goes_back_to_one_run_of_blocks(path):
    ds = numbered(path, 12_000, width=4096, compression=None)
    mixture, reads = snapshot.mix({"a": ds[:6000], "b": ds[6000:]}, stop=11_000), count_reads(ds)
    options = {"shuffle": True, "shuffle_bytes": "8MiB"}
    state = stretch(mixture, None, 32, 8, 1, **options)[1]
    later = stretch(mixture, state, 28, 7, 75, **options)[1]

    def fetched(start):
        reads.clear()
        loader = mixture.loader(4, rank=3, world_size=7, **options)
        loader.load_state_dict(start) if start else loader.seek(later["position"] // 28 * 28)
        collections.deque(loader, 0)
        return reads["bytes"]

    ours, fresh, in_strips = map(fetched, (later, None, without_regroupings(later)))
    assert ours <= 1.3 * fresh and in_strips > 2.5 * fresh


def test_a_run_can_be_made_longer(sources):
    short = snapshot.mix(sources, WEIGHTS, stop=100).loader(10, shuffle=True)
    first = ids(short)
    longer = snapshot.mix(sources, [(0, {"web": 50, "code": 30, "math": 10}), (short.position, {"books": 1})], stop=150)
    resumed = longer.loader(10, shuffle=True)
    resumed.load_state_dict(short.state_dict())
    assert first + ids(resumed) == ids(longer.loader(10, shuffle=True))
    assert (short.epoch, ids(short) != first) == (1, True)


def test_other_changes_are_refused_with_the_row_for_a_stage(sources, everything):
    state = stretch(snapshot.mix(sources, WEIGHTS), None, 12, 1, 5)[1]
    for changed in [
        snapshot.mix(sources, WEIGHTS | {"web": 6}),
        snapshot.mix(sources, [(0, WEIGHTS), (59, {"web": 1})]),
        snapshot.mix(sources | {"web": everything[:699]}, WEIGHTS),
        snapshot.mix(sources),
    ]:
        with pytest.raises(snapshot.StateMismatchError, match="stage at row 60"):
            changed.loader(12).load_state_dict(state)
    loader = snapshot.mix(sources, WEIGHTS).loader(12)
    for other in (everything.loader(12).state_dict(), state | {"sources": "x"}, state | {"seed": 1}, None):
        with pytest.raises(snapshot.StateMismatchError):
            loader.load_state_dict(other)
    with pytest.raises(snapshot.StateMismatchError):
        everything.loader(12).load_state_dict(state)


def test_a_state_restores_each_version_and_stays_small(tmp_path):
    def mixture():
        return snapshot.mix({name: snapshot.load(tmp_path / name) for name in "ab"})

    numbered(tmp_path / "a", 30), numbered(tmp_path / "b", 50)
    steps, state = (
        stretch(mixture(), None, 8, 1, 20, shuffle=True)[0],
        stretch(mixture(), None, 8, 1, 3, shuffle=True)[1],
    )
    numbered(tmp_path / "b", 9, mode="append")
    assert stretch(mixture(), state, 8, 2, 17, shuffle=True)[0] == steps[3:]
    many = snapshot.mix({f"a long name for source {n}": snapshot.load(tmp_path / "a") for n in range(100)})
    assert len(json.dumps(stretch(many, None, 8, 1, 3)[1])) < 1024 + 50 * 100


@pytest.mark.parametrize("shuffle", [False, "live"])
def test_timing_never_changes_the_order(tmp_path, shuffle):
    def loaders(**how):
        named = {name: snapshot.load(tmp_path / name, **how).pack(4) for name in "ab"}
        mixture = snapshot.mix(named, {"a": 2, "b": 1}, stop=1200, source_column="from")
        return [mixture.loader(3, shuffle=shuffle, rank=rank, world_size=2) for rank in range(2)]

    def seen(batches):
        return [(batch["from"], batch["ids"].tolist()) for batch in batches]

    got = [[], []]
    with snapshot.Writer(tmp_path / "a") as a, snapshot.Writer(tmp_path / "b") as b:
        live = loaders(wait=True, timeout=30)
        loops = list(map(iter, live))
        for start in range(0, 400, 100):
            for writer, sign in ((a, 1), (b, -1)):
                writer.write_batch({"ids": [[sign * (n + 1)] * (n % 9) for n in range(start, start + 100)]})
                writer.flush()
            for rank, loop in enumerate(loops):
                got[rank] += seen(itertools.islice(loop, 5 + rank))
        state, early = live[0].state_dict(), len(got[0])
    got = [some + seen(loop) for some, loop in zip(got, loops, strict=True)]
    assert got == list(map(seen, loaders()))
    assert all((name == "a") == (row[0] > 0) for names, rows in got[0] for name, row in zip(names, rows, strict=True))
    resumed = loaders()[0]
    resumed.load_state_dict(state)
    assert seen(resumed) == got[0][early:]


def test_a_whole_shuffle_of_a_growing_source_says_that_it_waits(path, sources, capsys):
    with snapshot.Writer(path) as writer:
        writer.write(sources["web"][0])
        writer.flush()
        named = {"web": sources["web"], "new": snapshot.load(path, wait=True, timeout=0.05)}
        loader = snapshot.mix(named, [(0, {"web": 1}), (8, {"new": 1})]).loader(4, shuffle=True)
        batches = iter(loader)
        assert len(ids(itertools.islice(batches, 2))) == 2
        with pytest.raises(snapshot.WaitTimeoutError):
            next(batches)
    assert "'new' needs every row" in capsys.readouterr().err


def test_images_and_text_with_every_option(tmp_path):
    from PIL import Image

    snapshot.save([{"image": Image.new("L", (2, 2), n), "n": n} for n in range(9)], tmp_path / "images")
    snapshot.save([{"text": f"row {n}", "n": n + 0.5} for n in range(20)], tmp_path / "text")
    named = {name: snapshot.load(tmp_path / name) for name in ("images", "text")}
    mixture = snapshot.mix(named, stop=29, source_column="source")
    rows = list(pickle.loads(pickle.dumps(mixture.loader(shuffle=True))))
    assert sorted(row["n"] for row in rows) == sorted([*range(9), *np.arange(20) + 0.5])
    for row in rows:
        if row["source"] == "images":
            assert (row["image"].getpixel((0, 0)), row["text"]) == (row["n"], None)
        else:
            assert (row["image"], row["text"]) == (None, f"row {int(row['n'])}")
    mapped = mixture.loader(4, map=lambda row: -row["n"], threads=2, format="python")
    assert flat(mapped) == [-n for batch in mixture.loader(4, format="arrow") for n in batch["n"].to_pylist()]
    for remainder, count in (("pad", 30), ("drop", 24), ("keep", 29)):
        ranks = [mixture.loader(4, rank=rank, world_size=2, remainder=remainder) for rank in range(2)]
        assert sum(len(batch["n"]) for loader in ranks for batch in loader) == count
    assert repr(mixture).splitlines()[1:] == [
        "source  rows  share  passes",
        "images     9    31%    1.00",
        "text      20    69%    1.00",
    ]


def test_contiguous_gives_each_rank_one_run_of_each_source(sources):
    mixture = snapshot.mix(sources, {"web": 1, "code": 1}, stop=400)
    first, second = (flat(ids(mixture.loader(4, rank=r, world_size=2, contiguous=True))) for r in range(2))
    assert sorted(first) == [*range(100), *range(700, 800)]
    assert sorted(second) == [*range(350, 450), *range(815, 915)]


def test_ranks_fetch_only_their_own_blocks(path):
    ds = numbered(path, 8000, width=4096, compression=None)
    mixture, reads = snapshot.mix({"a": ds[:6000], "b": ds[6000:]}, stop=7808), count_reads(ds)
    rows = flat(flat(ids(mixture.loader(8, shuffle=True, rank=rank, world_size=4)) for rank in range(4)))
    assert len(set(rows)) == 7808
    assert reads["bytes"] <= 1.15 * version_of(ds).chunks["size"].sum()


def test_a_mixture_says_once_when_ranks_would_fetch_the_same_blocks(s3, capsys):
    ds = numbered(s3.url, 2000, width=4096, storage_options=s3.options)
    mixture = snapshot.mix({"a": ds[:1000], "b": ds[1000:]})
    for options, cure in [({}, "contiguous=True"), ({"shuffle": True, "shuffle_bytes": "1MiB"}, '"auto"')]:
        loader = mixture.loader(2, rank=0, world_size=8, **options)
        assert next(iter(loader))["id"].tolist() == next(iter(loader))["id"].tolist()
        assert capsys.readouterr().err.count(cure) == 1
    for options in ({"contiguous": True}, {"shuffle": True}):
        next(iter(mixture.loader(2, rank=0, world_size=8, **options)))
        assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"weights": {"web": -1}}, "'web'.*-1"),
        ({"weights": {"web": math.nan}}, "'web'.*nan"),
        ({"weights": {"web": math.inf}}, "'web'.*inf"),
        ({"weights": {"web": 10**400}}, "'web' must be a finite"),
        ({"weights": {"web": 0, "code": 0}}, "all zero"),
        ({"weights": {"wbe": 1}}, "'wbe'"),
        ({"weights": [1, 2]}, "weights must be"),
        ({"weights": [(5, {"web": 1})]}, "start at row 0"),
        ({"weights": [(0, {"web": 1}), (9, {"code": 1}), (9, {"web": 1})]}, r"rise.*\[0, 9, 9\]"),
        ({"weights": {"empty": 1}}, "'empty' has a weight, but no rows"),
        ({"stop": -1}, "stop"),
        ({"source_column": "id"}, "column 'id'"),
    ],
)
def test_bad_input_is_named(sources, arguments, named):
    with pytest.raises(snapshot.InvalidArgumentError, match=named):
        snapshot.mix(sources | {"empty": sources["web"][:0]}, **arguments)


def test_sources_that_cannot_share_a_batch(sources, path):
    snapshot.save([{"id": "text"}], path)
    web = sources["web"]
    for other, named in [(snapshot.load(path), "'id'"), (web.pack(8), "not packed"), (web["id"], "the row itself")]:
        with pytest.raises(snapshot.SchemaError, match=named):
            snapshot.mix({"web": web, "other": other})
    with pytest.raises(snapshot.SchemaError, match=r"packed to 8 .* 'b' are packed to 16"):
        snapshot.mix({"a": web.pack(8), "b": web.pack(16)})
    with pytest.raises(snapshot.InvalidArgumentError, match="'none' has a weight"):
        next(iter(snapshot.mix({"web": web, "none": web.filter(lambda _: False)}, {"web": 1e6, "none": 1}).loader(2)))
    with pytest.raises(TypeError, match="stop"):
        len(snapshot.mix(sources).loader(2))
