"""Real processes, for tests to start, signal and watch."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import psutil

# To put before a program. Each try is a fork, which is spared the imports, and lives a few more writes than the last.
KILLING = """
    import itertools, os, signal
    import pyarrow.compute, s3fs
    from snapshot import compact, delete, load, prune, save, upsert
    from snapshot._storage.store import Store

    def in_a_fork(call, last_write=None):
        request, writes = Store.request, itertools.count(1)

        def counted(store, verb, *rest):
            result = request(store, verb, *rest)
            if last_write and verb in ("write", "delete") and next(writes) >= last_write:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        if not os.fork():
            Store.request = counted
            call()
            os._exit(0)
        return os.waitstatus_to_exitcode(os.wait()[1])

    def kills_until_it_ends(call, stride):
        for kills in itertools.count():
            if (code := in_a_fork(call, 1 + kills * stride)) != -signal.SIGKILL:
                assert code == 0
                return kills
"""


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
