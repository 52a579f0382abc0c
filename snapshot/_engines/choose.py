"""The engine that an `engine` argument names."""

from concurrent.futures import Executor

from snapshot._engines.engine import Engine
from snapshot._engines.executor import ExecutorEngine
from snapshot._engines.local import LocalEngine
from snapshot._engines.on_dask import DaskEngine
from snapshot._engines.on_ray import RayEngine
from snapshot.errors import InvalidArgumentError


def connect(engine: object, workers: int | None) -> Engine:
    if isinstance(engine, Executor):
        return ExecutorEngine(engine)
    if isinstance(engine, str):
        if engine == "local":
            return LocalEngine(workers or 1)
        if engine == "ray" or engine.startswith("ray://"):
            return RayEngine(engine)
        if engine == "dask" or engine.startswith(("tcp://", "tls://")):
            return DaskEngine(engine)
    raise InvalidArgumentError(
        f"Unknown engine or address {engine!r}. Use 'local', 'ray', 'ray://host:port', 'dask', 'tcp://host:port' "
        "(a Dask scheduler), or a concurrent.futures.Executor."
    )
