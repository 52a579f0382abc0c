"""`mode="cache"` over a snapshot maps only what is new or changed."""

import itertools
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import snapshot
from snapshot import load, save
from tests.support.processes import KILLING, output_of
from tests.support.upkeep import files_holding, files_of, write_chunks

_fresh = (f"fresh-{number}" for number in itertools.count())


def posts(start, stop):
    return [{"n": n, "text": f"post-{n:04d}"} for n in range(start, stop)]


def write_raw(count=40):
    write_chunks("raw", [posts(at, at + 10) for at in range(0, count, 10)], compression=None)


def note(numbers):
    """Where no fingerprint sees it."""
    descriptor = os.open("mapped", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, "".join(f"{n} " for n in np.atleast_1d(numbers)).encode())
    os.close(descriptor)


def mapped():
    """Since the last call."""
    with open("mapped", "a+") as file:
        file.seek(0)
        numbers = sorted(map(int, file.read().split()))
        file.truncate(0)
    return numbers


def loud(row):
    note(row["n"])
    return {"n": row["n"], "text": row["text"] + "!"}


def pieces(row):
    note(row["n"])
    for piece in range(len(row["text"]) % 4 if row["n"] % 7 else row["n"] % 3):
        yield {"n": row["n"], "text": f"{row['text']}/{piece}"}


def louder(batch):
    note(batch["n"])
    return {"n": batch["n"], "text": [text + "!" for text in batch["text"]]}


def thinned(batch):
    note(batch["n"])
    places = [at for at, n in enumerate(batch["n"]) for _ in range((0, 2, 1, 1, 1, 1, 1)[n % 7])]
    return {
        "n": batch["n"][places],
        "text": [f"{batch['text'][at]}/{places[:i].count(at)}" for i, at in enumerate(places)],
    }


MAPS = {
    "copy": {},
    "plain": {"map": loud},
    "generator": {"map": pieces},
    "batched": {"map": louder, "map_batch_size": 4},
    "uneven": {"map": thinned, "map_batch_size": 4},
}


def fresh(source, **options):
    return list(load(save(source, next(_fresh), **options).path))


def ids_by_text(path):
    return {row["text"]: row["row_id"] for row in load(path).with_row_ids()}


@pytest.mark.parametrize("kind", MAPS)
def test_only_what_changed_is_mapped_and_the_rest_keep_their_ids(kind):
    def refresh():
        status = save(load("raw"), "out", mode="cache", depends_on=1, chunk_bytes=200, **MAPS[kind])
        numbers = mapped()
        assert list(load("out")) == fresh(load("raw"), **MAPS[kind])
        mapped()
        return status.version, numbers if kind != "copy" else None

    write_raw()
    refresh()
    before, files = ids_by_text("out"), files_of("out")
    snapshot.compact("raw")
    assert refresh() in [(1, []), (1, None)]
    save(posts(40, 43), "raw", mode="append")
    assert refresh() in [(2, [40, 41, 42]), (2, None)]
    assert files_of("out")[: len(files)] == files
    snapshot.delete("raw", "n = 9")
    snapshot.upsert("raw", [{"n": 22, "text": "mended"}], "n")
    assert refresh() in [(3, [8, 10, 11, 20, 21, 22, 23] if kind == "uneven" else [22]), (3, None)]
    assert refresh() in [(3, []), (3, None)]
    after = ids_by_text("out")
    assert all(after[text] == before[text] for text in before.keys() & after.keys())
    if kind != "uneven":
        assert {row["text"][:6] for row in snapshot.diff("out", 2).changed} == {"mended"}
    assert [version.mode for version in snapshot.versions("out")] == ["cache", "refresh", "refresh"]
    snapshot.verify("out")


