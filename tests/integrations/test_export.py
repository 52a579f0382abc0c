import concurrent.futures
import contextlib
import datetime
import decimal
import glob
import os
import signal
import threading

import datasets
import ml_dtypes
import numpy as np
import psutil
import pyarrow as pa
import pytest
import webdataset
from PIL import Image

import snapshot
from snapshot._integrations.export import shards as sharding
from snapshot._storage.store import open_store
from tests.support.media import image_file, sound_file
from tests.support.processes import running
from tests.support.rows import assert_same, eventually, round_trip

CLASSES = {"classes": ["ant", "bee"]}
CHATS = [
    [{"role": "user", "content": "é"}, {"role": "assistant", "tool_calls": [{"arguments": {"city": "Oslo", "n": 2}}]}],
    [{"role": "assistant", "content": None, "tool_calls": [{"arguments": {"n": 0.1 + 0.2}}]}],
]


def row(n):
    return {
        "id": n,
        "label": n % 2,
        "caption": f"row {n}",
        "picture": Image.new("RGB", (4, 3), (n, 0, 0)),
        "photo": image_file(colour=(n, 0, 0), format_="JPEG"),
        "sound": sound_file(n + 1),
        "grid": np.arange(6, dtype="f4").reshape(2, 3) + n,
        "mel": np.ones((n + 1, 2), "i2"),
        "ids": list(range(n)),
        "messages": CHATS[n % 2],
    }


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "data"
    snapshot.save(map(row, range(12)), path, metadata=CLASSES, exact=True)
    return snapshot.load(path)


def load_dataset(folder, tmp_path):
    return datasets.load_dataset(str(folder), cache_dir=tmp_path / "cache", split="train")


def assert_has_the_rows(theirs):
    features = theirs.features
    assert (features["picture"], features["photo"]) == (datasets.Image(), datasets.Image())
    assert (features["sound"], features["label"].names) == (datasets.Audio(), ["ant", "bee"])
    assert features["grid"] == datasets.Array2D((2, 3), "float32")
    theirs = theirs.cast_column("sound", datasets.Audio(decode=False)).cast_column(
        "photo", datasets.Image(decode=False)
    )
    assert len(theirs) == 12
    for n, found in enumerate(theirs):
        found |= {name: found[name]["bytes"] for name in ("sound", "photo")} | {"picture": found["picture"].tobytes()}
        expected = row(n) | {"picture": row(n)["picture"].tobytes()}
        assert_same(found, expected | {name: expected[name].tolist() for name in ("grid", "mel")})


def test_to_huggingface(ds):
    assert_has_the_rows(ds.to_huggingface())
    assert ds[:0].to_huggingface().column_names == ds.column_names
    prints = [view.to_huggingface()._fingerprint for view in (ds[:2], ds[:2], ds[2:4])]
    assert prints[0] == prints[1] != prints[2]


def test_parquet_is_read_back_by_datasets_and_by_save(ds, tmp_path):
    shards = ds.export(tmp_path / "out", shard_bytes="4kB", workers=2)
    assert len(shards) > 2
    assert (sorted(glob.glob(f"{tmp_path}/out/*")), os.listdir(tmp_path)) == (shards, ["out"])
    assert_has_the_rows(load_dataset(tmp_path / "out", tmp_path))
    assert_same(round_trip(tmp_path / "out", tmp_path / "back"), list(ds))
    assert snapshot.load(tmp_path / "back").metadata == CLASSES


