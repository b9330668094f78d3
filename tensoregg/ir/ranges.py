"""Bounds on the elements of terms, whatever the inputs are.

They hold for every rounding that the optimizer may choose. They say nothing of NaNs, and they
take an exponential to be positive: where one underflows, it does so at any rounding.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensoregg.ir import ops
from tensoregg.ir.dtypes import BOOL, extremes, float_limits, is_float
from tensoregg.ir.elementwise import Fn
from tensoregg.ir.graph import postorder
from tensoregg.ir.ops.tuples import TupleType
from tensoregg.ir.term import Term
from tensoregg.ir.traits import Role

# The roundings by which a bound is widened, since rules may fold several steps into one.
SLACK = 8
# A larger constant is a layer's weights, which have both signs and take long to read.
MAX_READ = 2**16
# A sum or a multiple of 64 bits is taken for a count if it grows by no more than this at a time.
MAX_COUNTED_STEP = 2**32
_LEAST_POSITIVE = 1e-45


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    def __neg__(self) -> "Range":
        return Range(-self.high, -self.low)

    def reaches(self, value: float) -> bool:
        return self.low <= value <= self.high

    @property
    def sign(self) -> int:
        """1 if no element is negative, -1 if none is positive, and otherwise 0."""
        return 1 if self.low >= 0 else -1 if self.high <= 0 else 0

    @property
    def magnitude(self) -> "Range":
        return Range(max(self.low, -self.high, 0), max(-self.low, self.high))


class Ranges(dict[Term, Range]):
    """Each term's range, worked out when it is first asked for."""

    def __missing__(self, wanted: Term) -> Range:
        for term in postorder([wanted], self.__contains__):
            if term not in self:
                operands = [self[x] for x in term.args]
                self[term] = _held(term, _from_operands(term, operands), operands)
        return self[wanted]


def _held(term: Term, bounds: Range, operands: list[Range]) -> Range:
    """`bounds`, unless they are no numbers, or the term's integers may have wrapped."""
    if math.isnan(bounds.low) or math.isnan(bounds.high):
        bounds = Range()
    if isinstance(term.type, TupleType) or is_float(term.dtype):
        return bounds
    least, greatest = (0, 1) if term.dtype == BOOL else map(float, extremes(term.dtype))
    # A count or a size may have no bound, but it never fills 64 bits.
    step = math.prod(max(x.magnitude.high, 1) for x in operands if x.high < math.inf)
    is_count = term.dtype.itemsize == 8 and bounds.high == math.inf and step <= MAX_COUNTED_STEP
    fits = least <= bounds.low and (bounds.high <= greatest or is_count)
    return bounds if fits else Range(least, greatest)


def _from_operands(term: Term, operands: list[Range]) -> Range:
    match term.op:
        case ops.Scalar():
            return Range(*[float(term.op.value)] * 2)
        case ops.Constant(data=data) if 0 < data.size <= MAX_READ:
            return Range(float(data.min()), float(data.max()))
        case ops.Iota(extent) | ops.Position(extent):
            return _positions(extent)
        case ops.ArgReduce(axis=axis) | ops.Sort(axis, True) | ops.Partition(axis, True):
            return _positions(term.args[0].shape[axis])
        case ops.Size():
            return Range(0, math.inf)
        case ops.Map(Fn.MUL) if term.args[0] is term.args[1]:
            return _rounded(term, _product(operands[0].magnitude, operands[0].magnitude))
        case ops.Map(Fn.ADD | Fn.SUB as fn):
            return _sum(term, operands[0], operands[1] if fn is Fn.ADD else -operands[1])
        case ops.Map(fn) if fn in _SELECTING:
            return _SELECTING[fn](*operands)
        case ops.Map(fn) if fn in _ROUNDING:
            return _rounded(term, _ROUNDING[fn](*operands))
        case ops.Cast() if is_float(term.dtype):
            return _rounded(term, operands[0])
        case ops.Cast() if not is_float(term.args[0].dtype) and term.dtype != BOOL:
            return operands[0]
        case ops.Reduce(Fn.ADD) | ops.Scan(Fn.ADD):
            return _multiples(operands[0])
        case ops.MatMul():
            return _multiples(_product(*operands))
        case ops.Conv():
            return _hull(Range(0, 0), _multiples(_product(*operands)))
        case ops.Concat() | ops.Update() | ops.Pad() if operands:
            return _hull(*operands)
        case ops.Reduce(Fn.MAX | Fn.MIN) | ops.Scan(Fn.MAX | Fn.MIN) | ops.Sort() | ops.Partition():
            return operands[0]
    return operands[0] if term.traits.role is Role.VIEW else Range()