def test_a_view_may_change_its_rows_and_their_order():
    write_raw()
    save(posts(100, 105), "more")
    ds = load("raw")
    for view, expected in [
        (ds.filter("n < 30"), range(30)),
        (ds.filter("n > 4"), range(30, 40)),
        (ds[::-1], range(5)),
        (snapshot.concat([ds[:20], load("more"), ds[20:]]), range(100, 105)),
        (ds[:0], []),
    ]:
        save(view, "out", map=loud, mode="cache", depends_on=1, chunk_bytes=200)
        assert mapped() == list(expected)
        assert list(load("out")) == [{"n": row["n"], "text": row["text"] + "!"} for row in view]


def test_whatever_else_decides_a_row_makes_it_again():
    save([{"n": n, "a": "a", "b": "b"} for n in range(6)], "raw")
    save([{"n": n, "score": 0} for n in range(6)], "scores")

    def check(view):
        save(view, "out", mode="cache")
        assert list(load("out")) == list(view)

    check(load("raw").select_columns(["n", "a"]).rename_columns({"a": "text"}))
    check(load("raw").select_columns(["n", "b"]).rename_columns({"b": "text"}))
    check(load("raw").with_columns(load("scores"), on="n"))
    snapshot.upsert("scores", [{"n": 2, "score": 1}], "n")
    check(load("raw").with_columns(load("scores"), on="n"))
    assert snapshot.versions("out")[-1].updated == 1
    check(load("raw"))
    save([{"n": 0.5, "a": "a", "b": "b", "c": 1}], "raw", mode="append")
    check(load("raw"))
    check(load("raw").take([1, 1, 2]))
    check(load("raw").take([1, 2]))


@pytest.mark.parametrize("size", [None, 4])
def test_a_replay_guards_the_rows_that_are_kept(size):
    def scaled(item):
        return {"x": item["n"] * pq.read_table("".join(["fac", "tor"]) + "s")["f"][0].as_py()}

    def refresh(factor):
        pq.write_table(pa.table({"f": [factor]}), "factors")
        save(load("raw"), "out", map=scaled, map_batch_size=size, mode="cache")
        assert list(load("out")["x"]) == [row["n"] * factor for row in load("raw")]
        return snapshot.versions("out")[-1].mode

    write_raw()
    refresh(2)
    snapshot.delete("raw", "n in (0, 5, 11, 16, 22, 27, 33, 39)")
    assert refresh(2) == refresh(2) == "refresh"
    assert refresh(3) == "cache"
    save(posts(40, 41), "raw", mode="append")
    assert refresh(4) == "cache"


def test_a_batch_that_lost_an_item_is_replayed_to_within_rounding():
    def rounded(batch):
        return {"x": (batch["n"][:, None] + np.ones(3)) * (1 + 1e-7 * len(batch["n"]))}

    def backwards(batch):
        return {"n": batch["n"][::-1]}

    write_raw()
    for n in (99, 9):
        snapshot.delete("raw", f"n = {n}")
        save(load("raw"), "rounded", map=rounded, map_batch_size=4, mode="cache")
        save(load("raw"), "backwards", map=backwards, map_batch_size=4, mode="cache")
    assert [snapshot.versions(path)[-1].mode for path in ("rounded", "backwards")] == ["refresh", "cache"]
    assert sorted(load("backwards")["n"]) == list(load("raw")["n"])


def test_a_replay_takes_values_of_any_kind_for_the_same():
    from PIL import Image

    def rich(row):
        n = row["n"]
        more = {"a": n} if n % 2 else {"b": [n, 0.5]}
        return {
            "x": n if n % 2 else 0.5,
            "v": np.full(n % 3, n, "f4"),
            "more": more,
            "image": Image.new("L", (2, 2), n),
        }

    write_raw(10)
    for n in range(10, 13):
        save(load("raw"), "out", map=rich, mode="cache")
        save(posts(n, n + 1), "raw", mode="append")
    assert [version.mode for version in snapshot.versions("out")] == ["cache", "refresh", "refresh"]


