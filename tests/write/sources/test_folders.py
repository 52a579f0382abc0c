"""Splits, numbered names, partitions and the other things that a folder's names say."""

import gzip

import fsspec
import pyarrow as pa
import pytest

import snapshot
from snapshot._notices import warn
from tests.write.sources.reading import items_in_steps, json_lines, named_rows, plan, read, saved, warned, write
from tests.write.sources.samples import npy, parquet

PARTITIONED = {
    "jsonl": '{"n": 1}\n',
    "json": '[{"n": 1}]',
    "csv": "n\n1\n",
    "parquet": parquet(pa.table({"n": [1]})),
}


@pytest.mark.parametrize("suffix", PARTITIONED)
def test_partition_folders(tmp_path, suffix):
    top = tmp_path / "lr=0.1"
    paths = [write(top / f"lang={lang}" / f"a.{suffix}", PARTITIONED[suffix]) for lang in ("en", "pt%20BR")]
    without, with_lang = [{"n": 1}] * 2, [{"n": 1, "lang": "en"}, {"n": 1, "lang": "pt BR"}]
    assert warned(*paths) == warned(top) == (with_lang, "")
    assert list(saved(tmp_path, top)) == with_lang
    assert warned(top, partitions=False) == (without, "")
    assert warned(paths[0]) == (without[:1], "")
    everything = [row | {"lr": "0.1"} for row in with_lang]
    assert warned(*paths, partitions=True) == warned(top, partitions="true") == (everything, "")
    assert list(saved(tmp_path, snapshot.files(top, partitions=True))) == everything


def test_rows_that_are_not_dicts_take_no_partition(tmp_path):
    write(tmp_path / "lang=en" / "a.jsonl", "[1]")
    assert list(saved(tmp_path, tmp_path)) == [[1]]


def test_a_column_in_the_rows_wins_over_its_folder(tmp_path):
    write(tmp_path / "lang=en" / "a.jsonl", '{"lang": "EN"}')
    assert warned(tmp_path) == warned(tmp_path, partitions=True) == ([{"lang": "EN"}], "")


@pytest.mark.parametrize("suffix", PARTITIONED)
def test_path_column(tmp_path, suffix):
    names = [f"a/1.{suffix}", f"b/1.{suffix}"]
    paths = [write(tmp_path / "in" / name, PARTITIONED[suffix]) for name in names]
    rows = [{"n": 1, "file": name} for name in names]
    assert items_in_steps(plan(*paths, path_column="file"), 3) == rows
    assert list(saved(tmp_path, snapshot.files(tmp_path / "in", path_column="file"))) == rows
    with pytest.raises(snapshot.InputError, match="have a column 'n' already"):
        read(*paths, path_column="n")


def test_path_column_needs_files_of_dicts(tmp_path):
    for path in (write(tmp_path / "a.jsonl", "[1]"), write(tmp_path / "a.npy", npy([1, 2]))):
        with pytest.raises(snapshot.InputError, match="not a dict"):
            read(path, path_column="file")
    snapshot.save([{"n": 1}], tmp_path / "old")
    for pattern, problem in [(tmp_path / "old", "is a snapshot"), ("-", "is a pipe")]:
        with pytest.raises(snapshot.InvalidArgumentError, match=problem):
            plan(pattern, path_column="file")


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train.jsonl", "test.jsonl"),
        ("my_training-1.jsonl", "my.eval.jsonl"),
        ("Train/a.jsonl", "Test/a.jsonl"),
        ("train2017/test.jsonl", "test2017/a.jsonl"),
        ("train/a.jsonl", "test.jsonl"),
        ("eval/train.jsonl", "eval/test.jsonl"),
        ("data/train-00000-of-00001.jsonl", "data/test-00000-of-00001.jsonl"),
    ],
)
def test_splits_in_one_folder(tmp_path, train, test):
    paths = named_rows(tmp_path, train, test)
    with pytest.raises(snapshot.InputError, match=r'split="train" \(--split train\).*split="all"'):
        read(tmp_path)
    assert warned(tmp_path, split="all") == (sorted([train, test]), "")
    assert warned(*paths) == ([train, test], "")
    for split, name in [("train", train), ("test", test)]:
        assert warned(tmp_path, split=split) == warned(*paths, split=split) == ([name], "")
    with pytest.raises(snapshot.InputError, match=r"whose splits are: t\w+, t\w+\."):
        read(tmp_path, split="validation")


def test_other_names_of_splits(tmp_path):
    named_rows(tmp_path / "a", "train.jsonl", "dev.jsonl", "extra.jsonl")
    assert read(tmp_path / "a", split="validation") == read(tmp_path / "a", split="val") == ["dev.jsonl"]
    assert warned(tmp_path / "a", split="extra") == (["extra.jsonl"], "")
    assert "extra.jsonl" in warned(tmp_path / "a", split="train")[1]
    names = [f"{split}-00000-of-00001.jsonl" for split in ("train_sft", "train_gen")]
    named_rows(tmp_path / "b", *names)
    assert read(tmp_path / "b", split="train_sft") == names[:1]


