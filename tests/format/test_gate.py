"""Features that a release does not know."""

import json

import pytest

import snapshot
from tests.format.test_stored_bytes import ROWS, records, rewrite, write


def head_of(path):
    return json.loads(records(path)[-1].read_bytes())["record"]["head"]


def test_an_unknown_reader_feature_is_refused_by_name_whatever_it_changes(path):
    write(path)

    def from_the_future(record):
        record["type"] = "teleport"
        record["head"] |= {"reader_features": ["exact", "teleporting"], "rows": "many"}

    rewrite(path, records(path)[-1], from_the_future)
    for call in (snapshot.load, snapshot.status, snapshot.verify, lambda p: snapshot.save([1], p, mode="overwrite")):
        with pytest.raises(snapshot.FailedPreconditionError, match=r"feature 'teleporting'. Upgrade"):
            call(path)


def test_an_unknown_writer_feature_refuses_only_writers(path):
    write(path)
    rewrite(path, records(path)[-1], lambda record: record["head"].update(writer_features=["ledger"]))
    before = records(path)
    assert list(snapshot.load(path)) == ROWS
    assert snapshot.verify(path).rows == len(ROWS)
    for mode in ("append", "resume", "overwrite"):
        with pytest.raises(snapshot.FailedPreconditionError, match=r"cannot change .* feature 'ledger'"):
            snapshot.save(ROWS, path, mode=mode)
    assert records(path) == before


def test_a_feature_is_named_from_its_first_use_on(path):
    snapshot.save(ROWS, path)
    assert "reader_features" not in head_of(path)
    snapshot.save([{"a": 1}, {"b": 2}], path, mode="overwrite", exact=True)
    assert "exact" in head_of(path)["reader_features"]
    snapshot.save(ROWS, path, mode="overwrite")
    assert "exact" in head_of(path)["reader_features"]
