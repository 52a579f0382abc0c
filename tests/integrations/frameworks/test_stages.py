import numpy as np
import pytest

import snapshot
from tests.integrations.frameworks.common import points
from tests.support.ranks import launch


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    snapshot.save(points(0, 60) | {"size": np.arange(60) * 17 % 29 + 1}, path := tmp_path_factory.mktemp("sized") / "s")
    return str(path)


def test_two_ranks_finish_with_bad_rows_on_one(saved):
    assert launch(2, "on_stages.bad_rows_on_one_rank", saved[200]) == [None] * 2


@pytest.mark.parametrize("framework", ["on_accelerate", "on_lightning", "on_transformers"])
def test_budgets_and_rows_left_out(sized, tmp_path, framework):
    assert launch(2, f"on_stages.{framework}", sized, *[tmp_path] * (framework == "on_transformers")) == [None] * 2


def test_the_trainer_shuffles_live_only_what_was_being_saved_when_it_began(path, tmp_path):
    snapshot.save(points(0, 200), f"{path}-finished")
    snapshot.save(points(0, 200), f"{path}-running", finish=False)
    assert launch(2, "on_stages.shuffles_of_a_followed_save", path, tmp_path) == [[True, "live"]] * 2
    assert launch(1, "on_stages.resume_after_the_save", path, tmp_path) == [None]


def test_a_models_loss_has_no_term_from_excluded_documents(tmp_path):
    assert launch(1, "on_stages.loss_without_excluded_documents", tmp_path) == [None]
