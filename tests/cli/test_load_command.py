import bz2
import gzip
import io
import json
import lzma
import os
import pty
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from snapshot_cli import output

import snapshot

ROWS = [{"n": n, "text": f"row {n}"} for n in range(101)]


@pytest.fixture
def saved(in_an_empty_folder):
    snapshot.save(ROWS, "data", chunk_bytes=500)


@pytest.fixture
def writer(in_an_empty_folder):
    """A save that is running, and has published one row."""
    with snapshot.Writer("live", finish=False) as writer:
        writer.write({"n": 1})
        writer.flush()
        yield writer


def end_with(writer, row):
    writer.write(row)
    writer.flush()
    snapshot.finish("live")


def rows_of(run, format_, *arguments):
    result = run("load", "data", "--format", format_, *arguments)
    return result.rows if format_ == "jsonl" else pa.ipc.open_stream(result.out).read_all().to_pylist()


@pytest.mark.parametrize("format_", ["jsonl", "arrow"])
def test_picking_rows_and_columns(run, saved, format_):
    assert rows_of(run, format_) == ROWS
    assert rows_of(run, format_, "--skip", 40, "--limit", 30) == ROWS[40:70]
    assert rows_of(run, format_, "--skip", 500) == rows_of(run, format_, "--limit", 0) == []
    assert rows_of(run, format_, "--columns", "n", "--limit", 1) == [{"n": 0}]
    assert "Its columns are: n, text" in run("load", "data", "--format", format_, "--columns", "x", code=2).err


@pytest.mark.parametrize("format_", ["jsonl", "arrow"])
@pytest.mark.parametrize(("flag", "shuffle"), [("--shuffle", True), ("--shuffle-live", "live")])
def test_ranks_get_each_row_once_in_the_order_of_the_library(run, saved, format_, flag, shuffle):
    flags = [flag, "--seed", 7, "--epoch", 2, "--shuffle-bytes", "1MiB", "--world-size", 3]
    shares = [rows_of(run, format_, *flags, "--rank", rank) for rank in range(3)]
    assert sorted((row for share in shares for row in share), key=lambda row: row["n"]) == ROWS
    loader = snapshot.load("data").loader(shuffle=shuffle, seed=7, rank=1, world_size=3, shuffle_bytes="1MiB")
    loader.set_epoch(2)
    assert shares[1] == list(loader)[: len(shares[1])]
    assert rows_of(run, format_, *flags, "--rank", 1, "--skip", 10) == shares[1][10:]


def test_remainders_and_launchers(run, saved, monkeypatch):
    last = ("load", "data", "--rank", 2, "--world-size", 3)
    assert run(*last).err == ""
    assert [len(run(*last, "--remainder", rule).rows) for rule in ("keep", "pad", "drop")] == [33, 34, 33]
    expected = run(*last).rows
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert run("load", "data", "--rank", "auto").rows == expected
    run("load", "data", "-o", "all.parquet", code=2)


def test_shared_readers_go_on_where_they_stopped(run, saved):
    shared = ("load", "data", "--shared", "team", "--shuffle")
    rows = run(*shared, "--limit", 5).rows + run(*shared, "--limit", 5).rows
    assert len(rows) == 10
    assert ["team", "1", "0", "10", "0"] in [line.split() for line in run("status", "data").text.splitlines()]
    rows += run(*shared, "--linger").rows
    assert sorted(rows, key=lambda row: row["n"]) == ROWS
    assert run(*shared).rows == []
    assert len(run(*shared, "--state-path", "elsewhere").rows) == len(ROWS)


def test_a_shared_row_that_was_not_written_is_not_done(run, saved):
    assert "No space left" in run("load", "data", "--shared", "team", "-o", "/dev/full", code=1).err
    assert run("load", "data", "--shared", "team").rows == ROWS


@pytest.mark.parametrize(
    "arguments",
    [
        "--shuffle --shuffle-live",
        "--wait --partial",
        "--timeout 1",
        "--limit -1",
        "--rank 3 --world-size 3",
        "--rank first",
        "--remainder some --format arrow",
        "--linger",
        "--raw-csv",
        "--nan-as-null --format arrow",
        "--shared a --rank 0 --world-size 2",
        "--shared a --skip 1",
        "--shared a -o rows.jsonl",
        "--shared a --format arrow",
        "-o rows.xlsx",
        "-o data",
        "-o rows-{00..03}.parquet",
    ],
)
def test_bad_options(run, saved, arguments):
    assert run("load", "data", *arguments.split(), code=2).out == b""
    assert os.listdir() == ["data"]


def test_an_unfinished_save(run, writer):
    assert "--wait" in run("load", "live", code=3).err
    assert run("load", "live", "--partial").rows == [{"n": 1}]
    assert run("load", "live", "--wait", "--timeout", 0.1, code=7).rows == [{"n": 1}]
    for name in ("first.parquet", "first.csv"):
        run("load", "live", "--wait", "--limit", 1, "-o", name)
    assert pq.read_table("first.parquet").to_pylist() == [{"n": 1}]
    assert Path("first.csv").read_text() == "n\n1\n"


