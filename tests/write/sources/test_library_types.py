"""Columns whose storage is not their value: those of Hugging Face, Ray and pandas."""

import pickle
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import snapshot
from tests.support.rows import assert_same
from tests.write.sources.reading import saved

LABEL = datasets.ClassLabel(names=["cat", "dog"])
ROWS = [
    {"label": 1, "args": {"city": "Oslo"}, "turns": [{"call": [1, None]}]},
    {"label": 0, "args": {"n": 2}, "turns": [{"call": {"a": 2.5}}, {"call": None}]},
]
FEATURES = datasets.Features(label=LABEL, args=datasets.Json(), turns=datasets.List({"call": datasets.Json()}))


@pytest.mark.parametrize("form", ["object", "parquet", "folder", "table"])
def test_hugging_faces_json_and_class_names(tmp_path, form):
    data = datasets.Dataset.from_list(ROWS, FEATURES)
    data.to_parquet(tmp_path / "a.parquet")
    data.save_to_disk(tmp_path / "folder")
    forms = {"object": data, "parquet": tmp_path / "a.parquet", "folder": tmp_path / "folder"}
    status = snapshot.save(forms.get(form) or pq.read_table(tmp_path / "a.parquet"), tmp_path / "out")
    dataset = snapshot.load(tmp_path / "out")
    assert_same(list(dataset), ROWS)
    assert (dataset.metadata["classes"], status.warnings) == (["cat", "dog"], [])


def test_class_names_beside_images_and_of_several_columns(tmp_path):
    features = datasets.Features(image=datasets.Image(), label=LABEL)
    data = datasets.Dataset.from_list([{"image": Image.new("L", (2, 1), 9), "label": 1}], features)
    for form in (data, data.to_iterable_dataset()):
        dataset = saved(tmp_path, form)
        assert (dataset[0]["image"].tobytes(), dataset.metadata["classes"]) == (b"\t\t", ["cat", "dog"])
    features = datasets.Features(label=LABEL, tags=datasets.List(datasets.ClassLabel(names=["O", "B"])))
    dataset = saved(tmp_path, datasets.Dataset.from_list([{"label": 0, "tags": [1]}], features))
    assert dataset.metadata["classes"] == {"label": ["cat", "dog"], "tags": ["O", "B"]}


def test_json_that_is_not_valid_is_refused(tmp_path):
    schema = datasets.Features(args=datasets.Json()).arrow_schema
    pq.write_table(pa.table([pa.array(["1,2"], pa.json_())], schema=schema), tmp_path / "a.parquet")
    with pytest.raises(snapshot.InputError, match="'args' is typed as JSON, but holds '1,2'"):
        saved(tmp_path, tmp_path / "a.parquet")


def test_rays_tensors(tmp_path):
    """Ray 2.61 made the file."""
    fixed = np.arange(18, dtype="float32").reshape(3, 2, 3)
    ragged = [np.ones((1, 2), "int16"), np.zeros((2, 1), "int16"), np.full((2, 2), 7, "int16")]
    rows = saved(tmp_path, Path(__file__).parent / "data" / "ray" / "tensors.parquet")
    assert_same(list(rows), [{"fixed": a, "ragged": b} for a, b in zip(fixed, ragged, strict=True)])


def test_a_ray_tensor_whose_shape_is_pickled(tmp_path):
    marks = {"ARROW:extension:name": "ray.data.arrow_tensor", "ARROW:extension:metadata": pickle.dumps((1, 300))}
    schema = pa.schema([pa.field("x", pa.list_(pa.bool_()), metadata=marks)])
    rows = saved(tmp_path, pa.table([[[True] * 300, None]], schema=schema))
    assert_same(list(rows), [{"x": np.ones((1, 300), bool)}, {"x": None}])


def test_periods_in_parquet(tmp_path):
    pd.DataFrame({"month": pd.PeriodIndex(["2020-01", None], freq="M")}).to_parquet(tmp_path / "a.parquet")
    assert not snapshot.save(tmp_path / "a.parquet", tmp_path / "out").warnings
    assert list(snapshot.load(tmp_path / "out")) == [{"month": "2020-01"}, {"month": None}]


def test_another_type_gets_a_warning_that_names_it(tmp_path):
    field = pa.field("shape", pa.binary(), metadata={"ARROW:extension:name": "acme.polygon"})
    pq.write_table(pa.table([[b"x"]], schema=pa.schema([field])), tmp_path / "a.parquet")
    (warning,) = snapshot.save(tmp_path / "a.parquet", tmp_path / "out").warnings
    assert "'acme.polygon'" in warning
    assert list(snapshot.load(tmp_path / "out")) == [{"shape": b"x"}]
