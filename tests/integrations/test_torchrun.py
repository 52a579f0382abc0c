import signal
import time

import pytest

import snapshot
from tests.support.loading import ids
from tests.support.torchrun import EXAMPLES, running, torchrun, whole_lines

EXAMPLE = EXAMPLES / "train_while_saving.py"


def training(folder, ranks):
    return torchrun(folder, ranks, EXAMPLE, "train", "points", "--trace", f"trace-{ranks}")


def traced(file):
    """Each step's ids, rank after rank."""
    return {line["step"]: line["ids"] for line in whole_lines(file)}


@pytest.mark.timeout(400)
def test_two_ranks_tail_a_save_are_killed_and_go_on_as_one(tmp_path):
    with running(tmp_path, EXAMPLE, "save", "points") as saver:
        snapshot.load(tmp_path / "points", wait=True, timeout=120).head(300)
        saver.send_signal(signal.SIGSTOP)  # so that it is still unfinished, however slowly torch starts
        with training(tmp_path, 2) as job:
            assert b"step 4 " in job.stdout.readline()
            while 5 not in traced(tmp_path / "trace-2"):  # a step past the first checkpoint
                assert job.poll() is None
                time.sleep(0.05)
        assert snapshot.status(tmp_path / "points").state != "finished"
        with training(tmp_path, 1) as job:
            saver.send_signal(signal.SIGCONT)
            log = job.communicate()[0]
        assert (job.returncode, saver.wait()) == (0, 0)

    before, after = traced(tmp_path / "trace-2"), traced(tmp_path / "trace-1")
    undisturbed = snapshot.load(tmp_path / "points").loader(32, shuffle="live")
    expected, last = dict(enumerate(ids(undisturbed) + ids(undisturbed), 1)), max(before)
    assert 4 < min(after) <= last + 1
    assert before == {step: expected[step] for step in range(1, last + 1)}
    assert after == {step: expected[step] for step in range(min(after), len(expected) + 1)}
    assert float(log.split()[-1]) < 0.3
