import random

import pytest

from snapshot._read.plan import blend as blending
from snapshot._read.plan.blend import Blend, Stage
from snapshot._read.plan.stages import scaled_weights


@pytest.mark.parametrize("lanes", [1, 2, 7, 64, 255, 256, 1000, 20_000])
def test_counts_are_the_sums_over_the_lanes(lanes, monkeypatch):
    monkeypatch.setattr(blending, "_FEW_LANES", 0)
    chance = random.Random(lanes)
    for count in (1, 2, 5, 40):
        names, stages = [f"s{n}" for n in range(count)], []
        for first in (0, 3 * lanes + 1, 10**9):
            some = chance.sample(names, chance.randint(1, count))
            stages.append(Stage(first, scaled_weights({name: chance.choice([1, 1, 3, 1e-7]) for name in some})))
        blend = Blend(stages, names, lanes, chance.getrandbits(64))
        for position in [0, 1, 2**60, *(chance.randrange(10 ** chance.randint(1, 13)) for _ in range(20))]:
            taken = blend.taken(position)
            assert blend.counts(position).tolist() == taken.sum(1).tolist()
            assert (blend.most(position) >= taken.max(1)).all()
