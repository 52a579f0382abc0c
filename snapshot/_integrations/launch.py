"""What a loader needs to know of the job around it: which of how many ranks it is, and who runs its loops."""

import collections
import contextlib
import itertools
import os
import re
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import psutil
from xxhash import xxh3_64_hexdigest

from snapshot._arguments import whole_number
from snapshot._format.capture import is_instance
from snapshot._integrations.callers import ACCELERATE, LIGHTNING, call_in, is_in_a_for_loop, required
from snapshot._table.version import Version
from snapshot.errors import FailedPreconditionError, InvalidArgumentError

# The ranks along any other dimension of a mesh share their rows.
_DATA_PARALLEL = re.compile(r"((d|dd|fsd|hsd)p|data|parallel|replica|replicate|shard|_)+", re.IGNORECASE)
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "csh", "tcsh", "fish")
_USE_OURS = "snapshot.torch.DataLoader(ds, batch_size, ...) in place of ds.loader(batch_size, ...)"
_loaders_made = collections.Counter[str]()  # by this process, of each kind


class Launch:
    """A loader's `rank` and `world_size`, as they were when it was made."""

    is_in_a_for_loop = staticmethod(is_in_a_for_loop)

    def __init__(self, rank: Any, world_size: int | None) -> None:
        self.rank, self.world_size = _resolve_rank(rank, world_size)
        self.is_auto = isinstance(rank, str) and world_size is None  # then a process group or a framework decides
        self._is_left_out = rank is None and world_size is None

    def ranks_now(self) -> tuple[int, int] | None:
        return _running_ranks() if self.is_auto else None

    def check(self) -> None:
        if self._is_left_out and (ranks := _running_ranks()) and ranks[1] > 1:
            raise _same_rows(f"This loader was made before its process became one of {ranks[1]} ranks")

    def agreement(self, *kind: object) -> "VersionAgreement":
        """Each rank's first loader of a kind belongs with the others' first, and so on."""
        name = xxh3_64_hexdigest(repr([*kind, self.is_auto or self.world_size]).encode())
        _loaders_made[name] += 1
        return VersionAgreement(f"{name}/{_loaders_made[name]}")

    @staticmethod
    def check_loop(loader: object) -> None:
        """Lightning tells a plain iterable nothing of its epochs, and does not always restore its state."""
        loaders = getattr(call_in(LIGHTNING, "CombinedLoader").owner, "flattened", ())
        if any(each is loader for each in loaders) and call_in(LIGHTNING, "Trainer").owner.training:
            raise InvalidArgumentError(f"Lightning would repeat or lose rows of this loader. Give it {_USE_OURS}.")

    @staticmethod
    def check_state() -> None:
        """For a loader inside an iterable of the user's own. Without a length, Lightning fetches a batch ahead."""
        trainer = call_in(LIGHTNING, "CombinedLoader").function and call_in(LIGHTNING, "Trainer").owner
        if trainer and getattr(required(trainer, "fit_loop._data_fetcher", "lightning"), "batches", None):
            raise InvalidArgumentError(
                "Lightning has fetched a batch that it has not trained on, which a resume from this state would lose. "
                f"Give it {_USE_OURS}."
            )

    @staticmethod
    def class_of(loader: object) -> type:
        """A plain loader's `__class__`. All that `accelerator.prepare` asks of one is whether it is a DataLoader."""
        if call_in(ACCELERATE).function == "Accelerator._prepare_one":
            raise InvalidArgumentError(
                f"accelerator.prepare would ignore this loader, and save_state would leave it out. Prepare {_USE_OURS}."
            )
        return type(loader)


def first_word(name: str, own: str) -> str | None:
    """What the first rank to speak has said under this name, or None without a process group. No rank waits."""
    if not _running_ranks():
        return None
    store = required(sys.modules["torch.distributed"], "distributed_c10d._get_default_store", "torch")()
    key = f"snapshot/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{name}"
    with contextlib.suppress(RuntimeError):  # the store ends with rank 0, which may have finished
        return str(store.compare_set(key, "", own).decode())
    return own


class VersionAgreement:
    """It goes through the process group's store, where the first rank's word stands, so no rank waits for another."""

    def __init__(self, name: str) -> None:
        self._name, self._holds = name, False

    def check(self, versions: Iterable[Version]) -> None:
        data = sys.modules.get("torch.utils.data")
        if self._holds or not _running_ranks() or (data and data.get_worker_info()):  # a fork shares the connection
            return
        own = ", ".join(
            f"version {v.head.version}" + ("" if v.follows or v.head.state == "finished" else f" at {v.rows:,} rows")
            for v in versions
        )
        first = first_word(self._name, own)
        if first != own:
            raise FailedPreconditionError(
                f"This rank has loaded {own} and another {first}, so together they would repeat some rows and miss "
                "others. Start the job again, or give every rank the same snapshot.load(path, version=...)."
            )
        self._holds = True


class _FoundRanks(NamedTuple):
    rank: int
    world_size: int
    told_by: str


def _resolve_rank(rank: Any, world_size: int | None) -> tuple[int, int]:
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
            raise _same_rows(f"This process is one of {launch.world_size} ranks ({launch.told_by})")
        return 0, 1
    if world_size is None or (rank is None and world_size > 1):
        raise InvalidArgumentError('rank and world_size go together. Give both, or rank="auto".')
    rank = 0 if rank is None else whole_number("rank", rank)
    if rank >= world_size:
        raise InvalidArgumentError(f"rank must be from 0 to {world_size - 1} for world_size={world_size}, not {rank}.")
    return rank, world_size


def _same_rows(why: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f'{why}, and each would read the same rows. Pass rank="auto" to split the rows among them, or rank=0, '
        "world_size=1 to read them all here."
    )


def _running_ranks() -> tuple[int, int] | None:
    """This process's rank and the number of them, once torch.distributed has its process group."""
    distributed = sys.modules.get("torch.distributed")  # it cannot be running unless it is imported
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _in_group(group: Any) -> _FoundRanks | None:
    if is_instance(group, "torch.distributed", "ProcessGroup"):
        return _FoundRanks(group.rank(), group.size(), "in the process group")
    if not is_instance(group, "torch.distributed.device_mesh", "DeviceMesh"):
        return None
    place, names = group.get_coordinate(), group.mesh_dim_names or ("",)
    if place is None or (group.ndim > 1 and not all(map(_DATA_PARALLEL.fullmatch, names))):
        raise InvalidArgumentError(
            f"rank takes a mesh that holds this process and has only data-parallel dimensions, not {group}. Give "
            'those, as in rank=mesh["dp"] or mesh["dp_replicate", "dp_shard"], or give rank and world_size as numbers.'
        )
    return _FoundRanks(int(np.ravel_multi_index(place, group.shape)), group.size(), "in the mesh")


def _launch() -> _FoundRanks:
    if ranks := _running_ranks():
        return _FoundRanks(*ranks, "from torch.distributed")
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
            return _FoundRanks(int(rank), int(size), told_by)
    return _FoundRanks(0, 1, "no launcher's settings are there")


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
