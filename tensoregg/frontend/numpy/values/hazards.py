"""Errors that Python raises of some numbers, where a compiled program gives an infinity or a NaN.

Only a function that would catch one can tell, so only such a function is checked for them.
"""

import math
import warnings
from collections.abc import Callable

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.recording import check, current, unhandled
from tensoregg.ir import Fn, Term, apply, scalar
from tensoregg.ir.complex import imag, real
from tensoregg.ir.dtypes import BOOL, is_complex, is_float


def watch(holds: Callable[[], Term], *errors: type[Exception]) -> None:
    """Python raises one of `errors` unless the condition holds."""
    if caught := [error for error in errors if current().may_catch(error)]:
        check(holds(), unhandled(" or ".join(error.__name__ for error in caught)))


def is_finite(x: Term) -> Term:
    if is_complex(x.dtype):
        return is_finite(real(x)) & is_finite(imag(x))
    return apply(Fn.ABS, x) < math.inf if is_float(x.dtype) else scalar(True, BOOL, x.shape)


def keeps_finite(result: Term, *operands: Term) -> Term:
    holds = is_finite(result)
    for x in operands:
        holds |= apply(Fn.NE, x, x)
    return holds


def refuse_trapped() -> None:
    """`np.errstate` and the filters of `warnings` can turn any arithmetic into an exception."""
    recording, modes = current(), np.geterr().values()
    traps: list[type[Exception]] = [FloatingPointError] * ("raise" in modes)
    if "warn" in modes:
        actions = (x[0] for x in warnings.filters if issubclass(RuntimeWarning, x[2]))
        traps += [RuntimeWarning] * (next(actions, None) == "error")
    for error in filter(recording.may_catch, traps):
        raise UnsupportedError(
            f"the function would catch a {error.__name__} here, and a compiled function raises "
            "none. Test the result with np.isfinite instead."
        )
