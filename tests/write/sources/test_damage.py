"""Binary files that are damaged, joined or misnamed give the right rows or an error, never fewer or other rows."""

import bz2
import datetime
import gzip
import io
import lzma
import uuid
import zipfile
import zlib

import fsspec
import numpy as np
import pyarrow as pa
import pytest

import snapshot
from snapshot._write.sources.formats import webdataset
from tests.write.sources.reading import items_in_steps, plan, read, saved, write
from tests.write.sources.samples import encoded, example, npy, parquet, record, tar

TABLE = pa.table({"id": range(40)})
ROWS = TABLE.to_pylist()
STREAM = encoded("arrows", TABLE)
ARRAY = np.arange(6).reshape(3, 2)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n"


def zipped(name):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), "x")
    return out.getvalue()


def with_an_unknown_page():
    content = parquet(TABLE, use_dictionary=False)
    assert content[4] == 0x15  # the first page's type comes next
    return content[:5] + b"\x20" + content[6:]


def with_latin_1_text():
    text = pa.array([b"caf\xe9"]).view(pa.string())
    return parquet(pa.table({"names": pa.ListArray.from_arrays([0, 1], text)}))


REFUSED = {
    "joined.parquet": (encoded("parquet", TABLE) * 2, "several files joined"),
    "joined.arrow": (encoded("arrow", TABLE) * 2, "several files joined"),
    "page.parquet": (with_an_unknown_page(), "has 0 of its 40 rows"),
    "text.parquet": (with_latin_1_text(), "column 'names' is not valid"),
    "open.arrows": (STREAM[:-8], "lacks the end marker"),
    "junk.arrows": (STREAM + b"junk junk", "cut off, damaged"),
    "checksum.arrows.gz": (gzip.compress(STREAM)[:-8] + bytes(8), "cut off or damaged"),
    "header.npy": (npy(ARRAY).replace(b" \n", b"(\n"), "header is not valid"),
    "negative.npy.gz": (gzip.compress(npy(ARRAY).replace(b"(3, 2), ", b"(-3, 2),")), "header is not valid"),
    "huge.npy.gz": (gzip.compress(npy(ARRAY).replace(b"2), }" + b" " * 15, b"2" + b"0" * 15 + b"), }")), "cut off"),
    "joined.npy.gz": (gzip.compress(npy(np.asfortranarray(ARRAY)) * 2), "more than one array"),
    "text.npy": (npy(np.array(["a"]))[:-1] + b"\x40", "not valid Unicode"),
    "unsorted.tar": (tar((name, b"x") for name in ["1.jpg", "2.jpg", "1.cls", "2.cls"]), "1.jpg and 1.cls.*--sort"),
    "empty.tfrecord.gz": (b"", "cut off"),
    "second.jsonl.bz2": (bz2.compress(b"1\n") + b"x" + bz2.compress(b"2\n")[1:], "cut off or damaged"),
    "second.jsonl.xz": (lzma.compress(b"1\n", preset=0) + b"not the start of a stream", "cut off or damaged"),
    "array.parquet": (npy(ARRAY), "--input-format npy"),
    **{f"pointer.{suffix}": (POINTER, "git lfs pull") for suffix in ("arrow", "csv", "txt", "json")},
    **{f"parquet.{suffix}": (parquet(TABLE), "--input-format parquet") for suffix in ("csv", "txt", "jsonl")},
    "page.tar": (b"<!DOCTYPE html><html>", "web page"),
    "old.feather": (b"FEA1\0\0\0\0", "version 1"),
    "arrays.npz": (zipped("a.npy"), "numpy.load"),
    "data.zip": (zipped("a.csv"), "zip://"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused_whole_or_in_parts(tmp_path, name):
    content, problem = REFUSED[name]
    path = write(tmp_path / name, content)
    for step in (1 << 30, 300):
        with pytest.raises(snapshot.InputError, match=problem) as caught:
            items_in_steps(plan(path), step)
        assert str(path) in str(caught.value)


def test_a_save_reports_a_cut_off_compressed_file_as_bad_input(tmp_path):
    with pytest.raises(snapshot.InputError, match=r"a\.npy\.gz is cut off"):
        saved(tmp_path, write(tmp_path / "a.npy.gz", gzip.compress(npy(ARRAY))[:-3]))


def test_a_stream_without_an_end_marker_can_be_opened_by_hand(tmp_path):
    with pa.OSFile(str(write(tmp_path / "a.arrows", STREAM[:-8]))) as file:
        assert list(saved(tmp_path, pa.ipc.open_stream(file))) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("a.arrows", STREAM * 2, ROWS * 2),
        ("a.jsonl.bz2", bz2.compress(b"1\n") + bz2.compress(b"") + bz2.compress(b"2\n"), [1, 2]),
        ("a.jsonl.xz", lzma.compress(b"1\n", preset=0) + bytes(4) + lzma.compress(b"2\n", preset=0), [1, 2]),
        ("a.tfrecord.zlib", b"".join(zlib.compress(record(example(n))) for n in (1, 2)), [{"n": 1}, {"n": 2}]),
    ],
    ids=["arrow", "bz2", "xz", "zlib"],
)
def test_joined_streams_are_all_read(tmp_path, name, content, rows):
    assert read(write(tmp_path / name, content)) == rows


