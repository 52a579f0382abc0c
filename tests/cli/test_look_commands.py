import gzip

import pytest

import snapshot
from snapshot._storage.store import open_store
from tests.support.rows import round_trip

ROWS = [{"id": n, "text": "ab"[n % 2]} for n in range(6)]


@pytest.fixture(autouse=True)
def saved(in_an_empty_folder):
    snapshot.save(ROWS, "data")


def options_for(place):
    return [f"--storage-option={key}={value}" for key, value in place.options.items()]


def test_info(run):
    assert run("info", "data").text == f"{snapshot.load('data').describe()!r}\n"
    (figures,) = run("info", "data", "--json", "--columns", "id").rows
    assert (list(figures["columns"]), figures["columns"]["id"]["mean"]) == (["id"], 2.5)
    run("info", "nothing", code=3)


def test_export(run):
    shards = run("export", "data", "out", "--format", "jsonl", "--where", "text = 'a'", "--columns", "id").text
    assert round_trip(shards.strip(), "back") == [{"id": 0}, {"id": 2}, {"id": 4}]
    run("export", "data", "out", code=4)


def test_load_writes_a_file_in_a_bucket(run, s3):
    run("load", "data", "-o", f"{s3.url}/rows.jsonl.gz", *options_for(s3))
    assert gzip.decompress(open_store(s3.url, s3.options).read("rows.jsonl.gz")) == run("load", "data").out


def test_copy(run, s3):
    options = [option.replace("--storage", "--destination") for option in options_for(s3)]
    assert "6 rows" in run("copy", "data", s3.url, *options).err
    run("copy", s3.url, "back", *options_for(s3))
    assert run("load", "back").rows == ROWS
