"""JSON Lines to stored GPT-2 ids, in two processes, from the call to its return. Starting them counts.

Every tool runs the same function on batches of 1,000. LitData's process imports this module too, so it imports nothing
of snapshot at the top.
"""

import functools
import json
import multiprocessing
import pathlib
import tempfile

import numpy as np

from tests.benchmarks import corpus
from tests.benchmarks.checked_reads import require
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, median_of, seconds_for
from tests.benchmarks.tools import TOOLS, Tool
from tests.benchmarks.tools.base import groups_of
from tests.benchmarks.venvs import python_for
from tests.benchmarks.workloads import excerpts

DOCUMENTS, FILES, PROCESSES, BATCH = 4000, 8, 2, 1000
_TOKENIZERS = Tool("tokenizers", "tokenizers", "", "tokenizers", ("--no-deps tokenizers==0.23.3",))  # for LitData


@measures(
    Target("Tokenising JSON Lines, against the best peer", "at least", 1),
    Target("Tokenising JSON Lines, against the tokenizer alone", "at least", 0.85),
    runs=1,
)
def against_peers(run, folder):
    files, megabytes = _write_input(folder, run.scaled(DOCUMENTS, FILES))
    (beside_litdata,) = python_for(_TOKENIZERS, run.venvs).parents[1].glob("lib/*/site-packages")
    tools = {
        "snapshot": (with_snapshot, {}),
        "datasets.map": (with_datasets, {}),
        "LitData": (with_litdata, {"python": python_for(TOOLS["litdata"], run.venvs)}),
        "the tokenizer": (with_nothing, {}),
    }
    rates, totals = {}, set()
    for name, (tool, options) in tools.items():
        env = {"TOKENIZERS_PARALLELISM": "false"} | ({"PYTHONPATH": str(beside_litdata)} if options else {})
        seconds, total = in_fresh_process(tool, files, corpus.tokenizer_file("gpt2"), folder, env=env, **options)
        rates[name] = megabytes / seconds
        totals.add(total)
    require(len(totals - {None}) == 1, "the tools stored different ids")
    detail = "MB a second: " + ", ".join(f"{name} {rate:.2f}" for name, rate in rates.items())
    yield rates["snapshot"] / max(rates["datasets.map"], rates["LitData"]), detail
    yield rates["snapshot"] / rates["the tokenizer"], f"{megabytes:.1f} MB of text"


def _write_input(folder, count):
    random = np.random.default_rng(0)
    texts = excerpts(random, np.ceil(random.lognormal(np.log(1600), 1, count)).astype(int).tolist())
    files = [folder / f"{number}.jsonl" for number in range(FILES)]
    for number, file in enumerate(files):
        file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts[number::FILES]))
    return files, sum(map(len, texts)) / 1e6


@functools.cache
def _tokenizer(file):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(file)


def encode(batch, tokenizer):
    return {"ids": [each.ids for each in _tokenizer(tokenizer).encode_batch_fast(list(batch["text"]))]}


def _batches_in(file):
    return groups_of((json.loads(line)["text"] for line in pathlib.Path(file).read_text().splitlines()), BATCH)


def _ids_in(file, tokenizer):
    for texts in _batches_in(file):
        yield from (np.array(ids, np.uint16) for ids in encode({"text": texts}, tokenizer)["ids"])


def _timed(write, read, folder):
    """The median seconds of `write`, each time into a new folder; and the sum of the ids that `read` finds there."""
    last = []

    def once():
        out = tempfile.mkdtemp(dir=folder)
        return seconds_for(lambda: last.append((out, write(out))))

    return median_of(once), sum(int(np.sum(ids, dtype=np.int64)) for ids in read(*last[-1]))


def with_snapshot(files, tokenizer, folder):
    import snapshot

    function = functools.partial(encode, tokenizer=tokenizer)
    save = functools.partial(
        snapshot.save, files, map=function, map_batch_size=BATCH, workers=PROCESSES, progress=False
    )
    return _timed(save, lambda out, _: snapshot.load(out)["ids"], folder)


def with_datasets(files, tokenizer, folder):
    import datasets

    def write(out):
        rows = datasets.load_dataset("json", data_files=files, split="train", cache_dir=out)
        features = datasets.Features({"ids": datasets.List(datasets.Value("uint16"))})
        options = {"batched": True, "batch_size": BATCH, "num_proc": PROCESSES, "remove_columns": "text"}
        return rows.map(functools.partial(encode, tokenizer=tokenizer), features=features, **options)

    return _timed(write, lambda _, rows: rows.with_format("numpy")["ids"], folder)


def with_litdata(files, tokenizer, folder):
    import litdata

    def write(out):
        function, layout = functools.partial(_ids_in, tokenizer=tokenizer), litdata.TokensLoader()
        options = {"num_workers": PROCESSES, "start_method": "fork", "chunk_bytes": "64MB", "verbose": False}
        litdata.optimize(function, files, out, item_loader=layout, **options)

    def read(out, _):
        """A chunk is its count of documents, their offsets and then their ids. Its own reader gives whole blocks."""
        for data in map(pathlib.Path.read_bytes, pathlib.Path(out).glob("*.bin")):
            yield np.frombuffer(data, np.uint16, offset=int.from_bytes(data[4:8], "little"))

    return _timed(write, read, folder)


def with_nothing(files, tokenizer, folder):
    """The text is in memory already, and the ids go nowhere."""
    shares = [
        [texts for file in files[number::PROCESSES] for texts in _batches_in(file)] for number in range(PROCESSES)
    ]

    def work(batches):
        for texts in batches:
            _tokenizer(tokenizer).encode_batch_fast(texts)

    def write(_):
        processes = [multiprocessing.get_context("fork").Process(target=work, args=[share]) for share in shares]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
            require(process.exitcode == 0, "the tokenizer failed")

    return _timed(write, lambda *_: (), folder)[0], None
