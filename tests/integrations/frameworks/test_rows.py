"""Each framework gets every row, once. The checks run in the ranks themselves."""

import os
import time

import pytest

import snapshot
from tests.integrations.frameworks.common import Job, points
from tests.support.loading import flat
from tests.support.ranks import launch, started


@pytest.mark.parametrize(
    "train", ["on_lightning.train", "on_lightning.train_with_fabric", "on_accelerate.train", "on_transformers.train"]
)
def test_two_epochs(saved, tmp_path, train):
    job = Job(saved[203], tmp_path, save_every=99)
    launch(2, train, job)
    trace = job.trace()
    epochs = [flat(line["ids"] for line in lines) for lines in (trace[:13], trace[13:])]
    assert epochs[0] != epochs[1] and [(len(e), len(set(e))) for e in epochs] == [(204, 203)] * 2
    assert len(set(flat(line["noise"] for line in trace))) == 2 * 203


@pytest.mark.parametrize(
    ("ranks", "check"),
    [
        (2, "on_lightning.check_training"),
        (2, "on_lightning.check_evaluation"),
        (2, "on_accelerate.check_gathering"),
        (3, "on_accelerate.check_gathering"),
        (2, "on_accelerate.check_the_rest"),
        (4, "on_torch.check_groups"),
    ],
)
def test_checks(saved, ranks, check):
    assert launch(ranks, check, saved[203]) == [None] * ranks


def test_what_lightning_is_refused(saved, tmp_path):
    assert launch(1, "on_lightning.check_refusals", saved[203], tmp_path) == [None]


def test_trainers(saved, tmp_path):
    assert launch(2, "on_transformers.check_trainers", saved[203], tmp_path) == [None] * 2


@pytest.mark.parametrize("check", ["check_packed_rows", "check_batches_and_refusals"])
def test_a_models_inputs(tmp_path, check):
    assert launch(1, f"on_transformers.{check}", tmp_path) == [None]


def test_accelerate_knows_the_last_batch_of_a_save_that_ends_after_it_was_read(path):
    with snapshot.Writer(path) as writer, started(2, "on_accelerate.follow", str(path)) as results:
        writer.write_batch(points(0, 96))
        writer.flush()
        deadline = time.monotonic() + 120
        while not os.path.exists(f"{path}.read"):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        writer.close()
        assert results() == [[4, 6]] * 2


def test_ranks_that_load_different_versions_are_stopped(path):
    snapshot.save([{"id": number} for number in range(40)], path)
    refusal = "This rank has loaded version 2 and another version 1"
    assert launch(2, "on_torch.load_around_an_append", str(path)) == [[5, 6], [refusal, 6]]
