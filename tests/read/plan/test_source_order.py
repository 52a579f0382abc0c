from types import SimpleNamespace

import numpy as np

from snapshot._read.plan.randomness import key_of
from snapshot._read.plan.source_order import SourceOrder, SourceSettings
from snapshot._read.plan.state import Regrouping
from tests.support.layouts import even_layout


def test_only_windows_that_no_lane_has_begun_follow_a_regrouping():
    layout = even_layout(200, 37, 256 << 10)
    source = SimpleNamespace(layout=lambda: layout, from_stored_order=lambda numbers: numbers)

    def order_with(*regroupings):
        settings = SourceSettings(True, 1, 8 << 20, 48, 0, 1, False, regroupings, None)
        return SourceOrder(source, settings, lambda position: np.array([position // 48, position // 48 + 1]))

    places = np.arange(3 * layout.rows)
    plain, regrouped = order_with(), order_with(Regrouping(2003, 8, 1), Regrouping(9001, 12, 2))
    before, after = plain.rows_of(places), regrouped.rows_of(places)
    kept = plain.window_at(2003 + 48)[1].stop
    assert (after[:kept] == before[:kept]).all() and (after[kept:] != before[kept:]).mean() > 0.8
    assert (np.sort(after.reshape(3, -1)) == np.arange(layout.rows)).all()
    assert key_of(str(after.tolist())) == 8953623805383693098  # a change here breaks saved states
