"""`locate`, `exclude` and deleted rows, against lists. A token is 100 times its document's id, plus its place."""

import itertools
import json
import pickle

import numpy as np
import pytest
from pyarrow.compute import field

import snapshot
from snapshot._read.exclusion import IdSet
from tests.support.loading import flat, global_steps, ids, no_early_flush, numbered

pytestmark = pytest.mark.filterwarnings("ignore:With .* rows on")
EOS, PAD, DELETED = -2, -1, [3, 4, 50, 119]
PLAIN = {
    "dataset": lambda ds: ds,
    "view": lambda ds: snapshot.concat([ds[70:], ds.filter(field("id") < 60)[::-1]]).select_columns(["id"]),
    "mixture": lambda ds: snapshot.mix({"a": ds[:11], "b": ds[11:]}, {"a": 1, "b": 2}, stop=149),
}
PACKED = {
    "split": lambda ds: pack(ds),
    "whole": lambda ds: pack(ds, mode="whole"),
    "views": lambda ds: snapshot.concat([pack(ds[60:]), pack(ds.filter(field("id") < 50), mode="whole")])[3:],
    "mixture": lambda ds: snapshot.mix({"a": pack(ds[:30]), "b": pack(ds[30:], mode="whole")}, stop=101),
}
ORDERS = [{"shuffle": True}, {"shuffle": "live"}, {"shuffle": "exact"}, {}, {"contiguous": True}]


def tokens_of(id_):
    return [100 * id_ + place for place in range(id_ * 7 % 13)]


def pack(ds, **options):
    return ds.pack(8, "tokens", eos=EOS, pad=PAD, **options)


def write(path):
    with no_early_flush(), snapshot.Writer(path) as writer:
        for start in range(0, 120, 30):
            some = range(start, start + 30)
            writer.write_batch({"id": list(some), "tokens": list(map(tokens_of, some))})
            writer.flush()
    return snapshot.load(path)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """After a delete, so that ids are not numbers."""
    write(path := tmp_path_factory.mktemp("documents") / "s")
    snapshot.delete(path, field("id").isin(DELETED))
    return snapshot.load(path)


def loaders(source, batch, world, state=None, **options):
    made = [source.loader(batch, rank=r, world_size=world, shuffle_bytes=2000, **options) for r in range(world)]
    for loader in made if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return made


def steps(made, column):
    return global_steps([[batch[column].tolist() for batch in loader] for loader in made])


def state_after(loader, count):
    list(itertools.islice(loader, count))
    return loader.state_dict()


def rows_named(lines):
    """What `locate` says that the rows hold."""
    if "start" not in lines.column_names:
        return lines["row_id"].to_pylist()
    rows = itertools.groupby(lines.to_pylist(), lambda line: line["position"])
    joined = (flat([*tokens_of(x["row_id"]), EOS][x["start"] : x["stop"]] for x in pieces) for _, pieces in rows)
    return [row + [PAD] * (8 - len(row)) for row in joined]


@pytest.mark.parametrize("order", ORDERS, ids=str)
@pytest.mark.parametrize("make", [*PLAIN.values(), *PACKED.values()], ids=[*PLAIN, *PACKED])
def test_locate_names_every_step(dataset, make, order):
    source, column = make(dataset), "id" if make in PLAIN.values() else "tokens"
    state = state_after(loaders(source, 2, 3, **order)[0], 3)
    for batch, world, start in [(2, 3, None), (4, 3, state)]:
        made = loaders(source, batch, world, start, remainder="keep", **order)
        first, step = made[0].position, batch * world
        named = [rows_named(made[n % world].locate(n, n + step)) for n in range(first, len(source), step)]
        assert made[0].locate(first, 10**9) == made[-1].locate(first, len(source))
        assert named == steps(made, column)


def test_what_locate_shows(dataset):
    assert dataset.loader(4).locate(3, 4).to_pylist() == [
        {"position": 3, "source": None, "path": repr(dataset).split()[1], "version": 2, "row_id": 5}
    ]
    lines = snapshot.mix({"a": dataset[:9], "b": pack(dataset)}, {"a": 1}).loader(4).locate(10**12, 10**12 + 2)
    assert lines.select(["source", "start"]).to_pylist() == [{"source": "a", "start": None}] * 2
    assert pack(dataset).loader().locate(5, 5).column_names[-3:] == ["row_id", "start", "stop"]
    with pytest.raises(snapshot.InvalidArgumentError, match="stop"):
        dataset.loader().locate(5, 4)


