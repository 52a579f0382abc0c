"""JSON Lines to stored GPT-2 ids, in two processes, from the call to its return. Starting them counts.

Every tool runs the same function on batches of 1,000. LitData's process imports this module too, so it imports nothing
of snapshot at the top.
"""

import functools
import json
import multiprocessing
import pathlib
import sys
import tempfile
import time

import numpy as np

from tests.benchmarks import corpus
from tests.benchmarks.checked_reads import require
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, medians_in_turn, seconds_for
from tests.benchmarks.tools import TOOLS, Tool
from tests.benchmarks.tools.base import groups_of
from tests.benchmarks.venvs import python_for
from tests.benchmarks.workloads import excerpts

DOCUMENTS, FILES, PROCESSES, BATCH = 7600, 8, 2, 1000
_ENV = {"TOKENIZERS_PARALLELISM": "false"}  # each process has one core
_TOKENIZERS = Tool("tokenizers", "tokenizers", "", "tokenizers", ("--no-deps tokenizers==0.23.3",))  # for LitData


@measures(
    Target("Tokenising JSON Lines, against the best peer", "at least", 1),
    Target("Tokenising JSON Lines, against the tokenizer alone", "at least", 0.85),
    runs=1,
)
def against_peers(run, folder):
    files, megabytes = _write_input(folder, run.scaled(DOCUMENTS, FILES))
    (beside_litdata,) = python_for(_TOKENIZERS, run.venvs).parents[1].glob("lib/*/site-packages")
    litdata = {"python": python_for(TOOLS["litdata"], run.venvs), "env": _ENV | {"PYTHONPATH": str(beside_litdata)}}
    tokenizer, totals = corpus.tokenizer_file("gpt2"), set()

    def rate(tool, python=sys.executable, env=_ENV):
        seconds, total = in_fresh_process(tool, files, tokenizer, tempfile.mkdtemp(dir=folder), python=python, env=env)
        totals.add(total)
        return megabytes / seconds

    tools = {
        "snapshot": functools.partial(rate, with_snapshot),
        "datasets.map": functools.partial(rate, with_datasets),
        "LitData": functools.partial(rate, with_litdata, **litdata),
        "the tokenizer": functools.partial(rate, with_nothing),
    }
    rates = dict(zip(tools, medians_in_turn(*tools.values()), strict=True))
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


def _sum_of(documents):
    return sum(int(np.sum(ids, dtype=np.int64)) for ids in documents)


def with_snapshot(files, tokenizer, out):
    from snapshot import files as as_files
    from snapshot import load, save

    options = {"map": functools.partial(encode, tokenizer=tokenizer), "map_batch_size": BATCH, "workers": PROCESSES}
    return seconds_for(save, as_files(*files), out, progress=False, **options), _sum_of(load(out)["ids"])


def with_datasets(files, tokenizer, out):
    import datasets

    features = datasets.Features({"ids": datasets.List(datasets.Value("uint16"))})
    options = {"batched": True, "batch_size": BATCH, "num_proc": PROCESSES, "remove_columns": "text"}
    began = time.perf_counter()
    rows = datasets.load_dataset("json", data_files=files, split="train", cache_dir=out)
    rows = rows.map(functools.partial(encode, tokenizer=tokenizer), features=features, **options)
    return time.perf_counter() - began, _sum_of(rows.data["ids"].to_numpy())


def with_litdata(files, tokenizer, out):
    import litdata

    options = {"num_workers": PROCESSES, "start_method": "fork", "chunk_bytes": "64MB", "verbose": False}
    function, layout = functools.partial(_ids_in, tokenizer=tokenizer), litdata.TokensLoader()
    seconds = seconds_for(litdata.optimize, function, files, out, item_loader=layout, **options)
    # A chunk is its count of documents, their offsets and then their ids. Its own reader gives only whole blocks.
    chunks = map(pathlib.Path.read_bytes, pathlib.Path(out).glob("*.bin"))
    return seconds, _sum_of(np.frombuffer(data[int.from_bytes(data[4:8], "little") :], np.uint16) for data in chunks)


def with_nothing(files, tokenizer, out):
    """The text is in memory already, and the ids go nowhere."""

    def work(batches):
        for texts in batches:
            _tokenizer(tokenizer).encode_batch_fast(texts)

    shares = ([texts for file in files[at::PROCESSES] for texts in _batches_in(file)] for at in range(PROCESSES))
    processes = [multiprocessing.get_context("fork").Process(target=work, args=[share]) for share in shares]
    began = time.perf_counter()
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        require(process.exitcode == 0, "the tokenizer failed")
    return time.perf_counter() - began, None
