"""Which tokens a model learns and attends to, from `collate_packed` and under the Trainer."""

import contextlib
import functools
import itertools
import sys
from unittest import mock

import numpy as np
import pytest
import torch
import transformers
from transformers import masking_utils, modeling_flash_attention_utils

import snapshot
from snapshot._integrations.transformers.collate import BOUNDS
from snapshot.transformers import Trainer, collate_packed
from tests.integrations.frameworks.on_transformers import arguments, tiny_llama
from tests.support.tokenizers import hugging_face

_saves = itertools.count()
CHATS = [
    {"input_ids": [3 + (n * i) % 40 for i in range(n)], "completion_mask": [0] * (n // 2) + [1] * (n - n // 2)}
    for n in (5, 9, 4, 12, 7, 3)
]


def saved(folder, rows):
    path = folder / f"rows-{next(_saves)}"
    snapshot.save(rows, path)
    return snapshot.load(path)


@torch.no_grad()
def loss_alone(model, chats):
    """The mean over the answers' tokens, with each chat run by itself."""
    losses = []
    for chat in chats:
        ids = torch.tensor(chat["input_ids"])
        each = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        losses += each[torch.tensor(chat["completion_mask"][1:]) == 1].tolist()
    return pytest.approx(np.mean(losses), rel=1e-4)


def first_loss(folder, model, rows, **options):
    args = arguments(folder, 99, max_steps=1, learning_rate=0.0)
    return Trainer(model, args, train_dataset=rows, **options).train().training_loss


def check_labels(folder):
    for name in ("completion_mask", "assistant_masks", "loss_mask", "attention_mask"):
        for tokens in ("input_ids", "tokens"):
            packed = saved(folder, [{tokens: [5, 6, 7, 8], name: [0, 0, 1, 1]}]).pack(4, [tokens, name])
            assert collate_packed(list(packed))["labels"].tolist() == [[-100, -100, 7, 8]]

    row = {"input_ids": [5, 6, 7, 8, 9, 0], "position_ids": [0, 1, 2, 0, 1, 0], "loss_mask": [1, 0, 1, 1, 1, 0]}
    assert collate_packed([row | {"labels": [1, 1, 1, 1, -100, 1]}])["labels"].tolist() == [
        [-100, -100, 1] + [-100] * 3
    ]
    shifted = collate_packed([row, row], shift=True, flatten=True)
    assert shifted["labels"].tolist() == [[-100, 7, -100, 9, -100, -100] * 2]
    assert shifted["loss_mask"].tolist() == [[0, 1, 0, 1, 0, 0] * 2]
    assert shifted["seq_idx"].tolist() == [[0, 0, 0, 1, 1, 2, 3, 3, 3, 4, 4, 5]]
    model = tiny_llama("sdpa")
    assert model(**shifted).loss.item() == pytest.approx(model(**collate_packed([row])).loss.item(), rel=1e-5)

    left_padded = {"input_ids": [4, 5, 1, 1, 7, 8], "position_ids": [0, 1, 0, 1, 2, 3]}
    logits = model(**collate_packed([left_padded | {"attention_mask": [1, 1, 0, 0, 1, 1]}])).logits
    torch.testing.assert_close(logits[:, 4:], model(torch.tensor([[7, 8]])).logits, atol=1e-4, rtol=1e-4)

    for rows in ([row, row | {"labels": [1] * 6}], [row | {"labels": np.ones(6)}, row | {"labels": None}]):
        with pytest.raises(snapshot.InvalidArgumentError, match="Only some of these rows have 'labels'"):
            collate_packed(rows)
    with pytest.raises(snapshot.InvalidArgumentError, match="differ in the length of 'input_ids'"):
        collate_packed([row, {name: values[:3] for name, values in row.items()}])
    old = mock.patch.object(sys.modules["transformers"], "__version__", "4.57.1")
    with old, pytest.raises(snapshot.FailedPreconditionError, match=r"4\.57\.1"):
        collate_packed([row])


@contextlib.contextmanager
def flash_attention(model):
    """transformers' own code for it, down to the kernels. Those need a GPU, so these do the same sums."""

    def whole_rows(q, k, v, **_):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)

    def by_document(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, **_):
        assert (cu_seqlens_q.dtype, cu_seqlens_q[-1]) == (torch.int32, len(q)) and cu_seqlens_q.equal(cu_seqlens_k)
        assert max_seqlen_q == max_seqlen_k == cu_seqlens_q.diff().max()
        pieces = (x[None].split(cu_seqlens_q.diff().tolist(), 1) for x in (q, k, v))
        return torch.cat(list(map(whole_rows, *pieces)), 1)[0]

    kernels = (whole_rows, by_document, None, None, None), (dict, dict)
    with mock.patch.object(modeling_flash_attention_utils, "lazy_import_flash_attention", lambda *_, **__: kernels):
        model.config._attn_implementation_internal = "flash_attention_2"
        yield
        model.config._attn_implementation_internal = "sdpa"


def check_every_attention(folder):
    model = tiny_llama("sdpa")
    expected, packed = loss_alone(model, CHATS), saved(folder, CHATS).pack(16, list(CHATS[0]), mode="whole")
    inputs = collate_packed(list(packed))
    assert len(inputs["input_ids"]) > 1
    with flash_attention(model):
        assert model(**inputs).loss.item() == expected
        assert model(**{name: inputs[name] for name in inputs.keys() - set(BOUNDS)}).loss.item() != expected
        assert first_loss(folder, model, packed) == expected
        predicted = Trainer(model, arguments(folder)).predict(packed)
    assert predicted.metrics["test_loss"] == expected
    assert predicted.label_ids.tolist() == inputs["labels"].tolist()

    # Flex attention gets all that it knows of documents through this function of a query's and a key's places.
    model.config._attn_implementation_internal = "flex_attention"
    with mock.patch.object(masking_utils, "create_block_mask", lambda mask_mod, **_: mask_mod):
        may_attend = masking_utils.create_causal_mask(
            model.config, model.model.embed_tokens(inputs["input_ids"]), None, None, position_ids=inputs["position_ids"]
        )
    documents, query, key = inputs["seq_idx"][1], torch.arange(16)[:, None], torch.arange(16)
    assert may_attend(torch.tensor(1), 0, query, key).equal((documents[query] == documents[key]) & (key <= query))


def tiny(kind, model=transformers.AutoModelForCausalLM, **sizes):
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2} | sizes
    return model.from_config(transformers.AutoConfig.for_model(kind, **sizes))


