"""`warnings.warn`, where only the running program knows whether a call gets there."""

import functools
import warnings
from typing import Any

from tensoregg.frontend.numpy.diagnostics import Line
from tensoregg.frontend.numpy.outside import Passed, call_outside
from tensoregg.frontend.numpy.recording import current, is_recording
from tensoregg.frontend.numpy.values.symbolic import real_of


def warn(message: Any, category: Any = None, stacklevel: int = 1, **others: Any) -> None:
    """In a loop or a branch it names its own line, since a program has no frames to count."""
    category = real_of(category) or UserWarning
    if is_recording() and current().sizes.bodies and (line := Line.current()):
        place = line.code.co_filename, line.number
        issue = functools.partial(warnings.warn_explicit, message, category, *place, registry={})
        call_outside("warnings.warn", Passed(current().script.constant(issue), _nothing), (), {})
    else:
        warnings.warn(message, category, stacklevel + 1, **others)


def _nothing() -> None:
    pass
