"""Converting clean files, beside the last release."""

import functools
import pathlib
import shutil

import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from tests.benchmarks.checked_reads import require
from tests.benchmarks.last_release import checkout, import_from
from tests.benchmarks.processes import ROOT, in_fresh_process
from tests.benchmarks.run import Target, measures, medians_in_turn, seconds_for

LARGE_BYTES, TINY_FILES, CRLF_FILES = 60e6, 3000, 400
INPUTS = {
    "jsonl": "60 MB of JSON Lines",
    "csv": "the same as CSV",
    "parquet": "the same as Parquet",
    "txt": "the same as lines of text",
    "tiny": "3,000 tiny JSON Lines files",
    "listed": "the same, given as a list",
    "crlf": "400 small text files with CRLF",
}


@measures(
    *(Target(f"Time to convert {what}, against the last release", "at most", 1.05) for what in INPUTS.values()), runs=1
)
def clean_files(run, folder):
    counts = make_inputs(run, folder)
    with checkout(run) as release:
        for name in INPUTS:
            arguments = (folder, name, counts[name])
            sides = (functools.partial(in_fresh_process, convert, code, *arguments) for code in (ROOT, release))
            ours, theirs = medians_in_turn(*sides)
            yield ours / theirs, f"{ours:.2f} s and {theirs:.2f} s"


def make_inputs(run, folder):
    """A folder for each kind. Returns the number of rows in each."""
    from tests.benchmarks.conversion import make_documents, write_json_lines  # it imports snapshot

    for name in INPUTS:
        (folder / name).mkdir()
    count = write_json_lines(folder / "jsonl/0.jsonl", make_documents, run.scaled(LARGE_BYTES))
    table = pyarrow.json.read_json(folder / "jsonl/0.jsonl")
    pyarrow.csv.write_csv(table, folder / "csv/0.csv")
    pq.write_table(table, folder / "parquet/0.parquet")
    texts = table["text"].to_pylist()
    (folder / "txt/0.txt").write_text("\n".join(texts) + "\n", "utf-8")
    tiny, crlf = run.scaled(TINY_FILES), run.scaled(CRLF_FILES)
    for number in range(tiny):
        for name in ("tiny", "listed"):
            (folder / name / f"{number:04}.jsonl").write_text(f'{{"id": {number}, "text": "a few words"}}\n' * 3)
    for number in range(crlf):
        (folder / f"crlf/{number:04}.txt").write_text("\n".join(texts[:20]) + "\n", "utf-8", newline="\r\n")
    return dict.fromkeys(INPUTS, count) | {"tiny": 3 * tiny, "listed": 3 * tiny, "crlf": 20 * crlf}


def convert(code, folder, name, count):
    snapshot, output = import_from(code), f"{folder}/output"
    files = sorted(map(str, pathlib.Path(folder, name).iterdir()))
    snapshot.save(snapshot.files(files[0]), f"{output}/warm-up", progress=False)  # imports what the format needs
    source = snapshot.files(*files) if name == "listed" else snapshot.files(f"{folder}/{name}")
    seconds = seconds_for(snapshot.save, source, f"{output}/data", progress=False)
    require(len(snapshot.load(f"{output}/data")) == count, "the wrong number of rows was saved")
    shutil.rmtree(output)
    return seconds
