import dataclasses
import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from snapshot_cli.main import commands
from snapshot_cli.status_text import as_text

import snapshot


def test_status(run):
    snapshot.save(range(1234), "data")
    status = snapshot.status("data")
    assert run("status", "data", "--json").rows == [dataclasses.asdict(status)]
    text = run("status", "data").text
    assert all(words in text for words in ("finished", "1,234 rows", status.streams[0].name))
    assert run("status", "data", "--watch").text == text


def test_status_keeps_a_warning_that_save_showed_once(run):
    Path("a.txt").write_text("10%\r20%\n")
    assert run("save", "a.txt", "data").err.count("carriage return") == 1
    assert "warning: Line 1 of a.txt holds a carriage return" in run("status", "data").text


def test_status_says_who_holds_up_a_save_and_disarms_control_characters():
    status = snapshot.save(range(3), "data")
    changes = {"state": "stalled", "held_up_by": "w1", "held_up_for": 42.2, "done_fraction": 0.999, "error": "\x1b[2J"}
    text = as_text(dataclasses.replace(status, **changes))
    assert all(words in text for words in ("stalled, 99% done", "--resume", "w1, for 42 s", "\\x1b[2J"))


def test_watch_waits_for_the_save_and_ends_with_it(start):
    watcher = start("status", "live", "--watch", "--json")
    assert b"waiting" in watcher.stderr.readline()
    with snapshot.Writer("live") as writer:
        writer.write(1)
        writer.flush()
        # An earlier line may be from before the writer's first heartbeat.
        assert next(seen for seen in map(json.loads, watcher.stdout) if seen["rows"])["state"] == "writing"
    last = json.loads(watcher.stdout.readlines()[-1])
    assert (watcher.wait(), last["state"], last["rows"]) == (0, "finished", 1)


def test_watch_draws_in_place_on_a_terminal(start):
    ours, theirs = pty.openpty()
    with snapshot.Writer("live") as writer:
        writer.write(1)
        writer.flush()
        watcher = start("status", "live", "--watch", stdout=theirs)
        shown = os.read(ours, 4096)
    while b"finished" not in shown:
        shown += os.read(ours, 4096)
    assert watcher.wait() == 0
    first, lines = re.match(rb"(.*?)\x1b\[(\d+)F", shown, re.DOTALL).groups()
    assert first.count(b"\n") == int(lines)
    os.close(ours)
    os.close(theirs)


def test_wait_cancel_and_finish(run):
    with snapshot.Writer("live", finish=False) as writer:
        writer.write(1)
    run("wait", "live", "--timeout", 0.05, code=7)
    assert "cancelled" in run("cancel", "live").err
    run("wait", "live", code=5)
    assert "cancelled" in run("status", "live").text
    run("status", "live", "--watch", code=5)
    snapshot.save([1], "done")
    assert "1 row," in run("wait", "done").err
    assert "nothing to cancel" in run("cancel", "done").err


def test_ctrl_c_stops_a_save_that_can_then_be_resumed(run, start):
    Path("rows.py").write_text(
        "import os, time\ndef rows():\n    yield 1\n    print('ready', flush=True)\n"
        "    while not os.path.exists('go'): time.sleep(0.01)\n    yield 2\n"
    )
    saver = start("save", "rows.py:rows", "data")
    saver.stdout.readline()
    saver.send_signal(signal.SIGINT)
    assert (saver.wait(), saver.stderr.read()) == (130, b"snapshot: interrupted\n")
    run("finish", "data", code=8)
    Path("go").touch()
    run("save", "rows.py:rows", "data", "--resume")
    assert run("load", "data").rows == [1, 2]


def test_verify_and_clean(run):
    snapshot.save(range(100), "data")
    assert "100 rows" in run("verify", "data").err
    chunk = max(Path("data").glob("streams/*/*"))
    leftover = chunk.with_name(f"999{''.join(chunk.suffixes)}")
    leftover.write_bytes(b"never published")
    listed = run("clean", "data", "--dry-run").text
    assert leftover.name in listed
    assert leftover.exists()
    assert run("clean", "data").text == listed
    assert not leftover.exists()
    chunk.write_bytes(chunk.read_bytes()[:-1])
    assert chunk.name in run("verify", "data", code=6).err
    assert chunk.name in run("load", "data", "-o", "out.parquet", code=6).err


@pytest.mark.parametrize("command", ["load", "status", "verify", "cancel", "clean", "finish"])
def test_our_traceback_is_shown_only_with_debug(run, command):
    result = run(command, "nowhere", code=3)
    assert (result.out, "nowhere" in result.err, "Traceback" in result.err) == (b"", True, False)
    assert "Traceback" in run("--debug", command, "nowhere", code=3).err
    assert "Traceback" in run(command, "nowhere", "--debug", code=3).err


def test_an_unexpected_error_points_to_debug(run, monkeypatch):
    monkeypatch.setattr(snapshot, "verify", lambda *_, **__: {}["key"])
    assert (
        run("verify", "data", code=1).err == "snapshot: error: KeyError: 'key' (run again with --debug to see where)\n"
    )


def test_help_and_version(run):
    assert run("--version").text == f"snapshot {snapshot.__version__}\n"
    assert "Usage:" in run(code=2).err
    program = (
        "import sys; from snapshot_cli.main import commands, main\n"
        "assert not any(main([*words, '--help']) for words in [[], *([name] for name in commands.commands)])\n"
        "assert not {'pyarrow', 'numpy', 'fsspec'} & set(sys.modules)"
    )
    assert b"--map" in subprocess.check_output([sys.executable, "-c", program])


def test_the_reference_names_every_command_and_option():
    reference = (Path(__file__).parents[2] / "docs/reference/cli.md").read_text()
    for name, command in commands.commands.items():
        flags = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")]
        assert [word for word in (f"snapshot {name}", *flags) if word not in reference] == []
