"""The right tokens are learnt, under the Trainer and TRL. The checks run in the ranks themselves."""

import pytest

from tests.support.ranks import launch

ON_PACKED_ROWS = ["labels", "every_attention", "models", "a_model_that_reads_seq_idx", "collators", "padding"]


@pytest.mark.parametrize(
    "check", [*(f"on_packed_rows.check_{name}" for name in ON_PACKED_ROWS), "on_trl.check_sft", "on_trl.check_dpo"]
)
def test_checks(tmp_path, check):
    assert launch(1, check, tmp_path) == [None]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    launch(1, "on_trl.save_sources", folder)
    return folder


@pytest.mark.parametrize("kind", ["chats", "packed", "pairs"])
def test_trl_killed_on_two_ranks_and_resumed_on_one_has_the_losses_of_an_undisturbed_run(sources, tmp_path, kind):
    assert launch(2, "on_trl.train", sources, tmp_path, kind, 5) == ["killed"] * 2
    assert launch(1, "on_trl.resume_and_compare", sources, tmp_path, kind) == [None]


def test_trl_evaluates_each_row_once_on_any_ranks(sources, tmp_path):
    (alone,) = launch(1, "on_trl.evaluate", sources, tmp_path)
    assert launch(2, "on_trl.evaluate", sources, tmp_path) == [pytest.approx(alone, rel=1e-4)] * 2
