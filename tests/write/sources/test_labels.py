"""Classes from folders, and columns from a metadata file."""

import unicodedata

import pyarrow as pa
import pytest

import snapshot
from tests.write.sources.reading import json_lines, plan, read, saved, warned, write
from tests.write.sources.samples import parquet


def images(folder, *names):
    return [write(folder / name, "x") for name in names]


def labelled(*patterns, **options):
    rows, warnings = warned(*patterns, **options)
    return [row["label"] for row in rows], plan(*patterns, **options).metadata()["classes"], warnings


def test_classes_that_are_numbers(tmp_path):
    images(tmp_path, "10/a.png", "2/a.png")
    assert labelled(tmp_path, labels="folder") == labelled(tmp_path, classes="2, 10") == ([0, 1], ["2", "10"], "")
    assert labelled(tmp_path, labels="folder", sort="text") == ([0, 1], ["10", "2"], "")
    assert labelled(tmp_path, classes=range(11))[0] == [2, 10]
    with pytest.raises(snapshot.InputError, match="class '10', which classes"):
        read(tmp_path, classes=["2"])
    with pytest.raises(snapshot.InvalidArgumentError, match="each class once"):
        snapshot.files(tmp_path, classes=["2", "2"])


@pytest.mark.parametrize(
    "names",
    [
        ("cat/images/1.png", "dog/images/2.png"),
        ("cat/x/1.png", "dog/x/2.png"),
        ("cat/1.png", "dog/2.png", "dog/z/3.png"),
    ],
)
def test_classes_further_up(tmp_path, names):
    paths = images(tmp_path, *names)
    with pytest.raises(snapshot.InputError, match=r'labels="top" \(--labels top\)'):
        read(tmp_path, labels="folder")
    expected = ([0, 1, 1][: len(names)], ["cat", "dog"], "")
    assert labelled(tmp_path, labels="top") == labelled(*paths, labels="top") == expected


def test_an_empty_class_folder(tmp_path):
    images(tmp_path, "ant/1.png", "bee/.DS_Store", "cat/2.png")
    for patterns in ([tmp_path], [tmp_path / "*/*.png"], sorted(tmp_path.glob("*/*.png"))):
        assert labelled(*patterns, labels="folder") == ([0, 2], ["ant", "bee", "cat"], "")
    for mode in ("create", "resume"):
        snapshot.save(snapshot.files(tmp_path, labels="folder"), tmp_path / "a/out", mode=mode)
    assert snapshot.load(tmp_path / "a/out").metadata == {"classes": ["ant", "bee", "cat"]}


@pytest.mark.parametrize("folder", ["{}", "img_{}2017", "{}/images", "seg_{0}/seg_{0}"])
def test_the_folders_of_splits_share_their_classes(tmp_path, folder):
    train, val, test = (tmp_path / folder.format(split) for split in ("train", "val", "test"))
    images(train, "ant/1.png", "cat/1.png", "dog/1.png")
    images(val, "bee/1.png", "dog/1.png")
    images(test, "all/1.png")
    classes = ["ant", "bee", "cat", "dog"]
    assert labelled(train, labels="folder") == ([0, 2, 3], classes, "")
    assert labelled(val, labels="folder") == labelled(*sorted(val.iterdir()), labels="top") == ([1, 3], classes, "")
    assert labelled(train / "{cat,dog}", labels="folder") == ([0, 1], ["cat", "dog"], "")


@pytest.mark.parametrize(("labels", "below"), [("folder", ""), ("top", "images/")])
def test_a_label_means_the_same_in_every_split(tmp_path, labels, below):
    images(tmp_path, f"train/cat/{below}1.png", f"train/dog/{below}2.png", f"val/dog/{below}3.png", "test/4.png")
    assert labelled(tmp_path, labels=labels, split="train") == ([0, 1], ["cat", "dog"], "")
    assert labelled(tmp_path, labels=labels, split="validation") == ([1], ["cat", "dog"], "")
    with pytest.raises(snapshot.InputError, match="folder named after its class"):
        read(tmp_path, labels=labels, split="test")
    assert labelled(tmp_path / "[tv][ra]*", labels=labels, split="all") == ([0, 1, 1], ["cat", "dog"], "")


@pytest.mark.parametrize("new", ["val/ant/.keep", "train/ant/1.png"])
def test_a_cache_notices_a_class_that_is_in_no_listing(tmp_path, new):
    images(tmp_path, "train/cat/1.png", "val/cat/1.png")
    for classes in (["cat"], ["ant", "cat"]):
        snapshot.save(snapshot.files(tmp_path / "val", labels="folder"), tmp_path / "out", mode="cache")
        assert snapshot.load(tmp_path / "out").metadata["classes"] == classes
        images(tmp_path, new)


def test_an_ordinary_folder_of_classes_is_read(tmp_path):
    images(tmp_path, *(f"{name}/{n}.png" for name in ("bus", "car", "ship", "test_tube", "train") for n in (2, 10)))
    assert labelled(tmp_path, labels="folder")[2] == ""


