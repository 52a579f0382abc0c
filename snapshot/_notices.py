"""Messages for the person at the terminal."""

import contextlib
import sys


def notice(message: str) -> None:
    # A closed stderr must not stop a save or a training job.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"snapshot: {message}\n")
        sys.stderr.flush()