def test_new_rows_that_do_not_go_with_the_old_are_saved_with_them():
    write_raw(10)

    def dropping(batch):
        return {"n": batch["n"][batch["n"] != 11]}

    save(load("raw"), "out", map=dropping, map_batch_size=4, mode="cache")
    save(posts(10, 14), "raw", mode="append")
    save(load("raw"), "out", map=dropping, map_batch_size=4, mode="cache")
    assert list(load("out")["n"]) == [n for n in range(14) if n != 11]


def test_skipped_items_are_tried_again_by_a_refresh_and_found_after_it():
    def fussy(row):
        note(row["n"])
        yield row
        if row["n"] in (3, 41):
            raise ValueError(row["text"])

    def refresh():
        return save(load("raw"), "out", map=fussy, mode="cache", max_errors=2, depends_on=1)

    write_raw()
    refresh()
    snapshot.delete("raw", "n = 0")
    save(posts(40, 43), "raw", mode="append")
    mapped()
    assert (refresh().skipped, mapped(), refresh().version, mapped()) == (2, [3, 40, 41, 42], 2, [])
    assert list(load("out")) == list(load("raw"))
    save(load("raw"), "out", map=fussy, mode="resume", retry_skipped=True, max_errors=2, depends_on=1)
    assert mapped() == [3, 41]
    snapshot.delete("raw", "n in (3, 41)")
    assert (refresh().skipped, mapped()) == (0, [])
    assert list(load("out")) == list(load("raw"))


def test_edits_to_the_cache_are_kept_or_the_call_is_refused():
    def refresh():
        return save(load("raw"), "out", map=loud, mode="cache")

    write_raw(10)
    refresh()
    snapshot.delete("out", "n = 1")
    snapshot.upsert("out", [{"n": 2, "text": "mine"}, {"n": 99, "text": "added"}], "n")
    save(posts(10, 11), "raw", mode="append")
    refresh()
    assert list(load("out")["n"]) == [0, *range(2, 11), 99] and load("out")[1]["text"] == "mine"
    with pytest.raises(snapshot.FailedPreconditionError, match="undo an upsert"):
        save(load("raw"), "out", map=dict, mode="cache")
    for n in (1, 2):
        snapshot.upsert("raw", [{"n": n, "text": "theirs"}], "n")
        with pytest.raises(snapshot.FailedPreconditionError, match=r"bring back rows .* or undo an upsert"):
            refresh()
        snapshot.delete("raw", f"n = {n}")
        assert n not in load(refresh().path).to_arrow()["n"].to_pylist()


def test_the_metadata_of_the_input_follows():
    save(posts(0, 3), "raw", metadata={"licence": "a"})
    save(load("raw"), "out", mode="cache")
    save([], "raw", mode="append", metadata={"licence": "b"})
    assert save(load("raw"), "out", mode="cache").version == save(load("raw"), "out", mode="cache").version == 2
    assert load("out").metadata == {"licence": "b"}


def test_a_rebuild_after_a_refresh_is_not_refused():
    write_raw(10)
    save(load("raw"), "out", map=loud, mode="cache")
    snapshot.delete("raw", "n = 1")
    save(load("raw"), "out", map=loud, mode="cache")
    assert save(load("raw"), "out", map=dict, mode="cache").version == 3


def test_callers_share_a_refresh_on_workers_in_arrival_order():
    def refresh(workers=None):
        return save(load("raw"), "out", map=loud, mode="cache", order="arrival", workers=workers, depends_on=1).version

    write_raw()
    refresh(2)
    snapshot.delete("raw", "n < 5")
    save(posts(40, 60), "raw", mode="append")
    mapped()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(refresh, [2, None, None])) == [2, 2, 2]
    assert mapped() == list(range(40, 60))
    assert sorted(load("out")["n"]) == list(range(5, 60))


