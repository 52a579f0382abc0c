"""Worker processes on this machine.

Each is a plain child with a pipe of its own. In a shared pool, such as loky's, one death takes down every worker,
and a killed parent leaves semaphores behind.
"""

import contextlib
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from snapshot._write.engines.engine import Engine, Function, Reserved
from snapshot._write.workers.deaths import WorkerDied

# Ctrl-C reaches the whole process group; the parent passes it on as SIGTERM.
_WORKER = """import json, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = json.loads(sys.argv[1])
from snapshot._write.engines.child import serve
serve(int(sys.argv[2]), int(sys.argv[3]))"""

# It forks, so that the caller has no child to wait for.
_DETACHED = """import json, os, pickle, sys
message = sys.stdin.buffer.read()
if os.fork(): os._exit(0)
sys.path[:] = json.loads(sys.argv[1])
function, argument = pickle.loads(message)
del message
function(argument)"""


def _python(program: str, *arguments: object) -> list[str]:
    path = json.dumps([os.path.abspath(entry) for entry in sys.path])
    return [sys.executable, "-P", "-c", program, path, *map(str, arguments)]


class _Child:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = _python(_WORKER, theirs.fileno(), os.getpid())
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        self.connection = Connection(ours.detach())

    def call(self, messages: list[bytes]) -> Any:
        try:
            for message in messages:
                self.connection.send_bytes(message)
            while not self.connection.poll(1):  # a process that `map` forked may keep the pipe open
                if self.process.poll() is not None:
                    raise EOFError
            succeeded, value = pickle.loads(self.connection.recv_bytes())
        except (EOFError, OSError):
            code = self.process.wait()
            raise WorkerDied(signal.Signals(-code).name if code < 0 else f"exit code {code}") from None
        if not succeeded:
            raise value
        return value


class LocalEngine(Engine):
    signals_workers = True

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._threads = ThreadPoolExecutor(workers, "snapshot-worker")
        self._own = threading.local()  # each thread talks to one child
        self._children: list[_Child] = []
        self._lock = threading.Lock()
        self._closed = False
        self._pickled = b""

    def free_slots(self) -> int:
        return self._workers

    def share(self, shared: Any, pickled: bytes) -> None:
        self._pickled = pickled

    def submit(self, function: Function, argument: Any) -> Future[Any]:
        return self._threads.submit(self._call, cloudpickle.dumps((function, argument)))

    def reserve(self) -> Reserved:
        one = LocalEngine(1)
        one.share(None, self._pickled)
        return Reserved(one.submit, one.close)

    def _call(self, message: bytes) -> Any:
        child: _Child | None = getattr(self._own, "child", None)
        if child and child.process.poll() is None:
            return child.call([message])
        with self._lock:
            if self._closed:
                raise WorkerDied("the save was stopped")
            if child:
                self._children.remove(child)
                child.connection.close()
            child = self._own.child = _Child()
            self._children.append(child)
        return child.call([self._pickled, message])

    def on_every_machine(self, function: Function, argument: Any) -> None:
        """They see what we see."""

    def detach(self, function: Callable[[bytes], None], pickled: bytes) -> bool:
        quiet = subprocess.DEVNULL  # a pipe held open would make `$(snapshot save --detach)` wait
        message = pickle.dumps((function, pickled))
        subprocess.run(
            _python(_DETACHED), input=message, stdout=quiet, stderr=quiet, start_new_session=True, check=True
        )
        return True

    def close(self, grace: float = 0) -> None:
        with self._lock:
            self._closed = True
        deadline = time.monotonic() + grace
        try:
            while running := [child.process for child in self._children if child.process.poll() is None]:
                if time.monotonic() >= deadline:
                    break
                for process in running:  # the first stops its work, and a later one ends it once it is idle
                    process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    running[0].wait(0.02)
        finally:
            for child in self._children:
                child.process.kill()
                child.process.wait()
            self._threads.shutdown(cancel_futures=True)
            for child in self._children:
                child.connection.close()
