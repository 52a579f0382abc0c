"""`with_columns` and `zip`, by the row that a row was made from and by key."""

import shutil
import threading

import numpy as np
import pytest

import snapshot
from snapshot import InvalidArgumentError, load, save
from tests.support.upkeep import write_chunks


def raw(count=30, path="raw"):
    write_chunks(path, [[{"n": n, "label": 0} for n in range(at, min(at + 10, count))] for at in range(0, count, 10)])
    return load(path)


def square(row):
    return {"square": row["n"] ** 2}


def squares(batch):
    return {"square": batch["n"] ** 2}


def assert_paired(ds, numbers):
    assert [(row["n"], row["square"]) for row in ds] == [(n, n * n) for n in numbers]


async def later(row):
    return square(row)


@pytest.mark.parametrize(
    "options",
    [
        {"map": square},
        {"map": later},
        {"map": squares, "map_batch_size": 7, "chunk_bytes": 40},
        {"map": square, "order": "arrival", "workers": 2},
        {"map": square, "mode": "append", "finish": False},
    ],
    ids=["plain", "async", "batched", "arrival", "pushed"],
)
def test_columns_stay_with_their_rows(options):
    save(raw()[::-1], "squares", **options)
    if not options.get("finish", True):
        snapshot.Writer("squares", mode="append").close()
    snapshot.delete("raw", "n in (0, 17)")
    snapshot.compact("squares")
    left = [n for n in range(30) if n not in (0, 17)]
    assert_paired(load("raw").with_columns(load("squares")), left)
    assert [(a["n"] ** 2, b) for a, b in load("raw")[3:9].zip(load("squares")["square"])] == [
        (n * n, n * n) for n in left[3:9]
    ]


def test_a_row_mended_by_delete_and_append_has_no_partner():
    save(raw(), "squares", map=square)
    snapshot.delete("raw", "n = 0")
    save([{"n": 0, "label": 1}], "raw", mode="append")
    a, b = load("raw"), load("squares")
    with pytest.raises(InvalidArgumentError, match=r"Row 29 of .*raw has no partner in .*squares.*mode='cache'"):
        a.with_columns(b)
    assert_paired(a.with_columns(b, missing="drop"), range(1, 30))
    assert list(a.with_columns(b, missing="drop").with_row_ids()["row_id"]) == list(range(1, 30))
    assert list(a.with_columns(b, missing="none"))[-2:] == [
        {"n": 29, "label": 0, "square": 841},
        {"n": 0, "label": 1, "square": None},
    ]
    assert list(a.zip(b, missing="none"))[-2:] == [(a[28], {"square": 841}), (a[29], None)]
    assert list(a[-1:].with_columns(b, missing="none")["square"]) == [None]
    shuffled = a.with_columns(b, missing="none").loader(shuffle=True)
    assert sorted((row["n"], row["square"]) for row in shuffled) == [(n, n * n or None) for n in range(30)]


@pytest.mark.parametrize("exact", [False, True])
def test_none_stands_for_values_of_any_kind(exact):
    def rich(row):
        return {"vector": np.full(3, row["n"], np.float32), "ids": [row["n"]], "more": {"a": "x"}}

    save(raw(3)[1:], "rich", map=rich, exact=exact)
    both = load("raw").with_columns(load("rich"), missing="none")
    assert both[0] == {"n": 0, "label": 0, "vector": None, "ids": None, "more": None}
    assert both[2]["vector"].tolist() == [2, 2, 2] and both.to_arrow().num_rows == 3
    assert [b and b["ids"] for _, b in load("raw").zip(load("rich"), missing="none")] == [None, [1], [2]]


def test_splits_and_loaders_go_by_the_ids_of_the_rows_that_are_left():
    shares = {"a": 0.5, "b": 0.5}
    save(raw()[10:], "squares", map=square)
    both = load("raw").with_columns(load("squares"), missing="drop")
    assert list(both.split(shares)["a"]["n"]) == [n for n in load("raw").split(shares)["a"]["n"] if n >= 10]
    assert both.loader(4).locate(0, 2)["row_id"].to_pylist() == [10, 11]
    assert list(both.take(row_ids=[12])) == [{"n": 12, "label": 0, "square": 144}]
    assert sorted(row["n"] for row in both.shared("team", shuffle=True)) == list(range(10, 30))


