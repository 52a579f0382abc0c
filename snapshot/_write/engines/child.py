"""The program of a local worker process: it answers calls until its parent hangs up or dies."""

import os
import pickle
import sys
import threading
import time
from multiprocessing.connection import Connection

import cloudpickle

from snapshot._write.engines.pickling import load

_PARENT_CHECK_EVERY = 0.1


def serve(descriptor: int, parent: int) -> None:
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    os.set_inheritable(descriptor, False)
    connection, shared = Connection(descriptor), None
    try:
        pickled = connection.recv_bytes()
        while True:
            function, argument = pickle.loads(connection.recv_bytes())
            try:
                if shared is None:
                    shared, pickled = load(pickled), b""
                reply = cloudpickle.dumps((True, function(shared, argument)))
            except Exception as error:
                reply = cloudpickle.dumps((False, error))
            for output in (sys.stdout, sys.stderr):  # what `map` printed; a signal may end us at any time now
                output.flush()
            connection.send_bytes(reply)
    except (EOFError, OSError):
        return


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_EVERY)
    os._exit(1)
