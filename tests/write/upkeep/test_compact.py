import random

import numpy as np
import pyarrow as pa
import pytest

import snapshot
from snapshot._format import given
from snapshot._storage.store import Store, open_store
from snapshot._table import rewrite
from snapshot._write.rewrite.source import GroupSource
from tests.support.rows import assert_same
from tests.support.upkeep import chunks_of, files_of, rows, stored_chunks, write_chunks, write_rows


def test_it_keeps_rows_order_and_metadata(either_format):
    path = either_format
    write_rows(path, 0, 200, metadata={"licence": "CC0"})
    assert "snapshot compact" in snapshot.status(path).advice[0]
    done = snapshot.compact(path)
    assert (done.version, done.rows, done.chunks, done.advice) == (2, 200, 1, [])
    assert list(snapshot.load(path)) == list(snapshot.load(path, version=1)) == rows(0, 200)
    assert snapshot.load(path).metadata == {"licence": "CC0"}
    assert snapshot.compact(path).version == 2
    snapshot.save(rows(200, 205), path, mode="append")
    snapshot.clean(path)
    assert list(snapshot.load(path)) == rows(0, 205)
    assert snapshot.verify(path).version == 3


def test_full_chunks_stay_as_they_are_with_their_totals(path):
    write_chunks(
        path,
        [rows(0, 2), rows(2, 4), rows(4, 900), rows(900, 901), rows(901, 1800), rows(1800, 1801), rows(1801, 1803)],
    )
    before = chunks_of(path)
    snapshot.compact(path, chunk_bytes=before[2].raw_size)
    after = chunks_of(path)
    assert [chunk.rows for chunk in after] == [4, 896, 1, 899, 3]
    assert after[1:4] == before[2:5]
    packed = [[row["ids"].tolist() for row in snapshot.load(path, version=v).pack(64, "ids")] for v in (1, 2)]
    assert packed[0] == packed[1] == [row["ids"].tolist() for row in snapshot.load(path).pack(64, "ids")]


def test_narrow_integers_neither_cut_a_chunk_nor_make_a_full_one_look_small(path):
    tables = [pa.table({"ids": pa.array([[2**bits - 1] * 1000] * 200)}) for bits in (8, 8, 16, 32)]  # of 1.6 MB
    write_chunks(path, tables)
    assert snapshot.compact(path, chunk_bytes="3MB").version == 1
    assert snapshot.compact(path).chunks == 1
    assert snapshot.load(path).to_arrow().equals(pa.concat_tables(tables))


def test_groups_fill_a_chunk_each_on_many_workers(path):
    write_rows(path, 0, 400, compression="gzip")
    done = snapshot.compact(path, workers=2, chunk_bytes=int(7.5 * chunks_of(path)[1].raw_size))
    assert [chunk.rows for chunk in chunks_of(path)] == [80] * done.chunks
    assert all(file.endswith(".gz") for file in files_of(path))
    assert list(snapshot.load(path)) == rows(0, 400)


@pytest.mark.parametrize("exact", [False, True])
def test_rows_of_a_type_that_widened_come_back_the_same(path, exact):
    values = [
        {"a": 1},
        {"a": 2.5, "b": None},
        {"c": np.ones(2, np.float32)},
        {"b": "x", "c": np.ones(3, np.float32)},
        {},
    ]
    write_chunks(path, [[value] for value in values], exact=exact)
    before = snapshot.load(path)
    assert snapshot.compact(path).chunks == 1
    assert_same(list(snapshot.load(path)), list(before))
    assert snapshot.load(path).schema.equals(before.schema, check_metadata=True)


def test_notes_on_what_was_given_as_none_are_kept_in_one_chunk(path):
    write_chunks(path, [[{"a": 1}], [{"a": None}], [{"b": 1.5}], [{"b": 2}]])
    assert snapshot.compact(path).chunks == 1
    stored = pa.ipc.open_stream(pa.input_stream(path / files_of(path)[0])).read_next_batch()
    notes = {fact: flags.tolist() for fact, flags in given.read(*given.detach(stored)).items()}
    assert notes == {(("a",), "given_none"): [False, True, False, False], (("b",), "given_int"): [False, True]}


