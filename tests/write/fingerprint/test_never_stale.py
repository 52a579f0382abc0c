"""`mode="cache"` gives the rows of a fresh save, whatever changed outside the fingerprint."""

import argparse
import asyncio
import concurrent.futures
import http.server
import json
import linecache
import multiprocessing
import os
import pathlib
import random
import sqlite3
import subprocess
import tempfile
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import snapshot
from tests.support import tokenizers
from tests.support.processes import output_of
from tests.write.fingerprint.cases import defined
from tests.write.sources.reading import write

ITEMS = range(100)
UNSAMPLED = 50  # no replay sees a change to this item's row


def cached(data, path, **options):
    return snapshot.save(data, path, mode="cache", **options).version, list(snapshot.load(path))


def in_sqlite(file, k):
    with sqlite3.connect(file) as db:
        db.executescript(f"drop table if exists t; create table t as select {k}")
    db.close()


def in_a_folder(folder, k):
    write(folder / str(k), "")


def in_text(file, k):
    file.write_text(str(k))


def in_its_date(file, k):
    file.touch()
    os.utime(file, (k, k))


def in_numpy(file, k):
    with open(file, "wb") as opened:
        np.save(opened, k)


def in_parquet(file, k):
    pq.write_table(pa.table({"k": [k]}), file)


def in_tokenizer(file, k):
    tokenizers.backend([*"abc"[:k], "fish"]).save(str(file))


# `at()` hides the path from the fingerprint; FILE and FOLDER show it.
READERS = {
    "open": (in_text, "int(open(at()).read())"),
    "numpy": (in_numpy, "int(np.load(at()))"),
    "sqlite": (in_sqlite, "sqlite3.connect(at()).execute('select * from t').fetchone()[0]"),
    "listing": (in_a_folder, "len(os.listdir(at()))"),
    "thread": (in_text, "int(futures.ThreadPoolExecutor().submit(lambda: open(at()).read()).result())"),
    "program": (in_text, "int(subprocess.check_output(['cat', at()]))"),
    "shell": (in_text, "int(subprocess.check_output(f'cat <{at()}', shell=True))"),
    "linecache": (in_text, "int(linecache.checkcache() or linecache.getline(at(), 1))"),
    "date": (in_its_date, "int(os.path.getmtime(at()))"),
    "native": (in_parquet, "pq.read_table(FILE)['k'][0].as_py()"),
    "native, in a folder": (in_parquet, "pq.read_table(FOLDER / 'side.bin')['k'][0].as_py()"),
    "tokenizer": (in_tokenizer, "Tokenizer.from_file(FILE).encode('fish').ids[0] - 2"),
}


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("reader", READERS)
def test_a_file_that_map_reads(tmp_path, path, reader, capsys):
    from tokenizers import Tokenizer

    (put, read), file = READERS[reader], tmp_path / "side.bin"
    modules = {
        "np": np,
        "linecache": linecache,
        "pq": pq,
        "os": os,
        "sqlite3": sqlite3,
        "subprocess": subprocess,
        "futures": concurrent.futures,
    }
    source = f"def at(): return BACKWARDS[::-1]\ndef f(n): return {read} if n == {UNSAMPLED} else 0"
    names = {"BACKWARDS": str(file)[::-1], "FILE": str(file), "FOLDER": tmp_path, "Tokenizer": Tokenizer}
    for k in (1, 2):
        put(file, k)
        for _ in range(2):
            version, rows = cached(ITEMS, path, map=defined(source, **modules, **names))
            assert (version, rows[UNSAMPLED]) == (k, k)
    assert "side.bin changed" in capsys.readouterr().err


SHAPES = {
    "class": "class f:\n def __init__(s): s.k = read()\n def __call__(s, n): return s.k * (n == 50)",
    "generator": "def f(n):\n yield read() * (n == 50)",
    "async": "async def f(n):\n await asyncio.sleep(0)\n return read() * (n == 50)",
    "async generator": "async def f(n):\n yield read() * (n == 50)",
}