def test_a_takedown_reaches_every_file_of_every_stage():
    def tagged(batch):
        return pa.table({"n": batch["n"], "tag": pa.array(batch["text"]).dictionary_encode()})

    def run():
        save(load("raw"), "pieces", map=pieces, mode="cache", compression=None, chunk_bytes=200)
        save(load("pieces"), "tags", map=tagged, map_batch_size=50, mode="cache", compression=None, chunk_bytes=100)
        save(load("tags").select_columns("tag"), "last", mode="cache", compression=None, chunk_bytes=100)

    stages = ("raw", "pieces", "tags", "last")
    write_raw(20)
    run()
    save(posts(20, 30), "raw", mode="append", compression=None)
    run()
    assert all(files_holding(stage, "post-0025") for stage in stages)
    snapshot.tag("last", "kept")
    snapshot.delete("raw", "n in (3, 25)")
    run()
    assert snapshot.prune("last", older_than=0).tags_with_deleted_rows == ["kept"]
    snapshot.untag("last", "kept")
    for stage in stages:
        snapshot.prune(stage, older_than=0)
        assert files_holding(stage, "post-0003") == files_holding(stage, "post-0025") == []
        assert snapshot.verify(stage).rows and snapshot.versions(stage)[-1].mode in ("delete", "refresh")


KILLED_AGAIN_AND_AGAIN = """
    import json, sys, snapshot
    path, options, stride = sys.argv[1], {"storage_options": json.loads(sys.argv[2])}, int(sys.argv[3])

    def twice(row):
        yield from [row, row]

    def refresh():
        saving = {"chunk_bytes": 200, "compression": None, "lease": 1, **options}
        snapshot.save(snapshot.load("raw"), path, map=twice, mode="cache", **saving)

    def change():
        snapshot.delete("raw", "n = 13")
        snapshot.upsert("raw", [{"n": 5, "text": "mended"}, {"n": 20, "text": "new"}], "n")

    assert in_a_fork(refresh) == in_a_fork(change) == 0
    print(kills_until_it_ends(refresh, stride))
"""


