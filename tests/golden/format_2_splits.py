"""The positions over splits in `format-2-splits`. They were written once, by running this module with that release."""

import json
import pathlib

from pyarrow.compute import field

import snapshot

FOLDER = pathlib.Path(__file__).with_name("format-2-splits")
SHARES = {"train": 0.7, "test": 0.3}
UNCHANGED = {
    "first rows": lambda ds, shorter: ds.filter(field("id") < 40).split(SHARES)["train"],
    "part of a part": lambda ds, shorter: ds.split(SHARES)["train"].split(SHARES)["train"],
    "one part": lambda ds, shorter: ds[7:].split({"all": 1})["all"],
    "deleted by the release": lambda ds, shorter: shorter.split(SHARES)["train"],
    "one column twice": lambda ds, shorter: ds.split(SHARES, by="id")["train"].split(SHARES, by="id")["train"],
}
CHANGED = {
    "filter": lambda ds, shorter: ds.filter(field("id") > 0).split(SHARES)["train"],
    "slice": lambda ds, shorter: ds[7:].split(SHARES)["train"],
    "concat": lambda ds, shorter: snapshot.concat([ds, shorter]).split(SHARES)["train"],
    "two columns": lambda ds, shorter: ds.split(SHARES, by="id")["train"].split(SHARES, by="user")["train"],
}


def opened(view, folder, name):
    """What makes each kind of reader."""
    ds = view(snapshot.load(folder / "data"), snapshot.load(folder / "shorter"))
    return {
        "loader": lambda: ds.loader(4, shuffle=True),
        "mixture": lambda: snapshot.mix({"only": ds}, {"only": 1}, stop=12).loader(4),
        "shared": lambda: ds.shared(name.replace(" ", "-"), batch_size=64),
    }


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def write():
    FOLDER.mkdir()
    for name in ("data", "shorter"):
        snapshot.save([{"id": i, "user": f"u{i % 23}"} for i in range(60)], FOLDER / name)
    snapshot.delete(FOLDER / "shorter", field("id") < 3)
    states = {}
    for name, view in (UNCHANGED | CHANGED).items():
        for kind, make in opened(view, FOLDER, name).items():
            next(iter(first := make()))
            state = first.state_dict()
            if kind == "shared":
                first.close()
            (resumed := make()).load_state_dict(state)
            states.setdefault(name, {})[kind] = {"state": state, "rest": ids(resumed)}
            if kind == "shared":
                resumed.close()
    (FOLDER / "states.json").write_text(json.dumps(states))


if __name__ == "__main__":
    write()
