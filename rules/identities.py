"""Elementwise operators that do nothing, or that undo each other."""

import numpy as np

from tensoregg.rules.conditions import is_float, merged
from tensoregg.rules.dsl import *


@rule(numerics="exact")
def drop_identity(fn: Fn, x: Tensor, s: Scalar) -> Rewrite:
    """x · 1, x + (-0), x / 1, x¹, max(x, -∞), x | 0, x & ~0, x >> 0 and their like are x."""
    return apply(fn, x, s), lambda: _beside_identity(fn, x, s)


@rule(numerics="exact")
def drop_left_identity(fn: Fn, s: Scalar, x: Tensor) -> Rewrite:
    """1 · x, max(-∞, x) and their like are x."""

    def alone() -> Tensor:
        require(fn in _SYMMETRIC, "the function has no left identity")
        return _beside_identity(fn, x, s)

    return apply(fn, s, x), alone


@rule(numerics="rounding")
def add_zero(x: Tensor) -> Rewrite:
    """x + 0 = x, but for the sign of a zero."""
    return x + 0, x


@rule(numerics="exact")
def add_zero_before_bound(x: Tensor) -> Rewrite:
    """max(x + 0, 0) = max(x, 0), as where a quantizer's zero point is zero."""
    return maximum(x + 0, 0), maximum(x, 0)


@rule(numerics="exact")
def zeroth_power(x: Tensor) -> Rewrite:
    """x⁰ = 1, as in NumPy even for a NaN."""
    return x**0, lambda: scalar(1, x.dtype, x.shape)


@rule(numerics="exact")
def integer_times_zero(x: Tensor) -> Rewrite:
    """x · 0 = 0, for integers."""
    return x * 0, lambda: _integer_zero(x)


@rule(numerics="exact")
def integer_self_difference(x: Tensor) -> Rewrite:
    """x - x = 0, for integers."""
    return x - x, lambda: _integer_zero(x)


@rule(numerics="finite")
def times_zero(x: Tensor) -> Rewrite:
    """x · 0 = 0, assuming that x is finite."""
    return x * 0, lambda: scalar(0, x.dtype, x.shape)


@rule(numerics="finite")
def self_difference(x: Tensor) -> Rewrite:
    """x - x = 0, assuming that x is finite."""
    return x - x, lambda: scalar(0, x.dtype, x.shape)


@rule(numerics="finite")
def log_of_exp(x: Tensor) -> Rewrite:
    """log(exp(x)) = x, assuming that exp(x) neither overflows nor underflows."""
    return log(exp(x)), x


@rule(numerics="finite")
def root_of_square(x: Tensor) -> Rewrite:
    """√(x · x) = |x|, assuming that the square neither overflows nor underflows."""
    return sqrt(x * x), apply(Fn.ABS, x)


@rule(numerics="exact")
def cancel_involution(fn: Fn, x: Tensor) -> Rewrite:
    """-(-x) = x, and ~(~x) = x."""

    def itself() -> Tensor:
        require(fn in (Fn.NEG, Fn.NOT), "the function does not undo itself")
        return x

    return apply(fn, apply(fn, x)), itself


@rule(numerics="exact")
def add_negation(x: Tensor, y: Tensor) -> Rewrite:
    """x + (-y) = x - y"""
    return x + -y, x - y


@rule(numerics="exact")
def scale_negation(x: Tensor, c: Constant) -> Rewrite:
    """(-x) · c = x · (-c)"""
    return -x * c, x * -c


@rule(numerics="exact")
def negate_scaled(x: Tensor, c: Constant) -> Rewrite:
    """-(x · c) = x · (-c)"""
    return -(x * c), x * -c


@rule(numerics="exact")
def choose_by_constant(s: Scalar, x: Tensor, y: Tensor) -> Rewrite:
    """where(true, x, y) = x, and where(false, x, y) = y."""
    return where(s, x, y), lambda: x if number_of(s) else y


@rule(numerics="exact")
def choose_between_equals(condition: Tensor, x: Tensor) -> Rewrite:
    """where(c, x, x) = x"""
    return where(condition, x, x), x


@rule(numerics="exact")
def choose_by_negation(condition: Tensor, x: Tensor, y: Tensor) -> Rewrite:
    """where(~c, x, y) = where(c, y, x)"""
    return where(~condition, x, y), where(condition, y, x)


@rule(numerics="exact")
def merge_lower_bounds(x: Tensor, a: Constant, b: Constant) -> Rewrite:
    """max(max(x, a), b) = max(x, max(a, b))"""
    return maximum(maximum(x, a), b), lambda: maximum(x, merged(Fn.MAX, a, b))


@rule(numerics="exact")
def merge_upper_bounds(x: Tensor, a: Constant, b: Constant) -> Rewrite:
    """min(min(x, a), b) = min(x, min(a, b))"""
    return minimum(minimum(x, a), b), lambda: minimum(x, merged(Fn.MIN, a, b))


@rule(numerics="exact")
def order_bounds(x: Tensor, high: Scalar, low: Scalar) -> Rewrite:
    """max(min(x, h), l) = min(max(x, l), max(h, l)), which brings nested clips' bounds together."""
    return maximum(minimum(x, high), low), minimum(maximum(x, low), maximum(high, low))


@rule(numerics="exact")
def merge_casts(x: Tensor, middle: np.dtype, last: np.dtype) -> Rewrite:
    """A cast is redundant if it keeps every value, or every bit that the next one keeps."""

    def direct() -> Tensor:
        kinds = "".join(map(kind_of, (x.dtype, middle, last)))
        wraps_again = set(kinds) <= set("iu") and last.itemsize <= middle.itemsize
        require(wraps_again or _holds(middle, x.dtype), "the first cast may change a value")
        # A float outside an integer's range does not wrap as an integer does.
        via_float = kinds[0] in "iu" and kinds[1] == "f" and kinds[2] in "iu"
        require(not via_float or _holds(last, x.dtype), "the second cast may overflow")
        return x.astype(last)

    return x.astype(middle).astype(last), direct


_SYMMETRIC = frozenset({Fn.ADD, Fn.MUL, Fn.MAX, Fn.MIN, Fn.AND, Fn.OR, Fn.XOR})
_RIGHT_IDENTITIES = {Fn.ADD: -0.0, Fn.SUB: 0, Fn.DIV: 1, Fn.POW: 1, Fn.SHL: 0, Fn.SHR: 0}


def _beside_identity(fn: Fn, x: Tensor, s: Tensor) -> Tensor:
    require(fn in _SYMMETRIC or fn in _RIGHT_IDENTITIES, "the function has no identity")
    identity = _RIGHT_IDENTITIES[fn] if fn in _RIGHT_IDENTITIES else fn.identity(x.dtype)
    require(s is scalar(identity, x.dtype, x.shape), "the scalar is not the function's identity")
    return x


def _integer_zero(x: Tensor) -> Tensor:
    require(not is_float(x), "a NaN or an infinity would be lost")
    return scalar(0, x.dtype, x.shape)


def _holds(wide: np.dtype, narrow: np.dtype) -> bool:
    """Whether `wide` holds every value of `narrow`. NumPy says that float64 holds int64."""
    return np.can_cast(narrow, wide) and (wide == narrow or narrow.itemsize < 8)
