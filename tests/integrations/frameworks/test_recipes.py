"""The training guide's recipes for several ranks run on two, and again from their checkpoints."""

import pathlib
import re

import pytest

from tests.support.ranks import launch

PAGE = (pathlib.Path(__file__).parents[3] / "docs/guides/training.md").read_text()
DATA = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
RECIPES = dict(re.findall(r"^## (\w+)\n[^#]*?<!-- run on ranks -->\n```python\n(.*?)```", PAGE, re.DOTALL | re.M))


def test_none_is_missed():
    assert len(RECIPES) == PAGE.count("<!-- run on ranks -->") == 5


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    exec(DATA, {})
    for _ in range(2):
        assert launch(2, "on_torch.run", RECIPES[name]) == [None] * 2
