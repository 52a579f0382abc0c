import itertools

import pytest

import snapshot


@pytest.fixture
def saved(tmp_path):
    """Saves rows under a new name, and opens them."""
    names = itertools.count()

    def saved(rows, **options):
        snapshot.save(rows, path := tmp_path / f"saved-{next(names)}", **options)
        return snapshot.load(path)

    return saved