def test_files_that_name_no_split_are_for_training(tmp_path):
    named_rows(tmp_path, "all/contest.jsonl", "all/trainers.jsonl", "test/a.jsonl")
    assert warned(tmp_path / "all", split="train") == warned(tmp_path / "all") == (read(tmp_path / "all/*"), "")
    assert read(tmp_path / "test", split="test") == ["test/a.jsonl"]
    for folder, split in [("all", "test"), ("test", "train")]:
        with pytest.raises(snapshot.InputError, match="matches no file"):
            read(tmp_path / folder, split=split)


@pytest.mark.parametrize("name", ["part-{}.jsonl", "day{}/a.jsonl"])
def test_numbers_in_names(tmp_path, name):
    two, ten = name.format(2), name.format(10)
    paths = named_rows(tmp_path, ten, two)
    for patterns in ([tmp_path], paths, sorted(tmp_path.iterdir())):
        assert warned(*patterns) == warned(*patterns, sort="natural") == ([two, ten], "")
        assert warned(*patterns, sort="text") == ([ten, two], "")
    assert warned(*paths[::-1]) == ([two, ten], "")


def test_sorting_keeps_the_order_of_unlike_patterns(tmp_path):
    named_rows(tmp_path, "a/1.jsonl", "b/1.jsonl")
    assert read(tmp_path / "b", tmp_path / "a", sort="natural") == ["b/1.jsonl", "a/1.jsonl"]
    names = ["b.jsonl", "a.jsonl", "2025.jsonl", "2024.jsonl"]
    assert read(*named_rows(tmp_path, *names)) == names
    as_in_most_locales = named_rows(tmp_path, "p-10.jsonl", "p-1.jsonl", "p-2.jsonl")
    assert read(*as_in_most_locales) == ["p-1.jsonl", "p-2.jsonl", "p-10.jsonl"]


def test_a_save_does_not_go_on_in_another_order(tmp_path):
    named_rows(tmp_path / "in", "part-10.jsonl", "part-2.jsonl")
    snapshot.save(snapshot.files(tmp_path / "in", sort="text"), tmp_path / "out")
    with pytest.raises(snapshot.SourceChangedError, match="another order"):
        snapshot.save(tmp_path / "in", tmp_path / "out", mode="resume")


