"""A shuffled mixture of packed rows, with their positions and segments, beside LitData's ids alone."""

import math
import os

from tests.benchmarks.checked_reads import require
from tests.benchmarks.passes import in_turns, median_passes, time_pass
from tests.benchmarks.run import Target, measures
from tests.benchmarks.tools import PACKERS
from tests.benchmarks.tools.packers import LENGTH, WEIGHTS
from tests.benchmarks.venvs import python_for
from tests.benchmarks.workloads import make_zipf_documents

TOKENS = 200e6


@measures(Target("A shuffled packed mixture, against LitData's ids alone", "at least", 1.2), runs=1)
def mixture(run, folder):
    tokens = run.scaled(TOKENS, 1000 * LENGTH)
    calls = [
        (python_for(tool, run.venvs), tokens_a_second, name, folder / name, tokens) for name, tool in PACKERS.items()
    ]
    ours, theirs = in_turns(calls)
    yield ours / theirs, f"{ours / 1e6:,.0f} and {theirs / 1e6:,.0f} million tokens a second"


def tokens_a_second(name, path, tokens):
    adapter = PACKERS[name].adapter_for([make_zipf_documents(int(tokens * w), n) for n, w in enumerate(WEIGHTS)])
    adapter.write(path)
    os.sync()

    def one_pass():
        left = math.ceil(tokens / LENGTH)
        for ids in adapter.batches(path, left):
            require(ids.shape[1] == LENGTH, "a row has the wrong length")
            yield ids.size
            if (left := left - len(ids)) <= 0:
                return
        require(left * LENGTH < 0.05 * tokens, "too few tokens came back")

    return median_passes(lambda: time_pass(one_pass()))[0][0]
