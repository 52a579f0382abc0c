"""Packed and mixed orders and states. `packed-and-mixed.json` was written once, by running this module."""

import dataclasses
import hashlib
import itertools
import json
import pathlib
from types import SimpleNamespace

import numpy as np

import snapshot
from snapshot._read.plan.blend import Blend
from snapshot._read.plan.randomness import hashes
from snapshot._read.plan.stages import checked_stages, window_bytes
from snapshot._read.plan.stored import LiveShuffle
from snapshot._read.plan.whole import WholeShuffle
from snapshot._read.rows.lists import ListTotals
from snapshot._read.rows.packing.best_fit import fit
from snapshot._read.rows.packing.split_plan import SplitPlan
from tests.golden.format_1_saves import FOLDER
from tests.support.layouts import layout_of, rows_of, uneven_chunks

FILE = pathlib.Path(__file__).with_name("packed-and-mixed.json")
STAGES = [(0, {"old": 3, "new": 1}), (22, {"new": 1, "whole": 2})]


def digest(*arrays):
    return hashlib.sha256(np.concatenate(arrays).astype("<i8").tobytes()).hexdigest()


def orders():
    """Those that need more data than is worth keeping."""
    plain = layout_of(uneven_chunks(300))
    packed = dataclasses.replace(plain, rows_span_blocks=True)
    weights = {str(number): 1.1**number for number in range(100)}
    blend = Blend(checked_stages([(0, weights), (10**12 + 77, {"7": 1, "8": 2})], list(weights)), list(weights), 96, 5)
    found = {
        "blend": digest(*blend.pick(np.arange(10**12 - 5000, 10**12 + 5000))),
        "best fit": digest(*fit((hashes(np.arange(3000), 1) >> np.uint64(52)).astype(np.int64), 2048)),
    }
    stages = checked_stages([(0, {"7": 1, "8": 200}), (5, weights)], list(weights))
    found["parts of the buffer"] = digest([*window_bytes(256 << 20, stages).values()])
    totals = ListTotals(np.stack([plain.sizes // 2, np.diff(plain.starts)], 1), None)
    cut = SplitPlan(SimpleNamespace(length=512, eos=1), plain, totals, []).layout()
    found["split"] = digest(rows_of(WholeShuffle(cut, 1, 100 << 20, 32), cut))
    for size in (3 << 20, 100 << 20):
        found[f"packed {size}"] = digest(rows_of(WholeShuffle(packed, 1, size, 32), packed))
        found[f"packed live {size}"] = digest(rows_of(LiveShuffle(1, size, 32), packed))
        found[f"source {size}"] = digest(rows_of(WholeShuffle(plain, 1, size, 32, coarse=True), plain))
    return found


def loaders():
    new, old = (snapshot.load(FOLDER / "appended", version=version) for version in (3, 2))
    sources = {"old": old.pack(8, eos=9), "new": new.pack(8), "whole": new.pack(8, mode="whole", eos=9, pad=-1)}
    mixture = snapshot.mix(sources, STAGES, stop=70)
    for name, source in [("split", sources["old"]), ("whole", sources["whole"]), ("mixture", mixture)]:
        for shuffle in (False, True, "live", "exact"):
            yield f"{name} {shuffle}", source.loader(4, shuffle=shuffle, seed=2, shuffle_bytes=900)


def batches(loader, count=None):
    return [digest(*map(np.ravel, batch.values()))[:8] for batch in itertools.islice(loader, count)]


if __name__ == "__main__":
    runs = {}
    for name, loader in loaders():
        loop = iter(loader)
        runs[name] = {"seen": batches(loop, 3), "state": loader.state_dict(), "rest": batches(loop)}
    FILE.write_text(json.dumps({"orders": orders(), "runs": runs}) + "\n")
