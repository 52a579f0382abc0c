"""Which framework is calling. No other module reads frames.

Lightning and Accelerate hand a loader nothing: not their ranks, their device, or whether it is for training. Reading
that from the calling frames changes nothing of theirs, as patching them would, and needs no code from the user.
"""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from snapshot.errors import FailedPreconditionError

LIGHTNING = ("lightning", "pytorch_lightning", "lightning_fabric")


def frames_in(*packages: str) -> Iterator[FrameType]:
    """The calls under way in those packages' code, the innermost first."""
    frame: FrameType | None = sys._getframe(1)  # noqa: SLF001 (documented)
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] in packages:
            yield frame
        frame = frame.f_back


def is_called_by(package: str) -> bool:
    """Whether the function that asks was called by that package's own code, with no other in between."""
    frame = sys._getframe(1).f_back  # noqa: SLF001 (documented)
    return frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] == package


def method_call(class_name: str, *packages: str) -> FrameType | None:
    """The innermost call of a method on an instance of that class. By name, as Lightning comes in two packages."""
    return next((frame for frame in frames_in(*packages) if is_a(frame.f_locals.get("self"), class_name)), None)


def caller(class_name: str, *packages: str) -> Any:
    frame = method_call(class_name, *packages)
    return None if frame is None else frame.f_locals["self"]


def is_a(value: object, class_name: str) -> bool:
    return any(kind.__name__ == class_name for kind in type(value).__mro__)


def calling_function(*packages: str) -> str:
    """The innermost of those packages' functions that are under way, by its qualified name."""
    return next((frame.f_code.co_qualname for frame in frames_in(*packages)), "")


def required(owner: object, path: str, framework: str) -> Any:
    """An attribute that is no promised part of the framework."""
    value = owner
    for name in path.split("."):
        if not hasattr(value, name):
            raise unsupported(framework, path)
        value = getattr(value, name)
    return value


def unsupported(framework: str, lacks: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"This release of {framework} has no {lacks}, which snapshot needs to give it the right rows. Upgrade "
        f"snapshot-data, or install the release of {framework} that its training guide names."
    )