@pytest.mark.parametrize(
    ("shape", "data", "options"),
    [
        *((shape, list, {}) for shape in SHAPES),
        ("class", list, {"workers": 2}),
        ("class", iter, {"workers": 1, "depends_on": 1}),
        ("class", list, {"workers": 2, "engine": "threads"}),
    ],
)
def test_wherever_map_runs(tmp_path, path, shape, data, options):
    source = "def read():\n with open(BACKWARDS[::-1]) as file: return int(file.read())\n" + SHAPES[shape]
    function = defined(source, BACKWARDS=str(tmp_path / "k")[::-1], asyncio=asyncio)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for k, text in [(1, "1"), (1, "1"), (2, "2")]:
            write(tmp_path / "k", text)
            engine = {"engine": pool} if "engine" in options else {}
            version, rows = cached(data(ITEMS), path, map=function, **options | engine)
            assert (version, rows[UNSAMPLED]) == (k, k)


@pytest.mark.parametrize(
    "put_and_read",
    [
        (in_text, lambda at: int(pathlib.Path(at).read_text())),
        (in_parquet, lambda at: pq.read_table(at)["k"][0].as_py()),
    ],
)
def test_items_that_are_paths(tmp_path, path, put_and_read):
    put, read = put_and_read
    for n in range(20):
        put(tmp_path / f"{n}.bin", n)
    data = write(tmp_path / "in.jsonl", "".join(json.dumps({"at": f"{tmp_path}/{n}.bin"}) + "\n" for n in range(20)))
    assert [cached(data, path, map=lambda row: read(row["at"]))[0] for _ in range(2)] == [1, 1]
    put(tmp_path / "12.bin", -1)
    assert cached(data, path, map=lambda row: read(row["at"])) == (2, [*range(12), -1, *range(13, 20)])


@pytest.mark.parametrize("before", [0, 100], ids=["at once", "past the samples"])
def test_a_file_that_the_source_reads(tmp_path, path, before):
    backwards = str(tmp_path / "lines")[::-1]

    def lines():
        yield from [0] * before
        with open(backwards[::-1]) as file:
            yield from map(int, file)

    for version, last in [(1, 1), (1, 1), (2, 2)]:
        write(tmp_path / "lines", "0\n" * 200 + f"{last}\n")
        assert cached(lines, path) == (version, [0] * (before + 200) + [last])


@pytest.mark.parametrize("look", ["os.path.exists(at())", "Path(at()).is_file()", "os.access(at(), os.R_OK)"])
def test_a_file_that_map_only_looks_for(tmp_path, path, look):
    source = f"def at(): return BACKWARDS[::-1]\ndef f(n): return n == {UNSAMPLED} and {look}"
    function = defined(source, BACKWARDS=str(tmp_path / "flag")[::-1], os=os, Path=pathlib.Path)
    for is_there in (False, False, True, True):
        if is_there:
            write(tmp_path / "flag", "")
        version, rows = cached(ITEMS, path, map=function)
        assert (version, rows[UNSAMPLED]) == (1 + is_there, is_there)


def test_what_map_writes_is_no_input(tmp_path, path):
    log = pathlib.Path(write(tmp_path / "log.txt", ""))

    def noisy(n):
        with open(log, "a") as file, tempfile.TemporaryDirectory() as folder:
            file.write(".")
            if not os.path.isdir(tmp_path / "made"):
                os.mkdir(tmp_path / "made")
            pathlib.Path(folder, "x").write_text(str(n))
            return pathlib.Path(folder, "x").read_text()

    assert [cached(range(3), path, map=noisy)[0] for _ in range(2)] == [1, 1]


@pytest.mark.parametrize(
    "read", ["environ.get('SIZE')", "getenv('SIZE')", "environ.copy().get('SIZE')", "{**environ}.get('SIZE')"]
)
def test_a_variable_that_map_reads(path, monkeypatch, read):
    function = defined(
        f"from os import environ, getenv\ndef f(n): return (getenv('RANK'), {read})[1] if n == 50 else ''"
    )
    for rank, (version, value) in enumerate([(1, None), (1, None), (2, "hunter2"), (2, "hunter2"), (3, "b")]):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("SIZE", value) if value else monkeypatch.delenv("SIZE", raising=False)
        found, rows = cached(ITEMS, path, map=function)
        assert (found, rows[UNSAMPLED]) == (version, value)
    assert b"hunter2" not in b"".join(file.read_bytes() for file in path.rglob("*.json"))