def test_a_failed_save_gives_its_rows_and_then_its_error(run):
    with pytest.raises(snapshot.SaveFailedError):
        snapshot.save([2, 1, 0], "failed", map=lambda n: 2 // n)
    result = run("load", "failed", "--wait", code=5)
    assert (result.rows, "ZeroDivisionError" in result.err) == ([1, 2], True)
    Path("kept.jsonl").write_text("as it was")
    run("load", "failed", "--wait", "-o", "kept.jsonl", code=5)
    assert (sorted(os.listdir()), Path("kept.jsonl").read_text()) == (["failed", "kept.jsonl"], "as it was")


@pytest.mark.parametrize("format_", ["csv", "arrow"])
def test_a_pipe_gets_rows_at_once_and_never_loses_a_late_column_silently(start, writer, format_):
    reader = start("load", "live", "--wait", "--format", format_)
    if format_ == "csv":
        assert reader.stdout.readline() + reader.stdout.readline() == b"n\r\n1\r\n"
    else:
        assert pa.ipc.open_stream(reader.stdout).read_next_batch().to_pylist() == [{"n": 1}]
    writer.write({"n": 2, "late": "x"})
    writer.flush()
    assert reader.wait() == 9
    assert b"'late' appeared" in reader.stderr.read()


@pytest.mark.parametrize("name", ["out.csv", "out.arrow", "out.parquet"])
def test_a_file_gets_the_final_schema(run, writer, monkeypatch, name):
    opened = snapshot.load

    def open_and_then_end(*arguments, **options):
        dataset = opened(*arguments, **options)
        if not ending:
            ending.append(pool.submit(end_with, writer, {"n": 2.5, "late": "x"}))
        return dataset

    ending = []
    monkeypatch.setattr(snapshot, "load", open_and_then_end)
    with ThreadPoolExecutor() as pool:
        run("load", "live", "--wait", "-o", name)
    ending[0].result()
    snapshot.save(name, "back")
    assert [(row["n"], row["late"] or None) for row in snapshot.load("back")] == [(1, None), (2.5, "x")]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_no_file(start, number, code):
    reader = start("load", "nothing-yet", "--wait", "-o", "rows.jsonl")
    assert b"waiting" in reader.stderr.readline()
    reader.send_signal(number)
    assert (reader.wait(), os.listdir()) == (code, [])
    assert b"Traceback" not in reader.stderr.read()


@pytest.mark.parametrize("ending", ["closed", "interrupted"])
def test_a_pipe_that_is_not_read_to_its_end(start, ending):
    snapshot.save(range(500_000), "many")
    reader = start("load", "many")
    assert reader.stdout.readline() == b"0\n"
    if ending == "closed":
        reader.stdout.close()
        assert (reader.wait(), reader.stderr.read()) == (0, b"")
    else:
        reader.send_signal(signal.SIGINT)
        assert reader.wait() == 130


def test_a_closed_pipe_ends_a_reader_that_is_waiting_for_rows(start, writer):
    reader = start("load", "live", "--wait")
    assert reader.stdout.readline() == b'{"n":1}\n'
    reader.stdout.close()
    assert (reader.wait(), reader.stderr.read()) == (0, b"")


@pytest.mark.parametrize("suffix", [".gz", ".zst", ".bz2", ".xz"])
def test_compressed_files(run, saved, suffix):
    opener = {".gz": gzip, ".zst": zstandard, ".bz2": bz2, ".xz": lzma}[suffix].open
    run("load", "data", "-o", f"rows.JSONL{suffix}")
    with opener(f"rows.JSONL{suffix}", "rt") as file:
        assert list(map(json.loads, file)) == ROWS


def test_a_replaced_file_keeps_its_permissions_and_links(run, saved):
    Path("private.jsonl").touch(0o600)
    Path("link.jsonl").symlink_to("private.jsonl")
    run("load", "data", "-o", "link.jsonl", "--limit", 1)
    assert (Path("link.jsonl").is_symlink(), Path("private.jsonl").stat().st_mode & 0o777) == (True, 0o600)
    assert json.loads(Path("private.jsonl").read_text()) == ROWS[0]
    assert "no/rows.csv: No such file" in run("load", "data", "-o", "no/rows.csv", code=1).err


def test_devices_and_fifos_are_written_into(run, saved):
    assert run("load", "data", "-o", "/dev/stdout").rows == ROWS
    os.mkfifo("fifo.parquet")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("fifo.parquet").read_bytes)
        run("load", "data", "-o", "fifo.parquet")
    assert pq.read_table(io.BytesIO(received.result())).to_pylist() == ROWS
    assert Path("fifo.parquet").is_fifo()


@pytest.mark.parametrize("format_", output.FORMATS)
def test_only_text_goes_to_a_terminal(run, saved, format_):
    ours, theirs = pty.openpty()
    with open(ours), open(theirs):
        code = 0 if format_ in ("jsonl", "csv") else 2
        said = run("load", "data", "--limit", 1, "--format", format_, "-o", os.ttyname(theirs), code=code).err
        assert "terminal" in said if code else b"\n" in os.read(ours, 100)
