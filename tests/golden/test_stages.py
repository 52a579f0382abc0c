import itertools
import json

import pytest

from tests.golden.stages import FILE, digest, loader_of


@pytest.mark.parametrize(("name", "case"), json.loads(FILE.read_text()).items(), ids=lambda each: str(each)[:24])
def test_orders_by_length_and_weight_are_kept(name, case):
    assert digest(itertools.islice(loader_of(name), 30)) == case["start"]
    resumed = loader_of(name)
    resumed.load_state_dict(case["state"])
    assert digest(resumed) == case["rest"]
