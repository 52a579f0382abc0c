import collections
import json
import pathlib
import uuid

import numpy as np
import pytest

import snapshot

LINES = b'{"args":{"city":"Oslo"},"v":1}\n{"args":{"n":2},"v":"a"}\n{"args":{"n":2.5,"k":null}}\n'


def test_lines_come_back_as_written_also_through_exports(run):
    pathlib.Path("a.jsonl").write_bytes(LINES)
    assert "warning" not in run("save", "a.jsonl", "out", "--exact").err
    assert run("load", "out").out == LINES
    for name in ("a.parquet", "a.arrow"):
        run("load", "out", "-o", name)
        run("save", name, f"{name}-again")
        assert run("load", f"{name}-again").rows == list(map(json.loads, LINES.splitlines()))


@pytest.mark.parametrize("build", [collections.namedtuple("Row", "a b c d")._make, list])
def test_newer_values_as_json_and_csv(run, build):
    id_ = uuid.UUID(int=1)
    snapshot.save([build([np.arange(2), pathlib.Path("a"), id_, {1: 2}])], "out", exact=True)
    assert run("load", "out").rows == [[[0, 1], "a", str(id_), {"1": 2}]]
    assert run("load", "out", "--format", "csv").text.splitlines()[1] == f'"[0,1]",a,{id_},"{{""1"":2}}"'
