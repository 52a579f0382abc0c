"""`snapshot.transformers.Trainer`: its loading beside the stock Trainer's over Hugging Face's Arrow, and its resume."""

import itertools
import json
import pathlib
import time

import numpy as np

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures
from tests.benchmarks.workloads import make_workload

BATCH, RUNS = 8, 3
SECONDS_FOR_A_PASS = 10
EARLY_STEP, LATE_STEP, TOKENS_IN_A_SHORT_ROW = 10, 100_000, 64


def _trainer(kind, folder, dataset, **options):
    """Its model costs next to nothing, and keeps the ids of its last batch."""
    import torch
    import transformers

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def forward(self, input_ids, id):
            self.ids = id.tolist()
            return {"loss": self.weight**2}

    quiet = {"use_cpu": True, "report_to": "none", "disable_tqdm": True}
    arguments = transformers.TrainingArguments(str(folder), per_device_train_batch_size=BATCH, **quiet, **options)
    return kind(Model(), arguments, train_dataset=dataset)


@measures(Target("Loading in our Trainer, against the stock one over Hugging Face's Arrow", "at least", 5))
def loading(run, folder):
    ours, plain, formatted = in_fresh_process(loading_rates, folder, run.scale)
    rates = f"{ours:,.0f} and {plain:,.0f} rows of tokens a second"
    yield ours / plain, f'{rates}; {ours / formatted:.1f} times if the Arrow dataset is given with_format("numpy")'


def loading_rates(folder, scale):
    import datasets
    import transformers

    tokens = np.stack(make_workload("tokens", scale).values)
    columns = {"id": np.arange(len(tokens)), "input_ids": tokens}
    snapshot.save(columns, f"{folder}/ours")
    datasets.Dataset.from_dict(columns).save_to_disk(f"{folder}/theirs")
    theirs = datasets.load_from_disk(f"{folder}/theirs")
    trainers = [
        _trainer(snapshot.transformers.Trainer, folder, snapshot.load(f"{folder}/ours")),
        *(_trainer(transformers.Trainer, folder, each) for each in (theirs, theirs.with_format("numpy"))),
    ]
    return np.max([[_rate(trainer, tokens) for trainer in trainers] for _ in range(RUNS)], axis=0).tolist()


def _rate(trainer, tokens):
    began, batches = time.perf_counter(), []
    for batch in trainer.get_train_dataloader():
        batches.append(batch["id"])
        if time.perf_counter() - began > SECONDS_FOR_A_PASS:
            break
    seconds, ids = time.perf_counter() - began, np.concatenate(batches)
    require(len(set(ids.tolist())) == len(ids), "a row came twice")
    require(np.array_equal(batch["input_ids"], tokens[batch["id"].numpy()]), "a batch had the wrong tokens")
    return len(ids) / seconds


@measures(Target("Our Trainer's resume at step 100,000, against one at step 10", "at most", 1))
def resuming(run, folder):
    step = run.scaled(LATE_STEP, EARLY_STEP)
    early, late = in_fresh_process(resume_seconds, folder, step)
    yield (
        late / early,
        f"{late * 1000:,.0f} ms at step {step:,} and {early * 1000:,.0f} ms, with the next step",
    )


def resume_seconds(folder, late_step):
    count = 2 * late_step * BATCH
    tokens = np.random.default_rng(0).integers(0, 50_000, (count, TOKENS_IN_A_SHORT_ROW), np.int32)
    snapshot.save({"id": np.arange(count), "input_ids": tokens}, f"{folder}/rows")
    expected = {step: _checkpoint_at(folder, step) for step in (EARLY_STEP, late_step)}
    seconds = {step: [] for step in expected}
    for _, step in itertools.product(range(RUNS), expected):
        trainer = _ours(folder, max_steps=step + 1, save_strategy="no")
        began = time.perf_counter()
        trainer.train(f"{folder}/{step}/checkpoint-1")
        seconds[step].append(time.perf_counter() - began)
        require(trainer.model.ids == expected[step], "the resume gave the wrong rows")
    return [min(seconds[step]) for step in (EARLY_STEP, late_step)]


def _ours(folder, output="", **options):
    return _trainer(snapshot.transformers.Trainer, f"{folder}/{output}", snapshot.load(f"{folder}/rows"), **options)


def _checkpoint_at(folder, step):
    """One real step's checkpoint, moved on to `step`. Returns the ids of the batch that follows."""
    trainer = _ours(folder, step, max_steps=1)
    trainer.train()
    loader = snapshot.load(f"{folder}/rows").loader(BATCH, shuffle=True, seed=trainer.args.seed)
    loader.skip(step * BATCH)
    file = pathlib.Path(folder, str(step), "checkpoint-1", "trainer_state.json")
    state = json.loads(file.read_text()) | {"global_step": step}
    state["stateful_callbacks"]["snapshot_loader"] = loader.state_dict()
    file.write_text(json.dumps(state))
    return next(iter(loader))["id"].tolist()
