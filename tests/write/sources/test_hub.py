import shutil

import pytest

import snapshot
from tests.write.sources.reading import DATA, named_rows, read, saved, warned, write

TRAIN, TEST = [{"n": n} for n in range(4)], [{"n": 4}, {"n": 5}]


@pytest.mark.parametrize("name", ["hub", "saved_to_disk"])
def test_a_dataset_with_splits(tmp_path, name):
    assert warned(DATA / name, split="test") == (TEST, "")
    assert list(saved(tmp_path, snapshot.files(DATA / name, split="train"))) == TRAIN
    with pytest.raises(snapshot.InputError, match=r"holds the splits train, test.*--split train"):
        read(DATA / name)


def test_what_save_to_disk_wrote_is_read_without_its_caches(tmp_path):
    folder = shutil.copytree(DATA / "saved_to_disk", tmp_path / "in")
    shutil.copy(folder / "test/data-00000-of-00001.arrow", folder / "train/cache-0a1b.arrow")
    assert warned(folder / "train") == warned(folder / "train", format="arrow", split="train") == (TRAIN, "")
    with pytest.raises(snapshot.InputError, match="Give the folder"):
        read(*(folder / "test").iterdir())
    for remove, problem in [
        (lambda: shutil.rmtree(folder / "test"), "the split 'test', which is missing"),
        ((folder / "train/data-00001-of-00002.arrow").unlink, "00002.arrow, which is missing"),
        (lambda: write(folder / "train/state.json", '{"_data_files": ['), "Cannot read .*state.json"),
    ]:
        remove()
        with pytest.raises(snapshot.InputError, match=problem):
            read(folder, split="train")


def test_documents_are_not_data(tmp_path):
    named_rows(tmp_path, "data/a.jsonl")
    for name in ("README.md", "LICENSE", "dataset_infos.json", ".gitattributes"):
        write(tmp_path / name, "[a link](to) {}")
    assert warned(tmp_path) == warned(tmp_path, format="jsonl") == (["data/a.jsonl"], "")
    assert len(read(tmp_path, format="bytes")) == 4


def test_a_text_file_among_text_files_is_data(tmp_path):
    for name in ("README.txt", "a.txt"):
        write(tmp_path / name, name)
    assert read(tmp_path) == [{"text": "README.txt"}, {"text": "a.txt"}]


def card(folder, configs):
    write(folder / "README.md", f"\ufeff---\nlicense: mit\nconfigs: {configs}\n---\n# Title\n".replace("\n", "\r\n"))


@pytest.mark.parametrize(
    ("options", "content"),
    [
        ("names: [text, tag], sep: '|'", "good, long|x\nbad|y\n"),
        ('column_names: [text, tag], delimiter: "\\t", quoting: 3', "good, long\tx\nbad\ty\n"),
        ("names: [text, tag], header: 0", 'a,b\n"good, long",x\nbad,y\n'),
    ],
)
def test_a_card_says_how_its_files_are_read(tmp_path, options, content):
    path = write(tmp_path / "en/data/a.csv", content)
    card(tmp_path, f"[{{data_dir: en, {options}}}]")
    rows = [{"text": "good, long", "tag": "x"}, {"text": "bad", "tag": "y"}]
    assert read(tmp_path) == read(tmp_path / "en") == read(path) == rows
    assert read(tmp_path, names="a,b")[0] == {"a": "good, long", "b": "x"}
    snapshot.save(path, tmp_path / "out", mode="cache")
    card(tmp_path, f"[{{data_dir: en, {options.replace('tag', 'kind')}}}]")
    snapshot.save(path, tmp_path / "out", mode="cache")
    assert snapshot.load(tmp_path / "out").column_names == ["text", "kind"]


def test_a_card_names_the_field_of_the_rows(tmp_path):
    path = write(tmp_path / "data/a.json", '{"version": 1, "examples": [{"n": 1}, {"n": 2}]}')
    card(tmp_path, "[{data_dir: data, field: examples}]")
    assert read(tmp_path) == read(path) == [{"n": 1}, {"n": 2}]


def test_a_card_picks_the_files(tmp_path):
    named_rows(tmp_path, "en/a.jsonl", "en/b.jsonl", "fr/train.jsonl", "fr/test.jsonl")
    write(tmp_path / "plot.png", "")
    english = "config_name: en, data_files: [{split: x, path: [en/b*, en/a*]}, {split: y, path: en/a*}]"
    french = "config_name: fr, data_dir: fr"
    card(tmp_path, f"[{{{english}}}, {{{french}}}]")
    with pytest.raises(snapshot.InputError, match=r"2 datasets \(en, fr\).*/en/"):
        read(tmp_path, split="x")
    card(tmp_path, f"[{{{english}, default: true}}, {{{french}}}]")
    assert (read(tmp_path, split="x"), read(tmp_path, split="y")) == (["en/b.jsonl", "en/a.jsonl"], ["en/a.jsonl"])
    card(tmp_path, f"[{{{english}}}, {{{french}, default: true}}]")
    assert warned(tmp_path, split="test") == (["fr/test.jsonl"], "")
    card(tmp_path, "[{data_files: 'en/**.jsonl'}]")
    assert read(tmp_path) == ["en/a.jsonl", "en/b.jsonl"]
    card(tmp_path, "[{")
    with pytest.raises(snapshot.InputError, match=r"configs at the top of .*README\.md"):
        read(tmp_path)
