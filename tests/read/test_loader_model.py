"""Random runs of every call that moves a loader, on all its ranks, against plain lists."""

import bisect
import dataclasses
import itertools
import json
import pickle
import random

import pytest
from pyarrow.compute import field

import snapshot
from tests.support.loading import flat, global_steps, no_early_flush

pytestmark = pytest.mark.filterwarnings("ignore:With .* rows on")
SOURCES = {
    "dataset": lambda ds: ds,
    "view": lambda ds: snapshot.concat([ds[70:], ds.filter(field("id") < 60)[::-1]]),
    "pack": lambda ds: ds.pack(5, "tokens"),
    "mixture": lambda ds: snapshot.mix({"a": ds[:11], "b": ds[11:]}, [(0, {"a": 1, "b": 2}), (50, {"a": 1})], stop=77),
    "packed mixture": lambda ds: snapshot.mix(
        {"a": ds[:30].pack(5, "tokens"), "b": ds[30:].pack(5, "tokens")}, stop=61
    ),
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "s"
    with no_early_flush(), snapshot.Writer(path) as writer:
        for start in range(0, 100, 25):
            ids = range(start, start + 25)
            writer.write_batch({"id": list(ids), "tokens": [[10 * n + t for t in range(1 + n % 6)] for n in ids]})
            writer.flush()
    return snapshot.load(path)


def rows_in(batch):
    rows = batch["id"] if "id" in batch else batch["tokens"][:, 0]
    return rows[batch["valid"]].tolist()


@dataclasses.dataclass(frozen=True)
class At:
    epoch: int
    position: int = 0
    lanes: int | None = None


class Run:
    """`shown` is what a state would say, and `start` where a new loop would begin."""

    def __init__(self, source, chance, **options):
        self.source, self.chance, self.is_mixed = source, chance, isinstance(source, snapshot.Mixture)
        self.options = {"shuffle": chance.choice([False, True, "live", "exact"]), "shuffle_bytes": 2000}
        self.options |= options
        self.length, self.orders, self.loops = len(source), {}, None
        self.make_loaders()
        self.moved(At(0))
        self.save()

    def make_loaders(self):
        self.batch, self.world = self.chance.choice([1, 2, 3, 4]), self.chance.choice([1, 2, 3])
        self.step, ranks = self.batch * self.world, {"world_size": self.world, "remainder": "mask"}
        self.loaders = [self.source.loader(self.batch, rank=r, **ranks | self.options) for r in range(self.world)]

    def order(self, at):
        """That of one undisturbed reader, whose batch is the global one that the epoch began with."""
        key = at.epoch, at.lanes or self.step
        if key not in self.orders:
            loader = self.source.loader(key[1], remainder="mask", **self.options)
            loader.set_epoch(at.epoch)
            self.orders[key] = flat(map(rows_in, loader))
            assert len(self.orders[key]) == self.length
        return self.orders[key]

    def moved(self, at):
        self.shown = self.start = at
        self.given = 0

    def is_over(self):
        return self.given > 0 and self.shown.position == self.length

    def take(self):
        if self.loops is None:
            self.loops = list(map(iter, self.loaders))
            self.moved(self.start)
        at, batches = self.shown, [next(loop, None) for loop in self.loops]
        if at.position == self.length:
            assert batches == [None] * self.world
            self.loops, self.start, self.given = None, At(at.epoch + 1), self.is_mixed
            self.shown = dataclasses.replace(at, lanes=at.lanes or self.step) if self.is_mixed else self.start
            return
        (rows,) = global_steps([[rows_in(batch)] for batch in batches])
        stop = min(self.end_of_step(at), self.length)
        expected = self.kept(self.order(at)[at.position : stop])
        is_regrouped = self.options["shuffle"] in (True, "live") and self.world > 1 and (at.lanes or 0) % self.step
        assert sorted(rows) == sorted(expected) if self.is_mixed or is_regrouped else rows == expected
        self.shown, self.given = At(at.epoch, stop, at.lanes or self.step), self.given + 1

    def end_of_step(self, at):
        return at.position + self.step

    def kept(self, rows):
        return rows

    def iterate(self):
        for _ in range(self.chance.choice([1, 2, 5, 20])):
            self.take()

    def leave(self):
        if self.loops is None:
            return
        self.loops, at = None, self.shown
        if self.is_over():
            self.start = At(at.epoch + 1)
        elif self.given > 1:
            self.start = at if self.is_mixed else At(at.epoch + bool(self.options["shuffle"]))

    def look(self):
        if self.loops is None:
            self.take()
            self.leave()
        elif self.given:
            for loader in self.loaders:
                next(iter(loader))

    def pass_inside(self):
        if self.loops is not None and self.given > 1:
            given = sum(len(rows_in(batch)) for loader in self.loaders for batch in loader)
            assert given in [len(self.kept(self.order(At(epoch)))) for epoch in range(self.shown.epoch + 3)]

    def current(self, stays):
        return At(self.shown.epoch + 1) if self.is_over() and self.loops is None and not stays else self.shown

    def seek(self):
        position = self.chance.randint(0, self.length)
        for loader in self.loaders:
            loader.seek(position)
        self.moved(dataclasses.replace(self.current(self.is_mixed), position=position))

    def skip(self):
        at = self.current(False)
        if at.position < self.length:  # to a step that this run has, or would have had
            position = self.chance.choice(range(at.position % self.step, self.length, self.step))
            if not position % self.world:
                for loader in self.loaders:
                    loader.skip(position // self.world)
                self.moved(dataclasses.replace(at, position=position))

    def set_epoch(self):
        epoch = self.chance.randrange(3)
        for loader in self.loaders:
            loader.set_epoch(epoch)
        if epoch != self.shown.epoch or self.is_over() or (self.loops is None and self.given > 1):
            self.moved(At(epoch))

    def save(self):
        states, at = [loader.state_dict() for loader in self.loaders], self.shown
        assert states == states[:1] * self.world
        at = At(at.epoch, at.position, at.lanes or (self.step if at.position else None))
        self.saved = json.dumps(states[0]), At(at.epoch + 1) if at.position == self.length else at

    def load(self):
        for loader in self.loaders:
            loader.load_state_dict(json.loads(self.saved[0]))
        self.moved(self.saved[1])

    def restart(self):
        self.save()
        self.loops = None
        self.make_loaders()
        self.load()

    def copy(self):
        if self.loops is None:
            self.loaders = pickle.loads(pickle.dumps(self.loaders))

    def check(self):
        expected = self.current(self.is_mixed).position, self.shown.epoch + self.is_over()
        assert {(loader.position, loader.epoch) for loader in self.loaders} == {expected}


def picky(row):
    if row["id"] % 10 == 3:
        raise ValueError("a bad row")
    return {"id": row["id"]}


class RunWithGaps(Run):
    """The order is that of a loader which leaves nothing out."""

    def make_loaders(self):
        options, self.options = (
            self.options,
            self.options | {"exclude": range(0, 100, 4), "map": picky, "max_errors": 99},
        )
        super().make_loaders()
        self.options = options

    def kept(self, rows):
        return [row for row in rows if row % 4 and row % 10 != 3]

    def take(self):
        at = self.start if self.loops is None else self.shown
        located = self.loaders[-1].locate(at.position, self.end_of_step(at))["row_id"].to_pylist()
        assert (
            at != self.shown
            or self.is_over()
            or sorted(located) == sorted(self.order(at)[at.position :][: len(located)])
        )
        super().take()


class RunByLength(Run):
    """`options` have the batch's limit, which cannot change."""

    def make_loaders(self):
        self.batch, self.step, self.world = None, 1, self.chance.choice([1, 2, 3, 8])
        ranks = {"world_size": self.world, "remainder": "mask"}
        self.loaders = [self.source.loader(rank=rank, **ranks | self.options) for rank in range(self.world)]

    def batches(self, epoch):
        if epoch not in self.orders:
            loader = self.source.loader(remainder="mask", **self.options)
            loader.set_epoch(epoch)
            self.orders[epoch] = list(map(rows_in, loader))
        return self.orders[epoch]

    def order(self, at):
        return flat(self.batches(at.epoch))

    def end_of_step(self, at):
        ends = list(itertools.accumulate(map(len, self.batches(at.epoch))))
        return ends[min(bisect.bisect_right(ends, at.position) + self.world, len(ends)) - 1]

    skip = Run.seek


STAGES = {
    "gaps": RunWithGaps,
    "weights": lambda *given: Run(*given, weights="id", shuffle=True),
    "length": lambda *given: RunByLength(*given, length="tokens", batch_size=3),
    "budget": lambda *given: RunByLength(*given, length="tokens", batch_budget=12),
}
CASES = [(name, seed, Run) for name, seed in itertools.product(SOURCES, range(6))]
CASES += [(name, *stage) for name in SOURCES if "pack" not in name for stage in STAGES.items()]


@pytest.mark.parametrize(("name", "seed", "make"), CASES, ids=[f"{name}-{seed}" for name, seed, _ in CASES])
def test_a_random_run(dataset, name, seed, make):
    chance = random.Random(f"{name} {seed}")
    run = make(SOURCES[name](dataset), chance)
    moves = [run.iterate] * 4 + [run.leave] * 2
    moves += [run.look, run.pass_inside, run.seek, run.skip, run.set_epoch, run.save, run.load, run.restart, run.copy]
    for move in chance.choices(moves, k=40):
        print(move.__name__, run.shown)
        move()
        run.check()
