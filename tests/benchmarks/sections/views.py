"""What views and random access cost, each beside the plain read that it stands in for."""

import functools
import pickle
import shutil
import time

import numpy as np
import pyarrow as pa

import snapshot
from tests.benchmarks.checked_reads import check_batch, read_shuffled, require
from tests.benchmarks.made_up import repeat_chunks
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, median_of, medians_in_turn, seconds_for
from tests.benchmarks.workloads import WORKLOADS, make_workload

FILTERED_ROWS, MADE_UP_ROWS, INDEXED_ROWS = 10_000_000, 1_000_000_000, 100_000
SHARES = {"train": 0.98, "test": 0.02}
FIRST_BATCHES = [(view, shuffle) for view in ("split", "concat") for shuffle in (False, True)]


@measures(
    Target("A filter on a column of 10 million numbers, against a scan of it", "at most", 2),
    Target("The filter's selection, with its index", "at most", 1.01, "bits a row"),
    runs=1,
)
def filter_against_scan(run, folder):
    scan, chosen, bits = in_fresh_process(time_filter, folder / "data", run.scaled(FILTERED_ROWS, 1000))
    yield chosen / scan, f"{chosen:.3f} s and {scan:.3f} s"
    yield bits, "the growth of its pickle"


def time_filter(path, count):
    from pyarrow.compute import field

    scores = np.random.default_rng(0).random(count)
    snapshot.save({"id": np.arange(count), "score": scores}, path, progress=False)
    kept = np.count_nonzero(scores > 0.5)

    def scan():
        batches = pa.RecordBatchReader.from_stream(snapshot.load(path, columns=["score"]))
        require(sum(map(len, batches)) == count, "the scan lost rows")

    def choose():
        shutil.rmtree(f"{path}/kept", ignore_errors=True)  # or it would find its last answer
        require(len(snapshot.load(path).filter(field("score") > 0.5)) == kept, "the filter kept other rows")

    times = medians_in_turn(lambda: seconds_for(scan), lambda: seconds_for(choose))
    view = snapshot.load(path).filter(field("score") > 0.5)
    unread = len(pickle.dumps(view))
    len(view)
    return *times, 8 * (len(pickle.dumps(view)) - unread) / count


@measures(
    *(
        Target(f"A billion rows: from `load` to the first {'shuffled ' * shuffle}batch of a `{view}`", "under", 1, "s")
        for view, shuffle in FIRST_BATCHES
    ),
    Target("The same, for a shuffled `split` after a delete", "under", 1, "s"),
    runs=1,
)
def billion_rows(run, folder):
    path = folder / "data"
    in_fresh_process(make_up, path, run.scaled(MADE_UP_ROWS), run.scale)
    for view, shuffle in FIRST_BATCHES:
        yield median_of(in_fresh_process, time_first_batch, path, view, shuffle, run.scale), ""
    in_fresh_process(make_up_after_a_delete, path := folder / "thinned", run.scaled(MADE_UP_ROWS), run.scale)
    yield median_of(in_fresh_process, time_first_batch, path, "split", True, run.scale), ""


def make_up_after_a_delete(path, rows, scale):
    """The delete comes first, as searching a billion rows would take minutes. Every later id is one past its number."""
    workload = make_workload("tokens", scale)
    snapshot.save([workload.row(0), workload.row(1)], path)
    require(snapshot.delete(path, "id = 0", progress=False).rows == 1, "the delete took other rows")
    repeat_chunks(workload, path, rows=rows, mode="append")


def make_up(path, rows, scale):
    repeat_chunks(make_workload("tokens", scale), path, rows=rows)


def time_first_batch(path, view, shuffle, scale):
    load, began = snapshot.load, time.perf_counter()
    whole = load(path)
    halves = whole[: len(whole) // 2], whole[len(whole) // 2 :]
    dataset = whole.split(SHARES)["train"] if view == "split" else snapshot.concat(halves[::-1])
    batches = iter(dataset.loader(64, shuffle=shuffle))
    batch = next(batches)
    seconds = time.perf_counter() - began
    check_batch(make_workload("tokens", scale), batch)
    return seconds


@measures(
    *(
        Target(f"Shuffled batches of `{view}`, {workload}, against one snapshot", "at least", 0.8)
        for workload in ("text", "tokens")
        for view in ("concat", "with_columns")
    ),
    runs=1,
)
def joined_against_plain(run, folder):
    for workload in ("text", "tokens"):
        plain, *joined = in_fresh_process(rates_of_joins, f"{folder}/{workload}", workload, run.scale)
        for rate in joined:
            yield rate / plain, f"{rate:,.0f} and {plain:,.0f} rows a second"


def rates_of_joins(path, name, scale):
    workload = make_workload(name, scale)
    snapshot.save(workload.rows(), path, progress=False)
    whole, half = snapshot.load(path), workload.count // 2
    parts = whole[:half], whole[half:], whole.select_columns(["id", "x"]), whole.select_columns("label")
    for number, part in enumerate(parts):
        snapshot.save(part, f"{path}-{number}", progress=False)

    def rate(view):
        return read_shuffled(workload, lambda: view().loader(workload.batch_size, shuffle=True)).rate

    def part(number):
        return snapshot.load(f"{path}-{number}")

    views = [
        lambda: snapshot.load(path),
        lambda: snapshot.concat([part(0), part(1)]),
        lambda: part(2).with_columns(part(3)),
    ]
    return medians_in_turn(*(functools.partial(rate, view) for view in views))


@measures(
    Target("torch's own shuffling `DataLoader`, 100,000 rows of tokens, against Hugging Face", "at least", 1), runs=1
)
def stock_data_loader(run, folder):
    ours, theirs = in_fresh_process(rates_of_data_loaders, folder, run.scale * INDEXED_ROWS / WORKLOADS["tokens"][1])
    best = max(theirs, key=theirs.get)
    yield ours / theirs[best], f"{ours:,.0f} and {theirs[best]:,.0f} rows a second, in its {best} format"


def rates_of_data_loaders(folder, scale):
    import datasets
    from torch.utils.data import DataLoader

    from tests.benchmarks.tools.huggingface import HuggingFace

    workload = make_workload("tokens", scale)
    snapshot.save(workload.rows(), f"{folder}/data", progress=False)
    HuggingFace(workload).write(folder)

    def rate(open_dataset):
        def batches():
            loader = DataLoader(open_dataset(), workload.batch_size, shuffle=True)
            return ({name: column.numpy() for name, column in batch.items()} for batch in loader)

        return median_of(lambda: read_shuffled(workload, batches).rate)

    theirs = datasets.Dataset.from_file(f"{folder}/rows.arrow")
    formats = {name: rate(functools.partial(theirs.with_format, name)) for name in ("numpy", "torch")}
    return rate(lambda: snapshot.load(f"{folder}/data")), formats
