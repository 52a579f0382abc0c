"""What the jobs and their tests share."""

import dataclasses
import json
import os
import pathlib
import signal

import numpy as np
import torch
import torch.distributed as dist

import snapshot


def points(start, stop):
    ids = np.arange(start, stop)
    x = np.sin(ids[:, None] * np.arange(1, 5)).astype(np.float32)
    return {"id": ids, "x": x, "labels": x.sum(1)}


def augment(row, rng):
    return {**row, "noise": np.float32(rng.random())}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.zeros(4))

    def forward(self, id, x, labels, noise=0.0, valid=None):
        return {"loss": ((x @ self.weights + noise - labels) ** 2).mean(), "logits": id}


@dataclasses.dataclass
class Job:
    """Two epochs, or 24 steps of a mixture, with a checkpoint every `save_every` steps, which a new run loads."""

    path: str
    folder: pathlib.Path
    source: str = "finished"
    kill_at: int | None = None
    save_every: int = 4
    global_batch: int = 16
    options: dict = dataclasses.field(default_factory=dict)  # for the framework
    loader_options: dict = dataclasses.field(default_factory=dict)  # for the Trainer

    def data(self):
        ds = snapshot.load(self.path, wait=self.source == "live", timeout=120)
        return snapshot.mix({"a": ds[:50], "b": ds[50:]}, {"a": 1, "b": 2}) if self.source == "mixture" else ds

    @property
    def batch(self):
        return self.global_batch // int(os.environ["WORLD_SIZE"])

    @property
    def steps(self):
        return 24 if self.source == "mixture" else 26

    @property
    def shuffle(self):
        return "live" if self.source == "live" else True

    def loader(self, **options):
        return snapshot.torch.DataLoader(self.data(), self.batch, self.shuffle, map=augment, **options)

    def note(self, step, batch, loss):
        """Writes down a whole step, or dies in it."""
        ranks = gathered((batch["id"].tolist(), batch["noise"].tolist(), loss.item()))
        if step == self.kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        if os.environ["LOCAL_RANK"] == "0":
            ids, noise, losses = zip(*ranks, strict=True)
            line = {"step": step, "ids": np.concatenate(ids).tolist(), "noise": np.concatenate(noise).tolist()}
            with open(self.folder / "trace", "a") as trace:
                trace.write(json.dumps(line | {"loss": np.mean(losses)}) + "\n")

    def lines(self):
        file = self.folder / "trace"
        return [json.loads(line) for line in (file.read_text() if file.exists() else "").split("\n")[:-1]]

    def trace(self):
        """A step that ran again after a resume counts once."""
        return list({line["step"]: line for line in self.lines()}.values())


def gathered(value):
    values = [value] * (dist.get_world_size() if dist.is_initialized() else 1)
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values
