"""A warning about the input comes once on the caller's stderr and stays in the status, wherever it arose."""

import concurrent.futures
import threading

import pytest

import snapshot
from snapshot._notices import warn
from snapshot._write.save import warnings
from snapshot._write.workers import chunk_writer
from tests.support.rows import eventually
from tests.write.sources.reading import write


@pytest.fixture
def inputs(tmp_path):
    """The CSV file gets a warning from planning, and each text file one from the worker that reads it."""
    texts = [write(tmp_path / f"{name}.txt", "10%\r20%\n" * 2000) for name in "ab"]
    return snapshot.files(write(tmp_path / "a.csv", "id\n\\\\host\n"), *texts, escape="\\")


def shown(capture):
    lines = capture.readouterr().err.splitlines()
    return [line.removeprefix("snapshot: warning: ") for line in lines if "warning" in line]


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"finish": False}, {"map": dict, "order": "arrival"}], ids=str)
def test_from_planning_and_from_workers(tmp_path, inputs, capfd, options):
    status = snapshot.save(inputs, tmp_path / "out", **options)
    planning, reading = status.warnings
    assert "escape character" in planning
    assert "carriage return" in reading
    assert shown(capfd) == status.warnings == snapshot.status(tmp_path / "out").warnings


def test_from_a_map_that_runs_apart_from_its_source(tmp_path, capfd):
    status = snapshot.save(iter(range(9)), tmp_path, map=lambda item: warn("odd", "It is odd.") or item, workers=2)
    assert shown(capfd) == status.warnings == ["It is odd."]


def test_from_a_detached_save(tmp_path, inputs, capfd):
    job = snapshot.distributed_save(inputs, tmp_path / "out")
    assert len(job.wait().warnings) == 2
    assert job.wait().warnings == shown(capfd)
    assert "carriage return" in job._repr_html_()


def test_they_belong_to_one_version(tmp_path, inputs, capsys):
    first = snapshot.save(inputs, tmp_path / "out").warnings
    assert snapshot.save(inputs, tmp_path / "out", mode="resume").warnings == first == shown(capsys)
    assert snapshot.save([{"text": "clean"}], tmp_path / "out", mode="append").warnings == [] == shown(capsys)


def test_they_outlast_a_failure_and_a_forced_resume(tmp_path):
    def failing(item):
        warn("odd", f"Item {item} is odd: \udcff")
        return 1 / (3 - item)

    with pytest.raises(snapshot.SaveFailedError):
        snapshot.save(range(5), tmp_path, map=failing)
    assert snapshot.save(range(5), tmp_path, map=float, mode="resume", force=True).warnings == [
        "Item 0 is odd: \\udcff"
    ]


def test_they_are_shown_while_the_save_runs(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(warnings, "_LOOK_EVERY", 0.01)
    seen = threading.Event()

    def rows():
        warn("odd", "It is odd.")
        yield 1
        seen.wait(60)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        saving = pool.submit(snapshot.save, rows(), tmp_path)
        try:
            eventually(lambda: shown(capsys) == ["It is odd."])
        finally:
            seen.set()
    assert (saving.result().warnings, shown(capsys)) == (["It is odd."], [])


def test_from_a_writers_encoder(tmp_path, capsys, monkeypatch):
    encode = chunk_writer.encode_captured

    def doubting(rows, *arguments, **options):
        warn("odd", f"{rows[0]} is odd.")
        return encode(rows, *arguments, **options)

    monkeypatch.setattr(chunk_writer, "encode_captured", doubting)
    with snapshot.Writer(tmp_path) as writer:
        for row in range(3):
            writer.write(row)
            writer.flush()
    assert shown(capsys) == snapshot.status(tmp_path).warnings == ["0 is odd."]