AWKWARD = {
    "bare values": [1.5, None],
    "tuples": [(1, np.eye(2)), (2, np.eye(2))],
    "some rows are None": [{"a": np.eye(2)}, None],
    "arrays with nulls": [{"a": np.eye(2), "b": np.ones(3), "c": np.ones((1, 2))}, dict.fromkeys("abc")] * 2,
    "dtypes": [{str(t): np.ones((2, n), t) for t in ("?", "c8", "M8[D]", ml_dtypes.bfloat16)} for n in (1, 2)],
    "one shape of them": [{str(t): np.ones((2, 2), t) for t in ("?", "c8", "f2", "m8[ms]", ml_dtypes.bfloat16)}],
    "few and many axes": [{"none": np.array(1), "six": np.ones((1,) * 6), "empty": np.ones((0, 2))}],
    "axes that vary": [{"a": np.ones(2)}, {"a": np.ones((2, 2))}],
    "within lists": [{"frames": [image_file(), None], "boxes": [{"xy": np.eye(2)}], "empty": {}}],
    "files": [{"a": {"path": "a.wav", "bytes": sound_file()}}, {"a": None}],
    "absent keys and unlike values": [{"a": 1, "b": {"c": b"x"}}, {"a": "one", "b": {"d": 1}}, {}],
    "others": [{"at": datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC), "sum": decimal.Decimal("1.50"), "no": None}],
}


@pytest.mark.parametrize("rows", AWKWARD.values(), ids=AWKWARD)
def test_awkward_rows_come_back(rows, tmp_path):
    snapshot.save(rows, tmp_path / "data", exact=True)
    dataset = snapshot.load(tmp_path / "data")
    (shard,) = dataset.export(tmp_path / "out")
    assert_same(round_trip(shard, tmp_path / "back"), rows)
    theirs = datasets.Dataset.from_parquet(shard, cache_dir=tmp_path / "cache")
    assert (len(theirs), theirs.features) == (len(rows), dataset.to_huggingface().features)


def test_types_that_datasets_lacks_come_back(tmp_path):
    maps = pa.map_(pa.string(), pa.map_(pa.int8(), pa.binary()))
    table = pa.table(
        {
            "map": pa.array([[("a", [(1, b"x")])], None], maps),
            "uuid": pa.array([b"0123456789abcdef", None], pa.binary(16)).cast(pa.uuid()),
            "view": pa.array(["a", None], pa.string_view()),
            "kind": pa.array(["a", None]).dictionary_encode(),
        }
    )
    rows = round_trip(table, tmp_path / "data")
    dataset = snapshot.load(tmp_path / "data")
    assert_same(round_trip(dataset.export(tmp_path / "out")[0], tmp_path / "back"), rows)
    assert dataset.to_huggingface()[0]["map"] == [{"key": "a", "value": [{"key": 1, "value": b"x"}]}]


def test_a_missing_array_stays_none(tmp_path):
    snapshot.save([{"a": np.eye(2, dtype=int)}, {"a": None}], tmp_path / "data")
    assert_same(list(snapshot.load(tmp_path / "data").to_huggingface()), [{"a": [[1, 0], [0, 1]]}, {"a": None}])


def test_json_lines(ds, tmp_path):
    view = ds.select_columns(["id", "caption", "ids", "messages"])
    shards = view.export(tmp_path / "out", "jsonl", shard_bytes=600)
    assert len(shards) > 1
    assert_same(round_trip(tmp_path / "out", tmp_path / "back", exact=True), list(view))
    assert list(load_dataset(tmp_path / "out", tmp_path)["ids"]) == list(ds["ids"])


