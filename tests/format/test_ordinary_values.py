"""Values that programs have at hand, and columns that have no type yet."""

import collections
import dataclasses
import enum
import io
import pathlib
import pickle
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest
from PIL import Image, ImageOps

import snapshot
from tests.support.rows import assert_same, round_trip
from tests.write.sources.reading import saved

CUT = pytest.mark.parametrize("chunk_bytes", ["64MiB", 1])
Sample = collections.namedtuple("Sample", "x label")
Color = enum.Enum("Color", {"RED": "red", "PAIR": (1, 2)})
ID = uuid.UUID(int=7)


@dataclasses.dataclass(slots=True)
class Box:
    file: pathlib.Path
    corners: np.ndarray


class Model(pydantic.BaseModel):
    id: uuid.UUID
    color: Color
    parts: list["Model"] = []


@CUT
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Box(pathlib.Path("a/b"), np.ones(2)), {"file": "a/b", "corners": np.ones(2)}),
        (Model(id=ID, color="red"), {"id": ID, "color": "red", "parts": []}),
        (pydantic.RootModel[list[int]]([1]), [1]),
        (Color.PAIR, (1, 2)),
        (ID, ID),
        ({1: "a", 2: {3: np.int8(4)}}, {1: "a", 2: {3: 4}}),
        ([np.ones(2), 3], [np.ones(2), 3]),
        (Sample([1], Sample(1, None)), Sample([1], Sample(1, None))),
    ],
    ids=lambda value: type(value).__name__,
)
def test_how_each_comes_back(tmp_path, value, expected, chunk_bytes):
    assert_same(list(saved(tmp_path, iter([value] * 2), chunk_bytes=chunk_bytes)), [expected] * 2)
    rows = saved(tmp_path, iter([{"v": value}, {}]), chunk_bytes=chunk_bytes)
    assert_same(list(rows), [{"v": expected}, {"v": None}])


@CUT
def test_uuids_in_lists_that_may_be_empty(path, chunk_bytes):
    rows = [{"ids": ids} for ids in ([], [{"id": ID}], None, [], [None, {"id": None}])]
    assert round_trip(iter(rows), path, chunk_bytes=chunk_bytes) == rows
    dataset = snapshot.load(path)
    assert [dataset[i] for i in range(5)] == rows
    assert sorted(map(repr, dataset.loader(None, shuffle=True))) == sorted(map(repr, rows))


def test_they_cross_from_the_processes_that_map_a_stream(path):
    rows = round_trip(
        iter(range(3)), path, workers=2, map=lambda i: Sample(Box(pathlib.Path("a"), [np.ones(1), i]), ID)
    )
    assert_same(rows, [Sample({"file": "a", "corners": [np.ones(1), i]}, ID) for i in range(3)])


@pytest.mark.parametrize("shape", [list, lambda files: {"file": files}], ids=["items", "columns"])
def test_a_batched_map_still_gets_the_objects_themselves(path, shape):
    def stems(batch):
        return {"stem": [file.stem for file in (batch["file"] if isinstance(batch, dict) else batch)]}

    assert round_trip(shape([pathlib.Path("a.txt")]), path, map=stems, map_batch_size=2) == [{"stem": "a"}]


def test_a_named_tuple_is_a_tuple_with_its_names(path):
    (row, _) = round_trip([Sample(1.5, 0), Sample(2.5, 1)], path)
    assert (row, row.label, pickle.loads(pickle.dumps(row)).x) == ((1.5, 0), 0, 1.5)
    assert [batch.label.tolist() for batch in snapshot.load(path).loader(1)] == [[0], [1]]


def test_an_array_and_its_label_are_batched_as_columns(path):
    snapshot.save([[np.full(2, i), i] for i in range(2)], path)
    assert_same(next(iter(snapshot.load(path).loader(2))), (np.array([[0, 0], [1, 1]]), np.arange(2)))


@CUT
@pytest.mark.parametrize(
    ("values", "first"),
    [
        ([np.array([]), np.arange(2)], np.arange(0)),
        ([np.array([]), np.array(["a"])], []),
        ([np.array([]), [1, 2]], []),
        ([[], np.arange(2), np.array([], "int64")], np.arange(0)),
    ],
)
def test_an_empty_array_has_no_type_yet(tmp_path, values, first, chunk_bytes):
    rest = [value.tolist() if getattr(value, "dtype", "") == "U1" else value for value in values[1:]]
    assert_same(list(saved(tmp_path, iter(values), chunk_bytes=chunk_bytes)), [first, *rest])
    assert_same(list(saved(tmp_path, iter(values[::-1]), chunk_bytes=chunk_bytes)), [*rest[::-1], first])


@pytest.mark.parametrize("value", ["text", 1, [{"a": b""}]])
def test_a_column_of_nulls_has_no_type_yet(tmp_path, value):
    nulls, values = pa.table({"v": pa.nulls(2, pa.float64())}), pa.table({"v": [value]})
    for index, table in enumerate([nulls, values, nulls]):
        pq.write_table(table, tmp_path / f"{index}.parquet")
    expected = [{"v": v} for v in (None, None, value, None, None)]
    assert_same(list(saved(tmp_path, tmp_path / "*.parquet")), expected)
    snapshot.save(nulls, tmp_path / "out")
    assert snapshot.load(tmp_path / "out").schema.types == [pa.float64()]
    assert_same(round_trip(values, tmp_path / "out", mode="append"), expected[:3])
    with pytest.raises(snapshot.SchemaError):
        snapshot.save([{"v": True}], tmp_path / "out", mode="append")


@pytest.mark.parametrize("palette", [[0, 0, 0, 255, 0, 0], None, list(range(256)) * 3])
def test_a_mask_keeps_the_indices_past_its_palette(path, palette):
    mask = Image.frombytes("P", (2, 2), bytes([0, 1, 20, 255]))
    if palette:
        mask.putpalette(palette)
    (found,) = round_trip([mask], path)
    assert (found.mode, found.tobytes()) == ("P", mask.tobytes())
    assert found.getpalette()[: len(palette or ())] == (palette or [])


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_photo_keeps_its_pixels_and_its_rotation(tmp_path, mode):
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = 6
    Image.linear_gradient("L").resize((4, 2)).convert(mode).save(file, "JPEG", exif=exif)
    photo = Image.open(file)
    (once,) = saved(tmp_path, [photo])
    (twice,) = saved(tmp_path, [once])
    for found in (once, twice):
        assert (found.mode, found.size, found.tobytes(), found.getexif()[274]) == (mode, (4, 2), photo.tobytes(), 6)
        assert ImageOps.exif_transpose(found).tobytes() == ImageOps.exif_transpose(photo).tobytes()
