"""The engine that an `engine` argument names."""

from concurrent.futures import Executor

from snapshot._write.engines.engine import Engine
from snapshot._write.engines.executor import ExecutorEngine
from snapshot._write.engines.local import LocalEngine
from snapshot._write.engines.on_dask import DaskEngine
from snapshot._write.engines.on_ray import RayEngine
from snapshot._write.workers.options import SaveOptions
from snapshot.errors import InvalidArgumentError


def connect(engine: object, options: SaveOptions) -> Engine:
    if isinstance(engine, Executor) or engine == "local":
        if options.resources:
            raise InvalidArgumentError(
                "Only Ray and Dask hand out resources. Choose one of them as the engine, or leave out `resources`."
            )
        return ExecutorEngine(engine) if isinstance(engine, Executor) else LocalEngine(options.workers or 1)
    if isinstance(engine, str):
        if engine == "ray" or engine.startswith("ray://"):
            return RayEngine(engine, options.resources)
        if engine == "dask" or engine.startswith(("tcp://", "tls://")):
            return DaskEngine(engine, options.resources)
    raise InvalidArgumentError(
        f"Unknown engine or address {engine!r}. Use 'local', 'ray', 'ray://host:port', 'dask', 'tcp://host:port' "
        "(a Dask scheduler), or a concurrent.futures.Executor."
    )
