"""Orders by length and by weight, and a state inside each. Run it to add cases; it keeps those that are there."""

import itertools
import json
import pathlib

import numpy as np
from xxhash import xxh3_64_hexdigest

import snapshot
from tests.support.loading import ids

FILE = pathlib.Path(__file__).parent / "stages.json"
FOLDER = FILE.parent / "stages"
COUNT = 6000
CASES = {
    "length": {"batch_size": 4, "length": "tokens"},
    "budget": {"batch_budget": 70, "length": "tokens"},
    "small windows": {"batch_budget": 70, "length": "size", "shuffle_bytes": 1000},
    "live": {"batch_size": 4, "length": "tokens", "shuffle": "live"},
    "in order": {"batch_budget": 70, "length": "tokens", "shuffle": False},
    "weights": {"batch_size": 4, "weights": "size", "shuffle_bytes": 20_000},
    "both": {"batch_size": 4, "weights": "size", "length": "tokens"},
}


def loader_of(name):
    kind, case = name.split(": ")
    ds = snapshot.load(FOLDER)
    source = ds if kind == "dataset" else snapshot.mix({"a": ds[:900], "b": ds[900:]}, {"a": 1, "b": 2}, stop=4000)
    return source.loader(**{"shuffle": True, "seed": 3, "rank": 1, "world_size": 2, "remainder": "pad"} | CASES[case])


def digest(batches):
    return xxh3_64_hexdigest(json.dumps(ids(batches)).encode())


def _record(name):
    loader = loader_of(name)
    start, state = digest(itertools.islice(loader, 30)), loader.state_dict()
    loader.load_state_dict(state)
    return {"start": start, "state": state, "rest": digest(loader)}


if __name__ == "__main__":
    if not FOLDER.exists():
        with snapshot.Writer(FOLDER) as writer:
            for some in np.arange(COUNT).reshape(30, -1):
                sizes = some * some % 31 + 1
                writer.write_batch({"id": some, "size": sizes, "tokens": [[0] * size for size in sizes]})
                writer.flush()
    kept = json.loads(FILE.read_text()) if FILE.exists() else {}
    names = [f"{kind}: {case}" for kind in ("dataset", "mixture") for case in CASES]
    lines = [f"{json.dumps(name)}: {json.dumps(kept.get(name) or _record(name))}" for name in names]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
