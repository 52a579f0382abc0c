"""Jobs under Lightning."""

import collections
import contextlib
import itertools
import logging
import os
import pathlib

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import CombinedLoader

import snapshot
from snapshot.torch import DataLoader, IterableDataset
from tests.integrations.frameworks.common import Model, augment, gathered
from tests.support.loading import flat, ids

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
os.environ.pop("RANK")  # Lightning's own launcher does not set it, so a loader that is made early knows no rank
RANK, RANKS = int(os.environ["LOCAL_RANK"]), int(os.environ["WORLD_SIZE"])


class Module(lightning.LightningModule):
    def __init__(self, job=None):
        super().__init__()
        self.model, self.job, self.seen = Model(), job, collections.defaultdict(list)

    def training_step(self, batch):
        batch, *others = batch if isinstance(batch, list) else [batch]
        self.seen["train", self.current_epoch].append(batch["id"].tolist())
        self.seen["other"] += ids(others)
        loss = self.model(**batch)["loss"]
        if self.job:
            self.job.note(self.global_step + 1, batch, loss)
        return loss

    def validation_step(self, batch, index, dataloader_idx=0):
        rows = batch["id"][batch["valid"]] if "valid" in batch else batch["id"]
        self.seen[self.trainer.state.stage.value, self.current_epoch, dataloader_idx] += rows.tolist()

    test_step = validation_step

    def predict_step(self, batch):
        return batch["id"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, 0.5)


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    defaults = {"strategy": "ddp" if RANKS > 1 else "auto", "enable_checkpointing": "callbacks" in options}
    return lightning.Trainer(accelerator="cpu", devices=RANKS, **quiet | defaults | options)


def train(job):
    checkpoints = ModelCheckpoint(job.folder, "{step:03}", every_n_train_steps=job.save_every or None)
    length = {"max_steps": job.steps} if job.source == "mixture" and not job.options else {"max_epochs": 2}
    options, loader = length | job.options, job.loader()
    validation = job.loader() if options.pop("validates", False) else None
    loaders = [loader, DataLoader(job.data()[:48], job.batch, True)] if options.pop("two", False) else loader
    module, last = Module(job), max(job.folder.glob("*.ckpt"), default=None)
    trainer(callbacks=[checkpoints], **options).fit(module, loaders, validation, ckpt_path=last)
    return loader.counts() if job.source == "mixture" else module.seen["other"]


def train_with_fabric(job):
    loader, model = job.loader(), Model()
    fabric = lightning.Fabric(accelerator="cpu", devices=RANKS, strategy="ddp" if RANKS > 1 else "auto")
    fabric.launch()
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1, 0.5))
    state = {"model": model, "optimizer": optimizer, "loader": fabric.setup_dataloaders(loader), "step": 0}
    if (checkpoint := job.folder / "checkpoint").exists():
        fabric.load(checkpoint, state)
    while state["step"] < job.steps:
        for batch in itertools.islice(state["loader"], job.steps - state["step"]):
            loss = model(**batch)["loss"]
            state["step"] += 1
            job.note(state["step"], batch, loss)
            optimizer.zero_grad()
            fabric.backward(loss)
            optimizer.step()
            if state["step"] % job.save_every == 0:
                fabric.save(checkpoint, state)
    return loader.counts() if job.source == "mixture" else None


def epochs_of(ds, count, batch=8, **options):
    loader = ds.loader(batch, shuffle=True, rank=RANK, world_size=RANKS, **options)
    return [ids(loader) for _ in range(count)]


def fitted(*loaders, **options):
    module = Module()
    trainer(**options).fit(module, *loaders)
    return [batches for key, batches in module.seen.items() if key[0] == "train"], module.seen


def rows_on_all_ranks(own):
    return sorted(flat(gathered(own)))


