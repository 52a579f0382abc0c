import json
import subprocess
import sys
from dataclasses import dataclass

import cloudpickle
import pytest
from snapshot_cli.main import main


@dataclass
class Result:
    code: int
    out: bytes
    err: str

    @property
    def text(self):
        return self.out.decode()

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """Also forgets the user's modules, as the end of a real command does."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            if name in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.unregister_pickle_by_value(module)
            del sys.modules[name]


@pytest.fixture
def run(capfdbinary):
    """Runs a command in this process, and checks its exit code."""

    def run(*arguments, code=0):
        capfdbinary.readouterr()
        ended = main([str(argument) for argument in arguments])
        out, err = capfdbinary.readouterr()
        assert ended == code, err.decode()
        return Result(ended, out, err.decode())

    return run


@pytest.fixture
def start():
    """Starts a command as a process, with pipes."""
    processes = []

    def start(*arguments, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(
            subprocess.Popen([sys.executable, "-m", "snapshot_cli", *map(str, arguments)], **pipes | options)
        )
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()
