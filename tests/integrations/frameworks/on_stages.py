"""Rows that are left out, batches by length and weights, on real ranks."""

import json

import accelerate
import numpy as np
import pytest
import torch
import torch.distributed as dist

import snapshot
from snapshot._read.loader import cursor_of
from snapshot.torch import DataLoader
from snapshot.transformers import Trainer, collate_packed
from tests.integrations.frameworks.common import Model, gathered
from tests.integrations.frameworks.on_transformers import Ours, arguments, rows_of, tiny_llama
from tests.support.loading import flat, ids

SIZES = np.arange(60) * 17 % 29 + 1
BY_LENGTH = {"length": "size", "batch_budget": 60, "exclude": [7], "max_errors": 1}
KEPT = set(range(60)) - {7, 8}


def without_size(row):
    if row["id"] == 8:
        raise ValueError("a bad row")
    return {name: value for name, value in row.items() if name != "size"}


def bad_rows_on_one_rank(path):
    dist.init_process_group("gloo")
    ds, model = snapshot.load(path)[:20], torch.nn.parallel.DistributedDataParallel(Model())
    order = DataLoader(ds, 1, True).locate(0, 20)["row_id"].to_pylist()
    bad, seen = [order[n] for n in (1, 3, 11, 19)], []

    def picky(row):
        if row["id"] in bad:
            raise OSError("truncated")
        return row

    loader = DataLoader(ds, 1, True, map=picky, max_errors=4, num_workers=1)
    for batch in loader:
        model(**batch)["loss"].backward()
        seen += batch["id"].tolist()
    assert set(flat(gathered(seen))) == set(order) - set(bad) and len(seen) == 10
    assert loader.skipped["row_id"].to_pylist() == bad * dist.get_rank()


def on_accelerate(path):
    accelerator, ds = accelerate.Accelerator(cpu=True), snapshot.load(path)
    loader = accelerator.prepare(DataLoader(ds, shuffle=True, map=without_size, **BY_LENGTH))
    count, steps = len(loader), [(batch, accelerator.gradient_state.end_of_dataloader) for batch in loader]
    assert [is_last for _, is_last in steps] == [False] * (count - 1) + [True] and gathered(count) == [count] * 2
    assert set(rows_of(ids(batch for batch, _ in steps))) == KEPT
    loader = accelerator.prepare(DataLoader(ds[:51], 4, length="size"))
    assert sorted(flat(accelerator.gather_for_metrics(batch["id"]).tolist() for batch in loader)) == list(range(51))


def on_lightning(path):
    from tests.integrations.frameworks.on_lightning import Module, trainer

    loader, module = DataLoader(snapshot.load(path), shuffle=True, map=without_size, **BY_LENGTH), Module()
    trainer(max_epochs=3).fit(module, loader)
    assert [set(rows_of(module.seen["train", epoch])) for epoch in range(3)] == [KEPT] * 3


def on_transformers(path, folder):
    ds = snapshot.load(path)

    def seen(options, resume=None, **more):
        trainer = Ours(Model(), arguments(folder, 4, **more), train_dataset=ds, loader_options=options)
        trainer.train(resume)
        return trainer.seen

    options = BY_LENGTH | {"map": without_size}
    whole = seen(options, max_steps=25, save_strategy="steps", save_steps=13)
    assert set(rows_of(whole)) == KEPT and max(len(batch) * SIZES[batch].max() for batch in whole) <= 60
    assert seen(options, f"{folder}/checkpoint-13", max_steps=25) == whole[13:]

    grouped = seen({}, train_sampling_strategy="group_by_length", length_column_name="size", num_train_epochs=1)
    assert set(rows_of(grouped)) == set(range(60)) and max(np.ptp(SIZES[batch]) for batch in grouped) < 6
    assert set(rows_of(seen({"weights": np.arange(60) < 5}, max_steps=3))) == set(range(5))


def shuffles_of_a_followed_save(path, folder):
    """The save ends between one rank's start and the other's."""

    def trainer(name):
        args = arguments(folder / name, max_steps=2, save_strategy="steps", save_steps=1)
        return Ours(Model(), args, train_dataset=snapshot.load(f"{path}-{name}", wait=True, timeout=60))

    def shuffle_of(made):
        return cursor_of(made.get_train_dataloader()).options.shuffle

    running, shuffles = trainer("running"), [shuffle_of(trainer("finished"))]
    if dist.get_rank() == 0:
        shuffles.append(shuffle_of(running))
        snapshot.finish(f"{path}-running")
    dist.barrier()
    if dist.get_rank() == 1:
        shuffles.append(shuffle_of(running))
    running.train()
    dist.barrier()
    return shuffles


def resume_after_the_save(path, folder):
    checkpoint = folder / "running" / "checkpoint-1"
    state = json.loads((checkpoint / "trainer_state.json").read_text())["stateful_callbacks"]["snapshot_loader"]
    ds = snapshot.load(f"{path}-running", wait=True)
    trainer = Ours(Model(), arguments(folder / "resumed", 16, max_steps=2), train_dataset=ds)
    trainer.train(str(checkpoint))
    assert state["shuffle"] == "live" and trainer.seen == ids(ds.loader(16, shuffle="live", seed=42))[1:2]


@torch.no_grad()
def loss_without_excluded_documents(folder):
    documents = [np.random.default_rng(length).integers(1, 50, length) for length in [5, 12, 16, 9, 3, 7, 2, 9]]
    snapshot.save(({"input_ids": each} for each in documents), folder / "tokens")
    ds, model, out = snapshot.load(folder / "tokens"), tiny_llama("sdpa"), [1, 4]
    for packed in (ds.pack(16), ds.pack(16, mode="whole")):
        loader, losses = packed.loader(99, exclude=out), []
        for piece in loader.locate(0, 99).to_pylist():
            if piece["row_id"] not in out:
                tokens = torch.tensor(documents[piece["row_id"]][piece["start"] : piece["stop"]])
                logits = model(tokens[None]).logits[0, :-1]
                losses += torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none").tolist()
        trainer = Trainer(model, arguments(folder, 99), train_dataset=packed, loader_options={"exclude": out})
        for inputs in (collate_packed(next(iter(loader))), next(iter(trainer.get_train_dataloader()))):
            assert model(**inputs).loss.item() == pytest.approx(np.mean(losses), rel=1e-5)
        assert model(**collate_packed(list(packed))).loss.item() != pytest.approx(np.mean(losses), rel=1e-3)