def test_webdataset(ds, tmp_path):
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        shards = ds.export(tmp_path / "out", "webdataset", shard_bytes="4kB", engine=threads)
    samples = list(webdataset.WebDataset(shards, shardshuffle=False).decode())
    assert [sample["__key__"] for sample in samples] == [f"{n:06}" for n in range(12)]
    suffixes = ["cls", "cls", "txt", "png", "jpg", "wav", "npy", "npy", "json", "json"]
    for sample, expected in zip(samples, ds, strict=True):
        found = {name: sample[f"{name}.{suffix}"] for name, suffix in zip(expected, suffixes, strict=True)}
        picture = webdataset.imagehandler("pil")("png", found["picture"])
        assert_same(found | {"picture": picture.tobytes()}, expected | {"picture": expected["picture"].tobytes()})
    assert_same(round_trip(tmp_path / "out", tmp_path / "back", exact=True), list(ds))
    assert snapshot.load(tmp_path / "back").metadata == CLASSES
    assert round_trip(tmp_path / "out", tmp_path / "sizes", map=lambda row: row["picture"].size) == [(4, 3)] * 12
    ds.select_columns(["id", "caption"]).export(tmp_path / "plain", "webdataset")
    assert list(load_dataset(tmp_path / "plain", tmp_path)["caption.txt"]) == list(ds["caption"])
    decoded = round_trip(snapshot.files(tmp_path / "out", members="all", decode=True), tmp_path / "decoded")
    for name in ("label.cls", "caption.txt", "messages.json", "mel.npy"):
        assert_same([each[name] for each in decoded], list(ds[name.partition(".")[0]]))
    # Saved as files and exported again, they keep their names and bytes.
    saved = round_trip(snapshot.files(tmp_path / "out", members="all"), tmp_path / "files")
    snapshot.load(tmp_path / "files").export(tmp_path / "again", "webdataset")
    assert round_trip(snapshot.files(tmp_path / "again", members="all"), tmp_path / "files again") == saved
    assert_same(round_trip(tmp_path / "again", tmp_path / "back again"), saved)


IN_A_WEBDATASET = {
    **{name: AWKWARD[name] for name in ("bare values", "tuples", "dtypes", "few and many axes")},
    "files": [row | {"n": 1} for row in AWKWARD["files"]],
    "names and gaps": [{"A.b": "\ufeffa", "c": b"x", "d": 1}, {"A.b": "", "c": None}],
    "no rows": [],
}


@pytest.mark.parametrize("rows", IN_A_WEBDATASET.values(), ids=IN_A_WEBDATASET)
def test_awkward_rows_come_back_from_a_webdataset(rows, tmp_path):
    snapshot.save(rows, tmp_path / "data", exact=True)
    (shard,) = snapshot.load(tmp_path / "data").export(tmp_path / "out", "webdataset")
    assert_same(round_trip(shard, tmp_path / "back", exact=True), rows)


def test_webdatasets_are_read_in_parts_and_their_classes_matched_by_name(tmp_path):
    for name, classes in (("a", ["ant", "bee"]), ("b", ["bee", "cow"])):
        rows = ({"label": n % 2, "pad": bytes(50_000)} for n in range(60))
        snapshot.save(rows, tmp_path / name, metadata={"classes": classes})
        snapshot.load(tmp_path / name).export(tmp_path / "out" / name, "webdataset")
    assert snapshot.save(tmp_path / "out", tmp_path / "back", chunk_bytes="200kB", workers=2).chunks > 4
    back = snapshot.load(tmp_path / "back")
    assert (list(back["label"]), back.metadata["classes"]) == ([0, 1] * 30 + [1, 2] * 30, ["ant", "bee", "cow"])


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([{"A": 1, "a": 2}], "rename_columns"),
        ([{"a/b": 1}], "rename_columns"),
        ([{"__key__": "../up", "a": 1}], "relative path"),
        ([{"__key__": "a.b", "a": 1}], "no dot"),
        ([{"__key__": "a", "a": 1}] * 2, "Row 1"),
        ([{"a": b"x"}, {"a": None}], "Row 1 has no value"),
    ],
)
def test_rows_that_a_webdataset_would_change_are_refused(tmp_path, rows, words):
    snapshot.save(rows, tmp_path / "data")
    with pytest.raises(snapshot.SchemaError, match=words):
        snapshot.load(tmp_path / "data").export(tmp_path / "out", "webdataset")
    assert os.listdir(tmp_path) == ["data"]


def test_a_failure_leaves_nothing_and_a_success_is_not_replaced(place, tmp_path):
    snapshot.save(range(40), tmp_path / "data", chunk_bytes=80)
    dataset, store = snapshot.load(tmp_path / "data"), open_store(place.url, place.options)
    (tmp_path / "data" / dataset._rows.versions()[0].chunks["file"][-1].decode()).write_bytes(b"")
    with pytest.raises(snapshot.CorruptError):
        dataset.export(place.url, shard_bytes=80, storage_options=place.options)
    assert store.walk() == []
    shards = dataset[:20].export(place.url, shard_bytes=80, storage_options=place.options)
    with pytest.raises(snapshot.AlreadyExistsError):
        dataset[:1].export(place.url, storage_options=place.options)
    assert sorted(map(store.show, store.walk())) == shards
    assert round_trip(snapshot.files(place.url, storage_options=place.options), tmp_path / "back") == list(range(20))


