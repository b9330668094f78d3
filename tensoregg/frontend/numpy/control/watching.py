"""The warning that a long loop is being unrolled, which comes as soon as that is plain."""

import dis
import inspect
import warnings
from collections.abc import Hashable, Iterable, Iterator
from types import FrameType
from typing import Any

from tensoregg.frontend.numpy.control.flow import flow
from tensoregg.frontend.numpy.diagnostics import Line, is_users
from tensoregg.frontend.numpy.recording import current, is_recording

# The steps of one loop, over all its runs, that are worth a warning.
LONG = 200
# A loop with no hooks is looked for after every so many operations.
_OPERATIONS = 2048


def watched(items: Iterable[Any], key: Hashable, reason: str) -> Iterator[Any]:
    """The items. Only steps that trace something count, since the others are merely run."""
    left = len(items) if isinstance(items, range | list | tuple | dict) else 0
    for item in items:
        before = current().operations if is_recording() else None
        yield item
        left -= 1
        if before is not None and current().operations > before:
            flow().steps[key] += 1
            if flow().steps[key] + max(left, 0) >= LONG:
                _warn(Line.current(), reason)


def count_operation() -> None:
    current().operations += 1
    frame = inspect.currentframe() if current().operations % _OPERATIONS == 0 else None
    while frame and not (is_users(frame) and _is_in_a_loop(frame)):
        frame = frame.f_back
    if frame and not any(filename == frame.f_code.co_filename for filename, _ in flow().warned):
        reason = "its function has no source file, is a generator, or uses locals() or eval()."
        _warn(Line(frame.f_code, frame.f_lasti), reason)


def _is_in_a_loop(frame: FrameType) -> bool:
    """A comprehension has a hook of its own."""
    backward = (x for x in dis.get_instructions(frame.f_code) if "BACKWARD" in x.opname)
    is_spanned = any(jump.argval <= frame.f_lasti < jump.offset for jump in backward)
    return is_spanned and not frame.f_code.co_name.startswith("<")


def _warn(line: Line | None, reason: str) -> None:
    if line and (place := (line.code.co_filename, line.number)) not in flow().warned:
        message = f"a long loop is unrolled, which is slow to compile, because {reason}\n{line}"
        warnings.warn_explicit(message, RuntimeWarning, *place)
        flow().warned.add(place)
