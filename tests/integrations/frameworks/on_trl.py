"""Jobs under TRL's trainers, beside the same jobs on Hugging Face's datasets."""

import json
import os
import signal

import datasets
import numpy as np
import pytest
import torch
import transformers
import trl

import snapshot
from snapshot.transformers import TrainerMixin
from tests.integrations.frameworks.on_packed_rows import saved
from tests.integrations.frameworks.on_transformers import tiny_llama
from tests.support.tokenizers import hugging_face

datasets.disable_progress_bars()
WORDS = ["user", "assistant", "end", *(f"w{number}" for number in range(40))]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }} {% if m.role == 'assistant' %}{% generation %}{{ m.content }} end "
    "{% endgeneration %}{% else %}{{ m.content }} end {% endif %}{% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)


class SFT(TrainerMixin, trl.SFTTrainer):
    pass


class DPO(TrainerMixin, trl.DPOTrainer):
    pass


def tokenizer():
    return hugging_face(WORDS, eos_token="end", chat_template=TEMPLATE)


def text(seed):
    random = np.random.default_rng(seed)
    return "".join(f"w{word} " for word in random.integers(40, size=random.integers(1, 7)))


def turn(role, seed):
    return [{"role": role, "content": text(seed)}]


def chats(count=6):
    return [
        {"messages": turn("user", n) + turn("assistant", 100 + n) + turn("user", 200 + n)[: n % 2]}
        for n in range(count)
    ]


def pairs(count=6):
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    return [{name: turn(role, 100 * k + n) for k, (name, role) in enumerate(roles.items())} for n in range(count)]


def tokenised(row):
    options = {"return_dict": True, "return_assistant_tokens_mask": True}
    return dict(tokenizer().apply_chat_template(row["messages"], **options))


def trainer_for(kind, folder, rows, config=None, **options):
    settings = {"per_device_train_batch_size": 8, "max_steps": 2, "optim": "sgd", "learning_rate": 0.05}
    settings |= {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "lr_scheduler_type": "constant"}
    settings |= {"report_to": "none", "disable_tqdm": True, "logging_steps": 1, "save_strategy": "no"} | (config or {})
    if issubclass(kind, trl.DPOTrainer):
        args, options["ref_model"] = trl.DPOConfig(str(folder), **settings), tiny_llama("sdpa")
        with torch.no_grad():
            options["ref_model"].lm_head.weight *= 0.5
    else:
        args = trl.SFTConfig(str(folder), **settings)
    trainer = kind(tiny_llama("sdpa"), args=args, train_dataset=rows, processing_class=tokenizer(), **options)
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def losses(trainer, **options):
    trainer.train(**options)
    return [line["loss"] for line in trainer.state.log_history if "loss" in line]


def stock_losses(kind, folder, rows, config=None, **options):
    """Of two steps on all the rows, so the second shows that the gradients were the same."""
    found = losses(trainer_for(kind, folder, datasets.Dataset.from_list(rows), config, **options))
    assert found[1] != found[0]
    return pytest.approx(found, rel=1e-4)


def check_sft(folder):
    only_answers = {"assistant_only_loss": True}
    completions = [{"prompt": pair["prompt"], "completion": pair["chosen"]} for pair in pairs()]
    cases = [
        (chats(), only_answers),
        (chats(), only_answers | {"max_length": 7}),  # which leaves some with no label
        (chats(), only_answers | {"padding_free": True, "max_length": None}),
        (chats(), {"dataloader_num_workers": 1, "shuffle_dataset": True}),
        (completions, {}),
        ([{name: turns[0]["content"] for name, turns in row.items()} for row in completions], {}),
        ([{"text": text(n), "id": n} for n in range(6)], {}),
    ]
    for rows, config in cases:
        ours = trainer_for(SFT, folder, saved(folder, rows), config)
        assert losses(ours) == stock_losses(trl.SFTTrainer, folder, rows, config), (rows[0], config)
        assert isinstance(ours.get_train_dataloader(), snapshot.torch.DataLoader)

    expected, ids = stock_losses(trl.SFTTrainer, folder, chats(), only_answers), list(map(tokenised, chats()))
    assert expected != stock_losses(trl.SFTTrainer, folder, chats()).expected
    ds = saved(folder, ids)
    padded = [{name: np.array([0] * 3 + values, np.uint8) for name, values in row.items()} for row in ids]
    packed = ds.pack(40, ds.column_names, mode="whole")
    assert len(packed) < len(ds)
    sources = [ds, ds.rename_columns({"assistant_masks": "completion_mask"}), saved(folder, padded), packed]
    for source in [*sources, snapshot.mix({"only": packed}, stop=len(packed))]:
        assert losses(trainer_for(SFT, folder, source)) == expected
    assert losses(trainer_for(SFT, folder, packed, {"packing": True})) == expected
    renamed = saved(folder, [{"turns": row["messages"]} for row in chats()])
    mapping = {"loader_options": {"map": lambda row: {"messages": row["turns"]}}, "eval_dataset": {"all": renamed}}
    trainer = trainer_for(SFT, folder, renamed, only_answers, **mapping)
    before = [trainer.evaluate()["eval_all_loss"], trainer.evaluate(renamed)["eval_loss"]]
    before.append(trainer_for(SFT, folder, ds).evaluate(packed)["eval_loss"])
    assert losses(trainer) == expected and before == pytest.approx([expected.expected[0]] * 3, rel=1e-4)
    assert losses(trainer_for(SFT, folder, datasets.Dataset.from_list(chats()), only_answers)) == expected

    with pytest.raises(snapshot.InvalidArgumentError, match=r"packing=True.*ds\.pack\(1024"):
        trainer_for(SFT, folder, saved(folder, chats()), {"packing": True})
    with pytest.raises(snapshot.InvalidArgumentError, match="rows of one form"):
        trainer_for(SFT, folder, saved(folder, chats() + completions)).train()
    with pytest.raises(snapshot.InvalidArgumentError, match="rows that are dicts"):
        trainer_for(SFT, folder, saved(folder, ["a", "b"]))


