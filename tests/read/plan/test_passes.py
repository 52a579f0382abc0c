import random

import numpy as np
import pytest

from snapshot._read.plan.blend import Blend
from snapshot._read.plan.passes import EvenPasses
from snapshot._read.plan.stages import checked_stages


@pytest.mark.parametrize("seed", range(30))
def test_each_pass_has_every_place_once_however_its_positions_are_asked_for(seed, monkeypatch):
    monkeypatch.setattr("snapshot._read.plan.passes._FEW_DRAWS", [1, 30, 2048][seed % 3])
    chance = random.Random(seed)
    lanes, rows, is_small = chance.choice([1, 3, 16, 50]), chance.choice([7, 40, 333]), bool(seed % 2)
    weights = [
        (first, {name: chance.choice([1, 2, 9]) for name in some})
        for first, some in [(0, "abc"), (211, "bc"), (300, "ab")]
    ]
    blend = Blend(checked_stages(weights, "abc"), list("abc"), lanes, seed)
    sources, own = blend.pick(np.arange(1500))
    positions, depths = np.flatnonzero(sources == 0), own[sources == 0] // lanes
    assert blend.drawn_before(positions[::3], 0).tolist() == list(range(0, len(positions), 3))

    places = EvenPasses(blend, 0, rows, is_small).places(positions, depths, 0, 1500)
    assert (places // rows).tolist() == [draw // rows for draw in range(len(places))]
    assert len(set(places.tolist())) == len(places)
    passes = EvenPasses(blend, 0, rows, is_small)
    for _ in range(5):
        start = chance.randrange(1400)
        some = np.flatnonzero((start <= positions) & (positions < start + 100))[::2]
        assert passes.places(positions[some], depths[some], start, start + 100).tolist() == places[some].tolist()


def test_most_places_of_a_large_source_stay_in_their_lanes():
    blend = Blend(checked_stages({"a": 3, "b": 4}, "ab"), list("ab"), 16, 0)
    sources, own = blend.pick(np.arange(20_000))
    positions = np.flatnonzero(sources == 0)
    places = EvenPasses(blend, 0, 1001, False).places(positions, own[positions] // 16, 0, 20_000)
    assert (places % 16 == positions % 16).mean() > 0.97