@pytest.mark.parametrize("folder", ["site-packages", "target"])
def test_an_upgraded_library(tmp_path, path, folder):
    code = "import sys, snapshot\ndef f(n):\n import upper\n return upper.g(n)\n"
    code += "print(snapshot.save(range(100), sys.argv[1], map=f, mode='cache').version, snapshot.load(sys.argv[1])[50])"
    for place, (version, k) in enumerate([(1, 1), (1, 1), (2, 2)]):
        root = tmp_path / str(place) / folder
        write(
            root / "upper.py",
            "import threading, lower\nLOCAL = threading.local()\ndef g(n): return LOCAL and lower.K * (n == 50)",
        )
        write(root / "lower.py", f"K = {k}")
        write(root / "the_upper-1.dist-info" / "RECORD", "upper.py,,\n")
        write(root / "the_upper-1.dist-info" / "METADATA", "Requires-Dist: Lower>=1\n")
        write(root / f"lower-{k}.dist-info" / "RECORD", "lower.py,,\n")
        assert output_of(code, path, env={"PYTHONPATH": str(root)}) == f"{version} {k}\n"


@pytest.mark.parametrize(
    "lazily", ["@functools.cache\ndef k(): return read()", "K = None\ndef k():\n global K\n K = K or read()\n return K"]
)
def test_a_file_that_an_earlier_save_loaded(tmp_path, lazily):
    def as_in_a_new_process():
        source = "import functools\ndef read():\n with open(BACKWARDS[::-1]) as file: return int(file.read())\n"
        function = defined(f"{source}{lazily}\ndef f(n): return k() * (n == 50)", BACKWARDS=str(tmp_path / "k")[::-1])
        return [cached(ITEMS, tmp_path / name, map=function) for name in ("train", "test", "train")]

    for k in (1, 1, 2):
        write(tmp_path / "k", str(k))
        assert [(version, rows[UNSAMPLED]) for version, rows in as_in_a_new_process()] == [(k, k)] * 3


@pytest.mark.parametrize("options", [{}, {"map_batch_size": 4}])
def test_a_replay_sees_what_nothing_else_does(tmp_path, path, options):
    backwards = str(tmp_path / "flag")[::-1]

    def scaled(n):
        k = 1 + os.path.lexists(backwards[::-1])
        return [int(each) * k for each in n] if options else n * k

    write(tmp_path / "in" / "b.jsonl", "1\n2\n")
    assert [cached(tmp_path / "in", path, map=scaled, **options) for _ in range(2)] == [(1, [1, 2])] * 2
    write(tmp_path / "in" / "c.jsonl", "3\n")
    assert cached(tmp_path / "in", path, map=scaled, **options)[1] == [1, 2, 3]
    write(tmp_path / "in" / "a.jsonl", "0\n")
    assert sorted(cached(tmp_path / "in", path, map=scaled, **options)[1]) == [0, 1, 2, 3]
    write(tmp_path / "flag", "")
    assert [cached(tmp_path / "in", path, map=scaled, **options) for _ in range(2)] == [(4, [0, 2, 4, 6])] * 2


def test_a_source_is_replayed(tmp_path, path):
    backwards = str(tmp_path / "flag")[::-1]

    def numbers():
        yield from (n * (1 + os.path.lexists(backwards[::-1])) for n in range(3))

    assert [cached(numbers, path) for _ in range(2)] == [(1, [0, 1, 2])] * 2
    write(tmp_path / "flag", "")
    assert cached(numbers, path) == (2, [0, 2, 4])


@pytest.mark.parametrize("use", ["random.random()", "np.random.rand()", "dice()", "db.total_changes", "eval('n')"])
def test_what_cannot_be_compared_is_refused_until_it_is_named(path, use):
    db = sqlite3.connect(":memory:")
    function = defined(f"def f(n): return {use}", random=random, np=np, dice=np.random.default_rng(0).random, db=db)
    with pytest.raises(snapshot.InvalidArgumentError, match="depends_on"):
        cached(ITEMS, path, map=function)
    assert not path.exists()
    assert [cached(ITEMS, path, map=function, depends_on=seed)[0] for seed in (1, 1, 2)] == [1, 1, 2]
    db.close()


@pytest.mark.parametrize(
    "source", ["def f(n): return time.time_ns()", "def f(n):\n if n % 7 not in seen: yield seen.add(n % 7) or n"]
)
def test_a_map_that_gives_other_rows_each_time_is_refused_and_loses_nothing(path, source):
    _, rows = cached(ITEMS, path, map=defined(source, time=time, seen=set()))
    with pytest.raises(snapshot.InvalidArgumentError, match=r"other rows each time.*depends_on"):
        cached(ITEMS, path, map=defined(source, time=time, seen=set()))
    assert list(snapshot.load(path)) == rows


