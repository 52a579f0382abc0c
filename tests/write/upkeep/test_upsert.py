import datetime
import json
import math
import random
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import snapshot
from snapshot._write.rewrite import upsert
from tests.golden import format_2_saves
from tests.support.rows import assert_same
from tests.support.upkeep import files_of, rows, write_chunks, write_rows


def ids_in(ds):
    return list(ds.with_row_ids()["row_id"])


def test_it_changes_rows_in_their_place_and_appends_the_others(either_format):
    path = either_format
    write_rows(path, 0, 30, metadata={"note": "kept"})
    before = files_of(path)
    given = [{"i": 40, "text": "new"}, {"i": 12, "text": "mended"}, {"i": 3, "text": "row-00003"}]
    done = snapshot.upsert(path, given, "i")
    assert (done.version, done.rows, done.updated, done.added) == (2, 31, 2, 1)
    expected = [row | {"text": "mended"} if row["i"] == 12 else row for row in rows(0, 30)]
    ds = snapshot.load(path)
    assert (list(ds), ids_in(ds)) == ([*expected, {"i": 40, "text": "new", "ids": None}], list(range(31)))
    assert [file in before for file in files_of(path)] == [True, False, True, False]
    last = snapshot.versions(path)[-1]
    assert (last.mode, last.inputs, last.added, last.updated) == ("upsert", ["list"], 1, 1)
    assert (ds.metadata, snapshot.verify(path).version, list(path.glob("incoming/*"))) == ({"note": "kept"}, 2, [])
    assert [snapshot.upsert(path, again, "i").version for again in (given, [])] == [2, 2]


def test_a_partial_update_keeps_the_type(path):
    snapshot.save([{"i": i, "n": i, "x": 0.5} for i in range(4)], path)
    schema = snapshot.load(path).schema
    snapshot.upsert(path, pa.table({"x": [1.5], "i": [2]}), "i")
    assert snapshot.load(path).schema.equals(schema, check_metadata=True)
    assert next(iter(snapshot.load(path).loader(4)))["n"].dtype == np.int64


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("as_file", [False, True])
def test_a_key_that_a_row_lacks_keeps_its_value_and_none_replaces_it(path, tmp_path, exact, as_file):
    snapshot.save([{"i": i, "a": "old", "b": i} for i in range(4)], path, exact=exact)
    given = [{"i": 0, "a": "new"}, {"i": 1, "b": 7}, {"i": 2, "a": None}]
    (tmp_path / "given.jsonl").write_text("\n".join(map(json.dumps, given)))
    snapshot.upsert(path, tmp_path / "given.jsonl" if as_file else given, "i")
    assert [(row["a"], row["b"]) for row in snapshot.load(path)] == [("new", 0), ("old", 7), (None, 2), ("old", 3)]


VALUES = {
    "wider": ([1, 2, 3], 0.5),
    "ints among floats": ([1, 2, 3.5], 4),
    "nan": ([math.nan, 0.0, math.nan], -0.0),
    "lists": ([[1, 2.5], [], [3.5]], [7.5, 8.5, 9.5]),
    "arrays": ([np.zeros(2, np.float32)] * 3, np.ones(3, np.float32)),
    "dicts": ([{"a": 1}, {"b": "x"}, {"a": 2}], {"c": [1]}),
    "none": ([None] * 3, b"bytes"),
}


@pytest.mark.parametrize("name", VALUES)
def test_rows_are_those_of_a_fresh_save(path, tmp_path, name):
    old, new = VALUES[name]
    stored = [{"i": i, "v": value} for i, value in enumerate(old)]
    snapshot.save(stored, path)
    snapshot.upsert(path, [{"i": 1, "v": new, "more": "text"}], "i")
    snapshot.save([stored[0], {"i": 1, "v": new, "more": "text"}, stored[2]], tmp_path / "fresh")
    assert_same(list(snapshot.load(path)), list(snapshot.load(tmp_path / "fresh")))
    assert snapshot.upsert(path, snapshot.load(path)[1:], "i").version == 2


@pytest.mark.parametrize(
    "keys",
    [
        pa.array(["b", "a", "c"]),
        pa.array([uuid.UUID(int=n).bytes for n in (3, 1, 2)], pa.uuid()),
        pa.array([datetime.date(2020, 1, day) for day in (3, 1, 2)]),
        pa.array([2**64 - 1, 0, 5], pa.uint64()),
        pa.array(["b", "a", "c"]).dictionary_encode(),
        pa.array(["b", "a", "c"], pa.string_view()),
    ],
)
@pytest.mark.parametrize("as_rows", [False, True])
def test_keys_of_each_kind(path, keys, as_rows):
    snapshot.save(pa.table({"k": keys[:2], "v": [0, 0]}), path)
    given = pa.table({"k": keys[1:], "v": [1, 1]})
    done = snapshot.upsert(path, given.to_pylist() if as_rows else given, "k")
    assert (done.updated, done.added, list(snapshot.load(path)["v"])) == (1, 1, [0, 1, 1])


