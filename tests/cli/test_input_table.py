"""Each command in the table that opens docs/reference/inputs.md, on such an input."""

import pathlib
import re
import shlex
import shutil

import pytest

import snapshot
from tests.write.sources.reading import DATA, write
from tests.write.sources.samples import example, record

PAGE = (pathlib.Path(__file__).parents[2] / "docs/reference/inputs.md").read_text()
COMMANDS = re.findall(r"^\|.*\| `snapshot (save .*)` \|$", PAGE, re.MULTILINE)
ONE, TWO = '{"n": 1}', '{"n": 2}'
# By the command's arguments: the files, and a column with the values that it should have.
CASES = {
    "data/": ({"data/a.jsonl": ONE}, "n", [1]),
    "a.csv --input-option header=false": ({"a.csv": "1,2\n"}, "column_2", [2]),
    "data/ --escape \\": ({"data/a.csv": 'n,text\n1,"say \\"hi\\""\n'}, "text", ['say "hi"']),
    "data/ --split train": ({"data/train.jsonl": ONE, "data/test.jsonl": TWO}, "n", [1]),
    "dataset/ --split train": ({"dataset": DATA / "hub"}, "n", [0, 1, 2, 3]),
    "parts/ --sort random --seed 1": ({f"parts/{n}.jsonl": f'{{"n": {n}}}' for n in range(4)}, "n", [3, 1, 2, 0]),
    "parts/ --allow-missing": ({"parts/a-00001-of-00003.jsonl": ONE}, "n", [1]),
    "by-lang/": ({"by-lang/lang=en/a.jsonl": ONE}, "lang", ["en"]),
    "by-lang/ --path-column file": ({"by-lang/en/a.jsonl": ONE}, "file", ["en/a.jsonl"]),
    "pets/ --labels folder": ({"pets/cat/1.png": "", "pets/dog/1.png": ""}, "label", [0, 1]),
    "pets/ --labels top": ({"pets/cat/images/1.png": "", "pets/dog/images/1.png": ""}, "label", [0, 1]),
    "pets/ --classes dog,cat,bird": ({"pets/bird/1.png": "", "pets/dog/1.png": ""}, "label", [2, 0]),
    "photos/": ({"photos/1.png": "", "photos/metadata.jsonl": '{"file_name": "1.png", "n": 1}'}, "n", [1]),
    "voice/ --metadata-file train.tsv --file-column path": (
        {"voice/clips/a.mp3": "", "voice/clips/b.mp3": "", "voice/train.tsv": "path\tsentence\nb.mp3\tGood day\n"},
        "sentence",
        ["Good day"],
    ),
    "takes/ --pair --decode": ({"takes/7.wav": "", "takes/7.txt": "Good day"}, "txt", ["Good day"]),
    "shard-{000..002}.tar.gz --decode": ({".": DATA / "webdataset"}, "cls", [0, 1, 2, 3, 4]),
    "mds/": ({"mds": DATA / "mds/zstd"}, "id", list(range(12))),
    "web_text_document": (
        {".": DATA / "megatron"},
        "input_ids",
        [[0x8B1F, 8, 3], [4, 5, 6], [], [65000], [*range(20)]],
    ),
    "train-*.tfrecord": ({"train-0.tfrecord": record(example(7))}, "n", [[7]]),
}


@pytest.mark.parametrize("number", range(len(CASES)), ids=list(CASES))
def test_what_to_type(run, number):
    assert len(COMMANDS) == len(CASES)
    words = shlex.split(COMMANDS[number])
    files, column, expected = CASES[" ".join(word for word in words if word not in ("save", "out"))]
    for name, content in files.items():
        if isinstance(content, pathlib.Path):
            shutil.copytree(content, name, dirs_exist_ok=True)
        else:
            write(pathlib.Path(name), content)
    assert "warning" not in run(*words).err
    values = [row[column] for row in snapshot.load("out")]
    assert [value.tolist() if hasattr(value, "tolist") else value for value in values] == expected


def test_a_warning_about_names_comes_once_and_stays_in_status(run):
    for name in ("train", "test", "other"):
        write(pathlib.Path("data", f"{name}.jsonl"), ONE)
    shown = run("save", "data", "out", "--workers", 2, "--split", "train").err
    for text in (shown, run("status", "out").text):
        assert text.count("other.jsonl") == 1
