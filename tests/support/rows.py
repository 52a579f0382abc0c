"""Strict comparison of rows, and waiting on a condition."""

import contextlib
import time
import uuid

import fsspec
import numpy as np

import snapshot


def assert_same(actual, expected, where="row"):
    """Equal, and of the same types, dtypes and shapes all the way down."""
    if hasattr(expected, "_fields"):  # a named tuple keeps its names, though not its class
        assert getattr(actual, "_fields", None) == expected._fields, where
    else:
        assert type(actual) is type(expected), f"{where}: {actual!r} is not like {expected!r}"
    if isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
        assert actual.tobytes() == expected.tobytes(), where
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys(), where
        for key in expected:
            assert_same(actual[key], expected[key], f"{where}.{key}")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), where
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    else:
        assert actual == expected or (actual != actual and expected != expected), where


def round_trip(data, path, **options):
    snapshot.save(data, path, **options)
    return list(snapshot.load(path, storage_options=options.get("storage_options")))


@contextlib.contextmanager
def in_memory():
    """A URL whose files are removed afterwards, as each request there looks through all that were ever left."""
    name, files = uuid.uuid4().hex, fsspec.filesystem("memory").store
    try:
        yield f"memory://{name}"
    finally:
        for file in [file for file in list(files) if name in file]:
            del files[file]


def eventually(condition, timeout=90):
    """The condition's first true value. The timeout only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.process_time()
        try:
            if value := condition():
                return value
        except snapshot.NotFoundError:
            pass
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(min(0.02 + 10 * (time.process_time() - began), 0.3))  # a costly look must not hog a core
