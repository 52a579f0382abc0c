"""What decides the behaviour of other libraries' objects, without the state that using them leaves behind."""

import io
import re
import sys
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from snapshot._format.capture import is_instance, tensor_as_array
from snapshot._format.foreign import hub_features
from snapshot._write.fingerprint.arrays import array_digest, arrow_digest, inner_dictionaries

# Their objects may well be pickled, but as handles, or with what differs in each process.
_OF_A_PROCESS = frozenset(
    {
        "multiprocessing",
        "threading",
        "queue",
        "asyncio",
        "subprocess",
        "tempfile",
        "random",
        "ray",
        "distributed",
        "pyspark",
    }
)
# They order or report the work, and hold nothing that a row could be made from.
_WITHOUT_CONTENT = [
    *(("_thread", name) for name in ("LockType", "RLock")),
    *((module, name) for module in ("threading", "asyncio") for name in ("Semaphore", "Condition", "Event")),
    ("asyncio", "Lock"),
    ("multiprocessing.synchronize", "SemLock"),
    ("concurrent.futures", "Executor"),
    ("logging", "Logger"),
    ("tqdm", "tqdm"),
    ("os", "_Environ"),  # what is read from it is observed
]
# Where a Hugging Face object was loaded from, and what it keeps between calls.
_INCIDENTAL = frozenset(
    {"name_or_path", "_name_or_path", "_commit_hash", "transformers_version", "init_inputs", "init_kwargs"}
    | {"deprecation_warnings", "warnings_issued", "verbose", "cache", "tokens_trie", "_in_target_context_manager"}
    | {"files_loaded", "_original_object_hash", "_processor_class"}
)
_GENERATORS = [
    ("random", "Random"),
    ("numpy.random", "Generator"),
    ("numpy.random", "RandomState"),
    ("torch", "Generator"),
]
_OF_AN_ENCODING = ("_pat_str", "_mergeable_ranks", "_special_tokens")
_LARGEST_CHOSEN_SEED = 2**64  # NumPy draws 128 bits where it is given none


class Incomparable(Exception):
    """An object's content cannot be read, or differs in each process."""


def content_of(value: Any) -> list[Any] | None:
    """Values that stand for an object which is known here. Raises if it has none."""
    for module, name, content in _KNOWN:
        if is_instance(value, module, name):
            return [name, content(value)]
    if any(is_instance(value, *name) for name in _WITHOUT_CONTENT) or (
        isinstance(value, io.IOBase) and _is_output(value)
    ):
        return []
    if type(value).__module__.partition(".")[0] in _OF_A_PROCESS:
        raise Incomparable
    return None


def _is_output(file: Any) -> bool:
    return file in (sys.stdout, sys.stderr) or not file.readable()


def is_a_generator(value: Any) -> bool:
    """Of random numbers. What it gives for an item depends on the items before, and so on the workers."""
    return any(is_instance(value, *name) for name in _GENERATORS)


def settings_of(value: Any) -> dict[str, Any] | None:
    """The attributes that count, of a model or tokenizer whose class may be the user's own."""
    if is_instance(value, "torch.nn", "Module"):
        return _module(value)
    if is_instance(value, "transformers.tokenization_utils_base", "PreTrainedTokenizerBase"):
        # What it read from its files is in its other attributes.
        settings = {name: item for name, item in _without_incidentals(value).items() if not name.endswith("_file")}
        if is_instance(settings.get("_tokenizer"), "tokenizers", "Tokenizer"):
            # Each call sets these three from its own arguments.
            settings["_tokenizer"] = _tokenizer_json(settings["_tokenizer"], padding=None, truncation=None)
        return settings
    if any(base.__module__.startswith("transformers.") for base in type(value).__mro__) and hasattr(value, "to_dict"):
        return _without_incidentals(value)
    return None


def _without_incidentals(value: Any) -> dict[str, Any]:
    return {name: item for name, item in vars(value).items() if name not in _INCIDENTAL}


def _module(module: Any) -> dict[str, Any]:
    if is_instance(module, "torch.jit", "ScriptModule"):
        codes = [getattr(part, "code", None) for part in module.modules()]
        return {"weights": dict(module.state_dict()), "code": codes, "training": module.training}
    if (compiled := vars(module)["_modules"].get("_orig_mod")) is not None:
        return {"compiled": compiled}
    plain = vars(sys.modules["torch.nn"].Module())
    settings = {name: item for name, item in vars(module).items() if name not in plain and name not in _INCIDENTAL}
    for name in ("_parameters", "_buffers", "_modules"):
        settings[name] = list(vars(module)[name].items())
    for name in ("_forward_pre_hooks", "_forward_hooks"):  # their keys count up through the process
        settings[name] = list(vars(module)[name].values())
    return settings | {"training": module.training}


def _tokenizer_json(tokenizer: Any, **overrides: Any) -> str:
    described = msgspec.json.decode(tokenizer.to_str())
    return xxh3_64_hexdigest(msgspec.json.encode(described | overrides, order="deterministic"))


