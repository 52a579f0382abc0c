"""A program can route or silence what the package says."""

import subprocess
import sys

import pytest

SAVES = """
import snapshot
snapshot.save([1], "s", mode="cache")
snapshot.save([2], "s", mode="cache")
"""


def stderr_after(setup, folder):
    command = [sys.executable, "-c", f"import logging\n{setup}\n{SAVES}"]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stderr


def test_messages_go_to_stderr_by_default(tmp_path):
    assert stderr_after("", tmp_path).startswith("snapshot: saving ")


@pytest.mark.parametrize(
    "setup",
    ["logging.basicConfig(filename='log')", "logging.getLogger('snapshot').addHandler(logging.FileHandler('log'))"],
)
def test_a_handler_takes_them_over(setup, tmp_path):
    assert stderr_after(setup, tmp_path) == ""
    assert (tmp_path / "log").read_text().count("saving ") == 1


def test_a_level_silences_them(tmp_path):
    assert stderr_after("logging.getLogger('snapshot').setLevel(logging.ERROR)", tmp_path) == ""
