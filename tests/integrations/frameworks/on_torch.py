"""Jobs with torch.distributed alone."""

import itertools
import os

import pytest
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import snapshot
from snapshot.torch import DataLoader
from tests.support.loading import ids

_kept = []


def check_groups(path):
    ds, rank = snapshot.load(path), int(os.environ.pop("RANK"))

    def expected(rank, world_size, batch=4):
        return ids(ds.loader(batch, shuffle=True, rank=rank, world_size=world_size))

    early, resumed, alone = DataLoader(ds, 4, True), DataLoader(ds, 4, True), ds.loader(16, shuffle=True)
    list(itertools.islice(alone, 3))
    resumed.load_state_dict(alone.state_dict())
    unranked = ds.loader(4)
    dist.init_process_group("gloo", rank=rank, world_size=4)
    with pytest.raises(snapshot.InvalidArgumentError, match='rank="auto"'):
        next(iter(unranked))
    assert (len(early), ids(early), ids(resumed)) == (13, expected(rank, 4), expected(rank, 4)[3:])

    mesh = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    for group in (mesh["dp"], mesh["dp"].get_group()):
        assert ids(DataLoader(ds, 4, True, rank=group)) == expected(rank // 2, 2)
    assert ids(ds.loader(4, shuffle=True, rank=dist.group.WORLD)) == expected(rank, 4)
    with pytest.raises(snapshot.InvalidArgumentError, match=r'mesh\["dp"\]'):
        ds.loader(4, rank=mesh)
    hybrid = dist.init_device_mesh("cpu", (2, 2, 1), mesh_dim_names=("dp_replicate", "dp_shard", "tp"))
    assert ids(DataLoader(ds, 4, True, rank=hybrid["dp_replicate", "dp_shard"])) == expected(rank, 4)
    with pytest.raises(snapshot.InvalidArgumentError, match="only data-parallel"):
        ds.loader(4, rank=dist.init_device_mesh("cpu", (2, 2)))


def checkpoint(path, folder, steps):
    """The batches of two loaders, from the checkpoint if there is one; then it is saved."""
    dist.init_process_group("gloo")
    ds, batch = snapshot.load(path), 16 // dist.get_world_size()
    mixture = snapshot.mix({"a": ds[:50], "b": ds[50:]})
    loaders = {"plain": DataLoader(ds, batch, True), "mixed": mixture.loader(batch, shuffle=True, rank="auto")}
    if (folder / ".metadata").exists():
        dcp.load(loaders, checkpoint_id=folder)
    batches = [ids(itertools.islice(loader, steps)) for loader in loaders.values()]
    dcp.save(loaders, checkpoint_id=folder)
    return batches


def run(code):
    """The names are kept: freeing a gloo group can deadlock with its own thread, which may want the GIL just then."""
    _kept.append({"__name__": "__main__"})
    exec(code, _kept[-1])


def load_around_an_append(path):
    """What became of each rank's first loader and of its second."""
    dist.init_process_group("gloo")
    early = snapshot.load(path)
    dist.barrier()
    if dist.get_rank() == 0:
        snapshot.save([{"id": 40}], path, mode="append")
        next(iter(first := DataLoader(early, 4, True)))  # on this rank alone, which must not wait for the other
    dist.barrier()
    if dist.get_rank() == 1:
        first = DataLoader(snapshot.load(path), 4, True)
    outcomes = []
    for loader in (first, DataLoader(snapshot.load(path), 4, True)):
        try:
            outcomes.append(len(ids(loader)))
        except snapshot.FailedPreconditionError as error:
            outcomes.append(str(error).partition(",")[0])
    return outcomes
