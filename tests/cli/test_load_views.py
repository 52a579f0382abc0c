import datetime
import decimal
import os
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import snapshot

ROWS = [
    {
        "n": n,
        "score": None if n == 4 else n / 4,
        "lang": ["en", "fr", "it's"][n % 3],
        "ok": n < 2,
        "meta": {"size": 10 * n},
        "a.b": -n,
        "the `odd` one": n % 2,
        "small": np.float32(n / 10),
        "half": np.float16(n / 10),
        "big": 2**64 - 1 - n,
        "price": decimal.Decimal(n) / 10,
        "day": datetime.date(2020, 1, 1 + n),
        "when": datetime.datetime(2020, 1, 1, n, tzinfo=datetime.UTC),
    }
    for n in range(6)
]
CONDITIONS = {
    "score > 0.5": [3, 5],
    "not score > .5": [0, 1, 2],
    "0.5>=score and n!=-1": [0, 1, 2],
    "score is null or lang = 'en' and n > 0": [3, 4],
    '(score IS NULL OR lang == "en") AND NOT (n = 0)': [3, 4],
    "score is not null and n >= 4e0": [5],
    "lang = 'it''s'": [2, 5],
    "lang in ('fr', 'de') or n in (0)": [0, 1, 4],
    "score not in (0, 0.25, 1.25)": [2, 3],
    "ok": [0, 1],
    "not ok and ok <> True and n < 3": [2],
    "meta.size <= 10": [0, 1],
    "a.b < -4": [5],
    "`the ``odd`` one` = n": [0, 1],
    "small = 0.1 or half = 0.3": [1, 3],
    "big = 18446744073709551614 or n > 99999999999999999999": [1],
    "price >= 0.40": [4, 5],
    "day > '2020-01-05' or when < '2020-01-01T01:00Z'": [0, 5],
    f"n in ({', '.join(map(str, range(5, 1000)))})": [5],
}
WRONG = {
    "": "not one condition",
    "n > 1; n < 3": "not one condition",
    "n >": "at '>', character 3",
    "n > 1 n": "character 7",
    "0 < n < 3": "fails on these rows",
    "(n > 1": "cannot be read",
    "lang = 'en": "never closed",
    "n = null": "is null",
    "n in (1, null)": "is null",
    "1": "names no column",
    '"n" > 1': "names no column",
    "n > 0 or \"lang\" in ('en')": "names no column",
    "n > 1e": "not a number",
    "lang = en": "no column 'en'",
    "meta.sise > 1": "sise",
    "n > 'a'": "fails on these rows",
    "n in ('1')": "fails on these rows",
    "n": "not true or false",
    "day > 'soon'": "'soon'",
    "(" * 5000 + "ok" + ")" * 5000: "The condition",
    "open(lang, 'w')": "cannot use",
}


@pytest.fixture
def load(run):
    for name, start in {"a": 0, "b": 40}.items():
        snapshot.save([{"n": n, "user": n % 7} for n in range(start, start + 40)], name)
    return lambda arguments, code=0: run("load", *shlex.split(arguments), code=code)


def numbers(result):
    return [row["n"] for row in result.rows]


def test_where(run):
    snapshot.save(ROWS, "data")
    for condition, kept in CONDITIONS.items():
        assert run("load", "data", "--where", condition, "--columns", "n").rows == [{"n": n} for n in kept], condition
    for condition, said in WRONG.items():
        result = run("load", "data", "--where", condition, code=2)
        assert said in result.err and not result.out, condition
    assert os.listdir() == ["data"]


def test_several_paths(load):
    assert numbers(load("a b")) == list(range(80))
    assert numbers(load("b a --where 'user = 0' --skip 4 --limit 4")) == [70, 77, 0, 7]
    assert load("a b --zip --limit 1").rows == [[{"n": 0, "user": 0}, {"n": 40, "user": 5}]]
    snapshot.save([{"n": 80, "user": "me"}], "b", mode="overwrite")
    assert "'user'" in load("a b", code=9).err
    load("a b --columns n --where 'n > 38' -o both.parquet")
    assert pq.read_table("both.parquet")["n"].to_pylist() == [39, 80]
    assert numbers(load("b a --version 1 --version 1 --limit 1")) == [40]


def test_columns_are_added_and_renamed(load):
    snapshot.save([{"score": n / 40} for n in range(40)], "scores")
    result = load("a --with-columns scores --rename n=id --where 'score > 0.9 and id < 38' --columns score,id")
    assert result.text == '{"score":0.925,"id":37}\n'


def test_rows_are_paired_by_a_key(load):
    snapshot.save([{"n": 3, "name": "three"}], "names")
    paired = load("a --with-columns names --on n --missing drop --columns n,name")
    assert paired.rows == [{"n": 3, "name": "three"}]
    assert load("a names --zip --on n --missing none --limit 1").rows == [[{"n": 0, "user": 0}, None]]


