"""How long `snapshot.save` takes to convert a file, beside pyarrow converting it to Parquet with zstd.

Run it with: python -m tests.benchmarks.conversion [--megabytes N]
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.json
import pyarrow.parquet as pq

import snapshot

TARGET = 1.5


def make_documents(generator, words, first):
    lengths = generator.integers(20, 400, 2000)
    for number, length in enumerate(lengths.tolist(), first):
        text = " ".join(words[generator.zipf(1.2, length) % len(words)])
        yield {"id": number, "text": text, "score": round(generator.random(), 3), "lang": None if number % 7 else "en"}


def make_chats(generator, words, first):
    for number in range(first, first + 2000):
        turns = [
            {"role": role, "content": " ".join(words[generator.zipf(1.2, generator.integers(5, 60)) % len(words)])}
            for role in ("user", "assistant")
        ]
        row = {"id": number, "turns": turns, "tokens": generator.integers(0, 50_000, generator.integers(64)).tolist()}
        yield row | ({"rating": number % 5} if number % 3 else {})


def write_json_lines(path, make_rows, size):
    generator = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyzé"))
    words = np.array(["".join(generator.choice(letters, generator.integers(2, 10))) for _ in range(20_000)], object)
    with path.open("wb") as file:
        count = 0
        while file.tell() < size:
            lines = [json.dumps(row, ensure_ascii=False) + "\n" for row in make_rows(generator, words, count)]
            file.write("".join(lines).encode())
            count += len(lines)
    return count


def fastest(action, output, repeats):
    """Wall and CPU seconds of the best run."""
    runs = []
    for _ in range(repeats):
        shutil.rmtree(output, ignore_errors=True)
        output.mkdir()
        wall, cpu = time.perf_counter(), time.process_time()
        action()
        runs.append((time.perf_counter() - wall, time.process_time() - cpu))
    return min(runs)


def compare(name, path, read_table, rows, repeats):
    output = path.parent / "output"
    peer = fastest(lambda: pq.write_table(read_table(path), output / "a.parquet", compression="zstd"), output, repeats)
    ours = fastest(lambda: snapshot.save(path, output, progress=False), output, repeats)
    assert len(snapshot.load(output)) == rows
    print(
        f"{name:<22}{path.stat().st_size / 1e6:>8.0f}{peer[0]:>11.2f}{ours[0]:>12.2f}"
        f"{ours[0] / peer[0]:>8.2f}{ours[1] / peer[1]:>11.2f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=1000, help="of JSON Lines; the Parquet has the same rows")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores, pyarrow {pyarrow.__version__}. The target is a ratio of {TARGET} at most.")
    print(f"{'input':<22}{'MB':>8}{'pyarrow s':>11}{'snapshot s':>12}{'ratio':>8}{'CPU ratio':>11}")
    for name, make_rows in (("documents", make_documents), ("chats", make_chats)):
        with tempfile.TemporaryDirectory() as folder:
            lines, parquet = Path(folder, "input.jsonl"), Path(folder, "input.parquet")
            rows = write_json_lines(lines, make_rows, arguments.megabytes * 10**6)
            compare(f"{name}, JSON Lines", lines, pyarrow.json.read_json, rows, arguments.repeats)
            pq.write_table(pyarrow.json.read_json(lines), parquet)
            compare(f"{name}, Parquet", parquet, pq.read_table, rows, arguments.repeats)


if __name__ == "__main__":
    main()