def test_a_shard_that_ends_in_zeros(tmp_path, monkeypatch):
    monkeypatch.setattr(webdataset, "_MOST_PADDING", 20_000)
    with pytest.raises(snapshot.InputError, match="unfinished download"):
        read(write(tmp_path / "a.tar", tar([("a.jpg", b"1")]) + bytes(20_000)))


def test_a_shard_may_repeat_a_whole_sample(tmp_path):
    rows = read(write(tmp_path / "a.tar", tar((f"{key}.{suffix}", b"") for key in "aba" for suffix in "xy")))
    assert rows == [{"__key__": key, "x": b"", "y": b""} for key in "aba"]


@pytest.mark.parametrize("nest", [lambda time: time, lambda time: [{"n": 1, "time": time}]], ids=["flat", "nested"])
@pytest.mark.parametrize("year", [1, 9999])
def test_int96_times_do_not_wrap_around(tmp_path, year, nest):
    rows = [{"id": 1, "until": nest(time)} for time in (datetime.datetime(year, 12, 31), None)]
    path = write(tmp_path / "a.parquet", parquet(pa.Table.from_pylist(rows), use_deprecated_int96_timestamps=True))
    with pytest.raises(snapshot.InputError, match=r"column 'until.*int96_unit=us"):
        read(path)
    assert read(path, int96_unit="us") == rows


def test_npy_with_a_long_header(tmp_path):
    names = [f"{i:0200}" for i in range(320)]
    with pytest.warns(UserWarning, match="format 2.0"):
        content = npy(np.ones(1, [(name, "i1") for name in names]))
    assert read(write(tmp_path / "a.npy", content)) == [dict.fromkeys(names, 1)]


@pytest.fixture(params=["local", "memory"])
def folder_of(request, tmp_path):
    url = str(tmp_path) if request.param == "local" else f"memory://{uuid.uuid4().hex}"

    def make(files):
        for name, content in files.items():
            with fsspec.open(f"{url}/{name}", "wb") as file:
                file.write(content)
        return url

    return make


def test_what_a_desktop_leaves_among_pictures_is_left_out(folder_of):
    names = ["1.jpg", "Thumbs.db", "desktop.ini", "1.jpg:Zone.Identifier"]
    assert read(folder_of({f"cat/{name}": b"x" for name in names})) == [{"path": "cat/1.jpg", "bytes": b"x"}]


def test_a_pointer_is_not_stored_as_a_picture(tmp_path):
    with pytest.raises(snapshot.InputError, match=r"1\.jpg.*git lfs pull"):
        read(write(tmp_path / "1.jpg", POINTER))


@pytest.mark.parametrize("folder", ["", "day=1/lang=en/", "Xq/"])
def test_a_delta_table_is_refused_however_its_files_are_picked(folder_of, folder):
    url = folder_of({f"t/{folder}part-{n}.parquet": parquet(TABLE) for n in range(2)} | {"t/_delta_log/0.json": b"{}"})
    named = [f"{url}/t/{folder}part-{n}.parquet" for n in range(2)]
    for patterns in [[url], [f"{url}/**/part-*.parquet"], [f"{url}/t/{folder}"], named]:
        with pytest.raises(snapshot.InputError, match=r"/t\b.* is a Delta Lake table"):
            read(*patterns)
    assert read(named[0]) == ROWS


def test_an_iceberg_table(folder_of):
    url = folder_of({"t/data/day=1/a.parquet": parquet(TABLE), "t/metadata/v1.metadata.json": b"{}"})
    with pytest.raises(snapshot.InputError, match="Iceberg"):
        read(f"{url}/t/data")


SCALAR_SPEC = rb"\212\002\004\022\000\030\t"
ONE = record(b"\x08\x09\x12\x00\x22\x08" + (1).to_bytes(8, "little"))


def distributed(folder, chunks, spec=SCALAR_SPEC):
    write(folder / "snapshot.metadata", b'element_spec: "%s"\n' % spec)
    write(folder / "DONE", "")
    for name, content in chunks.items():
        write(folder / "chunks" / f"chunk_{name}", content)
    return folder


def test_tensorflow_streams_may_differ_in_length(tmp_path):
    assert read(distributed(tmp_path, {"0_0_1": ONE, "2_0_-1": ONE, "2_1_1": ONE})) == [1, 1, 1]


@pytest.mark.parametrize(
    ("chunks", "spec", "problem"),
    [
        ({"0_0_1": ONE, "1_1_1": ONE}, SCALAR_SPEC, "lacks the file chunks/chunk_1_0_"),
        ({"0_0_1": b""}, SCALAR_SPEC, "chunk_0_0_1 is empty"),
        ({"0_0_1": ONE}, rb"\252\003\016\n\014\n\001\377\022\007" + SCALAR_SPEC, "damaged metadata"),
    ],
    ids=["gap", "empty", "key"],
)
def test_a_damaged_tensorflow_snapshot(tmp_path, chunks, spec, problem):
    with pytest.raises(snapshot.InputError, match=problem):
        read(distributed(tmp_path, chunks, spec))
