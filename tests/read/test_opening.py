import pytest

import snapshot
from snapshot._storage.clock import Clock
from snapshot._storage.request import Requests
from tests.support.loading import numbered


@pytest.mark.parametrize(("chunks", "most"), [(3, 3), (70, 4)])
def test_a_bucket_opens_in_few_round_trips(s3, monkeypatch, chunks, most):
    numbered(s3.url, chunks, rows_in_a_chunk=1, storage_options=s3.options)
    trips, at_once, run = [], [], Requests.run

    def parallel(self, call, items):
        at_once.append([])
        found = list(map(call, items))
        trips.extend(at_once.pop()[:1])
        return found

    def counted(self, what, *others):
        (at_once[-1] if at_once else trips).append(what)
        return run(self, what, *others)

    monkeypatch.setattr(Clock, "parallel", parallel)
    monkeypatch.setattr(Requests, "run", counted)
    dataset = snapshot.load(s3.url, storage_options=s3.options)
    assert (len(dataset), dataset.schema.names) == (chunks, ["id"])
    assert snapshot.mix({"a": dataset, "b": snapshot.concat([dataset, dataset])}).metadata == {}
    assert 0 < len(trips) <= most, trips


def test_metadata_is_the_callers_own_copy(path):
    snapshot.save([1], path, metadata={"steps": ["a"]})
    (dataset := snapshot.load(path)).metadata["steps"].append("b")
    assert dataset.metadata == {"steps": ["a"]}