def test_a_key_of_several_columns(path):
    snapshot.save([{"day": day, "user": user, "n": 0} for day in (1, 2) for user in "ab"], path)
    given = [{"day": 2, "user": "a", "n": 1}, {"day": 1, "user": "c", "n": 2}, {"day": 1, "user": "b", "n": 3}]
    snapshot.upsert(path, given, ["day", "user"])
    assert list(snapshot.load(path)["n"]) == [0, 3, 1, 0, 2]


@pytest.mark.parametrize("step", [1, -1])
def test_rows_far_apart_in_chunks_of_many_blocks(path, step):
    count, chosen = 100_000, 40_000 + np.random.default_rng(0).permutation(60_100)[:5000]
    write_chunks(
        path, [pa.table({"k": np.arange(count)[::step], "v": np.zeros(count, int), "text": ["x" * 40] * count})]
    )
    snapshot.upsert(path, pa.table({"k": chosen, "v": chosen + 1}), "k")
    keys, values = (np.asarray(snapshot.load(path)[name]) for name in "kv")
    assert np.array_equal(keys, [*range(count)[::step], *chosen[chosen >= count]])
    assert np.array_equal(values, np.isin(keys, chosen) * (keys + 1))


def test_a_key_that_ends_one_chunk_and_begins_the_next_is_there_twice(path):
    write_chunks(path, [rows(0, 3), rows(2, 5), rows(5, 9)])
    with pytest.raises(snapshot.InvalidArgumentError, match="in rows 2 and 3"):
        snapshot.upsert(path, rows(7, 8), "i")


def test_labels_are_matched_by_name(path, tmp_path):
    snapshot.save([{"i": 0, "label": 0}, {"i": 1, "label": 1}], path, metadata={"classes": ["cat", "dog"]})
    given = [{"i": 0, "label": 1}, {"i": 2, "label": 0}, {"i": 1, "label": 2}]
    snapshot.save(given, tmp_path / "given", metadata={"classes": ["ant", "dog", "cat"]})
    snapshot.upsert(path, snapshot.load(tmp_path / "given"), "i")
    ds = snapshot.load(path)
    assert [ds.metadata["classes"][label] for label in ds["label"]] == ["dog", "cat", "ant"]


