"""Call a function in a fresh process, so that its imports, memory and crashes are its own."""

import contextlib
import importlib
import json
import os
import pathlib
import resource
import signal
import subprocess
import sys
import tempfile
import traceback

ROOT = pathlib.Path(__file__).parents[2]
TIMEOUT = 240

# No tool may report home, look for a newer version or look for a cloud.
_OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "NO_GCE_CHECK": "true",
}
# An installed package starts from bytecode, so a checkout must too.
_KEEP_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}


class ProcessFailedError(Exception):
    pass


def in_fresh_process(function, *arguments, python=sys.executable, env=None):
    """The arguments and the result travel as JSON, since `python` may be another venv's."""
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/output", "w+", errors="replace") as output:
        result = pathlib.Path(folder, "result")
        call = json.dumps([function.__module__, function.__name__, arguments, result], default=os.fspath)
        child = subprocess.Popen(
            [python, "-m", __spec__.name, call],
            cwd=ROOT,
            env=os.environ | _OFFLINE | _KEEP_BYTECODE | {"TMPDIR": folder} | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            child.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            raise ProcessFailedError(f"it took over {TIMEOUT} s") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)  # with whatever it started
            child.wait()
        if child.returncode:
            output.seek(0)
            raise ProcessFailedError(output.read().strip() or f"exit code {child.returncode}")
        return json.loads(result.read_text())


def peak_megabytes():
    """The most that this process has had resident, mapped files included."""
    if sys.platform != "linux":
        return _rusage_megabytes(resource.RUSAGE_SELF)
    # Linux's getrusage would count what the parent held when it started this process.
    status = pathlib.Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def peak_megabytes_of_children():
    """The same for the largest child that has ended."""
    return _rusage_megabytes(resource.RUSAGE_CHILDREN)


def _rusage_megabytes(who):
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def _serve(module, name, arguments, result):
    try:
        value = getattr(importlib.import_module(module), name)(*arguments)
        pathlib.Path(result).write_text(json.dumps(value))
    except Exception as error:
        traceback.print_exc()
        print(f"{type(error).__name__}: {error}".splitlines()[0], file=sys.stderr)  # the last line goes in the table
        return 1
    return 0


if __name__ == "__main__":
    os._exit(_serve(*json.loads(sys.argv[1])))  # a read that was cut short may have left threads that never end