def _array(array: Any) -> Any:
    if isinstance(array, np.ma.MaskedArray):
        return [np.asarray(array), np.ma.getmaskarray(array)]
    array = np.asarray(array)
    if array.dtype.names:  # the bytes between its fields are arbitrary
        return [(name, array[name]) for name in array.dtype.names]
    has_objects = array.dtype.kind in "OT"
    return [str(array.dtype), array.shape, array.ravel().tolist() if has_objects else array_digest(array)]


def _ufunc(function: Any) -> Any:
    if function.__name__.endswith("(vectorized)"):  # `frompyfunc` hides its function
        raise Incomparable
    return function.__name__


def _tensor(tensor: Any) -> Any:
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout != sys.modules["torch"].strided:
        tensor = tensor.to_sparse().coalesce()
        return [tuple(tensor.shape), _tensor(tensor.indices()), _tensor(tensor.values())]
    return _array(tensor_as_array(tensor))


def _arrow(data: Any) -> Any:
    features = hub_features(data.schema) if isinstance(data, pa.Table | pa.RecordBatch) else None
    return [arrow_digest(data), list(map(arrow_digest, inner_dictionaries(data))), repr(features)]


def _image(image: Any) -> Any:
    pixels = xxh3_64_hexdigest(image.tobytes())
    return [image.mode, image.size, pixels, image.getpalette(), image.info, getattr(image, "filename", None)]


def _pandas_column(column: Any) -> Any:
    dtype = column.dtype
    if getattr(dtype, "tz", None):
        values = column.to_numpy(f"datetime64[{dtype.unit}]")
    elif dtype.kind in "iu" and column.hasnans:  # NumPy would get floats, which round
        values = [np.asarray(column.isna()), column.dropna().to_numpy()]
    else:
        values = column.to_numpy()
    return [str(dtype), getattr(dtype, "categories", None), getattr(dtype, "ordered", None), values]


def _polars(column: Any) -> Any:
    is_exact = (column.dtype.is_float() or column.dtype.is_integer()) and not column.null_count()
    return [column.name, str(column.dtype), column.to_numpy() if is_exact else column.to_list()]


def _seed(generator: Any) -> Any:
    seed = generator.bit_generator.seed_seq
    if seed is None or (isinstance(seed.entropy, int) and seed.entropy >= _LARGEST_CHOSEN_SEED):
        raise Incomparable
    return [type(generator.bit_generator), seed.entropy, seed.spawn_key]


def _snapshot(dataset: Any) -> Any:
    from snapshot._read.dataset import rows_of  # which imports this module, for its shared readers

    rows = rows_of(dataset)
    return [
        _flattened(rows.recipe()),
        [not version.follows and version.head.state != "finished" and version.rows for version in rows.versions()],
    ]


def _flattened(nested: list[Any]) -> list[Any]:
    """Views may be nested deeper than a walk goes. Each list becomes its length, in a tuple, and then its items."""
    flat, todo = list[Any](), [nested]
    while todo:
        is_list = type(value := todo.pop()) is list
        flat.append(("list", len(value)) if is_list else value)
        todo += reversed(value) if is_list else ()
    return flat


def _incomparable(_: Any) -> Any:
    raise Incomparable


_KNOWN: list[tuple[str, str, Callable[[Any], Any]]] = [
    ("numpy", "ndarray", _array),
    ("numpy", "generic", _array),
    ("numpy", "dtype", str),
    ("numpy", "ufunc", _ufunc),
    ("builtins", "memoryview", _array),
    ("torch", "Tensor", _tensor),
    ("torch", "device", lambda device: device.type),  # each rank has an index of its own
    ("torch", "Generator", lambda generator: generator.initial_seed()),
    ("numpy.random", "Generator", _seed),
    ("numpy.random", "RandomState", _incomparable),
    (re.__name__, "Pattern", lambda pattern: [pattern.pattern, pattern.flags]),
    ("regex", "Pattern", lambda pattern: [pattern.pattern, int(pattern.flags), pattern.named_lists]),
    ("tokenizers", "Tokenizer", lambda it: [_tokenizer_json(it), getattr(it, "encode_special_tokens", None)]),
    (
        "tiktoken",
        "Encoding",
        lambda encoding: [vars(encoding)[name] for name in _OF_AN_ENCODING],
    ),
    *((pa.__name__, name, _arrow) for name in ("Table", "RecordBatch", "Array", "ChunkedArray")),
    ("pandas", "DataFrame", lambda frame: [frame.index, [(name, _pandas_column(it)) for name, it in frame.items()]]),
    ("pandas", "Series", lambda series: [series.name, series.index, _pandas_column(series)]),
    ("pandas", "Index", lambda index: [list(index.names), _pandas_column(index)]),
    ("polars", "DataFrame", lambda frame: list(map(_polars, frame.get_columns()))),
    ("polars", "Series", _polars),
    ("datasets", "Dataset", lambda dataset: [vars(dataset)["_fingerprint"], dataset.format]),
    ("snapshot._read.dataset", "Dataset", _snapshot),
    ("PIL.Image", "Image", _image),
]