def check_dpo(folder):
    plain = [{name: turns[0]["content"] for name, turns in row.items()} for row in pairs()]
    implicit = [{name: row["prompt"] + row[name] for name in ("chosen", "rejected")} for row in pairs()]
    for rows, config in [(plain, {}), (implicit, {}), (pairs(), {"max_length": 8}), (pairs(), {})]:
        expected = stock_losses(trl.DPOTrainer, folder, rows, config)
        assert losses(trainer_for(DPO, folder, saved(folder, rows), config)) == expected, (rows[0], config)
    stock = trainer_for(trl.DPOTrainer, folder, datasets.Dataset.from_list(pairs()), {"max_length": 8})
    assert 0 < len(stock.train_dataset) < 6

    prepared = trainer_for(DPO, folder, saved(folder, pairs())).train_dataset
    ids = saved(folder, [{name: np.array(row[name]) for name in row if name.endswith("_ids")} for row in prepared])
    trainer = trainer_for(DPO, folder, ids, eval_dataset=saved(folder, pairs()))
    assert trainer.evaluate()["eval_loss"] == pytest.approx(expected.expected[0], rel=1e-4)
    assert losses(trainer) == expected

    precomputing = {"precompute_ref_log_probs": True}
    scored = trainer_for(trl.DPOTrainer, folder, datasets.Dataset.from_list(pairs()), precomputing).train_dataset
    trainer = trainer_for(DPO, folder, saved(folder, list(scored)), precomputing)
    trainer.ref_model.lm_head.weight.data.zero_()  # it must not be asked
    assert losses(trainer) == expected
    with pytest.raises(snapshot.InvalidArgumentError, match="ref_chosen_logps"):
        trainer_for(DPO, folder, saved(folder, pairs()), precomputing)


def save_sources(folder):
    snapshot.save(chats(30), folder / "chats")
    snapshot.save(chats(60), folder / "ids", map=tokenised)
    snapshot.save(pairs(24), folder / "pairs")


def train(sources, folder, kind, kill_at=None):
    """Eight steps of eight rows, from the last checkpoint. Returns the losses of all."""

    class Killing(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == kill_at:
                torch.distributed.barrier()
                os.kill(os.getpid(), signal.SIGKILL)

    config = {"per_device_train_batch_size": 8 // int(os.environ["WORLD_SIZE"]), "max_steps": 8}
    config |= {"save_strategy": "steps", "save_steps": 2}
    if kind == "pairs":
        rows = snapshot.load(sources / "pairs")
    elif kind == "chats":
        ds, config["assistant_only_loss"] = snapshot.load(sources / "chats"), True
        rows = snapshot.mix({"a": ds[:10], "b": ds[10:]}, {"a": 1, "b": 1})
    else:
        rows = snapshot.load(sources / "ids").pack(32, ["input_ids", "assistant_masks"], mode="whole")[:24]
    trainer = trainer_for(DPO if kind == "pairs" else SFT, folder, rows, config, callbacks=[Killing()])
    return losses(trainer, resume_from_checkpoint=any(folder.glob("checkpoint-*")))


def resume_and_compare(sources, folder, kind):
    state = json.loads((folder / "checkpoint-4/trainer_state.json").read_text())
    assert "snapshot_loader" in state["stateful_callbacks"] and not (folder / "checkpoint-6").exists()
    resumed, calm = train(sources, folder, kind), train(sources, folder / "calm", kind)
    assert len(set(calm)) == 8 and resumed == pytest.approx(calm, rel=1e-3)


def evaluate(sources, folder):
    """With a last step that the rows do not fill."""
    config = {"per_device_eval_batch_size": 1}
    packed = snapshot.load(sources / "ids").pack(32, ["input_ids", "assistant_masks"], mode="whole")
    sets = [(SFT, snapshot.load(sources / "chats")), (SFT, packed), (DPO, snapshot.load(sources / "pairs"))]
    found = [trainer_for(kind, folder, rows, config).evaluate(rows[:5])["eval_loss"] for kind, rows in sets]
    # DPO's loss is a mean over the pairs, so no batch size changes it.
    rows, trainer = sets[2][1], trainer_for(DPO, folder, sets[2][1], {"per_device_eval_batch_size": 3})
    for count in (1, 4, 5):
        alone = [trainer_for(DPO, folder, rows, config).evaluate(rows[:count])["eval_loss"]]
        assert [trainer.evaluate(rows[:count])["eval_loss"]] == pytest.approx(alone, rel=1e-4), count
    found.append(trainer.evaluate(rows[:2])["eval_rewards/margins"])
    joined = {"per_device_eval_batch_size": 3, "padding_free": True, "max_length": None}
    return [*found, trainer_for(SFT, folder, sets[0][1], joined).evaluate(sets[0][1][:2])["eval_loss"]]
