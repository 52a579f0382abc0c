"""What a save tells of itself as it runs."""

import concurrent.futures
import gzip
import random

import pyarrow as pa
import pytest

import snapshot
from tests.support.rows import eventually
from tests.write.sources.reading import write
from tests.write.sources.samples import encoded

ITEMS = 2000
ROWS = [{"n": n, "text": f"{random.Random(n).getrandbits(128):032x}"} for n in range(ITEMS)]
LINES = "".join(f'{{"n": {row["n"]}, "text": "{row["text"]}"}}\n' for row in ROWS).encode()
FILES = {
    "a.jsonl": LINES,
    "a.jsonl.gz": gzip.compress(LINES),
    "a.parquet": encoded("parquet", pa.Table.from_pylist(ROWS)),
}


@pytest.mark.parametrize("name", ["list", *FILES])
def test_done_fraction_follows_the_work_within_a_split(tmp_path, path, name):
    data = write(tmp_path / name, FILES[name]) if name in FILES else ROWS

    def gated(row):
        if row["n"] in (600, 1400):
            eventually((tmp_path / str(row["n"])).exists)
        return row

    with concurrent.futures.ThreadPoolExecutor() as pool:
        saving = pool.submit(snapshot.save, data, path, map=gated)
        try:
            for n in (600, 1400):
                about = pytest.approx(n / ITEMS, abs=0.03)
                eventually(lambda about=about: saving.done() or snapshot.status(path).done_fraction == about)
                (tmp_path / str(n)).touch()
        finally:
            for n in (600, 1400):
                (tmp_path / str(n)).touch()
        assert saving.result().done_fraction == 1


def test_a_failed_save_counts_what_it_published(path):
    with pytest.raises(snapshot.SaveFailedError):
        snapshot.save(range(100), path, map=lambda n: 1 / (60 - n))
    assert snapshot.status(path).done_fraction == 0.6


def forgetful(row):
    str(row)


@pytest.mark.parametrize(("count", "workers"), [(3, None), (200, 2)])
def test_a_forgotten_return_is_said_once(path, capfd, count, workers):
    status = snapshot.save(range(count), path, map=forgetful, workers=workers)
    assert capfd.readouterr().err.count("Is a `return` missing?") == len(status.warnings) == 1
    assert list(snapshot.load(path)) == [None] * count


def test_it_is_said_of_the_first_rows_and_no_others(tmp_path):
    def warnings(name, data, map_):
        return len(snapshot.save(data, tmp_path / name, map=map_).warnings)

    assert warnings("first", range(100), lambda n: n if n > 50 else None) == 1
    assert warnings("later", range(100), lambda n: n if n == 2 else None) == 0
    assert warnings("no map", [None] * 100, None) == 0
    with pytest.raises(snapshot.SchemaError, match="Is a `return` missing"):
        snapshot.save(range(9), tmp_path / "batch", map=forgetful, map_batch_size=3)
