"""Errors that arise in a trace, made to point at the user's own line."""

import inspect
import itertools
import linecache
from dataclasses import dataclass
from types import CodeType, FrameType, TracebackType
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError, Error, OutOfRangeError, ShapeError


class AxisError(ShapeError, np.exceptions.AxisError):
    """An axis that the array does not have."""


class NumberRangeError(ArgumentError, OverflowError):
    """A Python integer that the array's dtype cannot hold."""


class LinAlgError(ShapeError, np.linalg.LinAlgError):
    """A matrix that a function of `np.linalg` cannot take."""


class ZeroWeightsError(ArgumentError, ZeroDivisionError):
    """The weights of an average sum to zero."""


# What NumPy raises, and the error of ours that is also one of those.
_COUNTERPARTS: dict[type[Exception], type[Error]] = {
    np.exceptions.AxisError: AxisError,
    np.linalg.LinAlgError: LinAlgError,
    OverflowError: NumberRangeError,
    IndexError: OutOfRangeError,
    ValueError: ShapeError,
    TypeError: DTypeError,
}


class TracedGlobals(dict[str, Any]):
    """The globals of a function that is being traced, by which its frames are known."""

    is_users: bool


def is_users(frame: FrameType) -> bool:
    return isinstance(frame.f_globals, TracedGlobals) and frame.f_globals.is_users


@dataclass(frozen=True)
class Line:
    """An expression of the user's. It prints as it would in a traceback."""

    code: CodeType
    instruction: int

    @classmethod
    def current(cls) -> "Line | None":
        frame = inspect.currentframe()
        while frame and not is_users(frame):
            frame = frame.f_back
        return cls(frame.f_code, frame.f_lasti) if frame else None

    @property
    def number(self) -> int:
        return next(itertools.islice(self.code.co_positions(), self.instruction // 2, None))[0] or 0

    def __str__(self) -> str:
        positions = itertools.islice(self.code.co_positions(), self.instruction // 2, None)
        first, last, start, end = next(positions)
        heading = f'  File "{self.code.co_filename}", line {first}, in {self.code.co_name}'
        if not (text := linecache.getline(self.code.co_filename, first or 0).rstrip()):
            return heading
        indent = len(text) - len(text.lstrip())
        start = max(start or 0, indent)
        end = end if end is not None and first == last else len(text)
        return f"{heading}\n    {text[indent:]}\n    {' ' * (start - indent)}{'^' * (end - start)}"


def at(line: Line | None, error: Error) -> Error:
    return type(error)(f"{error}\n{line}") if line else error


def innermost_users(error: BaseException) -> TracebackType | None:
    trace, innermost = error.__traceback__, None
    while trace:
        if is_users(trace.tb_frame):
            innermost = trace
        trace = trace.tb_next
    return innermost


def located(error: Exception) -> Exception:
    """`error`, as one of ours that shows the line. What the user's own code raised is left be."""
    innermost = innermost_users(error)
    if innermost is None or innermost.tb_next is None:
        return error
    kinds = (ours for theirs, ours in _COUNTERPARTS.items() if isinstance(error, theirs))
    if (kind := type(error) if isinstance(error, Error) else next(kinds, None)) is None:
        return error
    line = Line(innermost.tb_frame.f_code, innermost.tb_lasti)
    # The frames below the user's are the tracer's, and would only hide the line that matters.
    innermost.tb_next = None
    return at(line, kind(str(error))).with_traceback(error.__traceback__)
