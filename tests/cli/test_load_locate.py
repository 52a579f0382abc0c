import csv
import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import snapshot


def load(*flags):
    command = [Path(sys.executable).with_name("snapshot"), "load", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def located(output, *flags):
    result = load(*flags, "--locate", "12:18", "-o", output)
    assert result.returncode == 0, result.stderr
    return output


def test_locate_takes_the_runs_flags(tmp_path):
    paths = [tmp_path / name for name in "ab"]
    for path in paths:
        snapshot.save([{"ids": [n] * (1 + n % 5), "weight": n} for n in range(60)], path)
    a, b = map(snapshot.load, paths)
    mixture = snapshot.mix({"web": a.pack(4, eos=9), "code": b.pack(4, eos=9)}, {"web": 2, "code": 1})
    loader = mixture.loader(3, shuffle=True, seed=5, rank=1, world_size=2)
    loader.set_epoch(1)
    flags = "--names web,code --weights 2,1 --pack 4 --eos 9 --shuffle --seed 5 --epoch 1 --batch-size 3 --world-size 2"
    assert pq.read_table(located(tmp_path / "a.parquet", *paths, *flags.split())) == loader.locate(12, 18)

    lines = a.loader(shuffle=True, length="ids", batch_budget=9, weights="weight").locate(12, 18).to_pylist()
    flags = [paths[0], "--shuffle", "--length", "ids", "--batch-budget", "9", "--weight-column", "weight"]
    assert list(map(json.loads, located(tmp_path / "a.jsonl", *flags).read_text().splitlines())) == lines
    table = csv.DictReader(located(tmp_path / "a.csv", *flags).read_text().splitlines())
    assert [int(line["row_id"]) for line in table] == [line["row_id"] for line in lines]


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--locate 1:2", "--batch-size"), ("--locate 2:1", "not a range"), ("--batch-size 2", "goes with --locate")],
)
def test_mistakes(flags, message):
    result = load("anywhere", *flags.split())
    assert result.returncode == 2 and message in result.stderr