def test_a_partner_from_before_an_upsert_is_stale():
    save(raw(), "squares", map=lambda row: square(row) | {"n": row["n"]})
    snapshot.upsert("raw", [{"n": 4, "label": 1}], "n")
    for b, on in ((load("squares").select_columns("square"), None), (load("squares"), "n")):
        with pytest.raises(InvalidArgumentError, match=r"Row 4 of .* was changed by an upsert"):
            load("raw").with_columns(b, on=on)
        assert_paired(load("raw").with_columns(b, on=on, missing="drop"), [n for n in range(30) if n != 4])
        assert_paired(load("raw", version=1).with_columns(b, on=on), range(30))
    save(load("raw")[4:5], "squares", map=lambda row: square(row) | {"n": row["n"]}, mode="append")
    assert_paired(load("raw").with_columns(load("squares").select_columns("square")), range(30))


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_source_that_was_saved_anew_is_refused(is_removed):
    save(raw(), "squares", map=square)
    if is_removed:
        shutil.rmtree("raw")
    save([{"n": 29 - n} for n in range(30)], "raw", mode="overwrite")
    save(load("raw"), "others", map=dict)
    for a, b in (("raw", "squares"), ("squares", "raw"), ("others", "squares")):
        with pytest.raises(InvalidArgumentError, match=r"saved anew.*on="):
            load(a).with_columns(load(b), missing="drop")


@pytest.mark.parametrize("size", [None, 4])
def test_skipped_items_lack_a_partner_until_they_are_retried(size):
    def fussy(item):
        if np.isin(item["n"], [2, 13]).any():
            raise ValueError
        return square(item)

    save(raw(), "squares", map=fussy, max_errors=2, map_batch_size=size)
    assert_paired(load("raw").with_columns(load("squares"), missing="drop"), [n for n in range(30) if n not in (2, 13)])
    save(load("raw"), "squares", map=square, mode="resume", retry_skipped=True, map_batch_size=size)
    assert_paired(load("raw").with_columns(load("squares")), range(30))


def test_stages_of_a_chain_and_siblings_pair():
    def odd(row):
        if row["n"] % 2:
            yield {"m": row["n"]}

    save(raw()[::-1], "odd", map=odd)
    save(load("odd"), "squares", map=lambda row: {"square": row["m"] ** 2})
    save(load("raw"), "copy")
    snapshot.delete("odd", "m = 3")
    snapshot.prune("odd", older_than=0)
    for a in ("raw", "copy"):
        assert_paired(load(a).with_columns(load("squares"), missing="drop"), range(1, 30, 2))
    assert_paired(load("squares").with_columns(load("raw")), range(29, 0, -2))
    shutil.move("odd", "moved")
    with pytest.raises(InvalidArgumentError, match=r"related through .*odd, which is gone"):
        load("raw").with_columns(load("squares"), missing="drop")
    assert len(load("raw").with_columns(load("moved").with_columns(load("squares")), missing="drop")) == 14


def test_the_side_with_more_rows_goes_first():
    def pieces(row):
        yield from ({"piece": piece} for piece in range(row["n"] % 3))

    save(raw(), "pieces", map=pieces, chunk_bytes=20)
    with pytest.raises(InvalidArgumentError, match=r"Row 2 of .* has two partners .* rows 1 and 2"):
        load("raw").with_columns(load("pieces"), missing="drop")
    found = [(row["n"], row["piece"]) for row in load("pieces").with_columns(load("raw"))]
    assert found == [(n, piece) for n in range(30) for piece in range(n % 3)]


def test_uneven_batches_pair_only_by_key():
    save(raw(), "some", map=lambda b: {"n": b["n"][b["n"] != 5], "square": b["n"][b["n"] != 5] ** 2}, map_batch_size=4)
    with pytest.raises(InvalidArgumentError, match=r"other numbers of rows.*on="):
        load("raw").with_columns(load("some").select_columns("square"), missing="drop")
    assert_paired(load("raw").with_columns(load("some"), on="n", missing="drop"), [n for n in range(30) if n != 5])


def test_a_concat_of_sources_and_a_copy():
    save(snapshot.concat([raw(), raw(7, "more")]).take(np.random.default_rng(0).permutation(37)), "squares", map=square)
    save(range(3000), "many")
    save(load("many").take(np.random.default_rng(0).permutation(3000)), "mixed")  # its trace has a file
    for path in ("squares", "mixed", "many"):
        snapshot.copy(path, f"{path}-copy")
    assert_paired(
        snapshot.concat([load("more"), load("raw")]).with_columns(load("squares-copy")), [*range(7), *range(30)]
    )
    assert list(load("many-copy").zip(load("mixed-copy"))) == [(n, n) for n in range(3000)]


def test_traces_outlast_summaries_and_deletes_between_appends():
    ds = raw(40)
    for n in range(40):
        save(ds[n : n + 1], "squares", map=square, mode="append")
        if n in (3, 20):
            snapshot.delete("squares", f"square = {(n - 1) ** 2}")
    assert_paired(ds.with_columns(load("squares"), missing="drop"), [n for n in range(40) if n not in (2, 19)])
    assert_paired(ds.with_columns(load("squares", version=2), missing="drop"), [0, 1])


