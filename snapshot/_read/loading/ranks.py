"""Which of how many ranks this process is."""

import contextlib
import itertools
import os
import sys
from typing import Any, NamedTuple

import psutil

from snapshot._arguments import whole_number
from snapshot._format.capture import is_instance
from snapshot.errors import InvalidArgumentError

_SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "csh", "tcsh", "fish")


class _Launch(NamedTuple):
    rank: int
    world_size: int
    told_by: str


def resolve_rank(rank: Any, world_size: int | None) -> tuple[int, int]:
    if world_size is not None:
        world_size = whole_number("world_size", world_size, 1)
    if isinstance(rank, str) and rank != "auto":
        raise InvalidArgumentError(f'rank must be a whole number, "auto" or a process group, not {rank!r}.')
    if launch := _launch() if isinstance(rank, str) else _in_group(rank):
        if world_size not in (None, launch.world_size):
            raise InvalidArgumentError(
                f"world_size is {world_size}, but there are {launch.world_size} ranks ({launch.told_by}). "
                "Leave world_size out, or give the rank as a number."
            )
        return launch.rank, launch.world_size
    if rank is None and world_size is None:
        launch = _launch()
        if launch.world_size > 1:
            raise InvalidArgumentError(
                f"This process is one of {launch.world_size} ranks ({launch.told_by}), and each would read the same "
                'rows. Pass rank="auto" to split the rows among them, or rank=0, world_size=1 to read them all here.'
            )
        return 0, 1
    if world_size is None or (rank is None and world_size > 1):
        raise InvalidArgumentError('rank and world_size go together. Give both, or rank="auto".')
    rank = 0 if rank is None else whole_number("rank", rank)
    if rank >= world_size:
        raise InvalidArgumentError(f"rank must be from 0 to {world_size - 1} for world_size={world_size}, not {rank}.")
    return rank, world_size


def running_ranks() -> tuple[int, int] | None:
    """This process's rank and the number of them, once torch.distributed has its process group."""
    distributed = sys.modules.get("torch.distributed")  # it cannot be running unless it is imported
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _in_group(group: Any) -> _Launch | None:
    if is_instance(group, "torch.distributed", "ProcessGroup"):
        return _Launch(group.rank(), group.size(), "in the process group")
    if not is_instance(group, "torch.distributed.device_mesh", "DeviceMesh"):
        return None
    if group.ndim != 1 or group.get_coordinate() is None:
        raise InvalidArgumentError(
            f"rank takes a mesh of one dimension that holds this process, not {group}. Give its data-parallel "
            'dimension, as in rank=mesh["dp"].'
        )
    return _Launch(group.get_coordinate()[0], group.size(), "in the mesh")


def _launch() -> _Launch:
    if ranks := running_ranks():
        return _Launch(*ranks, "from torch.distributed")
    env = os.environ
    names = [("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")]
    # sbatch sets these two for its script as well, which is one process however many tasks the job may have.
    if "SLURM_STEP_ID" in env or "SLURM_STEPID" in env or env.get("SLURM_PROCID") != "0":
        names.append(("SLURM_PROCID", "SLURM_NTASKS"))
    if env.get("SLURM_PROCID") == "0" and "SLURM_PTY_PORT" in env and _is_typed_in_a_shell():
        del names[1:]
    mpi = [(f"{prefix}_RANK", f"{prefix}_SIZE") for prefix in ("OMPI_COMM_WORLD", "PMI", "MV2_COMM_WORLD")]
    # Under mpirun, Slurm's settings are those of the daemon that it started on each machine.
    names = [names[0], *mpi, *names[1:]] if "OMPI_COMM_WORLD_SIZE" in env or "PMI_SIZE" in env else names + mpi
    for rank_name, size_name in names:
        if env.get(rank_name) and env.get(size_name):
            rank, size = env[rank_name].strip(), env[size_name].strip()
            told_by = f"{rank_name}={rank}, {size_name}={size}"
            if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
                raise InvalidArgumentError(
                    f"The launcher's settings name no rank ({told_by}). Correct them, or give rank and world_size."
                )
            return _Launch(int(rank), int(size), told_by)
    return _Launch(0, 1, "no launcher's settings are there")


def _is_typed_in_a_shell() -> bool:
    """The shell of `srun --pty` has the settings of a task, but what is typed there runs once.

    An `srun` that is typed there passes the terminal's settings on to real tasks, so look at what Slurm started.
    """
    with contextlib.suppress(psutil.Error):
        for task, parent in itertools.pairwise([psutil.Process(), *psutil.Process().parents()]):
            if parent.name().startswith("slurmstepd"):
                program, *arguments = task.cmdline() or [""]
                return os.path.basename(program).lstrip("-") in _SHELLS and all(a.startswith("-") for a in arguments)
    return True
