"""Python's integers have no limits, and those that a program computes have 64 bits."""

import operator
from collections.abc import Callable
from typing import Any

from tensoregg.frontend.numpy.recording import current, fail_unless
from tensoregg.ir import Fn, Term, apply, dims, ops
from tensoregg.ir.dtypes import FLOAT64

_BITS = 63
# A loop would have to add a number of this size billions of times to outgrow them.
_SMALL = 2**32
_COMPLAINT = "in a compiled function, a Python integer must stay an integer of 64 bits"


def check_limits(function: Callable[..., Any], a: Term, b: Term | None = None) -> None:
    """Has the call fail where an operation on Python's integers would part from Python."""
    if b is None:
        return
    if function in (operator.floordiv, operator.mod, operator.truediv, divmod):
        if not current().traces_loops:
            return  # the data is then its only source, and it follows NumPy's rules
        holds = dims.differ(b.op.value, 0) if _is_size(b) else apply(Fn.NE, b, 0)  # type: ignore[attr-defined]
        fail_unless(holds, ZeroDivisionError, "division by zero")
    elif function in (operator.mul, pow, operator.lshift) and not _is_safe(function, a, b):
        if function is not operator.mul and _is_size(b) and current().hides_numbers:
            raise dims.Undecided("this step needs Python's integers, which have no limit.")
        x, y = a.astype(FLOAT64), b.astype(FLOAT64)
        scale = y if function is not operator.lshift else apply(Fn.EXP2, y)
        fits = apply(Fn.ABS, x**y if function is pow else x * scale) < 2.0**_BITS
        fits = fits if function is operator.mul else fits & (b >= 0)
        fail_unless(fits, OverflowError, _COMPLAINT)
    elif function in (operator.add, operator.sub) and _may_run_away(a, b):
        falls = b < 0 if function is operator.add else b > 0
        fail_unless(apply(Fn.EQ, function(a, b) < a, falls), OverflowError, _COMPLAINT)


def _may_run_away(*addends: Term) -> bool:
    """Whether a sum needs a check. One that only counts has none, so rules can take its loop."""
    are_small = (isinstance(x.op, ops.Size) or max(map(abs, _range(x))) <= _SMALL for x in addends)
    return bool(current().sizes.bodies) and not any(are_small)


def _is_size(x: Term) -> bool:
    return isinstance(x.op, ops.Size | ops.Scalar)


def _range(x: Term) -> tuple[int, int]:
    if isinstance(x.op, ops.Size | ops.Scalar):
        value = dims.extent(x.op.value)
        return dims.least(value), dims.greatest(value)
    if x.op == ops.Map(Fn.WHERE) and all(map(_is_size, x.args[1:])):
        ends = [end for choice in x.args[1:] for end in _range(choice)]
        return min(ends), max(ends)
    masks = map(_range, filter(_is_size, x.args)) if x.op == ops.Map(Fn.AND) else ()
    if highs := [high for low, high in masks if low >= 0]:
        return 0, min(highs)
    narrow = x.args[0].dtype if isinstance(x.op, ops.Cast) else x.dtype
    bits = 8 * narrow.itemsize if narrow.kind in "biu" else _BITS
    return -(2**bits), 2**bits


def _is_safe(function: Callable[..., Any], a: Term, b: Term) -> bool:
    largest, (low, high) = max(map(abs, _range(a))), _range(b)
    if function is operator.mul:
        return largest * max(-low, high) < 2**_BITS
    if function is pow:
        return low >= 0 and (largest <= 1 or (high <= _BITS and largest**high < 2**_BITS))
    return low >= 0 and largest.bit_length() + high <= _BITS