def test_by_key():
    save([{"user": u, "day": d} for d in (1, 2) for u in "abc"], "visits")
    save([{"user": "c", "age": 3}, {"user": "a", "age": 1}, {"user": "z", "age": 9}], "users")
    visits, users = load("visits"), load("users")
    assert list(visits.with_columns(users, on="user", missing="none")[:3]) == [
        {"user": user, "day": 1, "age": age} for user, age in zip("abc", (1, None, 3), strict=True)
    ]
    assert list(visits.zip(users, on="user", missing="drop")["1"]["age"]) == [1, 3, 1, 3]
    assert list(visits[::-1].with_columns(visits, on=["user", "day"])) == list(visits[::-1])
    assert (
        list(visits[:0].with_columns(users, on="user")) == list(visits.zip(users[:0], on="user", missing="drop")) == []
    )


@pytest.mark.parametrize(
    ("other", "options", "words"),
    [
        ([{"k": 0, "v": 1}], {"on": "n"}, "no key column 'n'"),
        ([{"n": 0, "v": 1}, {"n": None, "v": 1}], {"on": "n"}, "Row 1 of .*other has no value for the key 'n'"),
        ([{"n": 0, "v": 1}, {"n": 0, "v": 2}], {"on": "n"}, "twice in .*other"),
        ([{"n": "0", "v": 1}], {"on": "n"}, "The key 'n' is .*, but"),
        ([{"n": 0, "v": 1}], {"on": "n"}, "Row 1 of .* has no partner"),
        ([{"n": 0, "label": 1}], {"on": "n"}, "Both datasets have a column 'label'"),
        ([{"v": 1}], {"missing": "skip"}, "missing must be one of"),
        ([{"v": 1}], {"missing": "drop"}, "pair by number"),
        ([{"v": 1}], {"on": 3}, "on must name"),
    ],
)
def test_bad_input_is_named(other, options, words):
    save(other, "other")
    with pytest.raises(InvalidArgumentError, match=words):
        raw(3).with_columns(load("other"), **options)


def test_views_of_one_snapshot_and_strangers_pair_by_number():
    save(raw(4), "squares", map=square)
    save(list("abcd"), "letters")
    ds = load("squares")["square"]
    assert list(ds[:-1].zip(ds[1:])) == [(0, 1), (1, 4), (4, 9)]
    assert list(load("letters").zip(ds)) == list(zip("abcd", ds, strict=True))


def test_a_state_goes_back_to_its_versions_and_their_pairs():
    def view():
        return load("raw").with_columns(load("squares"), missing="drop")

    save(raw()[::-1], "squares", map=square, mode="cache")
    snapshot.delete("raw", "n = 3")
    loader = view().loader(4, shuffle=True)
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), [batch["square"].tolist() for batch in batches]
    snapshot.upsert("raw", [{"n": n, "label": 1} for n in (5, 30, 31)], "n")
    save(load("raw", version=1), "squares", map=square, mode="cache")
    resumed = view().loader(4, shuffle=True)
    resumed.load_state_dict(state)
    assert [(batch["n"] ** 2).tolist() for batch in resumed] == rest


def test_a_running_save_is_followed_while_its_rows_lie_alike():
    ds, go_on = raw(), threading.Event()

    def slow(row):
        if row["n"] == 10:
            assert go_on.wait(60)
        if row["n"] != 20:
            yield square(row)

    job = threading.Thread(target=save, args=(ds, "squares"), kwargs={"map": slow, "flush_interval": 0.01})
    job.start()
    try:
        loader = ds.with_columns(load("squares", wait=True), missing="drop").loader()
        rows = iter(loader)
        first = [next(rows) for _ in range(5)]
        state = loader.state_dict()
    finally:
        go_on.set()
        job.join()
    assert_paired([*first, *rows], [n for n in range(30) if n != 20])
    resumed = ds.with_columns(load("squares"), missing="drop").loader()
    resumed.load_state_dict(state)
    assert_paired(resumed, [n for n in range(5, 30) if n != 20])


def test_a_row_that_a_stage_between_made_again_alike_is_not_stale():
    def run():
        save(load("raw"), "between", map=lambda row: {"m": row["n"], "big": row["label"] > 1}, mode="cache")
        save(load("between"), "squares", map=lambda row: {"square": row["m"] ** 2}, mode="cache")

    raw()
    run()
    snapshot.upsert("raw", [{"n": 4, "label": 1}, {"n": 5, "label": 1}], "n")
    assert len(load("raw").with_columns(load("squares"), missing="drop")) == 28
    run()
    assert load("squares").version == 1
    for version in (1, 2):
        assert_paired(load("raw", version=version).with_columns(load("squares")), range(30))
    assert_paired(load("squares").with_columns(load("raw")), range(30))
    snapshot.upsert("raw", [{"n": 5, "label": 2}], "n")
    run()
    old = load("squares", version=1)
    assert_paired(load("raw").with_columns(old, missing="drop"), [n for n in range(30) if n != 5])
    assert_paired(load("raw").with_columns(load("squares")), range(30))
