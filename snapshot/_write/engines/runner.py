"""Decides where a save's work runs, and runs it there."""

import contextlib
import dataclasses
import pickle
import threading
from collections.abc import Iterator
from typing import Any

from snapshot._notices import notice
from snapshot._storage.store import Store
from snapshot._table import identity
from snapshot._table.heartbeat import SUPERVISOR_PREFIX, Pulse, Pulses
from snapshot._table.manifest import Manifest
from snapshot._table.records import Failure
from snapshot._write.engines.choose import connect
from snapshot._write.engines.engine import Cluster, Engine
from snapshot._write.engines.parallel_map import ParallelMap
from snapshot._write.engines.pickling import dump, load
from snapshot._write.engines.supervisor import Supervisor
from snapshot._write.workers.copier import MapRunner
from snapshot._write.workers.exiting import before_exit
from snapshot._write.workers.host import closing_check
from snapshot._write.workers.outcomes import Raised
from snapshot._write.workers.worker import Assignment, Work, check_visible, run_worker
from snapshot.errors import FailedPreconditionError, InvalidArgumentError, SnapshotError, StorageError


class SaveRunner:
    """Making one reaches the engine and checks that the work can get there; it creates nothing."""

    def __init__(self, work: Work, engine: Any, detached: bool) -> None:
        self._work, self._address, workers = work, engine, work.options.workers
        self.engine: Engine = connect(engine, work.options)
        self._elastic = workers is None and isinstance(self.engine, Cluster)
        try:
            self._plan(engine == "local" and workers is None, detached, pushed=not work.options.finish)
        except BaseException:
            self.engine.close()
            raise

    def _plan(self, alone: bool, detached: bool, pushed: bool) -> None:
        work, engine = self._work, self.engine
        if work.store.backend.in_process and not (alone or engine.shares_memory):
            raise FailedPreconditionError(
                f"Workers cannot see {work.store.url}: it lives in this process. Leave out `workers` and `engine`, "
                "or save to a folder."
            )
        self.workers = work.options.workers or engine.free_slots()
        stays_here = alone and (not detached or work.store.backend.in_process)
        transform = b"" if stays_here or engine.shares_memory else _pickled_map(work)
        self._pickled = b"" if stays_here or pushed or engine.shares_memory else _pickled_if_movable(work)
        movable = not pushed and (bool(self._pickled) or (engine.shares_memory and work.source.movable))
        # A generator's rows would have to be held whole, so one long item is better left to one worker.
        generates = work.transform is not None and work.transform.generates
        indivisible = (self.workers > 1 or self._elastic) and not generates and work.boundary(1) >= work.source.units
        self._maps_in_parallel = work.transform is not None and not alone and (not movable or indivisible)
        self._supervises = movable and not self._maps_in_parallel
        if self._maps_in_parallel:
            engine.share(work.transform, transform)
        elif self._supervises:
            engine.share(work, self._pickled)

    def check_workers_see(self) -> None:
        if self._supervises:
            self.engine.on_every_machine(check_visible, identity.establish(self._work.store).id)

    @contextlib.contextmanager
    def parallel_map(self) -> Iterator[MapRunner | None]:
        with contextlib.closing(self.engine):
            transform = self._work.transform if self._maps_in_parallel else None
            max_errors = self._work.options.max_errors
            yield ParallelMap(self.engine, self.workers, self._elastic, transform, max_errors) if transform else None

    def run(self, assignment: Assignment, name: str | None = None) -> None:
        """Work until the save is no longer open."""
        store = self._work.store
        try:
            if self._supervises:
                assignment = dataclasses.replace(assignment, workers=self.workers)
                Supervisor(self.engine, self._work, assignment, name or _supervisor_name(store), self._elastic).run()
                return
            with self.parallel_map() as map_runner:
                run_worker(self._work, assignment, map_runner)
        except StorageError:  # the fault may be this machine's alone, and the save can be resumed as it is
            raise
        except Exception as error:
            _record(store, assignment, error)
            raise

    def detach(self, assignment: Assignment) -> None:
        """Start the work, and return."""
        work, store = self._work, self._work.store
        name = _supervisor_name(store)
        # Until the supervisor beats for itself, this keeps the save from looking stalled.
        Pulses.of_save(store, assignment.save.id).write(name, Pulse(0, store.clock.date(), work.options.lease))
        if self._pickled and isinstance(self._address, str):
            address = {"ray": "ray", "tcp": "dask", "tls": "dask"}.get(self._address.partition(":")[0], self._address)
            message = pickle.dumps((store, assignment, name, address, self._pickled))
            if self.engine.detach(_run_detached, message):
                self.engine.close()
                return
        if not work.source.movable:
            notice("this source cannot leave the process, so the save runs in it, and it will not exit before the end")

        def run() -> None:
            with _unattended(store, assignment, name):
                self.run(assignment, name)

        thread = threading.Thread(target=run, name="snapshot-save")
        thread.start()
        before_exit(thread.join)


def _run_detached(message: bytes) -> None:
    store, assignment, name, address, pickled = pickle.loads(message)
    with _unattended(store, assignment, name):
        SaveRunner(load(pickled), address, detached=True).run(assignment, name)


@contextlib.contextmanager
def _unattended(store: Store, assignment: Assignment, name: str) -> Iterator[None]:
    """With no caller to raise to, the manifest is the only place for an error."""
    try:
        yield
    except Exception as error:
        _record(store, assignment, error)
    finally:
        Pulses.of_save(store, assignment.save.id).remove(name)


def _record(store: Store, assignment: Assignment, error: Exception) -> None:
    if closing_check()():  # the cluster runs the supervisor again
        return
    if isinstance(error, SnapshotError):
        failure = Failure(type(error).__name__, str(error))
    else:
        failure = Raised.by("the engine", error).failure("no item in particular")
    with contextlib.suppress(SnapshotError):
        manifest = Manifest(store, assignment.snapshot)
        manifest.refresh()
        manifest.fail(assignment.save, failure)


def _supervisor_name(store: Store) -> str:
    return SUPERVISOR_PREFIX + store.clock.token()


def _pickled_map(work: Work) -> bytes:
    try:
        return dump(work.transform)
    except Exception as error:
        raise InvalidArgumentError(
            f"`map` cannot be sent to worker processes ({error}). Make what it holds inside it: a class given as "
            "`map` is built once on each worker."
        ) from None


def _pickled_if_movable(work: Work) -> bytes:
    if work.source.movable:
        with contextlib.suppress(Exception):  # it holds an open file, say; then it is read where it is
            return dump(work)
    return b""
