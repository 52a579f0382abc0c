"""Run many schedules: python -m tests.simulation [--count 20000] [--first 0], or the crowds with --crowd."""

import argparse
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.scenarios import crowd, play

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--crowd", action="store_true")
    parser.add_argument("--processes", type=int, help="default: one for each core")
    options = parser.parse_args()
    if options.crowd:
        results = {workers: crowd(workers) for workers in (16, 1000)}
        for workers, (share, requests, throttled) in results.items():
            print(
                f"{workers} workers: {share:.1%} of ideal, {requests:.1f} requests a chunk, {throttled:.1%} throttled"
            )
        if results[1000][0] < 0.9 or results[1000][1] > 2 * results[16][1]:
            raise SystemExit("1,000 workers must reach 90% of ideal, with at most twice the requests a chunk of 16.")
    else:
        with ProcessPoolExecutor(options.processes) as pool:
            passed = sum(1 for _ in pool.map(play, range(options.first, options.first + options.count), chunksize=20))
        print(f"{passed} schedules passed")
