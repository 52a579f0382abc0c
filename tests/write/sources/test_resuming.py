"""Every format goes on in the middle of a file, and names the item at which `map` failed."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pytest

import snapshot
from tests.write.sources.reading import json_lines, write
from tests.write.sources.samples import encoded, example, npy, record, tar

NUMBERS = range(100)
ROWS = [{"n": n} for n in NUMBERS]
INPUTS = {
    "a.jsonl": (json_lines(ROWS), "line 71"),
    "a.jsonl.gz": (gzip.compress(json_lines(ROWS).encode()), "line 71"),
    "a.json": (json.dumps(ROWS), "row 71"),
    "a.csv": ("n\n" + "".join(f"{n}\n" for n in NUMBERS), "line 72"),
    "a.parquet": (encoded("parquet", pa.Table.from_pylist(ROWS)), "row 71"),
    "a.arrow": (encoded("arrow", pa.Table.from_pylist(ROWS)), "row 71"),
    "a.npy": (npy(np.array([(n,) for n in NUMBERS], [("n", "i8")])), "row 71"),
    "a.tar": (tar((f"{n}.n", b"%d" % n) for n in NUMBERS), "row 71"),
    "a.tfrecord": (b"".join(record(example(n)) for n in NUMBERS), "row 71"),
}


@pytest.mark.parametrize("name", INPUTS)
def test_a_failed_save_goes_on_where_it_stopped(tmp_path, name):
    content, place = INPUTS[name]
    path, mended = write(tmp_path / name, content), tmp_path / "mended"

    def number(row):
        n = int(np.ravel(row["n"])[0])
        if n == 70 and not mended.exists():
            raise RuntimeError("not yet")
        return n

    with pytest.raises(snapshot.SaveFailedError, match=f"{place} of {path}"):
        snapshot.save(path, tmp_path / "out", map=number)
    mended.touch()
    snapshot.save(path, tmp_path / "out", map=number, mode="resume")
    assert list(snapshot.load(tmp_path / "out")) == list(NUMBERS)


def test_a_resume_notices_a_new_file_and_with_force_adds_it(tmp_path):
    write(tmp_path / "in" / "b.jsonl", "1\n2\n")
    write(tmp_path / "in" / "c.jsonl", "3\noops\n")
    with pytest.raises(snapshot.InputError):
        snapshot.save(tmp_path / "in", tmp_path / "out")
    write(tmp_path / "in" / "a.jsonl", "4\n")
    with pytest.raises(snapshot.SourceChangedError, match=r"a\.jsonl"):
        snapshot.save(tmp_path / "in", tmp_path / "out", mode="resume")
    snapshot.save(tmp_path / "in", tmp_path / "out", mode="resume", force=True, max_errors=1)
    assert sorted(snapshot.load(tmp_path / "out")) == [1, 2, 3, 4]
