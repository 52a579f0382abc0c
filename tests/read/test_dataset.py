import concurrent.futures
import pickle
import threading

import numpy as np
import pyarrow as pa
import pytest

import snapshot
from tests.support.loading import version_of

ROWS = [{"i": i, "text": str(i), "x": [i] * (i % 3)} for i in range(1000)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("dataset") / "snapshot"
    snapshot.save(ROWS, path, chunk_bytes="8KB", metadata={"source": ["test", 1]})
    return path


def test_rows_by_loop_index_slice_and_list(saved):
    ds = pickle.loads(pickle.dumps(snapshot.load(saved)))
    assert (len(ds), ds.version, ds.metadata, ds.schema.names) == (1000, 1, {"source": ["test", 1]}, ["i", "text", "x"])
    assert list(ds) == list(ds) == ds.to_arrow().to_pylist() == ROWS
    assert (ds[0], ds[np.int32(500)], ds[-1]) == (ROWS[0], ROWS[500], ROWS[-1])
    for cut in (slice(10, 700), slice(-5, None), slice(900, 5000), slice(5, 5), slice(9, 2), slice(None, None, -7)):
        assert (list(ds[cut]), len(ds[cut]), list(ds[cut][1:3])) == (ROWS[cut], len(ROWS[cut]), ROWS[cut][1:3])
    assert list(ds.take([999, 3, 3, -2])) == ds.__getitems__([999, 3, 3, -2]) == [ROWS[i] for i in (999, 3, 3, -2)]
    assert (list(ds.head(2)), list(ds.take([])), ds[100:].take([5])[0]) == (ROWS[:2], [], ROWS[105])
    for index in (1000, -1001):
        with pytest.raises(IndexError):
            ds[index]


def test_columns(saved):
    assert list(snapshot.load(saved, columns=["text", "i"])[7].items()) == [("text", "7"), ("i", 7)]
    with pytest.raises(snapshot.InvalidArgumentError, match=r"'txet'.*text"):
        snapshot.load(saved, columns=["txet"])


def test_to_pandas_gives_the_values_of_rows(path):
    snapshot.save([{"x": np.eye(2), "id": 2**60 + 1}, {"x": np.eye(2), "id": None}], path)
    frame = snapshot.load(path).to_pandas()
    assert (list(frame), frame["x"][1].shape, frame["id"][0]) == (["x", "id"], (2, 2), 2**60 + 1)


def test_a_loop_that_breaks_leaves_no_thread(saved):
    before = set(threading.enumerate())
    assert next(iter(snapshot.load(saved))) == ROWS[0]
    assert set(threading.enumerate()) <= before


def test_a_mistyped_path_says_what_it_waits_for(path, capsys, steady_clock):
    with pytest.raises(snapshot.NotFoundError):
        snapshot.load(path)
    for wait in (lambda: snapshot.load(path, wait=True, timeout=0.05), lambda: snapshot.wait(path, timeout=0.05)):
        with pytest.raises(snapshot.WaitTimeoutError):
            wait()
        assert f"waiting for a snapshot to appear at {path}" in capsys.readouterr().err
    assert not path.exists()


def test_a_tailing_reader_gets_rows_as_they_are_published(place):
    options = {"storage_options": place.options}
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        opening = pool.submit(snapshot.load, place.url, wait=True, **options)
        with snapshot.Writer(place.url, **options) as writer:
            ds = opening.result()
            rows = iter(ds)
            for row in ({"a": 1}, {"a": 2.5, "b": "late"}):
                writer.write(row)
                writer.flush()
            assert [next(rows), next(rows)] == [{"a": 1}, {"a": 2.5, "b": "late"}]
            with pytest.raises(TypeError, match="no length yet"):
                len(ds)
            with pytest.raises(snapshot.NotFinishedError):
                snapshot.load(place.url, **options)
            so_far = snapshot.load(place.url, partial=True, **options)
            assert ds[1]["b"] == "late"
            writer.write({"a": 3})
    assert list(rows) == [{"a": 3.0, "b": None}]
    assert (len(ds), len(so_far), next(iter(ds))) == (3, 2, {"a": 1.0, "b": None})


def test_a_pickle_of_a_live_dataset_sees_what_was_saved_since(path):
    with snapshot.Writer(path) as writer:
        pickled = pickle.dumps(snapshot.load(path, wait=True, timeout=2))
        writer.write(1)
    assert list(pickle.loads(pickled)) == [1]


def test_to_pandas_keeps_what_pandas_has_no_type_for(path):
    either = pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 1]), pa.array(["a", "a"])])
    snapshot.save(pa.table({"far": pa.array([10**8] * 2, pa.date32()), "i": [1, 2], "either": either}), path)
    frame = snapshot.load(path).to_pandas()
    assert frame.to_dict("list") == {"far": [np.datetime64(10**8, "D")] * 2, "i": [1, 2], "either": [1, "a"]}


def test_columns_that_were_chosen_before_any_row(path):
    with snapshot.Writer(path) as writer:
        wrong, right = (snapshot.load(path, wait=True, columns=[name]) for name in ("typo", "value"))
        writer.write({"value": 1, "other": 2})
    assert list(right) == [{"value": 1}]
    for read in (lambda: wrong[0], lambda: list(wrong[:1])):
        with pytest.raises(snapshot.InvalidArgumentError, match="typo"):
            read()


def test_columns_that_were_chosen_before_rows_of_bare_values(path):
    with snapshot.Writer(path) as writer:
        wrong, right = (snapshot.load(path, wait=True, columns=[name]) for name in ("typo", "value"))
        writer.write(1)
    assert list(right) == list(right.loader()) == [1]
    with pytest.raises(snapshot.InvalidArgumentError, match="typo"):
        list(wrong)


def test_a_reader_that_is_frozen_past_its_timeout_looks_again(path, monkeypatch, steady_clock):
    with snapshot.Writer(path) as writer:
        dataset = snapshot.load(path, wait=True, timeout=5)
        poll = version_of(dataset).poll

        def frozen_after_looking(thorough=False):
            found = poll(thorough)
            if thorough and not version_of(dataset).rows:
                writer.write("late")
                writer.flush()
                version_of(dataset).store.clock.sleep(60)
            return found

        monkeypatch.setattr(version_of(dataset), "poll", frozen_after_looking)
        assert dataset[0] == "late"


def test_a_loop_gives_every_row_of_a_block_that_grows_as_it_is_read(path):
    rows = [{"id": n, "ids": list(range(n % 200))} for n in range(3001)]  # stored as one byte each, and read as eight
    snapshot.save(iter(rows), path)
    assert list(snapshot.load(path)) == rows
