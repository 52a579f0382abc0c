"""The format as docs/internals/format.md gives it, and what damage does."""

import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import snappy
from xxhash import xxh3_64_hexdigest

import snapshot
from tests.support.loading import no_early_flush

ROWS = [{"id": i, "text": f"row {i}"} for i in range(60)]
CODECS = ["zstd", "snappy", "gzip", "none"]


def write(path, rows=ROWS, each=20, **options):
    with snapshot.Writer(path, **options) as writer:
        for start in range(0, len(rows), each):
            for row in rows[start : start + each]:
                writer.write(row)
            writer.flush()


def write_at_once(path, table, **options):
    """In full chunks. A `save` begins with small ones."""
    with no_early_flush(), snapshot.Writer(path, flush_interval=600, **options) as writer:
        writer.write_batch(table)


def records(path):
    return sorted(path.glob("manifest/*/0*/*.json"))


def chunks(path):
    return [
        path / chunk["file"] for r in records(path) for chunk in json.loads(r.read_bytes())["record"].get("chunks", [])
    ]


def rewrite(path, file, change):
    """Change a record as a hostile or faulty writer would, with a valid checksum."""
    stored = json.loads(file.read_bytes())
    change(stored["record"])
    rest = f'{stored["token"]}","record":{json.dumps(stored["record"])}}}\n'.encode()
    checksum = xxh3_64_hexdigest(str(file.relative_to(path)).encode() + rest)
    file.write_bytes(f'{{"checksum":"{checksum}","token":"'.encode() + rest)


def assert_corrupt(path, file):
    rows = []
    for read in (lambda: rows.extend(snapshot.load(path, wait=True, timeout=30)), lambda: snapshot.verify(path)):
        with pytest.raises(snapshot.CorruptError) as caught:
            read()
        assert str(file) in str(caught.value)
    assert rows == ROWS[: len(rows)]


@pytest.mark.parametrize("codec", CODECS)
def test_pyarrow_alone_reads_the_chunks(path, codec):
    table = pa.table({"n": np.arange(200_000), "tag": pa.array(["a", "b"] * 100_000).dictionary_encode()})
    snapshot.save(table, path, compression=codec)
    tables = []
    for file in chunks(path):
        stream = io.BytesIO(snappy.StreamDecompressor().decompress(file.read_bytes())) if codec == "snappy" else file
        tables.append(pa.ipc.open_stream(pa.input_stream(stream)).read_all())
    assert pa.concat_tables(each.cast(table.schema) for each in tables).equals(table)


def test_auto_compresses_only_what_shrinks(tmp_path):
    snapshot.save([np.random.default_rng(0).bytes(100_000)], tmp_path / "noise")
    snapshot.save([bytes(100_000)], tmp_path / "zeros")
    assert [file.suffix for name in ("noise", "zeros") for file in chunks(tmp_path / name)] == [".arrows", ".zst"]


def test_a_big_dictionary_is_not_repeated_in_every_block(path):
    words = pa.array([f"word number {i}" for i in range(200_000)])
    table = pa.table({"word": words.dictionary_encode(), "view": words.cast(pa.string_view())})
    assert snapshot.save(table, path, compression=None).bytes < 1.5 * table.get_total_buffer_size()
    assert snapshot.load(path).to_arrow().to_pydict() == table.to_pydict()


@pytest.mark.parametrize("codec", CODECS)
def test_a_flipped_bit_anywhere_in_a_chunk(path, codec):
    write(path, compression=codec)
    file = chunks(path)[1]
    whole = file.read_bytes()
    for at in [*range(0, len(whole), 23), len(whole) - 1]:
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        assert_corrupt(path, file)


def test_a_flipped_bit_anywhere_in_a_record(path):
    write(path)
    for file in (records(path)[2], path / "snapshot.json"):
        whole = file.read_bytes()
        for at in range(0, len(whole), 7):
            file.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
            assert_corrupt(path, file)
        file.write_bytes(whole)


@pytest.mark.parametrize("keep", [None, 0, 100, -1])
def test_a_cut_or_missing_chunk(path, keep):
    write(path)
    file = chunks(path)[1]
    file.unlink() if keep is None else file.write_bytes(file.read_bytes()[:keep])
    assert_corrupt(path, file)


@pytest.mark.parametrize("missing", [[0], [2], [1, 2, 3]])
def test_missing_manifest_records(path, missing):
    write(path)
    files = records(path)
    for number in missing:
        files[number].unlink()
    assert_corrupt(path, files[missing[0]])


def test_a_tailing_reader_notices_a_gap(path):
    with snapshot.Writer(path) as writer:
        rows = snapshot.load(path, wait=True)
        for row in ROWS[:2]:
            writer.write(row)
            writer.flush()
        records(path)[1].unlink()
        with pytest.raises(snapshot.CorruptError, match=r"000000001\.json"):
            list(rows)


def test_swapped_files(path):
    write(path)
    first, second = chunks(path)[:2]
    shutil.copy(first, second)
    assert_corrupt(path, second)
    shutil.copy(*records(path)[1:3])
    assert_corrupt(path, records(path)[2])


@pytest.mark.parametrize(
    "name", ["../other.arrows", "/etc/hostname", "streams/../../0.arrows", "s3://b/streams/a/0.arrows"]
)
def test_a_record_cannot_name_a_file_outside(path, name):
    write(path)
    rewrite(path, records(path)[1], lambda record: record["chunks"][0].update(file=name))
    assert_corrupt(path, records(path)[1])


@pytest.mark.parametrize("field", ["index_raw_size", "raw_size", "size", "index_offset", "blocks"])
def test_a_record_cannot_ask_for_a_huge_block(path, field):
    write(path)
    rewrite(path, records(path)[1], lambda record: record["chunks"][0].update({field: 2**50}))
    assert_corrupt(path, chunks(path)[0])


def test_a_newer_format_is_refused(path):
    write(path)
    (path / "snapshot.json").write_text('{"format": 3}')
    for call in (snapshot.load, snapshot.status, lambda path: snapshot.save([1], path, mode="overwrite")):
        with pytest.raises(snapshot.FailedPreconditionError, match="format 3"):
            call(path)


def test_a_long_manifest_opens_through_summaries_or_without(path, monkeypatch):
    write(path, list(range(300)), each=1)
    reads, get = [], snapshot._storage.local.LocalBackend.get
    monkeypatch.setattr(
        snapshot._storage.local.LocalBackend, "get", lambda self, name: reads.append(name) or get(self, name)
    )
    assert list(snapshot.load(path)) == list(range(300))
    assert len(reads) < 30
    (summary,) = path.glob("manifest/*/summaries/256/*.json")
    summary.write_bytes(summary.read_bytes()[:-9])
    with pytest.raises(snapshot.CorruptError, match="deleting it is safe"):
        snapshot.load(path)
    summary.unlink()
    next(path.glob("manifest/*/summaries/16/*.json")).unlink()
    assert list(snapshot.load(path)) == list(range(300))
    assert snapshot.verify(path).rows == 300


def test_a_big_dictionary_of_views_is_stored(path):
    labels = [f"a rather long label number {number}" for number in range(5000)]
    column = pa.DictionaryArray.from_arrays(pa.array(range(5000)), pa.array(labels, pa.string_view()))
    snapshot.save(pa.table({"label": column}), path)
    assert list(snapshot.load(path)["label"]) == labels
