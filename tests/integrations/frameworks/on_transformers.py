"""Jobs under transformers' Trainer."""

import os

import numpy as np
import pytest
import torch
import transformers

import snapshot
from snapshot.torch import DataLoader, IterableDataset
from snapshot.transformers import Trainer, TrainerMixin, collate_packed
from tests.integrations.frameworks.common import Model, augment, gathered
from tests.support.loading import flat

transformers.logging.set_verbosity_error()
RANKS = int(os.environ["WORLD_SIZE"])


def arguments(folder, batch=8, **options):
    sizes = {"per_device_train_batch_size": batch, "per_device_eval_batch_size": 8, "num_train_epochs": 2}
    steps = {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant", "save_strategy": "no"}
    quiet = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "logging_strategy": "no"}
    return transformers.TrainingArguments(str(folder), **sizes | steps | quiet | options)


class Noting(transformers.Trainer):
    job, seen = None, ()

    def compute_loss(self, model, inputs, return_outputs=False, **options):
        outputs = model(**inputs)
        self.seen = [*self.seen, inputs["id"].tolist()]
        if self.job:
            self.job.note(self.state.global_step + 1, inputs, outputs["loss"])
        return (outputs["loss"], outputs) if return_outputs else outputs["loss"]


class Ours(TrainerMixin, Noting):
    pass


def _run(trainer, job):
    trainer.job = job
    trainer.train(resume_from_checkpoint=any(job.folder.glob("checkpoint-*")))


def _arguments_of(job):
    options = {"save_strategy": "steps", "save_steps": job.save_every, "data_seed": 0} | job.options
    return arguments(job.folder, job.batch, **options, max_steps=-1 if job.source == "finished" else job.steps)


def train(job):
    options = {"map": augment} | job.loader_options
    trainer = Ours(Model(), _arguments_of(job), train_dataset=job.data(), loader_options=options)
    _run(trainer, job)
    return trainer.callback_handler.train_dataloader.counts() if job.source == "mixture" else None


def train_stock_with_our_loader(job):
    class Stock(Noting):
        def get_train_dataloader(self):
            return job.loader()

    _run(Stock(Model(), _arguments_of(job), train_dataset=job.data()), job)


def rows_of(batches):
    return sorted(flat(flat(gathered(batches))))


def check_trainers(path, folder):
    ds, all_rows = snapshot.load(path), list(range(203))
    for rows, config in [(1, {}), (17, {}), (203, {"even_batches": False}), (203, {"split_batches": True}), (203, {})]:
        metrics = {"compute_metrics": lambda outputs: {"rows": outputs.predictions.tolist()}}
        args = arguments(folder, accelerator_config=config)
        trainer = Trainer(Model(), args, eval_dataset={"part": ds[:rows]}, **metrics)
        results = trainer.evaluate()
        assert results["eval_part_rows"] == trainer.predict(ds[:rows]).predictions.tolist() == all_rows[:rows]
        assert results["eval_part_loss"] == pytest.approx(np.mean(np.asarray(ds[:rows]["labels"]) ** 2), rel=1e-5)

    stock = Noting(Model(), arguments(folder), train_dataset=ds)
    stock.train()
    epochs = stock.seen[:13], stock.seen[13:]
    assert epochs[0] != epochs[1] and [sorted(set(rows_of(epoch))) for epoch in epochs] == [all_rows] * 2
    assert stock.predict(ds).predictions.tolist() == all_rows
    iterable = IterableDataset(ds.loader(shuffle=True, rank="auto"))
    stock = Noting(Model(), arguments(folder, num_train_epochs=1), train_dataset=iterable)
    stock.train()
    assert sorted(set(rows_of(stock.seen))) == all_rows

    def collate(rows):
        return transformers.default_data_collator([row | {"id": -row["id"]} for row in rows])

    options = {"gradient_accumulation_steps": 4, "dataloader_num_workers": 1, "num_train_epochs": 1}
    own = Ours(Model(), arguments(folder, **options), collate, ds[:200])
    assert (own.train().global_step, rows_of(own.seen)) == (4, list(range(-199, 1)))


def tiny_llama(attention):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, initializer_range=0.5, attn_implementation=attention, **sizes)
    return transformers.LlamaForCausalLM(config).eval()


def documents_in(row):
    segments = row["segment_ids"]
    return [segments == segment for segment in range(1, segments.max() + 1)]


