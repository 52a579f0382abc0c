import pandas as pd
import pytest

import snapshot
from tests.sources.reading import saved

FRAME = pd.DataFrame({"key": [1, 0, 1], "n": [1, 2, 3]}, pd.date_range("2024-01-01", periods=3))


@pytest.mark.parametrize("data", [FRAME.groupby("key"), FRAME.groupby("key")["n"], FRAME.resample("D")])
def test_pandas_groups_are_refused(tmp_path, data):
    with pytest.raises(snapshot.InvalidArgumentError, match=r"Aggregate it first.*list\(data\)"):
        snapshot.save(data, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_list_of_pandas_groups_can_be_mapped(tmp_path):
    groups = list(FRAME.groupby("key"))
    assert list(saved(tmp_path, groups, map=lambda pair: int(pair[1]["n"].sum()))) == [2, 4]
