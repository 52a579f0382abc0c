"""Ways to read an input in a test: through a save, or straight from its source, cut anywhere."""

import itertools
import json
import tempfile
from pathlib import Path

import pytest

import snapshot
from snapshot._format.decode import decode_rows
from snapshot._notices import collecting
from snapshot._write.sources.planning import plan_files
from snapshot._write.sources.source import At, BadItem, Items

DATA = Path(__file__).parent / "data"
SHARED = Path(__file__).parents[4] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the sample data in ../shared/data is absent")


def shared(pattern):
    """Parameters for each match, or one that is skipped."""
    found = sorted(SHARED.glob(pattern)) or [SHARED]
    return [pytest.param(path, id=path.name, marks=needs_shared) for path in found]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def plan(*patterns, **options):
    return plan_files(snapshot.files(*patterns, **options), "/nowhere/snapshot", None)


def items(source, start=0, stop=None):
    """What `map` would be given, with a `BadItem` in the place of each bad one."""
    found = []
    for piece in source.for_map().read(start, source.units if stop is None else stop):
        if isinstance(piece, BadItem):
            found.append(piece)
        elif not isinstance(piece, At):
            found += piece.values if isinstance(piece, Items) else decode_rows(piece)
    return found


def ranges(source, step):
    return itertools.pairwise([*range(0, source.units, step), source.units])


def items_in_steps(source, step):
    return [item for start, stop in ranges(source, step) for item in items(source, start, stop)]


def read(*patterns, **options):
    """Every item. The first bad one is raised."""
    found = items(plan(*patterns, **options))
    for item in found:
        if isinstance(item, BadItem):
            raise item.error
    return found


def saved(tmp_path, data, **save_options):
    path = Path(tempfile.mkdtemp(dir=tmp_path, prefix=".")) / "snapshot"
    snapshot.save(data, path, **save_options)
    return snapshot.load(path)


def warned(*patterns, **options):
    """Every item, and the text of all the warnings."""
    with collecting({}) as warnings:
        return read(*patterns, **options), "\n".join(warnings.values())


def named_rows(folder, *names):
    """Files of JSON Lines, each with its own name as its one row."""
    return [write(folder / name, json_lines([name])) for name in names]
