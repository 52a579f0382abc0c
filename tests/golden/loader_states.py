"""The orders, states and checkpoints in `format-2-loaders/`. The release 3951655 wrote them, by running this module."""

import hashlib
import itertools
import json
import pathlib
import shutil

import numpy as np
from pyarrow.compute import field

import snapshot

FOLDER = pathlib.Path(__file__).with_name("format-2-loaders")
STAGES = [(0, {"large": 9, "small": 1}), (300, {"large": 1, "late": 1})]
SOURCES = {
    "plain": lambda wide, grown: wide,
    "slice": lambda wide, grown: wide[900:100:-3],
    "filter": lambda wide, grown: wide.filter(field("id") > 250).filter(lambda row: row["id"] % 3),
    "split": lambda wide, grown: wide.split({"train": 0.8, "test": 0.2})["train"],
    "concat": lambda wide, grown: snapshot.concat([snapshot.concat([wide[:300], grown]), wide[800:]]),
    "long concat": lambda wide, grown: snapshot.concat([wide[n : n + 20] for n in range(0, 900, 30)]),
    "pack": lambda wide, grown: wide.pack(16, "tokens", eos=7),
    "whole pack": lambda wide, grown: wide.pack(16, "tokens", mode="whole"),
    "by length": lambda wide, grown: snapshot.mix({"large": wide[:900], "small": wide[900:]}, stop=1000),
    "stages": lambda wide, grown: snapshot.mix({"large": wide[:900], "small": wide[900:], "late": grown}, STAGES),
    "packed mixture": lambda wide, grown: snapshot.mix(
        {"a": wide.pack(16, "tokens"), "b": grown.pack(16, "tokens", mode="whole")}, {"a": 2, "b": 1}, stop=333
    ),
    "growing": lambda wide, grown: grown,
    "growing filter": lambda wide, grown: grown.filter(field("id") > 1010),
    "growing pack": lambda wide, grown: grown.pack(4, "tokens"),
    "growing mixture": lambda wide, grown: snapshot.mix({"a": wide, "b": grown}, {"a": 3, "b": 1}, stop=600),
}
LOADERS = [
    {"batch_size": 8},
    {"batch_size": 4, "shuffle": "live", "shuffle_bytes": "2MiB", "rank": 1, "world_size": 2},
    {"batch_size": 8, "shuffle": True, "shuffle_bytes": "2MiB", "seed": 3, "remainder": "drop"},
    {"batch_size": 8, "shuffle": True, "shuffle_bytes": "auto", "rank": 2, "world_size": 3},
    {"batch_size": 16, "shuffle": "exact"},
    {"batch_size": 5, "contiguous": True, "rank": 1, "world_size": 2, "remainder": "pad"},
]


def loader_of(source, settings, **how):
    wide, grown = snapshot.load(FOLDER / "wide"), snapshot.load(FOLDER / "grown", **how)
    return SOURCES[source](wide, grown).loader(**settings)


def digest(loader, loops=1):
    """Of up to 130 batches of each loop."""
    batches = [batch for _ in range(loops) for batch in itertools.islice(loader, 130)]
    rows = [np.asarray(batch["id"] if "id" in batch else batch["tokens"]).tolist() for batch in batches]
    return f"{len(rows)} {hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:12]}"


def case_of(source, settings, move, state):
    """A resume is tried as it was and, where ranks may change, with another global batch."""
    case = {"source": source, "settings": settings, "move": move, "state": state, "resumes": []}
    changes = [{}] if "contiguous" in settings or move == "skip" else [{}, {"batch_size": 2 * settings["batch_size"]}]
    for change in changes:
        (resumed := loader_of(source, settings | change)).load_state_dict(state)
        case["resumes"].append([change, digest(resumed)])
    return case | ({"fresh": digest(loader_of(source, settings))} if move == "steps" else {})


def moved(loader, move):
    if move == "skip":
        loader.skip(19)
    elif move == "end":
        list(loader)
    elif move == "steps":
        list(itertools.islice(loader, 3))
    return loader.state_dict()


def publish(writer, start, stop):
    ids = np.arange(start, stop)
    x = np.repeat(ids.astype(np.float32)[:, None], 1024, 1)
    writer.write_batch({"id": ids, "x": x, "tokens": [[n] * (1 + n % 7) for n in ids.tolist()]})
    writer.flush()


def write_loaders():
    with snapshot.Writer(FOLDER / "wide") as writer:
        for start in range(0, 1000, 250):
            publish(writer, start, start + 250)
    growing = [name for name in SOURCES if name.startswith("growing")]
    with snapshot.Writer(FOLDER / "grown") as writer:
        publish(writer, 1000, 1150)
        pairs = itertools.product(growing, LOADERS[:2], ["steps", "none"])
        taken = [(name, each, move, moved(loader_of(name, each, wait=True), move)) for name, each, move in pairs]
        publish(writer, 1150, 1200)
    for number, (name, each) in enumerate(itertools.product([n for n in SOURCES if n not in growing], LOADERS)):
        other = ["skip", "end", "none", "skip", "end"][number % 5]
        for move in ("steps", "skip" if (name, other) == ("stages", "end") else other):
            taken.append((name, each, move, moved(loader_of(name, each), move)))
    (FOLDER / "states.jsonl").write_text("".join(json.dumps(case_of(*each)) + "\n" for each in taken))
    for name in ("wide", "grown"):
        snapshot.clean(FOLDER / name)


