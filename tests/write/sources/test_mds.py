import decimal
import gzip
import shutil

import numpy as np
import pytest

import snapshot
from tests.write.sources.reading import DATA, items, items_in_steps, plan, read, saved, warned, write

MDS = DATA / "mds"
ROWS = [{"id": n, "text": "é" * n} for n in range(12)]


@pytest.mark.parametrize("name", ["plain", "hashed", "merged", "zstd", "gz", "bz2", "br", "snappy"])
def test_shards_wherever_they_are_cut(name):
    assert warned(MDS / name) == warned(MDS / name / "**/*.mds*") == (ROWS, "")
    assert read(MDS / name / "index.json", format="mds") == ROWS
    assert items_in_steps(plan(MDS / name), 37) == ROWS


def test_many_workers_share_one_shard(tmp_path):
    source = plan(MDS / "hashed")
    assert items(source, source.boundary(source.units // 2)) == ROWS[6:]
    assert source.locate(source.units // 2, 1).startswith("row 8 of")
    assert list(saved(tmp_path, MDS / "plain", workers=2)) == ROWS


def test_every_encoding(tmp_path):
    for [row] in (read(MDS / "encodings"), saved(tmp_path, MDS / "encodings")):
        for name in ("ndarray", "ndarray:int16", "ndarray:int16:2,3"):
            np.testing.assert_array_equal(row.pop(name), np.arange(6, dtype=np.int16).reshape(2, 3), strict=True)
        images = [row.pop(name) for name in ("pil", "png", "jpeg")]
        images += [image for name in ("list[pil]", "list[png]", "list[jpeg]", "jpeg_array") for image in row.pop(name)]
        assert [(image.size, image.getpixel((2, 1))[0] > 250) for image in images] == [((3, 2), True)] * 11
        assert row == {
            "bytes": b"\0\xff",
            "uint8": 200,
            "float32": 1.5,
            "str_int": 10**12,
            "str_float": 0.1,
            "str_decimal": decimal.Decimal("1.10"),
            "json": {"a": [1, None]},
        }


def test_pickled_columns_are_refused_before_anything_is_written(tmp_path):
    with pytest.raises(snapshot.InputError, match=r"'thing' .* is pickled"):
        snapshot.save(MDS / "pickled", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(snapshot.InputError, match=r"'thing' .* is pickled"):
        read(MDS / "pickled" / "*.mds")


def test_a_cache_has_each_shard_twice(tmp_path):
    folder = shutil.copytree(MDS / "gz", tmp_path / "in")
    write(folder / "shard.00000.mds", gzip.decompress((folder / "shard.00000.mds.gz").read_bytes()))
    assert warned(folder) == warned(folder / "shard*") == (ROWS, "")


def test_the_index_says_which_shards_belong(tmp_path):
    folder = shutil.copytree(MDS / "plain", tmp_path / "in")
    with pytest.raises(snapshot.InputError, match="Give the folder"):
        read(*folder.iterdir())
    shutil.copy(folder / "shard.00000.mds", folder / "shard.00009.mds")
    rows, warnings = warned(folder)
    assert rows == ROWS and "shard.00009.mds" in warnings
    shutil.copy(folder / "shard.00000.mds", folder / "shard.00001.mds")
    with pytest.raises(snapshot.InputError, match="cut off or was replaced"):
        read(folder)
    (folder / "shard.00001.mds").unlink()
    with pytest.raises(snapshot.InputError, match=r"shard\.00001\.mds, which is missing"):
        read(folder)
    write(folder / "index.json", (folder / "index.json").read_text().replace("shard.00000", "../shard.00000"))
    with pytest.raises(snapshot.InputError, match="outside its folder"):
        read(folder)


@pytest.mark.parametrize("name", ["hashed", "zstd", "br", "snappy"])
def test_a_cut_or_lengthened_shard_is_refused_without_its_index(tmp_path, name):
    [shard] = (MDS / name).glob("shard*")
    content = shard.read_bytes()
    for changed in [*(content[:length] for length in range(0, len(content), 7)), content[:-1], content * 2]:
        with pytest.raises(snapshot.InputError):
            items_in_steps(plan(write(tmp_path / shard.name, changed)), 100)


def test_a_changed_byte_is_refused_where_the_index_has_hashes(tmp_path):
    folder = shutil.copytree(MDS / "hashed", tmp_path / "in")
    content = (folder / "shard.00000.mds").read_bytes()
    write(folder / "shard.00000.mds", content.replace("é".encode(), "è".encode(), 1))
    with pytest.raises(snapshot.InputError, match="xxh64 hash"):
        items_in_steps(plan(folder), 100)


def test_a_value_that_cannot_be_read_can_be_skipped(tmp_path):
    content = (MDS / "hashed/shard.00000.mds").read_bytes()
    path = write(tmp_path / "a.mds", content.replace("é".encode(), b"\xff\xff", 1))
    with pytest.raises(snapshot.InputError, match="'text' in row 2 of"):
        read(path)
    assert list(saved(tmp_path, path, max_errors=1)) == [ROWS[0], *ROWS[2:]]
