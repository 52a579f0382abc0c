import pytest

import snapshot
from tests.integrations.frameworks.common import points


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The paths of 203 rows, and of 200, whose last step is as even on two ranks as on one."""
    paths = {count: str(tmp_path_factory.mktemp("points") / "s") for count in (200, 203)}
    for count, path in paths.items():
        with snapshot.Writer(path) as writer:
            writer.write_batch(points(0, count))
    return paths
