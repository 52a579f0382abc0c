"""JPEGs decoded, cropped and flipped on two cores, beside torch's DataLoader over a folder, WebDataset and LitData."""

import functools
import importlib
import io
import os
import random
import sys
from pathlib import Path

import numpy as np

from tests.benchmarks.checked_reads import require
from tests.benchmarks.passes import in_turns, median_passes, time_pass
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures
from tests.benchmarks.tools import TOOLS
from tests.benchmarks.tools.packers import LATE_IMPORTS
from tests.benchmarks.venvs import python_for

IMAGES, BATCH, CROP, CORES, SHARDS = 3072, 32, 224, 2, 8
_SIZE, _DISTINCT = (500, 375), 16  # as in ImageNet


@measures(
    Target("JPEG decode and crop on threads, against the best peer", "at least", 1),
    Target("JPEG decode and crop in workers, against the best peer", "at least", 1),
    runs=1,
)
def decode_and_crop(run, folder):
    count = run.scaled(IMAGES, 4 * BATCH)
    in_fresh_process(write, folder, count)
    python = python_for(TOOLS["litdata"], run.venvs)
    calls = [(sys.executable, images_a_second, folder, count), (python, from_litdata, folder, count)]
    (threads, workers, *rates), litdata = in_turns(calls, {"OMP_NUM_THREADS": "1"})
    rates += litdata
    peers = "a folder: {:,.0f}; WebDataset: {:,.0f}; LitData: {:,.0f}".format(*rates)
    for ours in (threads, workers):
        yield ours / max(rates), f"{ours:,.0f} a second; {peers}"


def _jpeg(rng):
    """Noise at three scales takes about 140 KB, as a photograph does."""
    from PIL import Image

    grains = (rng.integers(256, size=(_SIZE[1] // step, _SIZE[0] // step, 3), dtype=np.uint8) for step in (1, 4, 32))
    pixels = sum(np.asarray(Image.fromarray(grain).resize(_SIZE), np.uint16) for grain in grains) // 3
    Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=93)
    return file.getvalue()


def write(folder, count):
    import webdataset

    import snapshot

    rng = np.random.default_rng(0)
    jpegs = [_jpeg(rng) for _ in range(_DISTINCT)]
    rows = [{"jpg": jpegs[number % _DISTINCT], "cls": number} for number in range(count)]
    snapshot.save(rows, f"{folder}/snapshot", progress=False)
    Path(folder, "files").mkdir()
    with webdataset.ShardWriter(f"{folder}/%d.tar", maxcount=-(-count // SHARDS), verbose=0) as shards:
        for row in rows:
            Path(folder, "files", f"{row['cls']}.jpg").write_bytes(row["jpg"])
            shards.write(row | {"__key__": str(row["cls"])})


def crop(row):
    from PIL import Image, ImageOps

    image = Image.open(io.BytesIO(row["jpg"]))
    left, top = (random.randrange(side - CROP) for side in image.size)
    image = image.crop((left, top, left + CROP, top + CROP))
    return {"image": np.array(ImageOps.mirror(image) if random.getrandbits(1) else image), "cls": int(row["cls"])}


class _Files:
    def __init__(self, folder, count):
        self._folder, self._count = folder, count

    def __len__(self):
        return self._count

    def __getitem__(self, number):
        return crop({"jpg": Path(self._folder, "files", f"{number}.jpg").read_bytes(), "cls": number})


def images_a_second(folder, count):
    import webdataset
    from torch.utils.data import DataLoader

    import snapshot.torch

    for module in LATE_IMPORTS:
        importlib.import_module(module)
    load, tars = functools.partial(snapshot.load, f"{folder}/snapshot"), sorted(map(str, Path(folder).glob("*.tar")))
    loaders = [
        lambda: load().loader(BATCH, shuffle=True, map=crop, threads=CORES, format="torch"),
        lambda: snapshot.torch.DataLoader(load(), BATCH, shuffle=True, map=crop, num_workers=CORES),
        lambda: DataLoader(_Files(folder, count), BATCH, shuffle=True, num_workers=CORES),
        lambda: DataLoader(
            webdataset.WebDataset(tars, shardshuffle=SHARDS).shuffle(1000).map(crop), BATCH, num_workers=CORES
        ),
    ]
    return _rates(loaders, folder, count)


def from_litdata(folder, count):
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import Cache

    cache = Cache(path := f"{folder}/litdata", chunk_bytes="64MB")
    os.makedirs(path, exist_ok=True)
    for number in range(count):
        cache[number] = {"jpg": Path(folder, "files", f"{number}.jpg").read_bytes(), "cls": number}
    cache.done()
    cache.merge()
    os.sync()

    def loader():
        return StreamingDataLoader(
            StreamingDataset(path, shuffle=True, transform=crop), batch_size=BATCH, num_workers=CORES
        )

    return _rates([loader], folder, count)


def _rates(loaders, folder, count):
    crop({"jpg": Path(folder, "files", "0.jpg").read_bytes(), "cls": 0})  # which imports the decoder

    def epoch(loader):
        seen = []
        for batch in loader():
            require(batch["image"].shape[1:] == (CROP, CROP, 3), "an image has the wrong shape")
            seen += batch["cls"].tolist()
            yield len(batch["cls"])
        require(sorted(seen) == list(range(count)), "not every image came once")

    return [rate for rate, _, _ in median_passes(*(functools.partial(time_pass, epoch(each)) for each in loaders))]