def points(is_mixed):
    rows = snapshot.load(FOLDER / "wide").select_columns("id")
    return snapshot.mix({"a": rows[:30], "b": rows[30:48]}, stop=48) if is_mixed else rows[:48]


def model_that_notes(seen, base):
    import torch

    class Model(base):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def forward(self, id):
            seen.append(id.tolist())
            return {"loss": (self.weight * id).mean()}

        def training_step(self, batch):
            return self(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    return Model()


def on_torch(folder, is_mixed, resumes):
    import torch

    loader = snapshot.torch.DataLoader(points(is_mixed), 8, True)
    if resumes:
        loader.load_state_dict(torch.load(folder / "state.pt"))
        return [batch["id"].tolist() for _ in range(2) for batch in loader]
    list(itertools.islice(loader, 4))
    return torch.save(loader.state_dict(), folder / "state.pt")


def on_torchdata(folder, is_mixed, resumes):
    import torch
    from torchdata.stateful_dataloader import StatefulDataLoader

    loader = StatefulDataLoader(snapshot.torch.IterableDataset(points(is_mixed).loader(8, shuffle=True)), None)
    if resumes:
        loader.load_state_dict(torch.load(folder / "state.pt"))
        return [batch["id"].tolist() for batch in loader]
    list(itertools.islice(loader, 4))
    return torch.save(loader.state_dict(), folder / "state.pt")


def on_a_distributed_checkpoint(folder, is_mixed, resumes):
    import torch.distributed.checkpoint as dcp

    loader = snapshot.torch.DataLoader(points(is_mixed), 8, True)
    if resumes:
        dcp.load({"loader": loader}, checkpoint_id=folder, no_dist=True)
        return [batch["id"].tolist() for _ in range(2) for batch in loader]
    list(itertools.islice(loader, 4))
    dcp.save({"loader": loader}, storage_writer=dcp.FileSystemWriter(folder.name), no_dist=True)
    return shutil.copytree(folder.name, folder, dirs_exist_ok=True)  # it notes the path that it was given


def on_lightning(folder, is_mixed, resumes):
    import lightning

    class Save(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == 4:
                trainer.save_checkpoint(folder / "last.ckpt")

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=2, enable_checkpointing=False, callbacks=[Save()][resumes:], **quiet)
    model = model_that_notes(seen := [], lightning.LightningModule)
    loader = snapshot.torch.DataLoader(points(is_mixed), 8, True)
    trainer.fit(model, loader, ckpt_path=folder / "last.ckpt" if resumes else None)
    return seen


def on_accelerate(folder, is_mixed, resumes):
    import accelerate

    accelerator = accelerate.Accelerator(cpu=True)
    loader = accelerator.prepare(snapshot.torch.DataLoader(points(is_mixed), 8, True))
    if resumes:
        accelerator.load_state(folder)
        return [batch["id"].tolist() for _ in range(2) for batch in loader]
    list(itertools.islice(loader, 4))
    accelerator.save_state(folder)
    return (folder / "random_states_0.pkl").unlink()


def on_transformers(folder, is_mixed, resumes):
    import torch
    import transformers

    saving = {"save_strategy": "no"} if resumes else {"save_steps": 4}
    options = {"per_device_train_batch_size": 8, "num_train_epochs": 2, "optim": "sgd", "disable_tqdm": True}
    arguments = transformers.TrainingArguments("out", use_cpu=True, report_to="none", **options | saving)
    model = model_that_notes(seen := [], torch.nn.Module)
    snapshot.transformers.Trainer(model, arguments, train_dataset=points(is_mixed)).train(resumes and str(folder))
    for name in () if resumes else ("model.safetensors", "trainer_state.json"):
        shutil.copy(f"out/checkpoint-4/{name}", folder)
    return seen


JOBS = [on_torch, on_torchdata, on_a_distributed_checkpoint, on_lightning, on_accelerate, on_transformers]


def checkpoints():
    """Each job, its folder, and whether it reads a mixture. Jobs leave files in the working directory."""
    for job, is_mixed in itertools.product(JOBS, (False, True)):
        yield job, FOLDER / f"{job.__name__[3:]}{'-mixture' * is_mixed}".replace("_", "-"), is_mixed


def resumed_jobs():
    return {folder.name: job(folder, is_mixed, True) for job, folder, is_mixed in checkpoints()}


if __name__ == "__main__":
    write_loaders()
    for job, folder, is_mixed in checkpoints():
        folder.mkdir()
        job(folder, is_mixed, False)
    (FOLDER / "resumed-jobs.json").write_text(json.dumps(resumed_jobs()) + "\n")