def test_a_refresh_goes_on_after_kills(place):
    path, options = place.url, {"storage_options": place.options}
    write_raw(20)
    assert (
        int(output_of(KILLING + KILLED_AGAIN_AND_AGAIN, path, json.dumps(place.options), 4 if place.options else 1))
        >= 3
    )
    expected = [row | {"row_id": 2 * row["n"] + nth} for row in load("raw") for nth in (0, 1)]
    assert list(load(path, **options).with_row_ids()) == expected
    assert [version.mode for version in snapshot.versions(path, **options)] == ["cache", "refresh"]
    snapshot.prune(path, older_than=0, **options)
    assert files_holding(path, "post-0013", **options) == files_holding(path, "post-0005", **options) == []


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(["generator", "uneven", "batched", "plain"])))
def test_a_chain_against_a_dict(seed, kind):
    rng, keys, texts = random.Random(seed), itertools.count(12), itertools.count()
    model = {row["n"]: row["text"] for row in posts(0, 12)}
    save(posts(0, 12), "raw", chunk_bytes=100)
    owners, parts, stages = {}, {}, ["raw"]

    def rows(numbers):
        return [{"n": n, "text": model[n]} for n in numbers]

    def written(numbers):
        model.update({n: f"{next(texts)}{'.' * rng.randrange(4)}" for n in numbers})
        return rows(numbers)

    def some():
        return rng.sample(sorted(model), rng.randrange(min(len(model) - 8, 3) + 1))

    def delete():
        numbers = {n: model.pop(n) for n in some()}
        snapshot.delete("raw", lambda row: row["n"] in numbers)

    def second(row):
        return {"of": row["n"], "seen": row["text"]}

    def refresh():
        view = load("raw").filter("text not like '%...'")
        save(view, "first", mode="cache", chunk_bytes=100, **MAPS[kind])
        save(load("first"), "second", map=second, mode="cache", chunk_bytes=100)
        assert list(load("first")) == fresh(view, **MAPS[kind])
        assert list(load("second")) == list(map(second, load("first")))
        stages[1:] = ["first", "second"]

    def check():
        assert list(load("raw")) == rows(model)
        for stage in stages:
            ds = load(stage).with_row_ids()
            for name, part in ds.split({"a": 0.5, "b": 0.5}).items() if len(ds) > 5 else [(None, ds)]:
                for row in part:
                    key, n = (stage, row["row_id"]), row.get("n", row.get("of"))
                    assert owners.setdefault(key, n) == n, "an id is given to another row"
                    assert not name or parts.setdefault(key, name) == name, "a row changed its part"
        if len(stages) > 1:
            for row in load("first").with_columns(load("second")):
                assert (row["of"], row["seen"]) == (row["n"], row["text"])
        if len(stages) > 1 and kind != "uneven":
            paired = list(load("second").with_columns(load("raw"), missing="drop"))
            assert all(row["of"] == row["n"] and row["seen"].rstrip("!").split("/")[0] == row["text"] for row in paired)
            current = [r for r in load("second") if model.get(r["of"]) == r["seen"].rstrip("!").split("/")[0]]
            assert len(paired) == len(current)

    steps = [
        lambda: save(written(list(itertools.islice(keys, rng.randrange(1, 6)))), "raw", mode="append"),
        delete,
        lambda: snapshot.upsert("raw", written([*some(), next(keys)]), "n"),
        lambda: snapshot.compact(rng.choice(stages), chunk_bytes=rng.choice([300, 10_000])),
        lambda: snapshot.tag(rng.choice(stages), f"tag-{next(texts)}"),
        lambda: snapshot.prune(rng.choice(stages), older_than=0),
        refresh,
    ]
    for step in [refresh, *rng.choices(steps, [2, 3, 3, 2, 1, 1, 4], k=20), refresh]:
        step()
        check()
    assert [version.mode for version in snapshot.versions("first")].count("cache") == 1


@pytest.mark.parametrize("kind", ["copy", "plain", "batched"])
def test_a_widening_that_changes_no_other_row_is_a_refresh(kind):
    schema = pa.schema([pa.field("n", pa.int64(), False), ("text", pa.string()), ("label", pa.int64())])
    save(pa.Table.from_pylist([post | {"label": 0} for post in posts(0, 20)], schema), "raw")
    save(load("raw"), "out", mode="cache", **MAPS[kind])
    snapshot.delete("raw", "n = 0")
    for rows in (
        [{"n": 3, "text": "mended"}, {"n": 4, "label": 1}],
        pa.table({"n": [5], "text": pa.array(["large"], pa.large_string())}),
        [{"n": 20, "text": "without a label"}],
    ):
        snapshot.upsert("raw", rows, "n")
        save(load("raw"), "out", mode="cache", **MAPS[kind])
        assert snapshot.versions("out")[-1].mode == "refresh"
        assert list(load("out")) == fresh(load("raw"), **MAPS[kind])
        assert all(row["row_id"] == row["n"] for row in load("out").with_row_ids())


def test_prune_names_only_the_tags_with_a_row_that_was_put_in_the_middle():
    def refresh():
        save(load("raw").filter("text != 'post-0005'"), "out", mode="cache")

    write_raw(20)
    refresh()
    snapshot.tag("out", "before")
    snapshot.upsert("raw", [{"n": 5, "text": "let in"}], "n")
    refresh()
    snapshot.tag("out", "after")
    snapshot.delete("raw", "n = 5")
    refresh()
    assert snapshot.prune("out", older_than=0).tags_with_deleted_rows == ["after"]
    assert snapshot.delete("out", "n = 19", dry_run=True).tags_with_deleted_rows == ["after", "before"]
    assert snapshot.delete("out", "n = 19").tags_with_deleted_rows == ["after", "before"]
