"""Signals to a save that cannot stop at once."""

import contextlib
import signal
import subprocess

import psutil
import pytest

import snapshot
from tests.support.processes import is_running, running
from tests.support.rows import eventually

SAVE = """
    import json, sys, time, snapshot
    snapshot.save(range(10**6), sys.argv[1], map=lambda i: time.sleep(0.01) or i, **json.loads(sys.argv[2]))
"""


@contextlib.contextmanager
def frozen(place):
    port = place.options["endpoint_url"].rpartition(":")[2]
    (server,) = [
        child
        for child in psutil.Process().children()
        if is_running(child.pid) and {port, f"127.0.0.1:{port}"} & set(child.cmdline())
    ]
    server.suspend()
    try:
        yield
    finally:
        server.resume()


def test_with_the_store_frozen_a_save_says_why_it_waits_and_a_second_signal_ends_it(s3):
    cases = {
        '{"progress": true}': (signal.SIGINT, signal.SIGINT),
        '{"workers": 1}': (signal.SIGTERM, signal.SIGTERM),
        '{"finish": false}': (signal.SIGTERM, signal.SIGINT),
    }
    with contextlib.ExitStack() as stack:
        commands = [
            stack.enter_context(running(SAVE, f"{s3.url}/{n}", options, env=s3.env, stderr=subprocess.PIPE))
            for n, options in enumerate(cases)
        ]
        for n in range(len(cases)):
            eventually(lambda n=n: snapshot.status(f"{s3.url}/{n}", storage_options=s3.options).rows)
        (worker,) = psutil.Process(commands[1].pid).children()
        with frozen(s3):
            for command, (first, _) in zip(commands, cases.values(), strict=True):
                command.send_signal(first)
            for command, (_, second) in zip(commands, cases.values(), strict=True):
                assert any("again to end at once" in line for line in command.stderr)
                command.send_signal(second)
                assert command.wait() == 128 + second
            eventually(lambda: not is_running(worker.pid))


@pytest.mark.parametrize("case", ["sent twice at once", "at a prompt"])
def test_signals_that_must_not_end_the_process(path, case):
    code = """
        import signal, sys, time, snapshot
        if sys.argv[2] == "at a prompt":
            sys.ps1 = ">>> "
        def rows():
            yield 1
            try:
                signal.raise_signal(signal.SIGINT)
            finally:
                time.sleep(0.2 if hasattr(sys, "ps1") else 0)
                signal.raise_signal(signal.SIGINT)
        try:
            snapshot.save(rows(), sys.argv[1])
        except KeyboardInterrupt:
            sys.exit(7)
    """
    with running(code, path, case) as command:
        assert command.wait() == 7
    assert list(snapshot.load(path, partial=True)) == [1]
