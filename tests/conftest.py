import gc
import logging
import os
import pathlib
import shutil

import pytest

from snapshot._storage.clock import Clock
from tests.support import loading, servers

# No client may look for a cloud, and no cluster may report home.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_DEFAULT_REGION": "us-east-1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # or gcsfs asks Google what kind of bucket it has
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_DATASETS_OFFLINE": "1",
    "NO_GCE_CHECK": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
}

# The tests start some thousand processes, and these make each start cheaper.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(pathlib.Path(__file__).parent / "support" / "startup"), os.environ.get("PYTHONPATH")])
)

# Tests read messages from stderr, whatever handlers the frameworks that they import give to the root logger.
logging.getLogger("snapshot").propagate = False

S3_SERVERS = ["moto", "minio"] if shutil.which("minio") else ["moto"]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests import lives to the end, so the garbage collector need never walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(700)  # as usual, though an xdist worker is one of the processes that start with another
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that ask for more time go first, or the run would end with one of them alone.

    Those that need a server which is slow to start go to one worker, so that it starts once.
    """
    items.sort(key=lambda item: item.get_closest_marker("timeout") is None)
    for item in items:
        if item.path.parent.name == "frameworks":
            item.add_marker(pytest.mark.xdist_group("frameworks"))
        elif "moto" in item.name or "moto_endpoint" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("moto"))


@pytest.fixture(autouse=True)
def own_threads_only():
    loading.disown_threads()


@pytest.fixture
def steady_clock(monkeypatch):
    """The waits of this process see time pass only while they sleep, so that no stall uses up a short timeout."""
    slept = []
    monkeypatch.setattr(Clock, "now", lambda _: sum(slept))
    monkeypatch.setattr(Clock, "sleep", lambda _, seconds: slept.append(seconds + 1e-9))


@pytest.fixture(scope="session")
def moto_endpoint():
    with servers.moto() as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def minio_endpoint(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


def _place_on(request, server):
    return servers.place_at(request.getfixturevalue(f"{server}_endpoint"))


@pytest.fixture
def s3(request):
    """A fresh prefix on the quickest S3 server there is."""
    return _place_on(request, S3_SERVERS[-1])


@pytest.fixture(params=S3_SERVERS)
def every_s3(request):
    return _place_on(request, request.param)


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    if request.param == "disk":
        return servers.Place(str(tmp_path / "snapshot"), None, {})
    return request.getfixturevalue("s3")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "snapshot"
