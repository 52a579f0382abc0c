import json

import pytest

from snapshot._read.loader import cursor_of
from tests.golden.loader_states import FOLDER, SOURCES, digest, loader_of
from tests.support.ranks import launch

SMALL_MIXTURES = ("by length", "stages", "packed mixture")
CASES = list(map(json.loads, (FOLDER / "states.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("source", SOURCES)
def test_loaders_keep_their_orders_and_resume(source):
    cases = [case for case in CASES if case["source"] == source]
    assert cases
    for case in cases:
        if "fresh" in case:
            fresh = loader_of(source, case["settings"])
            if source in SMALL_MIXTURES:  # a run that began before their passes were even keeps its order
                cursor_of(fresh).feed.has_newest_order = False
            assert digest(fresh) == case["fresh"], case
        for change, rest in case["resumes"]:
            resumed = loader_of(source, case["settings"] | change)
            resumed.load_state_dict(case["state"])
            assert digest(resumed) == rest, case


@pytest.mark.xdist_group("frameworks")
def test_the_checkpoints_of_frameworks_resume(tmp_path):
    code = f"import os, json, tests.golden.loader_states as golden; os.chdir({str(tmp_path)!r})\n"
    code += "assert golden.resumed_jobs() == json.loads((golden.FOLDER / 'resumed-jobs.json').read_text())"
    assert launch(1, "on_torch.run", code) == [None]
