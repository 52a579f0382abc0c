"""Jobs under Accelerate."""

import itertools
import json

import accelerate
import pytest
import torch
from accelerate.state import GradientState

import snapshot
from snapshot.torch import DataLoader, IterableDataset
from tests.integrations.frameworks.common import Model, augment, gathered
from tests.support.loading import flat, ids


def train(job):
    """It skips after loading the state, as Accelerate's own examples do."""
    loader, model, accelerator = job.loader(), Model(), accelerate.Accelerator()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.5)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    step, batches = 0, loader
    if (job.folder / "step").exists():
        accelerator.load_state(job.folder / "checkpoint")
        step = json.loads((job.folder / "step").read_text())
        batches = accelerator.skip_first_batches(loader, step if job.source == "mixture" else step % 13)
    while step < job.steps:
        for batch in itertools.islice(batches, job.steps - step):
            loss = model(**batch)["loss"]
            step += 1
            job.note(step, batch, loss)
            optimizer.zero_grad()
            accelerator.backward(loss)
            optimizer.step()
            if step % job.save_every == 0:
                accelerator.save_state(job.folder / "checkpoint")
                (job.folder / "step").write_text(json.dumps(step))
        batches = loader
    return loader.counts() if job.source == "mixture" else None


def counted(accelerator, loader):
    return flat(accelerator.gather_for_metrics(batch["id"]).tolist() for batch in accelerator.prepare(loader))


def syncs(accelerator, loader):
    steps = []
    for _ in accelerator.prepare(loader):
        with accelerator.accumulate():
            steps.append(accelerator.sync_gradients)
    return [step for step, is_synced in enumerate(steps, 1) if is_synced]


def check_gathering(path):
    ds, accelerator = snapshot.load(path), accelerate.Accelerator()
    for rows, remainder in itertools.product([1, 17, 25, 203], [None, "keep", "pad", "mask"]):
        assert counted(accelerator, DataLoader(ds[:rows], 8, remainder=remainder)) == list(range(rows))
    assert sorted(counted(accelerator, DataLoader(ds, 8, True, num_workers=1))) == list(range(203))
    mixture = snapshot.mix({"a": ds[:50], "b": ds[50:]}, stop=43)
    whole = mixture.loader(8 * accelerator.num_processes, rank=0, world_size=1)
    assert counted(accelerator, DataLoader(mixture, 8)) == flat(ids(whole))
    assert not GradientState().in_dataloader


def check_the_rest(path):
    ds, accelerator = snapshot.load(path), accelerate.Accelerator(gradient_accumulation_steps=4)
    assert syncs(accelerator, DataLoader(ds, 8, True)) == [4, 8, 12, 13]

    def make(**options):
        return accelerator.prepare(DataLoader(ds, 8, True, map=augment, **options))

    loader = make()
    first, second = ids(loader), ids(loader)
    for skipping in (make(), make(num_workers=1, persistent_workers=True)):
        rest = accelerate.skip_first_batches(skipping, 5)
        assert (len(rest), ids(rest), ids(skipping)) == (8, first[5:], second)
    assert not GradientState().in_dataloader
    assert (ids(accelerate.skip_first_batches(loader, 13)), loader.epoch) == ([], 2)
    mapped = []
    seeking = accelerator.prepare(DataLoader(ds, 8, map=lambda row: mapped.append(row["id"]) or row))
    assert flat(ids(accelerator.skip_first_batches(seeking, 10))) == mapped

    _check_saving_after_breaks(accelerator, ds, f"{path}.state")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(accelerator.state, "device", torch.device("meta"), raising=False)
        assert next(iter(make()))["x"].device.type == "meta"
        left = accelerator.prepare(DataLoader(ds, 8), device_placement=[False])
        assert next(iter(left))["x"].device.type == "cpu"

    # This is what `prepare` would do if it stopped asking `_is_accelerate_prepared`.
    with pytest.raises(snapshot.InvalidArgumentError, match=r"accelerator\.prepare"):
        list(accelerate.data_loader.prepare_data_loader(DataLoader(ds, 8, True)))
    with pytest.raises(snapshot.InvalidArgumentError, match="contiguous"):
        accelerator.prepare(DataLoader(ds, 8, contiguous=True))

    with pytest.raises(snapshot.InvalidArgumentError, match=r"snapshot\.torch\.DataLoader"):
        accelerator.prepare(ds.loader(8, rank="auto"))

    for dispatches in (True, False):
        accelerator.dataloader_config.dispatch_batches = dispatches
        rows = IterableDataset(ds["id"][:192].loader(rank="auto"))
        batches = accelerator.prepare(torch.utils.data.DataLoader(rows, 8))
        assert sorted(flat(gathered(torch.cat(list(batches)).tolist()))) == list(range(192))
        rows = IterableDataset(ds["id"].loader(rank=accelerator.process_index, world_size=2))
        with pytest.raises(snapshot.InvalidArgumentError, match="again"):
            list(accelerator.prepare(torch.utils.data.DataLoader(rows, 8)))

    accelerator.dataloader_config.split_batches = True
    assert ids(accelerator.prepare(DataLoader(ds, 16, True))) == first
    accelerator.dataloader_config.split_batches = False
    accelerator.state.device_mesh = torch.distributed.init_device_mesh("cpu", (2,), mesh_dim_names=("tp",))
    assert ids(make()) == ids(ds.loader(8, shuffle=True, rank=0, world_size=1))


def _check_saving_after_breaks(accelerator, ds, folder):
    """A training loop that was left goes on after a resume. A capped evaluation starts again, as it would have."""
    optimizer = torch.optim.SGD(Model().parameters())
    train, test = accelerator.prepare(DataLoader(ds, 8, True), DataLoader(ds, 8))
    for _ in itertools.islice(train, 3):
        optimizer.step()
        evaluated = ids(itertools.islice(test, 2))
    accelerator.save_state(folder)
    accelerator.wait_for_everyone()
    accelerator.load_state(folder)
    assert (len(ids(train)), ids(itertools.islice(test, 2))) == (10, evaluated)


def follow(path):
    accelerator = accelerate.Accelerator(gradient_accumulation_steps=4)
    loader = DataLoader(snapshot.load(path, wait=True, timeout=120), 8, map=lambda row: mark(path, row))
    return syncs(accelerator, loader)


def mark(path, row):
    if row["id"] == 95:
        open(f"{path}.read", "w").close()
    return row