@torch.no_grad()
def check_packed_rows(folder):
    random = np.random.default_rng(0)
    documents = [random.integers(1, 50, length, np.uint16) for length in [5, 1, 16, 40, 3, 7, 2, 9]]
    snapshot.save(({"input_ids": ids, "name": "a"} for ids in documents), folder / "tokens")
    ds = snapshot.load(folder / "tokens")
    for attention in ("eager", "sdpa"):
        model = tiny_llama(attention)
        for packed in (ds.pack(16), ds.pack(16, mode="whole")):
            rows, losses, alone = list(packed), [], []
            for row in rows:
                for mask in documents_in(row):
                    tokens = torch.tensor(row["input_ids"][mask].astype(np.int64))[None]
                    alone.append(model(tokens).logits[0])
                    losses += torch.nn.functional.cross_entropy(alone[-1][:-1], tokens[0, 1:], reduction="none")
            is_token = torch.tensor(np.concatenate([row["segment_ids"] for row in rows]) > 0)
            batches = [rows, *(next(iter(packed.loader(99, format=each))) for each in ("numpy", "torch", "python"))]
            masked = next(iter(packed.loader(len(rows) + 2, remainder="mask")))
            for inputs in [*map(collate_packed, [*batches, masked]), collate_packed(rows, flatten=True)]:
                outputs = model(**inputs)
                logits = outputs.logits.flatten(0, 1)[: len(is_token)][is_token]
                torch.testing.assert_close(logits, torch.cat(alone), atol=1e-4, rtol=1e-4)
                assert outputs.loss.item() == pytest.approx(np.mean(losses), rel=1e-5)
            unseparated = model(collate_packed(rows)["input_ids"]).logits.flatten(0, 1)[is_token]
            assert not torch.allclose(unseparated, torch.cat(alone), atol=1e-2)
    for source in (packed, snapshot.mix({"only": packed}, stop=len(packed), source_column="source")):
        trainer = Trainer(model, arguments(folder, 99), train_dataset=source)
        assert model(**next(iter(trainer.get_train_dataloader()))).loss.item() == pytest.approx(np.mean(losses), 1e-5)
    assert trainer.evaluate(packed)["eval_loss"] == pytest.approx(np.mean(losses), rel=1e-5)
    with torch.enable_grad():
        assert trainer.train().training_loss > 0

    row = {"tokens": [7, 8, 9, 0], "labels": [-100, 8, 9, 0], "position_ids": [0, 1, 0, 0], "attention_mask": [1] * 4}
    inputs = collate_packed([row, row], flatten=True)
    assert inputs["labels"].tolist() == [[-100, 8, -100, -100] * 2] and "attention_mask" not in inputs
    assert (inputs["cu_seq_lens_q"].tolist(), inputs["max_length_k"]) == ([0, 2, 3, 4, 6, 7, 8], 2)
    assert inputs["cu_seq_lens_k"].dtype == torch.int32
    with pytest.raises(snapshot.InvalidArgumentError, match=r"ds\.pack"):
        collate_packed(list(ds))


def check_batches_and_refusals(folder):
    rows = [{"input_ids": [i, 2], "label": i, "x": [[0.5], [i]], "text": "a", "weight": 0.5} for i in range(4)]
    snapshot.save([*rows, rows[0] | {"input_ids": [1]}], folder / "rows")
    ds = snapshot.load(folder / "rows")

    def first_batch(source, loader_options=None, **options):
        options = {"train_sampling_strategy": "sequential", "remove_unused_columns": False} | options
        trainer = Trainer(Model(), arguments(folder, **options), train_dataset=source, loader_options=loader_options)
        return next(iter(trainer.get_train_dataloader()))

    torch.testing.assert_close(first_batch(ds[:4]), transformers.default_data_collator(rows), rtol=0, atol=0)
    assert set(first_batch(ds, remove_unused_columns=True)) == {"labels", "x"}
    assert set(first_batch(snapshot.mix({"a": ds}, stop=8), remove_unused_columns=True)) == {"labels", "x"}
    assert first_batch(ds, {"pad": {"input_ids": 9}})["input_ids"][-1].tolist() == [1, 9]
    with pytest.raises(snapshot.InvalidArgumentError, match=r"differ in the length of.*input_ids"):
        first_batch(ds)
    assert first_batch(ds, {"pad": 9}, train_sampling_strategy="group_by_length")["input_ids"].shape == (5, 2)
    for loader in (ds.loader(2), DataLoader(ds, 2)):
        with pytest.raises(snapshot.InvalidArgumentError, match="train_dataset=ds"):
            first_batch(loader)
    with pytest.raises(snapshot.InvalidArgumentError, match="per_device_train_batch_size"):
        first_batch(ds, {"batch_size": 2})
    with pytest.raises(snapshot.InvalidArgumentError, match="must come before"):
        type("Late", (transformers.Trainer, TrainerMixin), {})
    assert isinstance(Trainer(Model(), arguments(folder), train_dataset=ds).get_train_dataloader(), DataLoader)
    assert not isinstance(Trainer(Model(), arguments(folder), train_dataset=rows).get_train_dataloader(), DataLoader)
    state = folder / "stock" / "trainer_state.json"
    transformers.Trainer(Model(), arguments(folder)).save_model(state.parent)
    transformers.TrainerState(global_step=1, train_batch_size=2).save_to_json(state)
    with pytest.raises(snapshot.InvalidArgumentError, match="ignore_data_skip"):
        Trainer(Model(), arguments(folder, 2), train_dataset=ds[:4]).train(str(state.parent))
    del transformers.Trainer._init_training_state
    with pytest.raises(snapshot.FailedPreconditionError, match="_init_training_state"):
        first_batch(ds)
