"""A finished save, played again one commit at a time, so that a test decides when rows appear."""

import contextlib
import os
import pathlib
import shutil
from unittest import mock

from snapshot._table.waiting import Waiter


class Replay:
    """A copy of a snapshot of few commits, with only its first. It is the same snapshot, so states fit both."""

    def __init__(self, finished, path):
        self.path, self._finished = pathlib.Path(path), pathlib.Path(finished)
        shutil.copytree(finished, path, copy_function=os.link)
        self.missing = [file.relative_to(path) for file in sorted(self.path.glob("manifest/*/[0-9]*/*.json"))][1:]
        for record in self.missing:
            (self.path / record).unlink()

    def commit(self):
        record = self.missing.pop(0)
        os.link(self._finished / record, self.path / record)


@contextlib.contextmanager
def committing_when_awaited(replays, chance):
    """Each time that a reader would sleep, one of the saves goes on instead."""

    def pause(*_, **__):
        running = [replay for replay in replays if replay.missing]
        assert running, "a reader waits though every save has ended"
        chance.choice(running).commit()
        return True

    with mock.patch.object(Waiter, "pause", pause):
        yield