def check_models(folder):
    packed = saved(folder, CHATS).pack(16, list(CHATS[0]), mode="whole")
    mlp = {"intermediate_size": 32, "num_key_value_heads": 2}
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
    linear = {f"linear_{name}": 2 for name in ("num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim")}
    tokens = {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "cls", "sep")}
    leaky = [
        tiny("lfm2", **mlp, layer_types=["conv", "full_attention"]),
        tiny("qwen3_next", **mlp, **experts, **linear, head_dim=8, layer_types=["linear_attention", "full_attention"]),
        tiny("bamba", **mlp, attn_layer_indices=[1], mamba_n_heads=2, mamba_d_state=4, mamba_chunk_size=8),
        tiny("modernbert", transformers.AutoModelForMaskedLM, intermediate_size=32, **tokens),
        tiny("bloom"),
    ]
    for model in leaky:
        for attempt in (functools.partial(first_loss, folder, model), Trainer(model, arguments(folder)).evaluate):
            with pytest.raises(snapshot.InvalidArgumentError, match=f"{type(model).__name__}.*allow_document_leaks"):
                attempt(packed)
        assert first_loss(folder, model, packed, allow_document_leaks=True) > 0

    no_dropout = {f"{name}_pdrop": 0 for name in ("resid", "embd", "attn")}
    for model in (tiny("gpt2", **no_dropout), tiny("qwen3_moe", **mlp, **experts), tiny("mistral", **mlp)):
        assert first_loss(folder, model, packed) == loss_alone(model, CHATS)
        assert first_loss(folder, model.bfloat16(), packed) > 0