@pytest.mark.parametrize(
    ("given", "on", "words"),
    [
        ([{"text": "a"}], "i", "no key column 'i' in the given rows"),
        ([{"id": 1}], "id", "no key column 'id' in /"),
        ([{"i": 1}, {"text": "a"}], "i", "Row 1 of the given rows has no value for the key 'i'"),
        ([{"i": None}], "i", "Row 0 of the given rows has no value"),
        ([{"gap": 1}], "gap", "Row 2 of /.* has no value"),
        ([{"i": 7}, {"i": 1}, {"i": 7}], "i", r"\{'i': 7\} is twice in the given rows, in rows 0 and 2"),
        ([{"text": "b"}], "text", r"\{'text': 'a'\} is twice in /.*, in rows 0 and 2"),
        ([{"i": "1"}], "i", "key 'i' is .* in the given rows, but .* in /"),
        ([{"i": 1.0}], "i", "key 'i' is .* in the given rows, but .* in /"),
        ([{"i": [1]}], "i", "single values"),
        ([1], "i", "needs a dict"),
        ([{"i": 1}], [], "on must name"),
        ([{"i": 1, "text": 5}], "i", "'text'"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(path, given, on, words):
    snapshot.save(pa.table({"i": [0, 1, 2], "text": ["a", "b", "a"], "gap": [1, 2, None]}), path)
    before = {file for file in path.rglob("*") if file.is_file()}
    with pytest.raises((snapshot.InvalidArgumentError, snapshot.SchemaError), match=words):
        snapshot.upsert(path, given, on)
    assert {file for file in path.rglob("*") if file.is_file()} == before


def test_float_keys_match_by_value_and_nan_is_no_key(path):
    snapshot.save([{"x": 0.0, "text": "a"}, {"x": 1.5, "text": "b"}], path)
    done = snapshot.upsert(path, [{"x": -0.0, "text": "new"}], "x")
    assert (done.updated, done.added, list(snapshot.load(path)["text"])) == (1, 0, ["new", "b"])
    with pytest.raises(snapshot.InvalidArgumentError, match="Row 0 of the given rows has no value"):
        snapshot.upsert(path, [{"x": float("nan"), "text": "c"}], "x")


def test_a_key_that_is_appended_meanwhile_is_updated(path, before_the_swap):
    write_rows(path, 0, 10)
    before_the_swap.append(lambda: (write_rows(path, 10, 12), snapshot.prune(path, older_than=0)))
    done = snapshot.upsert(path, iter([{"i": i, "text": "new"} for i in (1, 11, 12)]), "i")
    assert (done.updated, done.added) == (2, 1)
    assert [row["i"] for row in snapshot.load(path) if row["text"] == "new"] == [1, 11, 12]
    assert list(snapshot.load(path)["i"]) == ids_in(snapshot.load(path)) == list(range(13))


def test_it_ends_though_appends_keep_coming(path, before_the_swap, capsys):
    write_rows(path, 0, 10)
    before_the_swap.extend(lambda n=n: write_rows(path, n, n + 1) for n in range(10, 15))
    snapshot.upsert(path, rows(15, 16), "i")
    assert (list(snapshot.load(path)), ids_in(snapshot.load(path))) == (rows(0, 16), list(range(16)))
    assert "the last 2 appended rows" in capsys.readouterr().err


def test_it_starts_again_after_a_delete(path, before_the_swap):
    write_rows(path, 0, 20)
    before_the_swap.append(lambda: (snapshot.delete(path, pc.field("i") < 5), snapshot.prune(path, older_than=0)))
    assert snapshot.upsert(path, iter([{"i": 1, "text": "new"}, {"i": 7, "text": "new"}]), "i").added == 1
    assert ids_in(snapshot.load(path).filter(pc.field("text") == "new")) == [7, 20]


def test_workers_on_any_store(place):
    url, options = place.url, {"storage_options": place.options}
    write_rows(url, 0, 40, **options)
    snapshot.upsert(url, [{"i": i, "text": "new"} for i in range(45, 0, -5)], "i", workers=2, **options)
    assert [row["i"] for row in snapshot.load(url, **options) if row["text"] == "new"] == [*range(5, 40, 5), 45, 40]
    assert not [name for name in snapshot.clean(url, **options) if name.startswith("incoming")]


def test_a_cache_keeps_an_upsert_and_is_not_rebuilt_over_it(path):
    snapshot.save(rows(0, 3), path, mode="cache")
    snapshot.upsert(path, [{"i": 1, "text": "mended"}], "i")
    snapshot.save(rows(0, 3), path, mode="cache")
    with pytest.raises(snapshot.FailedPreconditionError, match="undo an upsert"):
        snapshot.save(rows(0, 4), path, mode="cache")
    assert snapshot.load(path)[1]["text"] == "mended"


def test_an_empty_snapshot_takes_rows(path):
    snapshot.save([], path)
    assert [snapshot.upsert(path, rows(0, stop), "i").added for stop in (2, 3)] == [2, 1]
    assert list(snapshot.load(path)) == rows(0, 3)


@pytest.mark.parametrize("seed", range(4))
def test_any_history_agrees_with_a_dict(path, seed, monkeypatch):
    monkeypatch.setattr(upsert, "_BYTES_AT_ONCE", 150)  # a few rows
    rng, keys, ids = random.Random(seed), iter(range(10**6)), iter(range(10**6))
    write_chunks(path, [[{"k": -1, "v": 0}]])
    model, history = {-1: (next(ids), 0, 0)}, {}  # key -> its id, its value, and the step that last changed it
    for step in range(1, 26):
        history[snapshot.load(path).version], action = dict(model), rng.randrange(6)
        fresh = {next(keys): rng.randrange(3) for _ in range(rng.randrange(1, 9))}
        some = {key: rng.randrange(3) for key in model if rng.random() < 0.3}
        if action == 0:
            snapshot.delete(path, lambda row, some=some: row["k"] in some)
            model = {key: row for key, row in model.items() if key not in some}
        elif action == 1:
            snapshot.compact(path)
        else:
            given = list((fresh if action == 2 else some if action == 3 else fresh | some).items())
            rng.shuffle(given)
            data = [{"k": key, "v": value} for key, value in given]
            snapshot.save(data, path, mode="append") if action == 2 else snapshot.upsert(path, data, "k")
            for key, value in given:
                id_, old, changed = model.get(key) or (next(ids), value, 0)
                model[key] = id_, value, changed if old == value else step
        found = [(row["k"], row["row_id"], row["v"]) for row in snapshot.load(path).with_row_ids()]
        assert found == [(key, id_, value) for key, (id_, value, _) in model.items()]
        version, old = rng.choice(list(history.items()))
        diff = snapshot.diff(path, version)
        assert list(diff.added["k"]) == [key for key in model if key not in old]
        assert list(diff.deleted["k"]) == [key for key in old if key not in model]
        assert list(diff.changed["k"]) == [key for key in model if old.get(key, model[key]) != model[key]]


def test_a_diff_takes_tags_and_sees_an_overwrite_as_new_rows(path):
    write_rows(path, 0, 3)
    snapshot.tag(path, "first")
    snapshot.save(rows(0, 2), path, mode="overwrite")
    diff = snapshot.diff(path, "first", 2)
    assert (list(diff.added), list(diff.deleted), len(diff.changed)) == (rows(0, 2), rows(0, 3), 0)
    with pytest.raises(snapshot.InvalidArgumentError, match="older one first"):
        snapshot.diff(path, 2, "first")


def test_a_diff_across_a_delete_without_ids_is_refused():
    path = format_2_saves.FOLDER / "deleted"
    assert list(snapshot.diff(path, 5).added["id"]) == [3]
    with pytest.raises(snapshot.FailedPreconditionError, match="did not record which"):
        snapshot.diff(path, 4)


@pytest.mark.parametrize("ordered", [False, True])
def test_a_replaced_category_leaves_every_dictionary(path, ordered):
    names = pa.array(["kept", "<secret>", "moved", "unused", "rare"])

    def table(keys, codes):
        return pa.table({"i": keys, "kind": pa.DictionaryArray.from_arrays(codes, names, ordered=ordered), "n": keys})

    snapshot.save(table([0, 1, 2, 3], [0, 1, 2, 4]), path, compression=None)
    snapshot.save(table([4, 5], [0, 0]), path, compression=None, mode="append")
    snapshot.upsert(path, table([1, 2, 3, 6], [0, 0, 4, 2]).set_column(2, "n", [[7] * 4]), "i")
    snapshot.prune(path, older_than=0)
    kinds = snapshot.load(path).to_arrow()["kind"]
    assert kinds.to_pylist() == ["kept", "kept", "kept", "rare", "kept", "kept", "moved"]
    assert [chunk.dictionary.to_pylist() for chunk in kinds.chunks[:1]] == [["kept", "moved", "unused", "rare"]]
    assert not any(b"<secret>" in file.read_bytes() for file in path.rglob("*") if file.is_file())
    assert snapshot.versions(path)[-1].updated == 3


def test_max_errors_skips_lines_as_the_error_says(path, tmp_path):
    write_rows(path, 0, 3)
    (given := tmp_path / "given.jsonl").write_text('{"i": 0, "text": "a"}\n{"i": 1, "te\n{"i": 2, "text": "c"}\n')
    with pytest.raises(snapshot.SnapshotError, match="max_errors"):
        snapshot.upsert(path, given, "i")
    done = snapshot.upsert(path, given, "i", max_errors=1)
    assert (done.updated, done.skipped, "line 2" in done.skipped_items[0].item) == (2, 1, True)


def test_a_column_that_only_matched_rows_lack_stays_an_array(path):
    def arrays():
        batch = next(iter(snapshot.load(path).loader(batch_size=4)))
        columns = {"a": batch["a"], "b": batch["b"], "c": batch["inner"]["c"]}
        return [name for name, column in columns.items() if isinstance(column, np.ndarray)]

    snapshot.save([{"k": k, "a": 0, "b": 0.5, "inner": {"c": 0}} for k in range(4)], path)
    snapshot.upsert(path, [{"k": 0, "a": 1}, {"k": 1, "b": 1.5}, {"k": 4, "a": 2, "b": 2.5, "inner": {"c": 2}}], "k")
    assert arrays() == ["a", "b", "c"]
    snapshot.upsert(path, [{"k": 0, "a": None}, {"k": 1, "inner": {"c": None}}, {"k": 2, "b": 3.5}], "k")
    assert arrays() == ["b"]
    snapshot.upsert(path, [{"k": 0, "b": 4.5}, {"k": 5, "a": 1, "inner": {"c": 1}}], "k")
    assert arrays() == []
    assert list(snapshot.load(path)["b"]) == [4.5, 1.5, 3.5, 0.5, 2.5, None]
    snapshot.verify(path)
