import collections
import datetime
import json
import pathlib
import random

import numpy as np
import pyarrow as pa
import pytest
from pyarrow.compute import field

import snapshot
from snapshot._integrations.look.description import overview_of
from tests.support.loading import count_reads
from tests.support.media import image_file, sound_file


def described(rows, path, **options):
    snapshot.save(rows, path, **options)
    return json.loads(json.dumps(snapshot.load(path).describe().to_dict(), allow_nan=False))


def assert_figures(figures, values):
    assert (figures["min"], figures["max"]) == (np.min(values), np.max(values))
    assert figures["mean"] == pytest.approx(np.mean(values))
    assert list(figures["quantiles"].values()) == pytest.approx(np.percentile(values, [5, 25, 50, 75, 95]))
    assert figures["histogram"]["counts"] == np.histogram(values, figures["histogram"]["edges"])[0].tolist()
    assert sum(figures["histogram"]["counts"]) == len(values)


def test_figures_are_numpys(path):
    chance = np.random.default_rng(0)
    scores, lengths, labels = chance.normal(size=500), chance.integers(0, 90, 500), chance.integers(0, 3, 500)
    rows = [
        {
            "score": None if n % 7 == 0 else score,
            "ids": list(range(5, 5 + length)),
            "label": label,
            "text": "é" * length,
        }
        for n, (score, length, label) in enumerate(zip(scores.tolist(), lengths.tolist(), labels.tolist(), strict=True))
    ]
    found = described(rows, path, chunk_bytes="20kB", metadata={"classes": ["ant", "bee", "cat"]})
    assert (found["rows"], found["sampled"], list(found["columns"])) == (500, False, list(rows[0]))
    score, ids, label, text = found["columns"].values()
    assert (score["type"], score["nulls"], label["bytes"]) == ("float64", 72, 4000)
    assert_figures(score, scores[np.arange(500) % 7 > 0])
    assert_figures(label, labels)
    for column in (ids, text):
        assert_figures(column["lengths"], lengths)
        assert column["lengths"]["total"] == lengths.sum()
    assert (ids["min"], ids["max"], label["classes"]) == (5, 4 + lengths.max(), ["ant", "bee", "cat"])
    assert [(each["value"], each["count"]) for each in label["top"]] == collections.Counter(labels).most_common()


def test_media_times_and_awkward_numbers(path):
    rows = [
        {
            "image": image_file(10 + n, 5, format_="JPEG") if n else b"damaged",
            "sound": {"bytes": sound_file(), "path": "a.wav"},
            "day": datetime.date(2020, 1, 1 + n),
            "huge": [1.7e308, -1.7e308, 1.7e308, float("nan")][n],
            "id": 2**63 - 1 - n,
            "mel": np.ones((n + 1, 2), "f2"),
            "nothing": None,
        }
        for n in range(4)
    ]
    image, sound, day, huge, id_, mel, nothing = described(rows, path)["columns"].values()
    assert (image["media"], sound["media"], image["heights"]["max"]) == ("image", "audio", 5)
    assert_figures(image["widths"], [11, 12, 13])
    assert (day["min"], day["max"], id_["max"], id_["min"]) == ("2020-01-01", "2020-01-04", 2**63 - 1, 2**63 - 4)
    assert (huge["not_finite"], huge["mean"]) == (1, pytest.approx(1.7e308 / 3))
    assert (mel["lengths"]["total"], nothing["nulls"]) == (20, 4)


@pytest.mark.parametrize("rows", [[], [{}], [7, None], [(1, "a")], [None, {"a": 1}], [pathlib.Path("a"), 2.5, b""]])
def test_every_shape_of_row(path, rows):
    assert described(rows, path, exact=True)["rows"] == len(rows)
    assert f"{len(rows)} row" in repr(snapshot.load(path).describe())


def test_arrows_other_types(path):
    table = pa.table(
        {
            "dictionary": pa.array(["a", None, "a"]).dictionary_encode(),
            "view": pa.array(["a", None, "a"], pa.string_view()),
            "bytes": pa.array([b"a", None, b"a"], pa.binary_view()),
            "decimal": pa.array([1, None, 3], pa.decimal128(5, 2)),
            "time": pa.array([1, None, 2**62], pa.timestamp("s")),
            "duration": pa.array([1, None, 3], pa.duration("ns")),
            "map": pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int8())),
            "flag": pa.array([True, None, True]),
        }
    )
    columns = described(table, path)["columns"]
    assert [column["nulls"] for column in columns.values()] == [1] * 8
    assert columns["dictionary"]["top"] == columns["view"]["top"] == [{"value": "a", "count": 2}]
    assert columns["decimal"]["mean"] == 2
    assert "True" in snapshot.load(path)._repr_html_()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """24 MB, sorted by its label."""
    path, chance = tmp_path_factory.mktemp("large") / "data", random.Random(0)
    rows = ({"label": n // 300, "blob": chance.randbytes(20_000), "ids": [n] * (n % 600)} for n in range(1200))
    snapshot.save(rows, path, chunk_bytes="4MB")
    return path


def test_a_large_one_is_sampled_from_all_over_and_small_columns_are_exact(large):
    dataset = snapshot.load(large)
    reads = count_reads(dataset)
    overview = overview_of(dataset, budget=3 << 20)
    assert reads["bytes"] < 4 << 20
    label, blob, ids = overview.to_dict()["columns"].values()
    assert (overview.sampled, label["rows_read"]) == (True, 1200)
    assert label["top"] == [{"value": n, "count": 300} for n in range(4)]
    assert (blob["rows_read"] < 200, blob["bytes"]) == (True, pytest.approx(24e6, rel=0.01))
    assert ids["lengths"]["total"] == sum(n % 600 for n in range(1200))
    assert f"estimated from {blob['rows_read']} rows" in overview.caveat()


def test_views_are_sampled_too(large):
    dataset = snapshot.load(large).rename_columns({"label": "kind"})
    for view in (dataset[::-1], dataset.filter(field("kind") >= 0), dataset.take(np.arange(1200) * 7 % 1200)):
        assert len(view) == 1200
        kind = overview_of(view, budget=3 << 20).columns["kind"]
        assert kind.rows_read < 200
        assert [each.count for each in kind.top] == pytest.approx([300] * 4, rel=0.5)
    packed = overview_of(dataset.pack(64, "ids"), budget=1 << 20)
    assert packed.columns["ids"].lengths.max == 64


def test_the_text_has_versions_tags_and_bars_and_no_control_characters(path):
    snapshot.save([{"a\x1b[2J": "x\x07\n", "n": n * n} for n in range(99)], path)
    snapshot.tag(path, "first")
    snapshot.save([{"n": 0}], path, mode="append")
    text = repr(snapshot.load(path, version="first").describe())
    for words in ("99 rows", "version 1 of 2", "first (version 1)", r"a\x1b[2J", r"x\x07\n  ████", "0 █", "9,604"):
        assert words in text
    assert all(line.isprintable() for line in text.split("\n"))


def test_a_view_with_classes_and_no_rows_is_shown(path):
    snapshot.save([{"label": 0, "ids": [1]}], path, metadata={"classes": ["ant"]})
    none = snapshot.load(path).filter("label = 5")
    assert all(
        "0 rows" in shown for shown in (repr(none.describe()), none.describe()._repr_html_(), none._repr_html_())
    )
