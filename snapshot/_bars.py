"""Progress bars, for terminals and notebooks."""

import sys
from typing import Any


def is_watched() -> bool:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel") or bool(sys.stderr and sys.stderr.isatty())


def new_bar(**options: Any) -> Any:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # its thread would outlive the work

    return Bar(dynamic_ncols=True, file=sys.stderr, **options)
