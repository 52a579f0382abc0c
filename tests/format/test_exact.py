import random

import pytest

from snapshot._format.rules import Rules
from tests.format.random_rows import JSON_LEAVES, PYTHON_LEAVES, random_rows, stored
from tests.support.rows import assert_same


@pytest.mark.parametrize("leaves", [JSON_LEAVES, PYTHON_LEAVES], ids=["json", "python"])
def test_any_rows_come_back_equal_and_of_the_same_types_however_they_are_cut(leaves):
    for seed in range(150):
        generator = random.Random(seed)
        rows = random_rows(generator, leaves)
        for cuts in (None, generator):
            assert_same(stored(rows, Rules(exact=True, stores=True), cuts)[0], rows, f"seed {seed}")