def _positions(extent: int) -> Range:
    return Range(0, max(extent - 1, 0) if type(extent) is int else math.inf)


def _sum(term: Term, a: Range, b: Range) -> Range:
    """Widened by the operands' roundings, which a difference lays bare."""
    a, b = _rounded(term, a), _rounded(term, b)
    return Range(a.low + b.low, a.high + b.high)


def _rounded(term: Term, x: Range) -> Range:
    if not is_float(term.dtype):
        return x
    slack = SLACK * float(float_limits(term.dtype).eps)
    return Range(
        x.low * (1 - math.copysign(slack, x.low)), x.high * (1 + math.copysign(slack, x.high))
    )


def _product(a: Range, b: Range) -> Range:
    corners = [p * q if p and q else 0.0 for p in a for q in b]
    return Range(min(corners), max(corners))


def _reciprocal(x: Range) -> Range:
    if x.sign == 0:
        return Range()
    low, high = x.magnitude
    inverse = Range(1 / high if high else math.inf, 1 / low if low else math.inf)
    return inverse if x.sign > 0 else -inverse


def _power(base: Range, exponent: Range) -> Range:
    is_even = exponent.low == exponent.high and exponent.low % 2 == 0
    return Range(0, math.inf) if is_even or base.sign > 0 else Range()


def _multiples(x: Range) -> Range:
    """The sums of one or more elements. A sum of none is zero at any rounding."""
    return Range(x.low if x.low >= 0 else -math.inf, x.high if x.high <= 0 else math.inf)


def _hull(*parts: Range) -> Range:
    return Range(min(part.low for part in parts), max(part.high for part in parts))


def _rising(fn: Fn, start: float = -math.inf) -> Callable[[Range], Range]:
    """For a function that never falls, on its domain from `start`."""

    def image(x: Range) -> Range:
        with np.errstate(all="ignore"):
            low, high = fn.meaning(np.maximum(x, start)).tolist()
        if fn in (Fn.EXP, Fn.EXP2):
            low, high = max(low, _LEAST_POSITIVE), max(high, _LEAST_POSITIVE)
        return Range(low, high)

    return image


_SELECTING: dict[Fn, Callable[..., Range]] = {
    Fn.ROUNDED: lambda x: x,
    Fn.NEG: lambda x: -x,
    Fn.ABS: lambda x: x.magnitude,
    Fn.MAX: lambda a, b: Range(max(a.low, b.low), max(a.high, b.high)),
    Fn.MIN: lambda a, b: Range(min(a.low, b.low), min(a.high, b.high)),
    Fn.WHERE: lambda _, a, b: _hull(a, b),
    **{fn: _rising(fn) for fn in (Fn.FLOOR, Fn.CEIL, Fn.TRUNC, Fn.RINT, Fn.SIGN)},
}
_ROUNDING: dict[Fn, Callable[..., Range]] = {
    Fn.MUL: _product,
    Fn.DIV: lambda a, b: _product(a, _reciprocal(b)),
    Fn.POW: _power,
    Fn.HYPOT: lambda a, b: Range(max(a.magnitude.low, b.magnitude.low), math.inf),
    Fn.COSH: lambda _: Range(1, math.inf),
    Fn.LOG1P: _rising(Fn.LOG1P, -1),
    **dict.fromkeys((Fn.SIN, Fn.COS), lambda _: Range(-1, 1)),
    **{fn: _rising(fn, 0) for fn in (Fn.SQRT, Fn.LOG, Fn.LOG2, Fn.LOG10)},
    **{fn: _rising(fn) for fn in (Fn.EXP, Fn.EXP2, Fn.EXPM1, Fn.TANH, Fn.ERF, Fn.ATAN, Fn.CBRT)},
}
