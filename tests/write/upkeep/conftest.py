import pytest

from snapshot._table import rewrite
from tests.support.formats import FORMATS, with_format


@pytest.fixture(autouse=True)
def no_syncs(monkeypatch):
    """These tests make hundreds of small versions, and none cuts the power."""
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.fixture(params=FORMATS)
def either_format(request, path):
    return with_format(request.param, path)


@pytest.fixture
def before_the_swap(monkeypatch):
    """Give it calls to make, one each time that a compact or delete is about to publish."""
    calls, publish = [], rewrite._publish

    def late(*arguments):
        if calls:
            calls.pop(0)()
        return publish(*arguments)

    monkeypatch.setattr(rewrite, "_publish", late)
    return calls