def test_a_part_is_that_of_the_library(load):
    shares = {"train": 0.7, "test": 0.3}
    for flags, options in {"": {}, "--split-by user --split-seed 2": {"by": "user", "seed": 2}}.items():
        part = list(snapshot.load("a").split(shares, **options)["test"]["n"])
        arguments = f"a --split train=0.7,test=.3 --part test {flags}"
        assert numbers(load(arguments)) == part
        assert numbers(load(f"{arguments} --where 'n>9'")) == [n for n in part if n > 9]


def test_unique_comes_after_the_condition_and_before_the_split(load):
    assert numbers(load("a b --unique user --columns n")) == list(range(7))
    assert numbers(load("a --where 'n > 9' --unique user")) == list(range(10, 17))
    parts = [numbers(load(f"a --unique user --split x=0.5,y=0.5 --part {part}")) for part in "xy"]
    assert sorted(parts[0] + parts[1]) == list(range(7))


def test_orders(load):
    assert numbers(load("a --contiguous --rank 1 --world-size 3")) == list(range(14, 27))
    out = load("a --contiguous --rank 2 --world-size 3 --skip 2 --format arrow").out
    assert pa.ipc.open_stream(out).read_all()["n"].to_pylist() == list(range(29, 40))
    assert load("a --shuffle-exact --seed 2").rows == list(snapshot.load("a").loader(shuffle="exact", seed=2))
    assert load("a --shuffle --shuffle-bytes auto").rows == list(snapshot.load("a").loader(shuffle=True))
    shared = "a b --where 'n >= 70' --shared team --limit 6"
    assert numbers(load(shared)) + numbers(load(shared)) == list(range(70, 80))


def test_packing(load):
    snapshot.save([{"n": n, "ids": [n] * n, "labels": [-n] * n} for n in range(1, 4)], "docs")

    def column(name, flags):
        return [row[name] for row in load(f"docs {flags}").rows]

    assert column("ids", "--columns ids --pack 4 --eos 9 --where 'n != 2'") == [[1, 9, 3, 3], [3, 9, 0, 0]]
    whole = "--columns ids,labels --pack 2 --pack-mode whole --overflow truncate --pad labels=-100"
    assert column("labels", whole) == [[-1, -100], [-2, -2], [-3, -3]]
    load("docs --columns ids --pack 3 -o packed.parquet")
    assert pq.read_table("packed.parquet")["position_ids"].to_pylist() == [[0, 0, 1], [0, 1, 2]]
    assert "'n'" in load("docs --columns n --pack 4", code=2).err
    assert "eos" in load("docs --columns ids --pack 4 --eos end", code=2).err


def test_mixing(load):
    mixture = snapshot.mix({name: snapshot.load(name) for name in "ab"}, {"a": 3, "b": 1}, stop=100)
    expected = [row["n"] for row in mixture.loader(shuffle=True, seed=1)]
    arguments = "a b --weights 3,1 --shuffle --seed 1"
    assert numbers(load(f"{arguments} --limit 100")) == expected and sum(n < 40 for n in expected) == 75
    assert numbers(load(f"{arguments} --skip 90 --limit 10")) == expected[90:]
    load(f"{arguments} --limit 100 -o mixed.parquet")
    assert pq.read_table("mixed.parquet")["n"].to_pylist() == expected
    one = load("a b --weights 0,1 --where 'n > 77' --columns n --limit 3 --format csv")
    assert one.text.split() == ["n", "78", "79", "78"]


def test_where_follows_a_running_save(start):
    with snapshot.Writer("live") as writer:
        reader = start("load", "live", "--wait", "--where", "n > 1")
        writer.write_batch({"n": [1, 2]})
        writer.flush()
        assert reader.stdout.readline() == b'{"n":2}\n'
        writer.write_batch({"n": [3, 0]})
    assert (reader.stdout.read(), reader.wait()) == (b'{"n":3}\n', 0)


def test_options_that_do_not_go_together(load):
    for arguments in [
        "",
        "a --zip",
        "a --on n",
        "a a --zip --missing skip",
        "a b --version 1",
        "a --shuffle --shuffle-exact",
        "a --shuffle --contiguous",
        "a --contiguous --shared team",
        "a --part test",
        "a --split a=0.5,b=0.5",
        "a --split a=0.5,b=0.5 --part c",
        "a --split a=0.5,b=0.6 --part a",
        "a --split a=half --part a",
        "a --split-by user",
        "a --rename n",
        "a --eos 0",
        "a b --weights 1 --limit 1",
        "a a --weights 1,1 --limit 1",
        "a b --weights 1,-1 --limit 1",
        "a b --weights 1,x --limit 1",
        "a b --weights 1,1 -o endless.jsonl",
        "a b --weights 1,1 --shared team",
        "a --with-columns b",
    ]:
        assert load(arguments, code=2).out == b""