def test_a_map_that_an_earlier_call_has_used_up_saves_nothing_over_its_rows(path):
    once_each = defined("def f(n):\n if n not in seen: yield seen.add(n) or n", seen=set())
    cached(ITEMS, path, map=once_each)
    with pytest.raises(snapshot.InvalidArgumentError, match=r"global 'seen'.*depends_on"):
        cached(ITEMS, path, map=once_each)
    assert list(snapshot.load(path)) == list(ITEMS)


def test_what_only_the_workers_can_see_is_refused_until_it_is_named(path, monkeypatch):
    function = defined(f"def f(n): return os.environ.get('SIZE') if n == {UNSAMPLED} else ''", os=os)
    spawn = multiprocessing.get_context("spawn")
    monkeypatch.setenv("SIZE", "the workers'")
    with concurrent.futures.ProcessPoolExecutor(1, spawn) as pool:
        pool.submit(int).result()
        monkeypatch.setenv("SIZE", "ours")
        options = {"map": function, "engine": pool, "workers": 1}
        assert cached(ITEMS, path, **options)[1][UNSAMPLED] == "the workers'"
        with pytest.raises(snapshot.InvalidArgumentError, match=r"variable SIZE.*depends_on"):
            cached(ITEMS, path, **options)
        assert [cached(ITEMS, path, **options, depends_on=1)[0] for _ in range(2)] == [2, 2]
        monkeypatch.setenv("SIZE", "ours, changed")
        assert cached(ITEMS, path, **options, depends_on=1)[0] == 3


def test_a_file_on_the_workers_machine_alone(tmp_path, path, monkeypatch):
    file, spawn = write(tmp_path / "k", "1"), multiprocessing.get_context("spawn")
    function = defined("def f(n): return len(open(AT[::-1]).read()) if n == 50 else 0", AT=str(file)[::-1])
    monkeypatch.setattr("platform.node", lambda: "laptop")
    with concurrent.futures.ProcessPoolExecutor(1, spawn) as pool:
        options = {"map": function, "engine": pool, "workers": 1}
        cached(ITEMS, path, **options)
        cached(ITEMS, tmp_path / "named", **options, depends_on=1)
        file.unlink()
        with pytest.raises(snapshot.InvalidArgumentError, match=r"the file .*/k.*depends_on"):
            cached(ITEMS, path, **options)
        assert cached(ITEMS, tmp_path / "named", **options, depends_on=1)[0] == 1


def test_observing_changes_nothing_for_the_program(tmp_path, path):
    code = """
        import collections.abc, copy, os, pickle, shutil, subprocess, sys, threading, snapshot

        def functions():
            return [os.stat, os.access, threading.Thread.start, os.environ.__getitem__, os.environ.__iter__]

        def probe(_):
            assert isinstance(os.environ.items(), collections.abc.ItemsView) and type(os.environ.copy()) is dict
            assert dict(copy.deepcopy(os.environ)) == dict(os.environ.items()) and os.environb[b"K"] == b"v"
            assert pickle.loads(pickle.dumps(os.stat)) is os.stat
            assert subprocess.check_output("echo $K", shell=True, env=os.environ) == b"v\\n"
            shutil.copy2(sys.argv[2], f"{sys.argv[2]}-copy", follow_symlinks=False)
            os.unlink(f"{sys.argv[2]}-copy")
            if not (child := os.fork()):
                os._exit(os.environ["K"] != "v")
            return os.waitpid(child, 0)[1]

        before = functions()
        for function in (probe, probe, abs, abs, lambda n: 1 / 0):
            try:
                snapshot.save([0], sys.argv[1], map=function, mode="overwrite" if function is probe else "cache")
                assert list(snapshot.load(sys.argv[1])) == [0]
            except snapshot.SnapshotError as error:
                print("ZeroDivisionError" in str(error))
            assert functions() == before
    """
    (tmp_path / "link").symlink_to("nowhere")
    assert output_of(code, path, tmp_path / "link", env={"K": "v"}) == "True\n"


def test_prune_removes_what_only_old_versions_read(tmp_path, path):
    for name in ("alice", "bob"):
        cached([str(write(tmp_path / name, name))], path, map=lambda at: len(pathlib.Path(at).read_text()))
    snapshot.prune(path, older_than=0)
    assert b"alice" not in b"".join(file.read_bytes() for file in path.glob("observations/*/*"))
    assert cached([str(tmp_path / "bob")], path, map=lambda at: len(pathlib.Path(at).read_text())) == (2, [3])