def check_training(path):
    ds = snapshot.load(path)
    expected = epochs_of(ds, 3)
    looked_at = DataLoader(ds, 8, True, num_workers=1)
    if RANK == 0:
        list(looked_at)
    assert fitted(looked_at, max_epochs=2)[0] == expected[:2]
    assert fitted(DataLoader(ds, 8, True), max_epochs=2, use_distributed_sampler=False)[0] == expected[:2]
    assert fitted(DataLoader(ds, 8, True), max_epochs=3, limit_train_batches=4)[0] == [e[:4] for e in expected]
    going_on = DataLoader(ds, 8, True, after_break="continue")
    assert flat(fitted(going_on, max_epochs=3, limit_train_batches=4)[0]) == expected[0][:12]
    assert fitted(DataLoader(ds, 8, True), max_epochs=2, overfit_batches=2)[0] == [expected[0][:2]] * 2
    assert fitted(DataLoader(ds[:17], 8), max_epochs=1)[0] == [[list(range(8 * RANK, 8 * RANK + 8)), [16 - 8 * RANK]]]

    longer, seen = fitted([DataLoader(ds, 8, True), DataLoader(ds[:48], 8, True)], max_epochs=1)
    assert (longer, seen["other"]) == (expected[:1], flat(epochs_of(ds[:48], 5))[:13])

    class Data(lightning.LightningDataModule):
        def __init__(self, **options):
            super().__init__()
            self.options = options

        def train_dataloader(self):
            return DataLoader(ds, 8, shuffle=True, **self.options)

        def val_dataloader(self):
            return [DataLoader(ds, 8), DataLoader(ds[:1], 8, remainder="mask")]

    reloading = {"max_epochs": 2, "reload_dataloaders_every_n_epochs": 1}
    epochs, seen = fitted(Data(), val_check_interval=5, **reloading)
    assert epochs == expected[:2]
    assert rows_on_all_ranks(seen["validate", 1, 0]) == sorted([*range(203)] * 2)
    assert rows_on_all_ranks(seen["validate", 1, 1]) == [0, 0]
    with pytest.raises(snapshot.InvalidArgumentError, match="Make it once"):
        fitted(Data(after_break="continue"), limit_train_batches=2, **reloading)

    class OneModelOnAllRanks(DDPStrategy):  # as ModelParallelStrategy, which needs GPUs
        distributed_sampler_kwargs = {"num_replicas": 1, "rank": 0}  # noqa: RUF012

    whole = ids(ds.loader(8, shuffle=True, rank=0, world_size=1))
    assert fitted(DataLoader(ds, 8, True), max_epochs=1, strategy=OneModelOnAllRanks())[0] == [whole]

    def stock(workers):
        iterable = IterableDataset(ds.loader(8, shuffle=True, rank="auto", format="torch"))
        return torch.utils.data.DataLoader(iterable, None, num_workers=workers)

    assert fitted(stock(0), max_epochs=2)[0] == expected[:2]
    with pytest.raises(snapshot.InvalidArgumentError, match=r"snapshot\.torch\.DataLoader"):
        fitted(stock(1), max_epochs=2)


def check_evaluation(path):
    ds = snapshot.load(path)
    early = DataLoader(ds, 8)
    for stage in ("validate", "test"):
        module = Module()
        getattr(trainer(), stage)(module, early, verbose=False)
        assert rows_on_all_ranks(module.seen[stage, 0, 0]) == list(range(203))
    with pytest.raises(snapshot.InvalidArgumentError, match='remainder="mask"'):
        trainer().test(Module(), DataLoader(ds[:1], 8))

    class Predicting(Module):
        def predict_dataloader(self):
            return DataLoader(ds, 8, True, drop_last=True, map=lambda row: {"id": -row["id"]})

    class Indices(BasePredictionWriter):
        def write_on_epoch_end(self, trainer, module, predictions, batch_indices):
            self.numbers = flat(batch_indices[0])

    writer = Indices("epoch")
    own = flat(trainer(callbacks=[writer], enable_checkpointing=False).predict(Predicting()))
    assert rows_on_all_ranks(own) == list(range(-202, 1))
    assert writer.numbers == [-row for row in own]
    for rows in (1, 203):
        own = flat(trainer().predict(Module(), DataLoader(ds[:rows], 8, map=augment)) or [])
        assert rows_on_all_ranks(own) == list(range(rows))

    fabric = lightning.Fabric(accelerator="cpu", devices=RANKS, strategy="ddp")
    fabric.launch()
    capped = fabric.setup_dataloaders(DataLoader(ds, 8, True))
    if RANK == 0:
        next(iter(capped))
    assert [ids(itertools.islice(capped, 3)) for _ in range(2)] == [epoch[:3] for epoch in epochs_of(ds, 2)]


class Failing(Module):
    """It asks for the number of steps, as a scheduler does, if `counts`."""

    def __init__(self, fails_at=None, counts=False):
        super().__init__()
        self.fails_at, self.counts, self.steps = fails_at, counts, {}

    def training_step(self, batches):
        if self.global_step == self.fails_at:
            raise ZeroDivisionError
        self.steps[self.global_step] = ids(filter(None, batches))
        return self.model(**batches[0])["loss"]

    def configure_optimizers(self):
        assert not self.counts or self.trainer.estimated_stepping_batches == 10
        return super().configure_optimizers()


