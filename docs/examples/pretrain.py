"""Train a tiny language model on a packed mixture of corpora that are still being tokenised.

    python pretrain.py save code & python pretrain.py save prose &
    torchrun --standalone --nproc-per-node 2 pretrain.py train code=3 prose=1

Kill the training at any time. Then add a corpus, and go on with any number of ranks that divides 8:

    python pretrain.py save comments &
    torchrun --standalone --nproc-per-node 1 pretrain.py train code=2 prose=1 comments=1
"""

import argparse
import ast
import json
import os
import pathlib
import re
import sysconfig

import snapshot

LENGTH, GLOBAL_BATCH, STEPS_BETWEEN_CHECKPOINTS = 128, 8, 4
EOS = 256  # the tokens are bytes


def texts(source, corpus):
    """Three corpora that every Python has: its library's functions, docstrings and comments."""
    if corpus == "comments":
        return re.findall(r"(?:^ *# .*\n)+", source, re.MULTILINE)
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    return filter(None, map(ast.unparse if corpus == "code" else ast.get_docstring, functions))


def save(args):
    def tokenise(file):
        for text in texts(pathlib.Path(file).read_text("utf-8"), args.corpus):
            yield {"input_ids": list(text.encode(errors="replace"))}

    files = sorted(map(str, pathlib.Path(sysconfig.get_path("stdlib")).glob("*.py")))[: args.files]
    snapshot.save(files, args.corpus, map=tokenise, workers=args.workers, mode="resume", flush_interval=0.5)


def mixture_of(stages, steps):
    names = sorted({name for _, weights in stages for name in weights})
    sources = {name: snapshot.load(name, wait=True).pack(LENGTH, eos=EOS) for name in names}
    return snapshot.mix(sources, stages, stop=steps * GLOBAL_BATCH)


def train(args):
    import torch
    import torch.distributed as dist
    import transformers

    dist.init_process_group("gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=EOS + 1, **sizes))
    model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    # The weights of this run are a new stage, from the row at which the last one stopped.
    checkpoint = torch.load("checkpoint.pt") if os.path.exists("checkpoint.pt") else {"stages": [], "position": 0}
    weights = {name: float(weight) for name, weight in (pair.split("=") for pair in args.weights)}
    stages = [*checkpoint["stages"], (checkpoint["position"], weights)]
    loader = mixture_of(stages, args.steps).loader(GLOBAL_BATCH // world_size, shuffle="live", rank="auto")
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    for name in parts.keys() & checkpoint.keys():
        parts[name].load_state_dict(checkpoint[name])

    for batch in loader if loader.epoch == 0 else ():
        step = loader.position // GLOBAL_BATCH
        if args.trace:
            with open(args.trace, "a") as trace:
                print(json.dumps({"step": step, "rank": rank, "ids": batch["input_ids"].sum(1).tolist()}), file=trace)
        loss = model(**snapshot.transformers.collate_packed(batch)).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % STEPS_BETWEEN_CHECKPOINTS == 0:
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save({"stages": stages, "position": loader.position, **states}, "checkpoint.tmp")
            os.replace("checkpoint.tmp", "checkpoint.pt")
            print(f"step {step} rows {loader.counts()} loss {loss.item():.3f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    saving, training = commands.add_parser("save"), commands.add_parser("train")
    saving.add_argument("corpus", choices=["code", "prose", "comments"])
    saving.add_argument("--workers", type=int, default=2)
    saving.add_argument("--files", type=int, help="only so many of the library's files")
    saving.set_defaults(run=save)
    training.add_argument("weights", nargs="+", metavar="CORPUS=WEIGHT")
    training.add_argument("--steps", type=int, default=400)
    training.add_argument("--trace", help="a file that gets a sum of each row's tokens")
    training.set_defaults(run=train)
    arguments = parser.parse_args()
    arguments.run(arguments)
