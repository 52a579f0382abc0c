import concurrent.futures
import pickle
import time

import numpy as np
import pyarrow as pa
import pytest
from pyarrow.compute import field, mean, scalar, utf8_length

import snapshot
from snapshot import InvalidArgumentError
from tests.support.loading import flat, ids, numbered

ROWS = [{"id": i, "score": None if i == 3 else i / 10, "meta": {"lang": "en" if i % 2 else "fr"}} for i in range(10)]


def test_expressions_and_functions(saved):
    ds = saved(ROWS)
    assert (
        list(ds.filter(field("score") < 0.5)["id"]) == list(ds.filter(~(field("score") >= 0.5))["id"]) == [0, 1, 2, 4]
    )
    assert list(ds.filter((field("meta", "lang") == "en") & (field("id") > 4))) == ROWS[5::2]
    assert list(ds.filter(field("score").is_null())) == [ROWS[3]]
    assert list(ds.filter(lambda row: row == {"id": 7}, columns=["id"])) == [ROWS[7]]
    assert list(ds["id"].filter(field("value") > 7)) == list(ds["id"].filter(lambda i: i > 7)) == [8, 9]
    nothing = ds.filter(field("id") < 0)
    assert (len(nothing), bool(nothing), list(nothing.loader(2, shuffle=True))) == (0, False, [])
    assert nothing.to_arrow().schema == ds.schema


def test_a_condition_runs_once_for_each_row_whoever_asks(saved):
    seen = []

    def is_even(row):
        seen.append(row["id"])
        time.sleep(0.001)
        return row["id"] % 2 == 0

    even = saved(ROWS).filter(is_even)
    assert "not counted" in repr(even) and not seen
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(even.__getitem__, range(4))) == ROWS[:8:2]
    assert list(even) == list(even[:]) == ROWS[::2] and len(list(even.loader(shuffle=True))) == 5
    assert seen == list(range(10))


def test_a_pickle_keeps_the_selection_at_a_bit_for_each_row(path):
    ds = numbered(path, 300_000)
    chance = np.random.default_rng(0)
    half = ds.filter(field("id").isin(kept := np.flatnonzero(chance.random(300_000) < 0.5)))
    before = len(pickle.dumps(half))
    assert len(half) == len(kept)
    assert 0 < len(pickled := pickle.dumps(half)) - before < 300_000 / 8 + 500
    assert "not counted" not in repr(copy := pickle.loads(pickled))
    assert np.array_equal(np.asarray(copy["id"]), kept)
    assert [copy[i]["id"] for i in (0, 70_000, -1)] == kept[[0, 70_000, -1]].tolist()


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("kept", [range(4000, 4050), [i for i in range(5000) if not 100 <= i < 150]], ids=["1%", "99%"])
def test_every_rank_takes_the_same_number_of_steps(path, kept, shuffle):
    ds = numbered(path, 5000, rows_in_a_chunk=1250).filter(field("id").isin(kept))
    for remainder, steps in {"pad": -(-len(kept) // 21), "drop": len(kept) // 21}.items():
        loaders = [ds.loader(3, shuffle=shuffle, rank=r, world_size=7, remainder=remainder) for r in range(7)]
        batches = list(map(ids, loaders))
        assert list(map(len, batches)) == list(map(len, loaders)) == [steps] * 7
        got = set(flat(flat(batches)))
        assert got <= set(kept) and len(got) == min(len(kept), steps * 21)


def test_a_condition_that_raises_is_named_before_any_row(saved):
    ds = saved(ROWS)
    with pytest.raises(InvalidArgumentError, match=r"TypeError.* on row 3") as raised:
        next(iter(ds.filter(lambda row: row["score"] > 0)))
    assert isinstance(raised.value.__cause__, TypeError)
    with pytest.raises(InvalidArgumentError, match=r"KeyError.*only columns=\['id'\]"):
        next(iter(ds.filter(lambda row: row["score"], columns=["id"]).loader(2)))


@pytest.mark.parametrize(
    ("condition", "columns", "message"),
    [
        (field("scor") > 1, None, "no column 'scor'. Its columns are: id, score, meta"),
        (field("meta", "lng") == "en", None, "no field 'meta.lng'"),
        (field("id", "n") == 1, None, "no field 'id.n'"),
        (bool, ["scor"], "no column 'scor'"),
        (bool, [], "one column or more"),
        (field("score") > 1, ["id"], "score"),
        (field(0) > 1, None, "by name"),
        (field("id") > "a", None, "fails on these rows"),
        (field("id") + 1, None, "gives int64, not true or false"),
        ("id >", None, "cannot be read at"),
        (mean(field("id")) > 1, None, "one row at a time"),
        ([True] * 10, None, "use take"),
    ],
    ids=str,
)
def test_a_bad_condition_is_refused_at_once(saved, condition, columns, message):
    with pytest.raises(InvalidArgumentError, match=message):
        saved(ROWS).filter(condition, columns=columns)


def test_an_expression_compares_mixed_values_and_not_how_they_are_stored(saved):
    ds = saved([{"n": n, "m": {"n": n, "any": a}} for n, a in [(1, 1), (1.0, "x"), (0.5, None), (None, 2)]], exact=True)
    for number in (field("n"), field("m", "n")):
        assert list(ds.filter(number == 1)) == list(ds[:2]) and list(ds.filter(number.is_null())) == [ds[3]]
    for value in ("x", b"x"):
        with pytest.raises(InvalidArgumentError, match=r"'m\.any' holds values of mixed types"):
            next(iter(ds.filter(field("m", "any") == value)))
    wide = saved([{"m": {f"key {i}": i}} for i in range(300)])
    assert list(wide.filter(field("m", "key 7") > 0)) == [{"m": {"key 7": 7}}]


def test_a_filter_reads_any_column_type(saved):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.zeros((3, 2, 2)))
    ds = saved(pa.table({"kind": pa.array(["a", "b", "a"]).dictionary_encode(), "x": tensors, "i": [0, 1, 2]}))
    assert list(ds.filter(field("kind") == "a")["i"]) == [0, 2]
    assert len(ds.filter(field("x").is_valid())) == len(ds.filter(scalar(True))) == 3


def test_a_column_that_comes_late_is_waited_for_and_a_typo_is_named(path):
    conditions = [field("late") == "a", (utf8_length(field("late")) > 0) & (field("id") > 0), ~field("m", "ok")]
    with snapshot.Writer(path) as writer:
        views = [
            snapshot.load(path, wait=True).filter(each) for each in [*conditions, field("lte") > 0, field("m", "k")]
        ]
        writer.write({"id": 0})
        writer.flush()
        for view in views:
            with pytest.raises(TypeError, match="no length yet"):
                len(view)
        writer.write({"id": 1, "late": "a", "m": {"ok": False}})
    assert [list(view["id"]) for view in views[:3]] == [[1]] * 3
    for view, typo in zip(views[3:], ["'lte'", "'m.k'"], strict=True):
        with pytest.raises(InvalidArgumentError, match=typo):
            list(view)


def test_a_mask(saved):
    ds = saved(ROWS)
    mask = np.asarray(ds["id"]) % 4 == 0
    assert list(ds.take(mask)) == list(ds.take(mask.tolist())) == list(ds.take(pa.array(mask))) == ROWS[::4]
    for wrong in (mask[:9], [*mask, True]):
        with pytest.raises(InvalidArgumentError, match=f"{len(wrong)} values for 10 rows"):
            ds.take(wrong)
    for wrong in ([0.5], [[1]], [True, None], "ab"):
        with pytest.raises(InvalidArgumentError, match="whole numbers"):
            ds.take(wrong)
