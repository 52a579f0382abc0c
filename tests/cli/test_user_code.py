import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest
from snapshot_cli.user_code import load_map

import snapshot

WITH_A_SIBLING = """
import dataclasses
import helper

@dataclasses.dataclass
class Settings:
    offset: int = 1

def step(n):
    return helper.double(n) + Settings().offset
"""
WITH_A_LOCK = """
import threading
import helper

lock, log = threading.Lock(), open(__file__ + ".log", "a")

def step(n):
    with lock:
        log.write("called")
    return helper.double(n) + 1

class Step:
    def __init__(self):
        self.lock = lock
    def __call__(self, n):
        return step(n)

instance = Step()
"""


@pytest.fixture(autouse=True)
def code(in_an_empty_folder):
    Path("code").mkdir()
    Path("code/helper.py").write_text("def double(n): return 2 * n\n")
    Path("in.jsonl").write_text("0\n1\n2\n")


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        ("steps.py", WITH_A_SIBLING, "step"),
        ("random.py", WITH_A_LOCK, "Step"),
        ("my-steps.py", WITH_A_LOCK, "instance"),
    ],
    ids=["by value", "named like a standard module", "an object with a lock"],
)
def test_a_map_runs_here_and_on_workers_as_one_save(run, file, text, name):
    Path("code", file).write_text(text)
    run("save", "in.jsonl", "here", "--map", f"code/{file}:{name}")
    run("save", "in.jsonl", "there", "--map", f"code/{file}:{name}", "--workers", 1)
    run("save", "in.jsonl", "there", "--map", f"code/{file}:{name}", "--resume")
    assert list(snapshot.load("here")) == list(snapshot.load("there")) == [1, 3, 5]


def test_a_map_and_its_siblings_reach_a_machine_that_lacks_the_files():
    Path("code/steps.py").write_text(WITH_A_SIBLING)
    pickled = cloudpickle.dumps(load_map("code/steps.py:step"), pickle.HIGHEST_PROTOCOL)
    shutil.rmtree("code")
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(20))"
    assert subprocess.check_output([sys.executable, "-c", program], input=pickled) == b"41\n"


@pytest.mark.parametrize("text", [WITH_A_SIBLING, WITH_A_LOCK], ids=["by value", "with a lock"])
def test_resume_knows_the_map_from_any_folder_and_sees_a_change(run, start, text):
    Path("code/steps.py").write_text(text)
    assert start("save", "../in.jsonl", "../out", "--map", "steps.py:step", cwd="code").wait() == 0
    again = ("save", "in.jsonl", "out", "--map", "code/steps.py:step", "--resume")
    run(*again)
    Path("code/steps.py").write_text(text.replace("helper.double(n) +", "helper.double(n) -"))
    del sys.modules["steps"]
    assert "map's code" in run(*again, code=10).err


def test_a_map_from_a_module_in_batches_with_a_schema(run):
    Path("batched.py").write_text(
        "import pyarrow as pa\nSCHEMA = pa.schema({'sum': pa.int8()})\ndef total(ns): return {'sum': [int(sum(ns))]}"
    )
    run("save", "in.jsonl", "out", "--map", "batched:total", "--map-batch-size", 3, "--schema", "batched.py:SCHEMA")
    assert run("load", "out").rows == [{"sum": 3}]
    assert snapshot.load("out").schema.field("sum").type == "int8"


@pytest.mark.parametrize("name", ["ROWS", "returned", "generated", "Indexed"])
def test_python_sources(run, name):
    Path("rows.py").write_text(
        "ROWS = [0, 1]\ndef returned(): return range(2)\ndef generated(): yield from ROWS\n"
        "class Indexed:\n    def __len__(self): return 2\n    def __getitem__(self, i): return i\n"
    )
    run("save", f"rows.py:{name}", "out")
    assert run("load", "out").rows == [0, 1]


def test_a_detached_save_of_a_generator_outlives_the_command(run, start):
    waits = (
        "import os, time\ndef rows():\n    while not os.path.exists('go'): time.sleep(0.01)\n    yield from range(3)\n"
    )
    Path("rows.py").write_text(waits)
    Path("code/steps.py").write_text(WITH_A_LOCK)
    command = start("save", "rows.py:rows", "out", "--detach", "--map", "code/steps.py:step", "--workers", 2)
    said = command.communicate()[1]
    Path("go").touch()
    assert (command.returncode, b"status --watch" in said) == (0, True)
    assert run("load", "out", "--wait", "--timeout", 60).rows == [1, 3, 5]


@pytest.mark.parametrize(
    ("text", "arguments", "shown"),
    [
        ("def f(n):\n    return 1 / n\n", "in.jsonl out --map bad.py:f", "return 1 / n"),
        ("def f():\n    return 1 / 0\n", "bad.py:f out", "return 1 / 0"),
        ("import not_installed\n", "in.jsonl out --map bad.py:f", "import not_installed"),
        ("import not_installed\n", "in.jsonl out --map bad:f", "import not_installed"),
        ("def f(:\n", "in.jsonl out --map bad.py:f", "SyntaxError"),
        ("import sys\nsys.exit(0)\n", "in.jsonl out --map bad.py:f", "sys.exit(0)"),
    ],
)
def test_the_users_traceback_is_shown_and_none_of_ours(run, text, arguments, shown):
    Path("bad.py").write_text(text)
    said = run("save", *arguments.split(), code=5).err
    assert shown in said
    assert all("bad.py" in line for line in said.splitlines() if line.lstrip().startswith("File "))


def test_a_map_runs_on_a_dask_worker_that_cannot_import_it(run):
    from distributed import LocalCluster

    Path("code/steps.py").write_text(WITH_A_SIBLING)
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        run("save", "in.jsonl", "out", "--map", "code/steps.py:step", "--engine", cluster.scheduler_address)
    assert run("load", "out").rows == [1, 3, 5]