def test_a_running_save(path):
    with no_early_flush(), snapshot.Writer(path) as writer:
        writer.write_batch({"id": np.arange(200)})
        writer.flush()
        live = snapshot.load(path, wait=True, timeout=20)
        for shuffle in (False, "live"):
            loader = live.loader(4, shuffle=shuffle, exclude=range(0, 200, 3), remainder="keep")
            named = [id_ for id_ in loader.locate(0, 40)["row_id"].to_pylist() if id_ % 3]
            assert flat(ids(itertools.islice(loader, 10)))[: len(named)] == named


@pytest.mark.parametrize("remainder", ["keep", "pad", "drop", "mask"])
@pytest.mark.parametrize("order", ORDERS[::3], ids=str)
@pytest.mark.parametrize("name", PLAIN)
def test_a_resumed_run_lacks_just_the_excluded_rows(dataset, name, order, remainder):
    source, out, options = PLAIN[name](dataset), {*range(0, 120, 7), *range(70, 100)}, order | {"remainder": remainder}
    for batch, world in [(1, 1), (4, 1), (3, 2)]:
        state = state_after(loaders(source, batch, world, **options)[0], 5)
        whole, resumed = (loaders(source, batch, world, each, exclude=out, **options) for each in (None, state))
        for plain, ours, undisturbed in zip(
            loaders(source, batch, world, state, **options), resumed, whole, strict=True
        ):
            expected, given = list(plain), list(ours)
            if remainder == "keep":
                assert ids(given) == list(filter(None, ([n for n in b if n not in out] for b in ids(expected))))
                continue
            assert ids(given) == ids(undisturbed)[5:] and out.isdisjoint(flat(ids(given)))
            for was, now in zip(expected, given, strict=True):
                stays = ~np.isin(was["id"], list(out))
                assert (was["id"] == now["id"]).tolist() == stays.tolist()
                assert not stays.any() or set(now["id"]) <= set(was["id"])
                assert remainder != "mask" or now["valid"].tolist() == (was["valid"] & stays).tolist()


@pytest.mark.parametrize("order", ORDERS[::3], ids=str)
@pytest.mark.parametrize("name", PACKED)
def test_excluded_documents_become_padding(dataset, name, order):
    source, out = PACKED[name](dataset), dataset.filter(lambda row: row["id"] % 5 == 1)
    state = state_after(source.loader(4, **order), 2)
    plain, ours = source.loader(4, **order), pickle.loads(pickle.dumps(source.loader(4, exclude=out, **order)))
    for loader in (plain, ours):
        loader.load_state_dict(state)
    lines = iter(ours.locate(8, len(source)).to_pylist())
    owners = (line["row_id"] for line in lines for _ in range(line["start"], line["stop"]))
    for was, now in zip(plain, ours, strict=True):
        is_out = np.array([[token != PAD and next(owners) % 5 == 1 for token in row] for row in was["tokens"]])
        for column, pad in [("tokens", PAD), ("position_ids", 0), ("segment_ids", 0)]:
            assert now[column].tolist() == np.where(is_out, pad, was[column]).tolist()


def test_the_forms_of_exclude(dataset, tmp_path):
    other = numbered(tmp_path / "other", 6)
    mixture = snapshot.mix({"a": dataset[:6].select_columns("id"), "b": other}, stop=12, source_column="from")

    def missing(exclude):
        rows = {(row["from"], int(row["id"])) for row in mixture.loader(exclude=exclude)}
        return sorted({(row["from"], int(row["id"])) for row in mixture.loader()} - rows)

    assert missing({"a": [1, 999], "b": other[4:]}) == [("a", 1), ("b", 4), ("b", 5)]
    assert (missing(other[:1]), missing([]), len(missing(mixture.loader().locate(0, 5)))) == ([("b", 0)], [], 5)
    for source, exclude, message in [
        (mixture, [1], "several snapshots"),
        (snapshot.concat([other, dataset]), [1], "several snapshots"),
        (mixture, {"c": [1]}, "no source"),
        (dataset, other, "another snapshot"),
        *[(dataset, wrong, "list of row ids") for wrong in (5, [-1], [1.5], "12", [True])],
    ]:
        with pytest.raises(snapshot.InvalidArgumentError, match=message):
            source.loader(exclude=exclude)
    assert ids(other.loader(2, exclude=range(5), remainder="pad")) == [[5, 5]] * 3
    assert ids(other.loader(2, exclude=other)) == []
    with pytest.raises(snapshot.FailedPreconditionError, match="Every row"):
        list(other.loader(2, exclude=other, shuffle=True))


