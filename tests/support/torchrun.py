"""The documentation's examples as real jobs, on loopback."""

import contextlib
import json
import os
import pathlib
import subprocess
import sys

import psutil

from tests.support.servers import free_port

EXAMPLES = pathlib.Path(__file__).parents[2] / "docs" / "examples"
_ENV = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def signal_all(process, method):
    """Call psutil's "kill", "suspend" or "resume" on a process and all that it started."""
    if process.poll() is None:
        first = psutil.Process(process.pid)
        for member in [first, *first.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                getattr(member, method)()


@contextlib.contextmanager
def running(folder, *arguments):
    """On the way out, the process and all that it started are killed."""
    command = [sys.executable, *map(str, arguments)]
    # A session of its own: a stopped process in the runner's group would get SIGHUP if that were orphaned.
    process = subprocess.Popen(
        command, cwd=folder, env=os.environ | _ENV, stdout=subprocess.PIPE, start_new_session=True
    )
    try:
        yield process
    finally:
        signal_all(process, "kill")
        process.stdout.close()
        process.wait()


def torchrun(folder, ranks, *arguments):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", ranks, "--local-addr", "127.0.0.1"]
    return running(folder, *launcher, "--master-addr", "127.0.0.1", "--master-port", free_port(), *arguments)


def whole_lines(file):
    """Of a file of JSON lines that a job may be writing."""
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]]
