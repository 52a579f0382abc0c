"""A seeded world: processes as greenlets, on a fake clock, over a store that fails in every way a real one can."""

import collections
import heapq
import itertools
import math
import random
from dataclasses import dataclass

import greenlet

from snapshot._storage.backend import Backend
from snapshot._storage.clock import PARALLEL_REQUESTS, Clock
from snapshot._storage.store import Store

LISTING_PAGE = 1000
S3_LIMITS = {"write": 3500, "read": 5500}  # a second; S3 gives each prefix as much, but here all share one


class Crash(BaseException):
    pass


@dataclass
class Faults:
    """The chance of each, at every storage call."""

    crash: float = 0
    pause: float = 0
    lost_reply: float = 0
    late_write: float = 0
    throttle: float = 0
    jitter: float = 0
    longest_pause: float = 100


class World:
    def __init__(self, seed, faults, latency=0.03, remote=True):
        self.rng, self.faults, self.latency, self.remote = random.Random(seed), faults, latency, remote
        self.now = 0.0
        self.files, self.ever_written = {}, {}
        self.folders = collections.defaultdict(dict)  # dicts, as sets would list in a different order each run
        self.requests = collections.Counter()
        self.served = collections.Counter()  # by second and kind
        self.processes = {}
        self.trace = 0  # a digest of every call, to show that a seed repeats
        self._events, self._ticket, self._main = [], itertools.count(), greenlet.getcurrent()
        self._threads = []

    def spawn(self, program, *arguments, after=0):
        process = Process(self, f"machine{self.rng.randrange(3)}/{len(self.processes)}/0")
        self.processes[process.name] = process

        def run():
            try:
                program(process, *arguments)
            finally:
                process.alive = False

        process.thread(run, after)
        return process

    def schedule(self, delay, call):
        heapq.heappush(self._events, (self.now + delay, next(self._ticket), call))

    def start_thread(self, delay, run):
        thread = greenlet.greenlet(run, self._main)
        self._threads.append(thread)
        self.schedule(delay, thread.switch)

    def suspend(self):
        self._main.switch()

    def run(self, until, stop_when=lambda: False):
        while self._events and self._events[0][0] <= until and not stop_when():
            self.now, _, call = heapq.heappop(self._events)
            call()

    def end(self):
        """Unwind whatever still runs: a suspended greenlet is never collected."""
        for process in self.processes.values():
            process.alive = False
        for thread in self._threads:
            if thread:
                thread.throw(Crash)

    def chance(self, fault):
        return (probability := getattr(self.faults, fault)) and self.rng.random() < probability

    def write(self, name, data):
        self.files[name] = self.ever_written[name] = data
        while name:
            folder, _, child = name.rpartition("/")
            if child in self.folders[folder]:
                break
            self.folders[folder][child] = name = folder

    def remove(self, name):
        del self.files[name]
        while name and not self.folders.get(name):
            name, _, child = name.rpartition("/")
            del self.folders[name][child]


class Process(Clock):
    """Also the clock of that process, which agrees with no other."""

    def __init__(self, world, name):
        self.world, self.name, self.alive = world, name, True
        self._offset, self._frozen_until = world.rng.uniform(-1e4, 1e4), 0
        self.steps_to_live = math.inf  # each half of a write is one; the store cannot tell a death elsewhere from these
        self._skew = world.rng.uniform(-60, 60) * bool(world.faults.jitter)
        self.store = Store(FaultyBackend(self), "sim://snapshot", self)

    def thread(self, run, after=0):
        def until_crash():
            try:
                if self.alive:
                    run()
            except Crash:
                pass

        self.world.start_thread(after, until_crash)

    def now(self):
        return self.world.now + self._offset

    def date(self):
        return self.world.now + self._skew

    def sleep(self, seconds):
        wake = self.world.now + seconds
        while self.alive:
            self.world.schedule(max(wake - self.world.now, 0), greenlet.getcurrent().switch)
            self.world.suspend()
            if self.alive and self._frozen_until <= self.world.now + 1e-9:
                return
            wake = self._frozen_until
        raise Crash

    def random(self):
        return self.world.rng.random()

    def token(self):
        return f"{self.world.rng.getrandbits(64):016x}"

    def process(self):
        return self.name

    def is_gone(self, process):
        return process.split("/")[0] == self.name.split("/")[0] and not self.world.processes[process].alive

    def parallel(self, call, items):
        results, errors, todo = [None] * len(items), [], list(enumerate(items))[::-1]
        caller, left = greenlet.getcurrent(), min(len(items), PARALLEL_REQUESTS)

        def work():
            nonlocal left
            try:
                while todo:
                    index, item = todo.pop()
                    results[index] = call(item)
            except Exception as error:
                errors.append(error)
            left -= 1
            if not left:
                self.world.schedule(0, caller.switch)

        for _ in range(left):
            self.thread(work)
        self.world.suspend()
        if errors:
            raise errors[0]
        return results

    def travel(self, is_step=False):
        """Half of a request, during which the process may die or freeze."""
        world = self.world
        self.steps_to_live -= is_step
        if world.chance("crash") or self.steps_to_live < 0:
            self.alive = False
        if world.chance("pause"):
            self._frozen_until = world.now + world.rng.uniform(0, world.faults.longest_pause)
        self.sleep(world.latency / 2 * (world.rng.expovariate(0.3) if world.chance("jitter") else 1))


class FaultyBackend(Backend):
    def __init__(self, process):
        self._process, self._world, self.remote = process, process.world, process.world.remote

    def _request(self, kind, name, effect):
        process, world = self._process, self._world
        process.travel(kind == "write")
        world.requests[kind] += 1
        world.trace = hash((world.trace, world.now, len(name)))
        if world.chance("throttle") or world.served[int(world.now), kind] >= S3_LIMITS[kind]:
            world.requests["throttled"] += 1
            process.travel()
            raise ConnectionError("503 Slow Down")
        world.served[int(world.now), kind] += 1
        if kind == "write" and world.chance("late_write"):
            world.schedule(world.rng.uniform(0, 5), lambda: _ignoring_refusal(effect))
            raise TimeoutError("no reply")
        try:
            result = effect()
        finally:
            process.travel(kind == "write")
        if world.chance("lost_reply"):
            # A client that retries by itself finds its own write there.
            raise FileExistsError(name) if kind == "write" and process.random() < 0.5 else ConnectionError("reset")
        return result

    def create(self, name, data):
        def effect():
            if name in self._world.files:
                raise FileExistsError(name)
            self._world.write(name, data)

        self._request("write", name, effect)

    def put(self, name, parts, durable):
        self._request("write", name, lambda: self._world.write(name, b"".join(parts)))

    def _present(self, name):
        if name not in self._world.files:
            raise FileNotFoundError(name)
        return self._world.files[name]

    def get(self, name):
        return self._request("read", name, lambda: self._present(name))

    def get_range(self, name, start, stop):
        return self.get(name)[start:stop]

    def size(self, name):
        return len(self.get(name))

    def children(self, folder):
        names = self._request("read", folder, lambda: list(self._world.folders.get(folder, ())))
        for _ in range((len(names) - 1) // LISTING_PAGE):
            self._request("read", folder, lambda: None)
        return names

    def walk(self, folder):
        return self._request("read", folder, lambda: list(self._world.files))

    def delete(self, name):
        self._request("write", name, lambda: (self._present(name), self._world.remove(name)))

    def may_pass(self, error):
        return isinstance(error, ConnectionError | TimeoutError)


def _ignoring_refusal(effect):
    try:
        effect()
    except (FileExistsError, FileNotFoundError):
        return