@pytest.mark.parametrize("highest", [100, 10**12])
def test_a_set_of_ids(highest):
    chosen = np.random.default_rng(0).integers(highest, size=50)
    asked = np.concatenate([chosen, chosen + 1024, np.arange(3000)])
    assert IdSet(chosen).has(asked).tolist() == np.isin(asked, chosen).tolist()


@pytest.mark.parametrize("make", [PLAIN["dataset"], PLAIN["mixture"], PACKED["split"]])
def test_rows_deleted_since_a_state_are_left_out(path, make, capsys):
    column, options = "tokens" if make is PACKED["split"] else "id", {"remainder": "keep", "shuffle": True}
    state = state_after(loaders(make(old := write(path)), 4, 1, **options)[0], 2)
    snapshot.delete(path, field("id").isin(range(1, 120, 4)))
    snapshot.save([{"id": 120, "tokens": [1]}], path, mode="append")
    expected = steps(loaders(make(old), 2, 2, state, exclude=range(1, 120, 4), **options), column)
    resumed = loaders(make(snapshot.load(path)), 2, 2, state, **options)
    assert [line for line in capsys.readouterr().err.splitlines() if "since" in line] == [
        "snapshot: 30 rows were deleted since this state's version, and will be left out"
    ]
    resumed[0].load_state_dict(resumed[0].state_dict())
    as_it_was = steps(loaders(make(old), 2, 2, state, **options), column)
    assert steps(resumed, column) == expected != as_it_was
    assert steps(loaders(make(snapshot.load(path, version=1)), 2, 2, state, **options), column) == as_it_was


@pytest.mark.parametrize("order", ORDERS[::4], ids=str)
@pytest.mark.parametrize("name", ["dataset", "mixture"])
def test_locate_names_the_steps_before_a_resume_on_another_batch(dataset, name, order):
    source, options = PLAIN[name](dataset), order | {"remainder": "keep"}
    before, state = steps(loaders(source, 4, 2, **options), "id"), state_after(loaders(source, 4, 2, **options)[0], 3)
    resumed = loaders(source, 5, 2, state, **options)
    named = rows_named(resumed[1].locate(0, len(source)))
    assert [sorted(named[n : n + 8]) for n in (0, 8, 16)] == list(map(sorted, before[:3]))
    assert rows_named(resumed[0].locate(8, 16)) == named[8:16]
    assert named[24:] == flat(steps(resumed, "id"))


@pytest.mark.parametrize("missing", ["drop", "none"])
def test_a_row_whose_partner_was_deleted_is_left_out(tmp_path, missing):
    first, path = numbered(tmp_path / "first", 30), tmp_path / "labels"
    snapshot.save({"id": np.arange(29, 4, -1), "label": np.arange(25)}, path)

    def loader():
        return first.with_columns(snapshot.load(path), on="id", missing=missing).loader(4, exclude=[20])

    state, before = loader().state_dict(), flat(ids(loader()))
    snapshot.delete(path, "id < 10")
    (resumed := loader()).load_state_dict(state)
    assert flat(ids(resumed)) == [n for n in before if not 5 <= n < 10]


def test_only_rows_that_could_come_stand_in(tmp_path):
    dataset = numbered(tmp_path / "s", 60)
    options = {"shuffle": True, "remainder": "pad", "weights": np.arange(60) % 3 == 0}

    def fails(row):
        return {"id": row["id"], "inverse": 1 / int(row["id"] % 2)}

    for loader in (
        dataset.loader(1, exclude=range(0, 60, 2), **options),
        dataset.loader(1, map=fails, max_errors=60, **options),
    ):
        assert [n % 6 for n in flat(ids(loader))] == [3] * 60
    sources = {"unused": dataset[:20], "gone": dataset[20:40], "left": dataset[40:]}
    mixture = snapshot.mix(sources, {"gone": 1, "left": 1}, stop=40)
    counts = np.bincount(flat(ids(mixture.loader(1, exclude=sources["gone"], remainder="pad"))))
    assert counts[40:].sum() == 40 and counts.max() < 8
