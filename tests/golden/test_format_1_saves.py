import functools
import itertools
import json
import shutil

import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

import snapshot
from tests.golden.format_1_saves import FOLDER, MAP, ROWS, STOP_AT, VIEWS, ids

STATES = json.loads((FOLDER / "states.json").read_text())


@pytest.mark.parametrize(("name", "state"), [("finished", "finished"), ("failed", "failed"), ("killed", "stalled")])
def test_a_save_asks_once_for_force_and_goes_on(path, name, state):
    shutil.copytree(FOLDER / name, path)
    assert snapshot.status(path).state == state
    assert list(snapshot.load(path, partial=True)) == (ROWS if name == "finished" else ROWS[:STOP_AT])
    names = {}
    exec(MAP, names)
    resume = functools.partial(snapshot.save, range(60), path, map=names["to_row"], mode="resume")
    with pytest.raises(snapshot.SourceChangedError, match=r"earlier release.*force=True"):
        resume()
    assert resume(force=True).version == resume().version == snapshot.verify(path).version
    assert list(snapshot.load(path)) == ROWS


def test_appended_versions_open():
    assert [list(snapshot.load(FOLDER / "appended", version=v)) for v in (1, 2, 3)] == [ROWS[:20], ROWS[:40], ROWS]


def test_a_queue_gives_its_unread_rows_in_their_passes(path):
    shutil.copytree(FOLDER / "queue", path)
    with snapshot.Queue(path, producers=2) as queue:
        assert [list(queue), list(queue)] == [ROWS[5:20], ROWS[20:40]]


def test_a_group_goes_on_and_rewinds(path):
    shutil.copytree(FOLDER / "appended", path)
    taken = STATES["group"]["taken"]
    with snapshot.load(path)[7:51].shared("team", batch_size=4, shuffle=True, seed=2) as batches:
        rest = ids(batches)
        assert sorted(itertools.chain(*taken, *rest)) == list(range(7, 51))
        batches.load_state_dict(STATES["group"]["state"])
        assert ids(batches) == [taken[-1], *rest]


def test_loaders_keep_their_orders_and_resume():
    for case in map(json.loads, (FOLDER / "loaders.jsonl").read_text().splitlines()):
        loader, resumed = (
            VIEWS[case["view"]](snapshot.load(FOLDER / "appended")).loader(**case["settings"]) for _ in "ab"
        )
        loader.set_epoch(case["epoch"])
        assert ids(itertools.islice(loader, len(case["seen"]))) == case["seen"], case
        resumed.load_state_dict(case["state"])
        assert ids(resumed) == case["rest"], case


@pytest.mark.parametrize("kind", ["partial", "version", "torch", "stateful"])
def test_other_states_resume(kind):
    ds = snapshot.load(FOLDER / "pushed", partial=True) if kind == "partial" else snapshot.load(FOLDER / "appended")
    loader = snapshot.torch.DataLoader(ds, 4, shuffle=True) if kind == "torch" else ds.loader(4, shuffle=True)
    if kind == "stateful":
        loader = StatefulDataLoader(snapshot.torch.IterableDataset(loader), batch_size=None)
    loader.load_state_dict(STATES[kind]["state"])
    assert ids(loader) == STATES[kind]["rest"]
