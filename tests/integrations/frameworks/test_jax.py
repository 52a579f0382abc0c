"""The training guide's recipe for JAX goes on from its Orbax checkpoint."""

import re

from tests.integrations.frameworks.test_recipes import DATA, PAGE
from tests.support.processes import output_of

RECIPE = re.search(r"^## JAX\n.*?```python\n(.*?)```", PAGE, re.DOTALL | re.M)[1]


def test_a_second_run_takes_only_the_steps_after_the_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(DATA, {})
    counted = RECIPE.replace(
        "            if step % 5", "            print(step, model['weights'].tolist())\n            if step % 5"
    )
    steps = output_of(2 * counted, env={"JAX_PLATFORMS": "cpu"}).splitlines()
    assert [int(line.split()[0]) for line in steps] == [*range(1, 13), 11, 12]
    assert steps[12:] == steps[10:12]
