import json

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import snapshot
from snapshot._table import rewrite
from tests.support.upkeep import chunks_of, files_holding, files_of, rows, stored_chunks, write_chunks, write_rows

SECRET = "row-00013"


def test_one_row_rewrites_one_chunk(either_format):
    path = either_format
    write_rows(path, 0, 300, each=3)
    tried = snapshot.delete(path, pc.field("i") == 151, dry_run=True)
    assert (tried.version, tried.deleted, tried.rewritten, len(stored_chunks(path))) == (1, 1, 1, 100)
    done = snapshot.delete(path, pc.field("i") == 151)
    assert (done.version, done.rows, done.deleted, done.rewritten) == (2, 299, 1, 1)
    assert [
        at for at, (old, new) in enumerate(zip(chunks_of(path, 1), chunks_of(path, 2), strict=True)) if old != new
    ] == [50]
    assert list(snapshot.load(path)) == rows(0, 151) + rows(152, 300)
    assert list(snapshot.load(path, version=1)) == rows(0, 300)
    assert snapshot.delete(path, pc.field("i") == 151).version == 2


def test_a_function_on_workers_sees_only_its_columns(path):
    write_rows(path, 0, 100)
    done = snapshot.delete(
        path, lambda row: list(row) == ["i"] and (row["i"] % 7 == 0 or row["i"] // 10 == 3), columns=["i"], workers=2
    )
    assert list(snapshot.load(path)) == [row for row in rows(0, 100) if row["i"] % 7 and row["i"] // 10 != 3]
    assert done.chunks == 9


def test_rows_are_taken_from_every_block_of_a_large_chunk(path):
    table = pa.table({"i": range(100_000), "text": [f"{i:060d}" for i in range(100_000)]})
    write_chunks(path, [table])
    assert max(chunk.blocks for chunk in chunks_of(path)) > 8
    condition = pc.bit_wise_and(pc.field("i"), 1023) == 5
    snapshot.delete(path, condition)
    assert snapshot.load(path).to_arrow().equals(table.filter(~condition))


def test_null_keeps_a_row_and_all_rows_may_go(path):
    snapshot.save([{"x": 1}, {"x": None}, {"x": 2}], path)
    snapshot.delete(path, pc.field("x") > 1)
    assert list(snapshot.load(path)) == [{"x": 1}, {"x": None}]
    assert snapshot.delete(path, lambda row: True).rows == 0
    assert snapshot.delete(path, pc.field("x") > 1).version == 3
    snapshot.prune(path, older_than=0)
    assert (stored_chunks(path), snapshot.load(path).column_names) == ([], ["x"])


@pytest.mark.parametrize("condition", [pc.field("nothing") == 1, lambda row: 1 // (row["i"] - 15), "i =="])
def test_a_bad_condition_changes_nothing(path, condition):
    write_rows(path, 0, 20)
    before = sorted(path.rglob("*"))
    with pytest.raises(snapshot.InvalidArgumentError):
        snapshot.delete(path, condition)
    assert sorted(path.rglob("*")) == before


def test_rows_appended_meanwhile_are_searched_too(path, before_the_swap):
    write_rows(path, 0, 20)
    before_the_swap.append(lambda: write_rows(path, 20, 40))
    assert snapshot.delete(path, lambda row: row["i"] % 2).deleted == 20
    assert list(snapshot.load(path)) == rows(0, 40)[::2]


def test_endless_appends_cannot_hold_it_up(path, before_the_swap, capsys):
    write_rows(path, 0, 10)
    before_the_swap += [lambda first=first: write_rows(path, first, first + 10) for first in range(10, 60, 10)]
    snapshot.delete(path, lambda row: row["i"] % 2)
    assert list(snapshot.load(path)) == rows(0, 40)[::2] + rows(40, 60)
    assert "the last 20 rows were not searched" in capsys.readouterr().err


def test_a_compaction_that_loses_to_it_brings_no_row_back(path, before_the_swap):
    write_rows(path, 0, 30)
    before_the_swap.append(lambda: snapshot.delete(path, pc.field("i") == 13))
    assert snapshot.compact(path).chunks == 1
    assert list(snapshot.load(path)) == rows(0, 13) + rows(14, 30)


def test_work_is_not_reused_for_other_rows(path, monkeypatch):
    write_rows(path, 0, 10)
    unwanted = [3]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(rewrite, "_publish", lambda *_: 1 / 0)
        snapshot.delete(path, lambda row: row["i"] in unwanted)
    unwanted[0] = 4
    snapshot.delete(path, lambda row: row["i"] in unwanted)
    assert list(snapshot.load(path)) == rows(0, 4) + rows(5, 10)


def test_a_takedown_leaves_the_row_in_no_file(place, monkeypatch, capsys):
    path, options = place.url, {"storage_options": place.options}
    saving = {"compression": None, **options}
    failing = [True]

    def check(row):
        if row["i"] == 13 and failing:
            raise ValueError(f"cannot take {row}")
        return row

    with pytest.raises(snapshot.SaveFailedError):  # a save that failed on it, and was replaced
        snapshot.save(rows(0, 20), path, map=check, **saving)
    snapshot.save(rows(0, 20), path, map=check, mode="overwrite", max_errors=1, **saving)
    snapshot.tag(path, "before-it-came", **options)
    write_rows(path, 10, 80, each=1, **saving)  # enough records for summaries
    snapshot.tag(path, "paper", **options)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # a compaction that died with a copy
        patch.setattr(rewrite, "_publish", lambda *_: 1 / 0)
        snapshot.compact(path, **options)
    assert {name.partition("/")[0] for name in files_holding(path, SECRET, place.options)} == {
        "manifest",
        "splits",
        "streams",
    }
    kept = [row for row in snapshot.load(path, **options) if row["text"] != SECRET]

    assert snapshot.delete(path, pc.field("text") == SECRET, **options).tags_with_deleted_rows == ["paper"]
    assert snapshot.prune(path, older_than=0, **options).tags_with_deleted_rows == ["paper"]
    assert capsys.readouterr().err.count("'paper'") == 2
    assert len(files_holding(path, SECRET, place.options)) == 1
    snapshot.untag(path, "paper", **options)
    assert snapshot.prune(path, **options).versions == []
    assert "--older-than 0" in capsys.readouterr().err
    assert snapshot.prune(path, older_than=0, **options).versions == [2]
    assert files_holding(path, SECRET, place.options) == []
    assert list(snapshot.load(path, **options)) == kept
    assert len(snapshot.load(path, version="before-it-came", **options)) == 19
    snapshot.verify(path, **options)


def test_an_item_that_was_only_skipped_can_be_taken_down(path):
    snapshot.save(["1", SECRET], path, map=int, max_errors=1, compression=None)
    assert snapshot.delete(path, lambda row: False).version == 2
    snapshot.prune(path, older_than=0)
    assert files_holding(path, SECRET) == []
    assert snapshot.status(path).skipped == 1 and "erased" in snapshot.status(path).skipped_items[0].error
    assert snapshot.delete(path, lambda row: False).version == 2


@pytest.mark.parametrize("layout", ["dictionary", "in a list", "in a struct", "view", "dictionary of views"])
def test_no_dictionary_or_view_keeps_a_deleted_value(path, layout):
    texts = pa.array([f"a long text of {row['text']}" for row in rows(0, 30)])
    column = texts.cast(pa.string_view()) if layout == "view" else texts.dictionary_encode()
    if layout == "dictionary of views":
        column = pa.DictionaryArray.from_arrays(column.indices, column.dictionary.cast(pa.string_view()))
    if layout == "in a list":
        column = pa.ListArray.from_arrays(list(range(31)), column)
    if layout == "in a struct":
        column = pa.StructArray.from_arrays([column], ["name"])
    table = pa.table({"i": range(30), "text": column, "label": pa.array(["a", "b"] * 15).dictionary_encode()})
    write_chunks(path, [table.slice(first, 10) for first in (0, 10, 20)], compression=None)
    snapshot.delete(path, pc.field("i") == 13)
    snapshot.prune(path, older_than=0)
    assert files_holding(path, SECRET) == []
    assert list(snapshot.load(path)) == [row for row in table.to_pylist() if row["i"] != 13]


def test_labels_that_other_rows_have_rewrite_nothing_more(path):
    table = pa.table({"i": range(30), "label": pa.array(list("aab" * 7 + "c" * 9)).dictionary_encode()})
    write_chunks(path, [table.slice(first, 10) for first in (0, 10, 20)])
    snapshot.delete(path, pc.field("i") == 2)
    assert files_of(path, 1)[1:] == files_of(path, 2)[1:]


def test_a_loader_resumes_in_its_own_version_until_that_is_pruned(path):
    write_rows(path, 0, 40)
    loader = snapshot.load(path).loader(shuffle=True)
    order = [row["i"] for row in snapshot.load(path).loader(shuffle=True)]
    batches = iter(loader)
    assert [next(batches)["i"] for _ in range(5)] == order[:5]
    state = json.loads(json.dumps(loader.state_dict()))
    batches.close()
    snapshot.delete(path, pc.field("i") < 10)
    snapshot.compact(path)
    for version, expected in [(1, order[5:]), (None, [i for i in order[5:] if i >= 10])]:
        resumed = snapshot.load(path, version=version).loader(shuffle=True, remainder="keep")
        resumed.load_state_dict(state)
        assert [row["i"] for row in resumed] == expected
    snapshot.tag(path, "clean", 2)
    snapshot.prune(path, older_than=0)
    with pytest.raises(snapshot.StateMismatchError, match=r"Version 1 .* was pruned.*'clean' \(version 2\)"):
        snapshot.load(path).loader(shuffle=True).load_state_dict(state)


def dense_union(texts):
    codes, offsets = pa.array([0, 1] * 15, pa.int8()), pa.array([n // 2 for n in range(30)], pa.int32())
    return pa.UnionArray.from_dense(codes, offsets, [pa.array(texts[::2]), pa.array(texts[1::2], pa.large_string())])


def in_lists(type_):
    return lambda texts: pa.array([[text] for text in texts], type_)


LISTS = [pa.list_(pa.string()), pa.list_(pa.string_view()), pa.list_view(pa.string())]


@pytest.mark.parametrize("column", [pa.array, dense_union, *map(in_lists, LISTS)])
def test_no_chunk_holds_bytes_of_the_next_ones_rows(path, column):
    table = pa.table({"i": range(30), "text": column([f"a long text of {row['text']}" for row in rows(0, 30)])})
    snapshot.save(table, path, chunk_bytes=1, compression=None)
    snapshot.save(table, path, mode="append", compression=None)
    snapshot.delete(path, pc.field("i") == 13)
    snapshot.prune(path, older_than=0)
    assert files_holding(path, SECRET) == []
    assert list(snapshot.load(path)) == [row for row in table.to_pylist() if row["i"] != 13] * 2
