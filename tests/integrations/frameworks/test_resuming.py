"""A job that is killed and resumed on other ranks trains as an undisturbed one does."""

import collections
import dataclasses
import time

import pytest

import snapshot
from tests.integrations.frameworks.common import Job, augment, points
from tests.support.loading import flat, global_steps, ids
from tests.support.ranks import launch, started

LIGHTNING, TRAINER = "on_lightning.train", "on_transformers.train"
FRAMEWORKS = [LIGHTNING, "on_lightning.train_with_fabric", "on_accelerate.train", TRAINER]


def kill(ranks, train, job, step):
    assert launch(ranks, train, dataclasses.replace(job, kill_at=step)) == ["killed"] * ranks


def own_batches(job, epochs=2):
    loader = job.data().loader(job.global_batch, shuffle=job.shuffle, map=augment)
    return [batch for _ in range(epochs) for _, batch in zip(range(job.steps), loader, strict=False)][: job.steps]


def assert_is_undisturbed(train, job):
    # The save has ended by now, so left to itself the Trainer would take the full shuffle.
    calm = dataclasses.replace(job, folder=job.folder / "calm", loader_options={"shuffle": job.shuffle})
    calm.folder.mkdir()
    launch(1, train, calm)
    trace, batches = job.trace(), own_batches(job)
    assert [line["ids"] for line in trace] == [line["ids"] for line in calm.trace()] == ids(batches)
    assert [line["noise"] for line in trace] == [batch["noise"].tolist() for batch in batches]
    assert [line["loss"] for line in trace] == pytest.approx([line["loss"] for line in calm.trace()], rel=1e-4)


@pytest.mark.parametrize("train", [*FRAMEWORKS, "on_transformers.train_stock_with_our_loader"])
def test_a_finished_snapshot(saved, tmp_path, train):
    job = Job(saved[200], tmp_path)
    kill(2, train, job, 6)
    kill(1, train, job, 19)
    launch(2, train, job)
    assert [line["step"] for line in job.lines()] == [*range(1, 6), *range(5, 19), *range(17, 27)]
    assert_is_undisturbed(train, job)


@pytest.mark.parametrize("train", FRAMEWORKS)
def test_a_save_that_is_still_running(path, tmp_path, train):
    job = Job(str(path), tmp_path, "live")
    with snapshot.Writer(path) as writer:
        writer.write_batch(points(0, 160))
        writer.flush()
        kill(2, train, job, 6)
        with started(1, train, job) as results:
            deadline = time.monotonic() + 120
            while len(job.lines()) < 7:
                assert time.monotonic() < deadline
                time.sleep(0.02)
            writer.write_batch(points(160, 200))
            writer.close()
            results()
    assert_is_undisturbed(train, job)


@pytest.mark.parametrize("train", FRAMEWORKS)
def test_a_mixture(saved, tmp_path, train):
    job = Job(saved[200], tmp_path, "mixture")
    kill(2, train, job, 10)
    (counts,) = launch(1, train, job)
    assert counts == collections.Counter("ab"[row >= 50] for line in job.trace() for row in line["ids"])
    assert_is_undisturbed(train, job)


@pytest.mark.parametrize("train", [LIGHTNING, TRAINER])
@pytest.mark.parametrize(("first", "then", "save_every"), [(8, 16, 6), (16, 8, 6), (16, 8, 13)])
def test_another_global_batch_loses_no_row(saved, tmp_path, train, first, then, save_every):
    job = Job(saved[200], tmp_path, save_every=save_every, global_batch=first)
    kill(1, train, job, save_every + 2)
    launch(2, train, dataclasses.replace(job, global_batch=then))
    rows = flat(line["ids"] for line in job.trace())
    assert sorted(rows[:200]) == sorted(rows[200:]) == list(range(200))


@pytest.mark.parametrize("source", ["finished", "mixture"])
@pytest.mark.parametrize(("save_every", "validates"), [(0, False), (0, True), (3, False), (5, False)])
def test_lightnings_capped_epochs(saved, tmp_path, source, save_every, validates):
    """With checkpoints at an epoch's end, after validation, in mid-epoch and after an epoch's last batch."""
    options = {"limit_train_batches": 5, "limit_val_batches": 1, "max_epochs": 3, "validates": validates}
    job = Job(saved[200], tmp_path, source, save_every=save_every, options=options)
    kill(1, LIGHTNING, job, 8)
    launch(1, LIGHTNING, job)
    loader = job.data().loader(16, shuffle=True, after_break="next" if source == "finished" else "continue")
    expected = [batch for _ in range(3) for _, batch in zip(range(5), loader, strict=False)]
    assert [line["ids"] for line in job.trace()] == ids(expected)


def test_lightning_with_a_second_loader_that_cycles(saved, tmp_path):
    job = Job(saved[200], tmp_path, options={"two": True})
    kill(1, LIGHTNING, job, 10)
    (other,) = launch(1, LIGHTNING, job)
    short = job.data()[:48].loader(16, shuffle=True)
    passes = [ids(short) for _ in range(10)]
    assert other == flat(passes[:5])[8:13] + flat(passes[5:])[:13]
    assert [line["ids"] for line in job.trace()] == ids(own_batches(job))


def test_lightning_after_counting_its_steps_at_an_epochs_end_and_after_an_error(saved, tmp_path):
    assert launch(1, "on_lightning.check_resumes", saved[200], tmp_path) == [None]


def test_the_trainer_may_accumulate_in_place_of_ranks(saved, tmp_path):
    job = Job(saved[200], tmp_path)
    kill(2, TRAINER, job, 6)
    launch(1, TRAINER, dataclasses.replace(job, global_batch=8, options={"gradient_accumulation_steps": 2}))
    lines = job.lines()
    rows = flat(line["ids"] for line in lines[:4] + lines[5:])
    assert sorted(rows[:200]) == sorted(rows[200:]) == list(range(200)) and lines[-1]["step"] == 26


def test_a_distributed_checkpoint(saved, tmp_path):
    before = launch(2, "on_torch.checkpoint", saved[203], tmp_path / "killed", 5)
    (after,) = launch(1, "on_torch.checkpoint", saved[203], tmp_path / "killed", 6)
    (whole,) = launch(1, "on_torch.checkpoint", saved[203], tmp_path / "calm", 11)
    assert [global_steps([rank[kind] for rank in before]) + after[kind] for kind in range(2)] == whole


def test_lightning_after_a_stop_in_mid_epoch_with_other_rows_each_epoch_and_after_a_seek(saved, tmp_path):
    assert launch(1, "on_lightning.check_stops_and_moves", saved[200], tmp_path) == [None]