def check_resumes(path, folder):
    ds = snapshot.load(path)
    by_epochs = ds[:40]

    def run(module, sources, checkpoints=(), last=None):
        mode = "max_size" if len(sources) == 3 else "max_size_cycle"
        loaders = CombinedLoader([DataLoader(source, 8, True) for source in sources], mode)
        length = {"max_epochs": 2} if sources[0] is by_epochs else {"max_steps": 10}
        runner = trainer(**length, callbacks=list(checkpoints), enable_checkpointing=bool(checkpoints))
        with contextlib.suppress(ZeroDivisionError):
            runner.fit(module, loaders, ckpt_path=last)
        return module.steps

    cases = [
        ([ds[:40]], True, ModelCheckpoint(folder / "counted", every_n_train_steps=2), 7),
        ([ds[:40]], True, ModelCheckpoint(folder / "counted-epochs"), 7),
        ([by_epochs], True, ModelCheckpoint(folder / "last-step", every_n_train_steps=5), 7),
        ([ds[:40]], False, ModelCheckpoint(folder / "epochs"), 7),
        ([snapshot.mix({"a": ds})], True, ModelCheckpoint(folder / "endless", every_n_train_steps=2), 7),
        ([ds[:40], ds[:24]], False, ModelCheckpoint(folder / "cycling"), 7),
        ([ds[:40], ds[:16], ds[:32]], False, ModelCheckpoint(folder / "run-out", every_n_train_steps=3), 4),
        ([ds[:40]], False, OnExceptionCheckpoint(folder / "in-the-last-step"), 4),
    ]
    for sources, counts, checkpoints, fails_at in cases:
        before = run(Failing(fails_at, counts), sources, [checkpoints])
        (last,) = pathlib.Path(checkpoints.dirpath).glob("*.ckpt")
        assert before | run(Failing(None, counts), sources, last=last) == run(Failing(), sources), last


def check_refusals(path, folder):
    ds = snapshot.load(path)
    with pytest.raises(snapshot.InvalidArgumentError, match=r"snapshot\.torch\.DataLoader"):
        fitted(ds.loader(64, format="torch"), max_epochs=2)
    assert fitted(DataLoader(ds, 64), ds.loader(64), max_epochs=1)[1]["validate", 0, 0] == list(range(203))

    class Wrapper:
        loader = snapshot.mix({"a": ds}).loader(8, format="torch")
        state_dict, load_state_dict = loader.state_dict, loader.load_state_dict

        def __iter__(self):
            yield from self.loader

    with pytest.raises(snapshot.InvalidArgumentError, match="has not trained on"):
        fitted(Wrapper(), max_steps=4, callbacks=[ModelCheckpoint(folder, every_n_train_steps=2)])
    runner = trainer(max_epochs=1)
    del runner.fit_loop._combined_loader_states_to_load
    with pytest.raises(snapshot.FailedPreconditionError, match="release of lightning"):
        runner.fit(Module(), DataLoader(snapshot.load(path), 8))


def check_stops_and_moves(path, folder):
    ds = snapshot.load(path)

    def stopped_and_resumed(data, stop, resume):
        first, second, runner = Module(), Module(), trainer(**stop)
        runner.fit(first, data())
        runner.save_checkpoint(folder / "stopped.ckpt")
        trainer(**resume).fit(second, data(), ckpt_path=folder / "stopped.ckpt")
        return [[batch for module in (first, second) for batch in module.seen["train", epoch]] for epoch in range(2)]

    for steps, resume in itertools.product([4, 6, 8], [{"max_epochs": 2}, {"max_steps": 12}]):
        seen = stopped_and_resumed(lambda: DataLoader(ds[:48], 8, True), {"max_steps": steps}, resume)
        assert seen == epochs_of(ds[:48], 2), (steps, resume)

    class OtherRowsEachEpoch(lightning.LightningDataModule):
        def train_dataloader(self):
            return DataLoader(ds[48 * self.trainer.current_epoch :][:48], 8, True)

    reloading = {"reload_dataloaders_every_n_epochs": 1}
    for resume in ({"max_epochs": 2}, {"max_steps": 12}):
        seen = stopped_and_resumed(OtherRowsEachEpoch, {"max_epochs": 1} | reloading, resume | reloading)
        assert seen == [epochs_of(ds[:48], 1)[0], epochs_of(ds[48:96], 2)[1]], resume

    class Meddling(Module):
        def on_train_batch_end(self, *_):
            assert len(list(loader)) == len(list(CombinedLoader([loader]))) == 6
            if self.global_step == 2:
                loader.seek(24)

    loader, module = DataLoader(ds[:48], 8, True), Meddling()
    trainer(max_epochs=2).fit(module, loader)
    first, second = epochs_of(ds[:48], 2)
    assert [module.seen["train", epoch] for epoch in range(2)] == [first[:2] + first[3:], second]