def test_a_save_does_not_go_on_where_an_earlier_release_read_otherwise(tmp_path):
    def like_the_release(row):
        warn("partition", "The rows lack the column 'lang' that its folder names.")
        return {"n": 1 // row["n"]}

    write(tmp_path / "in/lang=en/a.jsonl", '{"n": 1}\n{"n": 0}\n')
    with pytest.raises(snapshot.SaveFailedError):
        snapshot.save(tmp_path / "in", tmp_path / "out", map=like_the_release)
    with pytest.raises(snapshot.SourceChangedError, match="partitions=False and force=True"):
        snapshot.save(tmp_path / "in", tmp_path / "out", map=like_the_release, mode="resume")
    snapshot.save(snapshot.files(tmp_path / "in", partitions=False), tmp_path / "out", mode="resume", force=True)
    assert list(snapshot.load(tmp_path / "out")) == [{"n": 1}, {"n": 0}]


def test_files_in_a_seeded_order(tmp_path):
    names = [f"{folder}/{n}.jsonl" for folder in "ab" for n in range(50)]
    paths = named_rows(tmp_path / "in", *names)
    order = read(tmp_path / "in", sort="random")
    assert sorted(order) == sorted(names) and 10 < sum(name < "b" for name in order[:40]) < 30
    assert order == read(*paths, sort="random", seed=0) != read(tmp_path / "in", sort="random", seed="1")
    named_rows((tmp_path / "in").rename(tmp_path / "moved"), "a/new.jsonl")
    assert [
        name for name in saved(tmp_path, snapshot.files(tmp_path / "moved", sort="random")) if name in names
    ] == order
    with pytest.raises(snapshot.InvalidArgumentError, match="goes with sort"):
        snapshot.files(tmp_path, seed=1)


@pytest.mark.parametrize(
    ("numbers", "missing"),
    [([0, 2], 1), ([0, 1], 2), ([1, 2], 0), ([1, 3], 2), ([0, 1, 2], None), ([1, 2, 3], None)],
)
def test_missing_shards(tmp_path, numbers, missing):
    paths = named_rows(tmp_path, *(f"x-{n:05}-of-00003-{'abcd'[n]}f0.jsonl" for n in numbers))
    for patterns in ([tmp_path], paths):
        assert len(read(*patterns, allow_missing=missing is not None)) == len(numbers)
        if missing is not None:
            with pytest.raises(snapshot.InputError, match=f"x-{missing:05}-of-00003 is missing.*--allow-missing"):
                read(*patterns)
    assert len(read(paths[0])) == 1
    if missing is None:
        assert len(read(*paths[:2])) == len(read(tmp_path / "x-0000[12]*")) == 2


def test_photos_whose_names_start_with_an_underscore(tmp_path):
    quiet = ["_SUCCESS", "._a.png", ".cache/b.png", "_temporary/c.png", "__MACOSX/d.png", "_notes.json", "_x/.e.png"]
    for name in ["_DSC001.png", "x/_DSC002.png", *quiet]:
        write(tmp_path / name, "")

    def paths(**options):
        return [row["path"] for row in read(tmp_path, **options)]

    assert paths() == ["_DSC001.png", "x/_DSC002.png"]
    write(tmp_path / "a.png", "")
    assert paths() == ["_DSC001.png", "a.png", "x/_DSC002.png"]
    write(tmp_path / "_noise_/1.png", "")
    with pytest.raises(snapshot.InputError, match=r"_noise_/1\.png.*underscored"):
        paths()
    assert paths(underscored="read") == ["_DSC001.png", "_noise_/1.png", "a.png", "x/_DSC002.png"]
    assert paths(underscored="skip") == ["a.png"]


def test_a_table_whose_name_starts_with_an_underscore(tmp_path):
    named_rows(tmp_path, "a.jsonl", "_b.jsonl")
    with pytest.raises(snapshot.InputError, match="underscored"):
        read(tmp_path)
    assert read(tmp_path, underscored="read") == read(tmp_path / "*.jsonl") == ["_b.jsonl", "a.jsonl"]


def test_a_file_beside_its_compressed_form(tmp_path):
    plain, _ = named_rows(tmp_path, "a.jsonl", "b.jsonl")
    packed = write(tmp_path / "a.jsonl.gz", gzip.compress(plain.read_bytes()))
    for patterns in ([tmp_path], [tmp_path / "*"], [plain, packed]):
        with pytest.raises(snapshot.InputError, match="saved twice"):
            read(*patterns)
    assert read(tmp_path / "*.jsonl") == ["a.jsonl", "b.jsonl"]
    assert read(plain, write(packed, gzip.compress(b"1"))) == ["a.jsonl", 1]


@pytest.mark.parametrize("store", ["file", "memory"])
def test_what_spark_and_hudi_leave_in_a_folder(tmp_path, store):
    fs, top = fsspec.filesystem(store, auto_mkdir=True), f"{store}://{tmp_path}"
    old, new = (f"hudi/en/7f3a-0_0-28-26_2024010112000{n}123.parquet" for n in (1, 2))
    for name in ["spark/a.parquet", "spark/_temporary/0/a.parquet", old, new, "hudi/.hoodie/hoodie.properties"]:
        fs.pipe_file(f"{tmp_path}/{name}", PARTITIONED["parquet"])
    for pattern in ("spark", "spark/**/*.parquet", "spark/*", "spark/_temporary/**/*.parquet"):
        assert read(f"{top}/{pattern}") == [{"n": 1}]
    for pattern in ("hudi", "hudi/en", "hudi/**/*.parquet"):
        with pytest.raises(snapshot.InputError, match="a Hudi table"):
            read(f"{top}/{pattern}")


def test_braces(tmp_path):
    named_rows(tmp_path, "s-08.jsonl", "s-09.jsonl", "s-10.jsonl", "{a,b}.jsonl", "a.jsonl", "b.jsonl")
    assert read(tmp_path / "s-{09..10}.jsonl") == ["s-09.jsonl", "s-10.jsonl"]
    assert read(tmp_path / "{b,s-0*}.jsonl") == ["b.jsonl", "s-08.jsonl", "s-09.jsonl"]
    assert read(tmp_path / "{a,b}.jsonl") == ["{a,b}.jsonl"]
    for pattern, problem in [("s-{09..11}", "matches .*s-11"), ("{{a,b}", "matches"), ("{0..9999999999}", "over")]:
        with pytest.raises(snapshot.InputError, match=problem):
            read(tmp_path / f"{pattern}.jsonl")


def test_options_at_their_defaults_are_no_part_of_a_fingerprint(tmp_path):
    write(tmp_path / "lang=en" / "train.jsonl", json_lines([{"n": 1}]))
    source = plan(tmp_path, split=None, sort=None, path_column=None, classes=None, escape=None)
    assert source.settings() == {}
    assert [(part.name, part.stamp) for part in source.parts()] == [("lang=en/train.jsonl", "a8cffcb973777afa")]