def check_a_model_that_reads_seq_idx(folder):
    """As the kernels of recurrent layers do. It takes no other bound, and has noise of its own."""

    class Recurrent(torch.nn.Module):
        def __init__(self, forgets):
            super().__init__()
            self.table, self.forgets = torch.nn.Embedding(50, 4), forgets

        def forward(self, input_ids, labels, seq_idx):
            same = (seq_idx[:, :, None] == seq_idx[:, None]) | (not self.forgets)
            outputs = same.float().tril() @ self.table(input_ids) + 1e-4 * torch.rand(4)
            return {"loss": outputs.square().mean(), "logits": outputs}

    packed = saved(folder, CHATS).pack(16, "input_ids")
    assert first_loss(folder, Recurrent(forgets=True), packed) > 0
    with pytest.raises(snapshot.InvalidArgumentError, match="one document changes"):
        first_loss(folder, Recurrent(forgets=False), packed)


def check_collators(folder):
    model, tokenizer = tiny_llama("sdpa"), hugging_face(mask_token="[MASK]")
    expected, packed = loss_alone(model, CHATS), saved(folder, CHATS).pack(16, list(CHATS[0]), mode="whole")

    def naive(rows):
        ids = torch.tensor(np.stack([row["input_ids"] for row in rows]))
        return {"input_ids": ids, "labels": ids, "attention_mask": torch.ones_like(ids)}

    causal = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    for collator in (causal, transformers.DataCollatorWithFlattening(), naive):
        assert first_loss(folder, model, packed, data_collator=collator) == expected
    mapped = {"loader_options": {"map": dict}}
    assert (
        first_loss(folder, model, snapshot.mix({"a": packed}, stop=len(packed)), data_collator=causal, **mapped)
        == expected
    )
    for options in ({"flatten": True}, {"shift": True}):
        own = {"collate_fn": functools.partial(collate_packed, **options)}
        assert first_loss(folder, model, packed, loader_options=own) == expected
    with pytest.raises(snapshot.InvalidArgumentError, match="collator returns no 'input_ids' of their shape"):
        first_loss(
            folder, model, packed, data_collator=lambda rows: {name: x[:, :9] for name, x in naive(rows).items()}
        )

    masked = transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=1.0)
    encoder = tiny("bert", transformers.AutoModelForMaskedLM, intermediate_size=32)
    args = arguments(folder, 99, train_sampling_strategy="sequential")
    batch = next(iter(Trainer(encoder, args, masked, packed).get_train_dataloader()))
    expected = [(row["segment_ids"] > 0) & (row["input_ids"] != tokenizer.mask_token_id) for row in packed]
    assert (batch["labels"] != -100).tolist() == np.stack(expected).tolist()
    assert (
        "attention_mask" not in batch and batch["position_ids"].tolist() == np.asarray(packed["position_ids"]).tolist()
    )

    unknown = saved(folder, CHATS).rename_columns({"completion_mask": "keep_mask"}).pack(16, ["input_ids", "keep_mask"])
    with pytest.raises(snapshot.InvalidArgumentError, match=r"no 'keep_mask'.*loss_mask"):
        first_loss(folder, model, unknown)


def check_padding(folder):
    model, recipe = tiny_llama("sdpa"), {"input_ids": 0, "attention_mask": 0, "labels": -100}
    labelled = [
        {"input_ids": chat["input_ids"], "labels": np.where(chat["completion_mask"], chat["input_ids"], -100)}
        for chat in CHATS
    ]
    for rows, pad in itertools.product([CHATS, labelled], [0, 7, recipe, {"input_ids": 7}]):
        loss = first_loss(
            folder, model, saved(folder, rows), loader_options={"pad": pad}, processing_class=hugging_face()
        )
        assert loss == loss_alone(model, CHATS)

    ds = saved(folder, [{"input_ids": np.array(ids, np.uint16)} for ids in ([0, 5, 6], [7])])
    args = arguments(folder, train_sampling_strategy="sequential")
    for options in ({"pad": recipe}, {"pad": recipe, "map": dict}):
        batch = next(iter(Trainer(model, args, train_dataset=ds, loader_options=options).get_train_dataloader()))
        assert {name: x.tolist() for name, x in batch.items()} == {
            "input_ids": [[0, 5, 6], [7, 0, 0]],
            "attention_mask": [[1, 1, 1], [1, 0, 0]],
            "labels": [[0, 5, 6], [7, -100, -100]],
        }
