import contextlib
import time

import pytest

import snapshot
from tests.support.torchrun import EXAMPLES, running, signal_all, torchrun, whole_lines

EXAMPLE = EXAMPLES / "pretrain.py"
FIRST, SECOND = {"code": 3, "prose": 1}, {"code": 2, "prose": 1, "comments": 1}


def saving(folder, corpus):
    return running(folder, EXAMPLE, "save", corpus, "--files", 80)


def training(folder, ranks, weights, *options):
    pairs = [f"{name}={weight}" for name, weight in weights.items()]
    return torchrun(folder, ranks, EXAMPLE, "train", *pairs, "--trace", f"trace-{ranks}", *options)


def packed(path, **how):
    return snapshot.load(path, **how).pack(128, eos=256)


def pause_part_way(saver, path):
    """So that it is unfinished, however slowly torch starts. It runs only while this process is not busy looking."""
    while True:
        time.sleep(0.05)
        signal_all(saver, "suspend")
        with contextlib.suppress(snapshot.NotFoundError):
            if len(packed(path, partial=True)) > 100:
                return
        assert saver.poll() is None
        signal_all(saver, "resume")


def traced(file):
    return {(line["step"], line["rank"]): line["ids"] for line in whole_lines(file)}


@pytest.mark.timeout(600)
def test_two_ranks_follow_two_saves_are_killed_and_go_on_as_one_with_a_third(tmp_path):
    with contextlib.ExitStack() as stack:
        savers = []
        for corpus in FIRST:
            savers.append(stack.enter_context(saving(tmp_path, corpus)))
            pause_part_way(savers[-1], tmp_path / corpus)
        with training(tmp_path, 2, FIRST) as job:
            assert b"step 4 " in job.stdout.readline()
            while not {(6, 0), (6, 1)} <= traced(tmp_path / "trace-2").keys():  # past the first checkpoint
                assert job.poll() is None
                time.sleep(0.05)
        assert all(snapshot.status(tmp_path / corpus).state != "finished" for corpus in FIRST)
        before = traced(tmp_path / "trace-2")
        steps = max(before)[0] + 24
        savers.append(stack.enter_context(saving(tmp_path, "comments")))
        with training(tmp_path, 1, SECOND, "--steps", steps) as job:
            for saver in savers:
                signal_all(saver, "resume")
            log = job.communicate()[0]
        assert [each.wait() for each in (job, *savers)] == [0] * 4

    def from_the_start(stages):
        mixture = snapshot.mix({name: packed(tmp_path / name) for name in SECOND}, stages, stop=8 * steps)
        return [batch["input_ids"].sum(1).tolist() for batch in mixture.loader(8, shuffle="live")]

    after = traced(tmp_path / "trace-1")
    kept = min(after)[0] - 1
    assert kept % 4 == 0 and 4 <= kept <= max(before)[0]
    first, final = from_the_start(FIRST), from_the_start([(0, FIRST), (8 * kept, SECOND)])
    assert before == {(step, rank): first[step - 1][4 * rank : 4 * rank + 4] for step, rank in before}
    given = [before[step, 0] + before[step, 1] for step in range(1, kept + 1)] + list(after.values())
    assert given == final != first
    assert float(log.split()[-1]) < 4.5  # guessing among 257 tokens gives 5.5