def test_with_depends_on_a_hit_calls_nothing(path):
    calls = []
    for _ in range(2):
        cached(range(3), path, map=lambda n: calls.append(n) or n, depends_on="v1")
    assert calls == [0, 1, 2]


def test_changed_metadata(path):
    assert [cached([1], path, metadata=given)[0] for given in ({"a": 1}, {"a": 1}, {"a": 2}, None)] == [1, 1, 2, 3]
    assert snapshot.load(path).metadata == {}
    assert snapshot.save([1], path, mode="resume", metadata={"a": 3}).version == 3


class ByQuery(http.server.BaseHTTPRequestHandler):
    """Every address has the same size and date. One under /bare has neither."""

    def do_GET(self):
        self.send_response(200)
        if not self.path.startswith("/bare"):
            self.send_header("Content-Length", "2")
            self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.end_headers()
        self.wfile.write(f"{self.path[-1]}\n".encode() if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


def test_web_addresses(path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), ByQuery) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            queries = ["page=1", "page=1", "page=2", "X-Amz-Signature=hunter2&page=2"]
            assert [cached(f"{url}/a.jsonl?{query}", path) for query in queries] == [(1, [1])] * 2 + [(2, [2])] * 2
            with pytest.raises(snapshot.InvalidArgumentError, match=r"no ETag or date.*depends_on"):
                cached(f"{url}/bare/a.jsonl?page=3", path)
            assert cached(f"{url}/bare/a.jsonl?page=3", path, depends_on="today") == (3, [3])
        finally:
            server.shutdown()


def test_a_lost_record_is_no_hit(path):
    cached(ITEMS, path, map=abs)
    for file in path.glob("observations/*/*"):
        file.unlink()
    assert cached(ITEMS, path, map=abs)[0] == 2


def test_a_cached_function_of_the_main_script_reaches_the_workers(path):
    code = """
        import functools, sys, snapshot
        @functools.cache
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        for _ in range(2):
            print(snapshot.save([10, 80], sys.argv[1], map=lambda n: fib(n), workers=1, mode="cache").version)
    """
    assert output_of(code, path) == "1\n1\n"
    assert list(snapshot.load(path)) == [55, 23416728348467685]


PROGRAM = """
def side():
    with open(BACKWARDS[::-1]) as file:
        return int(file.read())

def first(table):
    return next(iter(table))

def f(n):
    os.write(CALLS, b".")
    rare = [side(), int(os.environ["K"]), settings.k, first(TABLE), {code}] if n % 50 == 41 else []
    return [n + len(os.path.realpath(BACKWARDS[::-1] + "link")), *rare]
"""


@pytest.mark.parametrize("seed", range(2))
def test_after_random_changes_the_rows_are_those_of_a_fresh_save(tmp_path, path, monkeypatch, seed):
    dice, world = random.Random(seed), dict.fromkeys(["code", "value", "order", "file", "variable", "link", "input"], 0)
    calls, added = os.open(tmp_path / "calls", os.O_WRONLY | os.O_CREAT), 1

    def function():
        settings = argparse.Namespace(k=world["value"], rank=dice.random())
        table = dict.fromkeys([1, 2][:: -1 if world["order"] else 1], 0)
        names = {"BACKWARDS": str(tmp_path / "side")[::-1], "CALLS": calls, "TABLE": table, "settings": settings}
        return defined("# a comment\n" * dice.randrange(3) + PROGRAM.format(code=world["code"]), os=os, **names)

    for step in range(16):
        changes = dice.sample([*world, "added"], dice.choice([0, 1, 1, 2]))
        world |= {name: 1 - world[name] for name in changes if name in world}
        added += "added" in changes
        write(tmp_path / "side", str(world["file"]))
        monkeypatch.setenv("K", str(world["variable"]))
        (tmp_path / "sidelink").unlink(missing_ok=True)
        (tmp_path / "sidelink").symlink_to("x" * (1 + world["link"]))  # only a replay can see this
        for number in range(added):
            write(tmp_path / "in" / f"{number:02}.jsonl", "".join(f"{n + world['input']}\n" for n in range(60)))
        before = os.fstat(calls).st_size
        _, rows = cached(tmp_path / "in", path, map=function())
        assert changes or not step or os.fstat(calls).st_size - before <= 8
        snapshot.save(tmp_path / "in", tmp_path / "fresh", map=function(), mode="overwrite")
        assert list(map(list, rows)) == list(map(list, snapshot.load(tmp_path / "fresh"))), (step, changes)
    os.close(calls)
