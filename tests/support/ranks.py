"""Real ranks, forked from a server that has imported the frameworks once, and meeting on loopback."""

import contextlib
import gc
import importlib
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import socket
import sys
import tempfile
import warnings

import torch.distributed

_IMPORTS = ["pytest", "lightning", "torch.distributed.checkpoint", "transformers.models.llama.modeling_llama"]
_IMPORTS += ["snapshot.transformers", "trl.trainer.sft_trainer", "trl.trainer.dpo_trainer"]


def _run(job, arguments, env, result):
    os.environ |= env
    gc.freeze()  # trainers collect often, and would each time walk all that the frameworks imported
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    multiprocessing.set_start_method("fork", force=True)
    module, name = job.split(".")
    returned = getattr(importlib.import_module(f"tests.integrations.frameworks.{module}"), name)(*arguments)
    with open(result, "wb") as file:
        pickle.dump(returned, file)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    sys.stderr.flush()
    os._exit(0)


@contextlib.contextmanager
def started(ranks, job, *arguments):
    """`job` is "module.function" in tests/frameworks. Gives a function that waits for what each rank returns."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_IMPORTS)
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore(
        "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "TORCHELASTIC_USE_AGENT_STORE": "True"}
    env |= {"GLOO_SOCKET_IFNAME": "lo", "ACCELERATE_USE_CPU": "true", "HF_HUB_OFFLINE": "1"}
    env |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    with tempfile.TemporaryDirectory() as folder:
        processes = []

        def results():
            running = list(processes)
            while running:  # a rank that fails must not leave the test waiting for the others
                multiprocessing.connection.wait([process.sentinel for process in running])
                running = [process for process in running if process.exitcode is None]
                assert {process.exitcode for process in processes} <= {None, 0, -signal.SIGKILL}
            return [
                "killed" if process.exitcode else _load(f"{folder}/{rank}") for rank, process in enumerate(processes)
            ]

        try:
            for rank in range(ranks):
                own = env | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
                processes.append(context.Process(target=_run, args=(job, arguments, own, f"{folder}/{rank}")))
                processes[-1].start()
            yield results
        finally:
            for process in processes:
                process.kill()
                process.join()


def _load(path):
    with open(path, "rb") as file:
        return pickle.load(file)


def launch(ranks, job, *arguments):
    with started(ranks, job, *arguments) as results:
        return results()