CAPTIONS = [{"file_name": "./b/2.png", "text": "two", "n": 2}, {"file_name": "1.png", "text": "one", "n": 1}]
METADATA = {
    "jsonl": json_lines(CAPTIONS),
    "csv": "\ufeffFile Name;text;n\r\nb\\2.png;two;2\r\n1.png;one;1\r\n",
    "parquet": parquet(pa.Table.from_pylist(CAPTIONS)),
}


@pytest.mark.parametrize("suffix", METADATA)
def test_metadata_is_joined_by_file_name(tmp_path, suffix):
    paths = [*images(tmp_path / "in", "1.png", "b/2.png"), write(tmp_path / f"in/metadata.{suffix}", METADATA[suffix])]
    rows = [
        {"path": "1.png", "bytes": b"x", "text": "one", "n": 1},
        {"path": "b/2.png", "bytes": b"x", "text": "two", "n": 2},
    ]
    assert warned(tmp_path / "in") == (rows, "")
    assert list(saved(tmp_path, tmp_path / "in")) == rows
    assert [row["path"] for row in read(tmp_path / "in", format="bytes")][-1] == f"metadata.{suffix}"
    with pytest.raises(snapshot.InputError, match="--metadata-file"):
        read(*paths)
    assert read(*paths, metadata=paths[-1]) == rows


def test_metadata_that_does_not_pair_off_with_the_files(tmp_path):
    images(tmp_path, unicodedata.normalize("NFD", "é.png"), "other.png")
    described = [{"file_name": name, "path": n} for n, name in enumerate(["é.png", "gone.png", "é.png"])]
    write(tmp_path / "metadata.jsonl", json_lines(described))
    with pytest.raises(snapshot.InputError, match=r"1 file, 'gone\.png' in .*--allow-missing"):
        read(tmp_path)
    assert [row["metadata_path"] for row in read(tmp_path, allow_missing=True)] == [0, 2, None]
    assert plan(tmp_path, allow_missing=True).locate(0, 2).endswith("other.png")
    images(tmp_path, "gone.png")
    with pytest.raises(snapshot.InputError, match=r"no row for 1 file, .*other\.png"):
        read(tmp_path)
    assert [row["metadata_path"] for row in read(tmp_path, metadata="metadata.jsonl")] == [0, 2, 1]


def test_any_table_picks_and_describes_the_files(tmp_path, monkeypatch):
    images(tmp_path / "cv/clips", "a.mp3", "b.mp3", "c.mp3")
    write(tmp_path / "cv/train.tsv", "client\tpath\tsentence\nx\tc.mp3\tSea\ny\ta.mp3\tAy\n")
    write(tmp_path / "cv/test.tsv", "client\tpath\tsentence\nz\tb.mp3\tBee\n")
    write(tmp_path / "ids.jsonl", '{"id": "b", "text": "Bee"}')
    monkeypatch.chdir(tmp_path)
    rows = list(saved(tmp_path, snapshot.files("cv", metadata="train.tsv")))
    assert rows == [
        {"path": "clips/a.mp3", "bytes": b"x", "client": "y", "sentence": "Ay"},
        {"path": "clips/c.mp3", "bytes": b"x", "client": "x", "sentence": "Sea"},
    ]
    assert [row["sentence"] for row in read("cv/clips", metadata="cv/test.tsv")] == ["Bee"]
    assert read("cv/clips", metadata="ids.jsonl", file_column="id") == [{"path": "b.mp3", "bytes": b"x", "text": "Bee"}]
    images(tmp_path / "cv/copies", "b.mp3")
    for table, problem in [("ids.jsonl", "--file-column"), ("dev.tsv", "no dev.tsv"), ("test.tsv", "are in both")]:
        with pytest.raises(snapshot.InputError, match=problem):
            read("cv", metadata=table)


@pytest.mark.parametrize(("content", "problem"), [('{"image": 1}', "no file_name.*'image'"), ("{", "not valid")])
def test_metadata_that_cannot_be_joined(tmp_path, content, problem):
    images(tmp_path, "1.png")
    write(tmp_path / "metadata.jsonl", content)
    with pytest.raises(snapshot.InputError, match=problem):
        read(tmp_path)


@pytest.mark.parametrize("is_shared", [True, False])
def test_metadata_of_splits(tmp_path, is_shared):
    images(tmp_path, "train/1.png", "test/1.png")
    if is_shared:
        write(tmp_path / "metadata.csv", "file_name,text\ntrain/1.png,train\ntest/1.png,test\n")
    for split in () if is_shared else ("train", "test"):
        write(tmp_path / split / "metadata.csv", f"file_name,text\n1.png,{split}\n")
    assert warned(tmp_path, split="test") == ([{"path": "test/1.png", "bytes": b"x", "text": "test"}], "")
    with pytest.raises(snapshot.InputError, match="--split train"):
        read(tmp_path)


def test_a_resume_notices_changed_metadata(tmp_path):
    images(tmp_path, "1.png")
    write(tmp_path / "metadata.csv", "file_name,text\n1.png,a\n")
    before = plan(tmp_path).parts()
    write(tmp_path / "metadata.csv", "file_name,text\n1.png,b\n")
    assert plan(tmp_path).parts() != before
