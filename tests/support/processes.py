"""Real processes, for tests to start, signal and watch."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import psutil


@contextlib.contextmanager
def running(code, *arguments, env=None, **options):
    """Python code in a process group of its own, which is killed if it outlives the block."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    with subprocess.Popen(
        command, env=os.environ | (env or {}), start_new_session=True, text=True, **options
    ) as process:
        try:
            yield process
        finally:
            kill_group(process)


def kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def output_of(code, *arguments, env=None, stream="stdout"):
    with running(code, *arguments, env=env, **{stream: subprocess.PIPE}) as process:
        output = getattr(process, stream).read()
        assert process.wait() == 0
    return output


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
