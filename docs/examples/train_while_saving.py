"""Train a small model on a snapshot that is still being saved.

    python train_while_saving.py save points &
    torchrun --standalone --nproc-per-node 2 train_while_saving.py train points

Kill either command at any time and run it again, the second on any number of ranks that divides 32.
"""

import argparse
import json
import os
import time

import numpy as np

import snapshot

ROWS, FEATURES, GLOBAL_BATCH = 2000, 8, 32
EPOCHS, STEPS_BETWEEN_CHECKPOINTS = 2, 4


def preprocess(number):
    time.sleep(0.003)  # stands in for real work
    x = np.random.default_rng(number).normal(size=FEATURES).astype(np.float32)
    return {"id": number, "x": x, "label": int(x.sum() > 0)}


def save(args):
    snapshot.save(range(ROWS), args.path, map=preprocess, mode="resume", flush_interval=0.5)


def trace(file, step, ids):
    """One rank writes the whole step, so that a kill cannot leave a part of one."""
    import torch.distributed as dist

    of_each_rank = [None] * dist.get_world_size()
    dist.all_gather_object(of_each_rank, ids)
    if dist.get_rank() == 0:
        with open(file, "a") as lines:
            lines.write(json.dumps({"step": step, "ids": [each for ids in of_each_rank for each in ids]}) + "\n")


def train(args):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(FEATURES, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    loader = snapshot.torch.DataLoader(snapshot.load(args.path, wait=True), GLOBAL_BATCH // world_size, shuffle="live")

    step, parts = 0, {"model": model, "optimizer": optimizer, "loader": loader}
    if os.path.exists(args.checkpoint):
        checkpoint = torch.load(args.checkpoint)
        step = checkpoint["step"]
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])

    for epoch in range(loader.epoch, EPOCHS):
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(model(batch["x"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if args.trace:
                trace(args.trace, step, batch["id"].tolist())
            # The loader's state is the same on every rank, so one of them saves it.
            if rank == 0 and step % STEPS_BETWEEN_CHECKPOINTS == 0:
                checkpoint = {name: part.state_dict() for name, part in parts.items()}
                torch.save({"step": step, **checkpoint}, f"{args.checkpoint}.tmp")
                os.replace(f"{args.checkpoint}.tmp", args.checkpoint)
                print(f"epoch {epoch} step {step} loss {loss.item():.3f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["save", "train"])
    parser.add_argument("path")
    parser.add_argument("--checkpoint", default="checkpoint.pt")
    parser.add_argument("--trace", help="a file that gets the ids of each step")
    arguments = parser.parse_args()
    {"save": save, "train": train}[arguments.command](arguments)
