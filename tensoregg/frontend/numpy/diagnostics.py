"""Errors that arise in a trace, made to point at the user's own line."""

import itertools
import linecache
from types import CodeType, FrameType

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError, Error, OutOfRangeError, ShapeError
from tensoregg.frontend.numpy.capture.mirror import Globals


class AxisError(ShapeError, np.exceptions.AxisError):
    """An axis that the array does not have."""


class NumberRangeError(ArgumentError, OverflowError):
    """A Python integer that the array's dtype cannot hold."""


class LinAlgError(ShapeError, np.linalg.LinAlgError):
    """A matrix that a function of `np.linalg` cannot take."""


# What NumPy raises, and the error of ours that is also one of those.
_COUNTERPARTS: dict[type[Exception], type[Error]] = {
    np.exceptions.AxisError: AxisError,
    np.linalg.LinAlgError: LinAlgError,
    OverflowError: NumberRangeError,
    IndexError: OutOfRangeError,
    ValueError: ShapeError,
    TypeError: DTypeError,
}


def located(error: Exception) -> Exception:
    """`error`, as one of ours that shows the line. What the user's own code raised is left be."""
    trace, innermost = error.__traceback__, None
    while trace:
        if _is_users(trace.tb_frame):
            innermost = trace
        trace = trace.tb_next
    if innermost is None:
        return error
    kind = type(error) if isinstance(error, Error) else None
    if kind is None and innermost.tb_next:
        kind = next((v for k, v in _COUNTERPARTS.items() if isinstance(error, k)), None)
    if kind is None:
        return error
    place = _place(innermost.tb_frame.f_code, innermost.tb_lasti)
    # The frames below the user's are the tracer's, and would only hide the line that matters.
    innermost.tb_next = None
    return kind(f"{error}\n{place}").with_traceback(error.__traceback__)


def _is_users(frame: FrameType) -> bool:
    return isinstance(frame.f_globals, Globals)


def _place(code: CodeType, instruction: int) -> str:
    first, last, start, end = next(itertools.islice(code.co_positions(), instruction // 2, None))
    heading = f'  File "{code.co_filename}", line {first}, in {code.co_name}'
    line = linecache.getline(code.co_filename, first or 0).rstrip()
    if not line:
        return heading
    indent = len(line) - len(line.lstrip())
    start = max(start or 0, indent)
    end = end if end is not None and first == last else len(line)
    return f"{heading}\n    {line[indent:]}\n    {' ' * (start - indent)}{'^' * (end - start)}"
