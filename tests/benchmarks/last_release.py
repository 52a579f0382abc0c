"""The last release's package, taken from git, to be measured beside this one."""

import contextlib
import pathlib
import subprocess
import sys

from tests.benchmarks.processes import ROOT

RELEASE = "8495d70"


@contextlib.contextmanager
def checkout(run):
    with run.folder() as folder:
        archive = subprocess.run(["git", "archive", RELEASE, "snapshot"], cwd=ROOT, check=True, capture_output=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
        yield folder


def import_from(code):
    """In a fresh process, before anything has imported `snapshot`."""
    sys.path.insert(0, code)
    import snapshot

    if not pathlib.Path(snapshot.__file__).is_relative_to(code):
        raise RuntimeError(f"{snapshot.__file__} was imported in place of the package in {code}")
    return snapshot
