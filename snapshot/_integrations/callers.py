"""Who is calling a loader or a dataset. Nothing else on the read side reads frames.

Lightning and Accelerate hand a loader nothing: not their ranks, their device, or whether it is for training. Reading
that from the calling frames changes nothing of theirs, as patching them would, and needs no code from the user.
"""

import inspect
import opcode
import operator
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

from snapshot.errors import FailedPreconditionError

LIGHTNING, ACCELERATE = ("lightning", "pytorch_lightning", "lightning_fabric"), ("accelerate",)
_PASS_BATCHES_ON = ("snapshot", "torch", "torchdata", "tqdm", *LIGHTNING, *ACCELERATE)  # as a generator's loop does


class FrameworkCall(NamedTuple):
    function: str = ""  # its qualified name
    owner: Any = None  # its `self`
    variables: Mapping[str, Any] = {}


def _frames() -> Iterator[tuple[str, FrameType]]:
    """With each one's package, from the caller of the function that asked this module outwards."""
    frame = sys._getframe(2).f_back  # noqa: SLF001 (documented)
    while frame is not None:
        yield str(frame.f_globals.get("__name__")).partition(".")[0], frame
        frame = frame.f_back


def call_in(packages: tuple[str, ...], class_name: str = "object") -> FrameworkCall:
    """The innermost call under way in those packages, or of a method of that class of theirs; or an empty one."""
    for package, frame in _frames():
        if package in packages and is_a(owner := frame.f_locals.get("self"), class_name):
            return FrameworkCall(frame.f_code.co_qualname, owner, frame.f_locals)
    return FrameworkCall()


def is_called_by(package: str) -> bool:
    """Whether the function that asks was called by that package's own code, with no other in between."""
    return next(_frames(), ("",))[0] == package


def is_in_a_for_loop() -> bool:
    """Whether a `for` statement is asking for a batch, and not `next`. To an iterator the two are the same call."""
    for package, frame in _frames():
        if package not in _PASS_BATCHES_ON:
            steps = frame.f_code.co_code[: frame.f_lasti + 1 : 2].rstrip(b"\0")  # a step's caches follow it, as zeros
            is_looping = opcode.opname[steps[-1]] in ("FOR_ITER", "SEND")  # the second is `yield from`
            if not (is_looping and frame.f_code.co_flags & inspect.CO_GENERATOR):
                return is_looping
    return False


def is_a(value: object, class_name: str) -> bool:
    """By name, as Lightning comes in two packages."""
    return any(kind.__name__ == class_name for kind in type(value).__mro__)


def required(owner: object, path: str, framework: str) -> Any:
    """An attribute that is no promised part of the framework."""
    try:
        return operator.attrgetter(path)(owner)
    except AttributeError:
        raise FailedPreconditionError(
            f"This release of {framework} has no {path}, which snapshot needs to give it the right rows. Upgrade "
            f"snapshot-data, or install the release of {framework} that its training guide names."
        ) from None
