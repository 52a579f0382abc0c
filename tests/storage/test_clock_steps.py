"""Setting the date changes nobody's health."""

import os
import time

import psutil
import pytest

import snapshot
from snapshot._storage.clock import Clock
from tests.support.processes import running


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_writer_stays_alive(path, monkeypatch, capsys, step):
    with snapshot.Writer(path) as writer:
        writer.write(1)
        writer.flush()
        # Linux dates a process from the boot, and the boot from now.
        now, created = time.time, psutil.Process.create_time
        monkeypatch.setattr(time, "time", lambda: now() + step)
        monkeypatch.setattr(psutil.Process, "create_time", lambda process: created(process) + step)
        status = snapshot.status(path)
        assert (status.state, [stream.state for stream in status.streams]) == ("writing", ["writing"])
        with pytest.raises(snapshot.WaitTimeoutError):
            snapshot.wait(path, timeout=0)
        monkeypatch.setattr(Clock, "is_here", lambda *_: False)  # as seen from a machine whose date is wrong
        with pytest.raises(snapshot.WaitTimeoutError):
            snapshot.wait(path, timeout=0)
    assert "no writer is alive" not in capsys.readouterr().err


def test_who_is_gone():
    clock = Clock()
    machine, pid, started = clock.process().rsplit("/", 2)
    with running("") as ended:
        ended.wait()
    dated = machine.removesuffix(":ticks")  # as release 0.1 names a process
    assert pid == str(os.getpid())
    for name, gone in {
        f"{machine}/{pid}/{started}": False,
        f"{machine}/{pid}/{int(started) + 1}": True,  # its number was given to another
        f"{machine}/{ended.pid}/{started}": True,
        f"elsewhere:ticks/{ended.pid}/{started}": False,
        f"{dated}/{pid}/1700000000": False,
        f"{dated}/{ended.pid}/1700000000": True,
    }.items():
        assert clock.is_gone(name) == gone, name