def test_a_resume_after_it_finds_its_own_save_with_its_skipped_items(path):
    def save(**options):
        return snapshot.save(
            range(20),
            path,
            map=lambda i: {"x": 1 // (i != 7), "t": "x" * 200},
            mode="resume",
            max_errors=1,
            chunk_bytes=500,
            **options,
        )

    before = save()
    after = snapshot.compact(path)
    assert after.version == 2 and after.skipped_items == before.skipped_items != []
    assert (save().version, save(force=True).version) == (2, 2)


def test_a_forced_resume_after_it_reads_only_new_files(tmp_path, path):
    def save(name, start):
        (tmp_path / f"{name}.txt").write_text("".join(f"{i:0200d}\n" for i in range(start, start + 9)))
        return snapshot.save(tmp_path / "*.txt", path, mode="resume", force=True)

    save("a", 0)
    save("b", 9)
    assert snapshot.compact(path).version == 3
    save("c", 18)
    assert [int(row["text"]) for row in snapshot.load(path)] == list(range(27))


def test_appends_that_come_meanwhile_are_carried_along(either_format, before_the_swap):
    path = either_format
    write_rows(path, 0, 50)
    wider = {"i": 60.5, "text": "", "ids": []}
    before_the_swap += [lambda: write_rows(path, 50, 60), lambda: snapshot.save([wider], path, mode="append")]
    done = snapshot.compact(path)
    assert (done.version, done.chunks) == (4, 3)
    assert list(snapshot.load(path)) == [*rows(0, 60), wider]


def test_it_starts_again_after_an_overwrite_and_its_work_is_cleaned_away(path, before_the_swap):
    write_rows(path, 0, 50)
    before_the_swap.append(lambda: write_rows(path, 100, 130, mode="overwrite"))
    assert snapshot.compact(path).version == 3
    assert list(snapshot.load(path)) == rows(100, 130)
    snapshot.prune(path, older_than=0)
    assert stored_chunks(path) == files_of(path)
    assert not [name for name in open_store(path).walk() if "/r0" in name and name not in files_of(path)]


def test_work_outlives_an_open_append_a_prune_and_a_changed_plan(path, before_the_swap, monkeypatch):
    monkeypatch.setattr(rewrite, "_LEAST_PATIENCE", 0.05)
    write_rows(path, 0, 40)
    size = 2 * max(chunk.raw_size for chunk in chunks_of(path)) + 1
    before_the_swap.append(lambda: write_rows(path, 40, 90, finish=False))
    with pytest.raises(snapshot.NotFinishedError, match="snapshot finish"):
        snapshot.compact(path, chunk_bytes=size)
    staged = [file for file in stored_chunks(path) if file.startswith("streams/r")]
    snapshot.finish(path)
    snapshot.prune(path, older_than=0)
    assert snapshot.status(path).unfinished_rewrite
    snapshot.compact(path, chunk_bytes=size)
    assert files_of(path)[0] == staged[0]
    assert list(snapshot.load(path)) == rows(0, 90)
    assert not snapshot.status(path).unfinished_rewrite


def test_a_failed_append_is_in_the_way_only_if_it_has_rows(path):
    write_rows(path, 0, 20)
    with pytest.raises(snapshot.SchemaError):
        snapshot.save([{"i": "text"}], path, mode="append")
    assert snapshot.compact(path).version == 2
    with pytest.raises(snapshot.SaveFailedError):
        snapshot.save([1, 0], path, map=lambda i: {"i": 1 // i}, mode="append")
    with pytest.raises(snapshot.NotFinishedError, match="resume"):
        snapshot.compact(path)


def test_cancel_stops_it_and_it_goes_on(path, monkeypatch):
    write_rows(path, 0, 40)
    read = GroupSource.read
    with monkeypatch.context() as patch:
        patch.setattr(GroupSource, "read", lambda *arguments: snapshot.cancel(path) and read(*arguments))
        with pytest.raises(snapshot.SaveFailedError, match="run it again"):
            snapshot.compact(path)
    assert snapshot.status(path).state == "finished"
    assert snapshot.compact(path).chunks == 1


def test_a_damaged_chunk_is_not_copied(path):
    write_rows(path, 0, 30, compression=None)
    file = path / files_of(path)[1]
    file.write_bytes(file.read_bytes().replace(b"row-00015", b"row-99915"))
    with pytest.raises(snapshot.CorruptError, match=file.name):
        snapshot.compact(path)
    assert snapshot.status(path).version == 1


def test_a_queue_and_a_missing_snapshot_are_refused(path):
    for call in (snapshot.compact, snapshot.prune, snapshot.versions):
        with pytest.raises(snapshot.NotFoundError):
            call(path)
    assert not path.exists()
    with snapshot.Queue(path), pytest.raises(snapshot.FailedPreconditionError, match="queue"):
        snapshot.compact(path)


def test_500_appends_leave_one_chunk_that_opens_with_few_reads(path, tmp_path, monkeypatch):
    for row in rows(0, 500):
        write_chunks(path, [[row]])
    assert snapshot.compact(path).version == 501
    assert snapshot.prune(path, older_than=0).versions == list(range(1, 501))
    assert stored_chunks(path) == files_of(path) and len(files_of(path)) == 1
    assert len([*path.glob("streams/*"), *path.glob("splits/*")]) == 1
    snapshot.save(rows(0, 500), tmp_path / "fresh")
    requests, request = [], Store.request
    monkeypatch.setattr(Store, "request", lambda store, *rest: requests.append(store.url) or request(store, *rest))
    assert list(snapshot.load(path)) == list(snapshot.load(tmp_path / "fresh")) == rows(0, 500)
    assert requests.count(str(path)) <= requests.count(str(tmp_path / "fresh"))


def test_any_history_matches_a_list(path):
    rng, model, history = random.Random(0), rows(0, 5), {}
    snapshot.save(model, path)
    for step in range(1, 60):
        kind, new = (
            rng.choice(["append"] * 4 + ["delete", "delete", "compact", "compact", "overwrite", "prune"]),
            rows(step * 10, step * 10 + rng.randrange(9)),
        )
        if kind in ("append", "overwrite"):
            snapshot.save(new, path, mode=kind)
            model = model * (kind == "append") + new
        elif kind == "delete":
            period = rng.choice([1, 2, 7, 31])
            snapshot.delete(path, lambda row, period=period: row["i"] % period == 0)
            model = [row for row in model if row["i"] % period]
        else:
            snapshot.compact(path) if kind == "compact" else snapshot.prune(path, older_than=0)
        dataset = snapshot.load(path)
        history[dataset.version] = model
        assert list(dataset) == model
        if rng.random() < 0.15:
            snapshot.tag(path, f"step-{step}")
    for version in snapshot.versions(path)[1:]:
        assert version.rows == len(history[version.version]) and not (version.pruned and version.tags)
        assert version.pruned or list(snapshot.load(path, version=version.version)) == history[version.version]
    snapshot.verify(path)