@pytest.mark.parametrize("format_", ["parquet", "jsonl", "webdataset"])
def test_a_shard_that_comes_after_a_failure_is_not_taken_for_the_whole(tmp_path, format_, monkeypatch):
    snapshot.save([{"a": n} for n in range(4)], tmp_path / "data")
    (out := tmp_path / "out").mkdir()
    checked, failed, whole_file = threading.Event(), threading.Event(), sharding.whole_file

    @contextlib.contextmanager
    def late_or_failing(path, options):
        with whole_file(path, options) as file:
            yield file
            if "00000-of" in path:
                assert checked.wait(30)
                raise OSError("full")
            checked.set()
            assert failed.wait(30)

    with monkeypatch.context() as patch, concurrent.futures.ThreadPoolExecutor(2) as threads:
        patch.setattr(sharding, "whole_file", late_or_failing)
        with pytest.raises(OSError, match="full"):
            snapshot.load(tmp_path / "data").export(out, format_, shard_bytes=16, engine=threads)
        failed.set()
    assert any(name.startswith("0-unfinished") for name in os.listdir(out))
    with pytest.raises((snapshot.InputError, snapshot.SaveFailedError)):
        snapshot.save(out, tmp_path / "early")
    with pytest.raises(Exception, match=r"(?i)parquet|json|tar|header|generating"):
        load_dataset(out, tmp_path)
    assert snapshot.load(tmp_path / "data").export(out, format_) == glob.glob(f"{out}/*")


EXPORT = """
    import sys, snapshot
    snapshot.load(sys.argv[1]).export(sys.argv[2], shard_bytes=8, workers=int(sys.argv[3]) or None)
"""


def test_a_killed_export_is_refused_by_readers_and_done_again(s3, tmp_path):
    snapshot.save(range(2000), tmp_path / "data")
    store = open_store(s3.url, s3.options)
    with running(EXPORT, tmp_path / "data", s3.url, 0, env=s3.env) as process:
        eventually(lambda: len(store.children("")) > 3)
        process.send_signal(signal.SIGKILL)
    with pytest.raises((snapshot.InputError, snapshot.SaveFailedError)):
        snapshot.save(snapshot.files(s3.url, storage_options=s3.options), tmp_path / "early")
    store.backend._fs.get(s3.url, str(tmp_path / "fetched"), recursive=True)
    with pytest.raises(pa.ArrowInvalid):
        load_dataset(tmp_path / "fetched", tmp_path)
    snapshot.load(tmp_path / "data").export(s3.url, storage_options=s3.options)
    assert store.walk() == ["00000-of-00001.parquet"]


def test_a_worker_that_dies_costs_no_row(tmp_path):
    snapshot.save(range(60), tmp_path / "data")
    with running(EXPORT, tmp_path / "data", tmp_path / "out", 1) as process:
        eventually(lambda: len(glob.glob(f"{tmp_path}/.out.unfinished/*")) > 2)
        psutil.Process(process.pid).children()[0].kill()
        assert not (tmp_path / "out").exists()
        assert process.wait() == 0
    assert round_trip(tmp_path / "out", tmp_path / "back") == list(range(60))
    assert all(name.endswith(".parquet") for name in os.listdir(tmp_path / "out"))


def test_bad_arguments_create_nothing(ds, tmp_path):
    for wrong in ({"format": "csv"}, {"shard_bytes": 0}, {"workers": 0}, {"engine": "spark"}):
        with pytest.raises(snapshot.InvalidArgumentError):
            ds.export(tmp_path / "out", **wrong)
    assert os.listdir(tmp_path) == []
