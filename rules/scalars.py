"""Constants that hold one number, and arithmetic with constants."""

import math

import numpy as np

from tensoregg.rules.conditions import (
    ERROR_GROWTH,
    is_float,
    merged_scale,
    merged_shift,
    require_kept_digits,
    require_rounded,
    resized,
    scaled_shift,
)
from tensoregg.rules.dsl import *

# Each squaring doubles the relative error, so this power is the last within a few roundings.
MAX_EXPANDED_POWER = 8


@rule(numerics="exact")
def inline_scalar(c: Constant) -> Rewrite:
    """A constant whose elements are all equal, however it was computed, is a literal."""

    def literal() -> Tensor:
        number = as_scalar(c)
        require(number is not None, "its elements differ")
        return number or c

    return c, literal


@rule(numerics="exact")
def reshape_scalar(s: Scalar, shape: Shape) -> Rewrite:
    """Where a tensor turns out to be one number, as x · 0 may, so does its reshape."""
    return s.reshape(shape), lambda: resized(s, shape)


@rule(numerics="exact")
def broadcast_scalar(s: Scalar, shape: Shape) -> Rewrite:
    """And so do its copies."""
    return s.broadcast_to(shape), lambda: resized(s, shape)


@rule(numerics="exact")
def subtract_constant(x: Tensor, c: Constant) -> Rewrite:
    """x - c = x + (-c), so that other rules need only know sums."""
    return x - c, x + -c


@rule(numerics="exact")
def divide_by_power_of_two(x: Tensor, s: Scalar) -> Rewrite:
    """x / 2ⁿ = x · 2⁻ⁿ"""

    def product() -> Tensor:
        require(abs(math.frexp(number_of(s))[0]) == 0.5, "the divisor is no power of two")
        require(np.isfinite(value_of(compact(1 / s))).all(), "the reciprocal overflows")
        return x * (1 / s)

    return x / s, product


@rule(numerics="rounding")
def divide_by_constant(x: Tensor, c: Constant) -> Rewrite:
    """x / c = x · (1 / c)"""

    def product() -> Tensor:
        require(peak(c) * float_limits(c.dtype).tiny <= 1, "a reciprocal would underflow")
        return x * (1 / c)

    return x / c, product


@rule(numerics="exact")
def floor_divide_by_shift(x: Tensor, s: Scalar) -> Rewrite:
    """x // 2ⁿ = x >> n, for integers."""
    return x // s, lambda: x >> _log2(s)


@rule(numerics="exact")
def remainder_by_mask(x: Tensor, s: Scalar) -> Rewrite:
    """x % 2ⁿ = x & (2ⁿ - 1), for integers."""
    return x % s, lambda: x & (2 ** _log2(s) - 1)


@rule(numerics="rounding")
def merge_scales(x: Tensor, a: Constant, b: Constant) -> Rewrite:
    """(x · a) · b = x · (a · b)"""
    return (x * a) * b, lambda: x * merged_scale(a, b)


@rule(numerics="rounding")
def merge_shifts(x: Tensor, a: Constant, b: Constant) -> Rewrite:
    """(x + a) + b = x + (a + b), unless a may cancel most of x before a small b is added."""

    def shifted() -> Tensor:
        _require_no_offset(a, b)
        return x + merged_shift(a, b)

    return (x + a) + b, shifted


@rule(numerics="rounding")
def merge_shift_scale_shift(x: Tensor, a: Constant, s: Constant, b: Constant) -> Rewrite:
    """(x + a) · s + b = x · s + (a · s + b), unless a may cancel most of x."""

    def affine() -> Tensor:
        _require_no_offset(a * s, b)
        return x * s + merged_shift(scaled_shift(a, s), b)

    return (x + a) * s + b, affine


@rule(numerics="rounding")
def scale_affine(x: Tensor, a: Constant, b: Constant, s: Constant) -> Rewrite:
    """(x · a + b) · s = x · (a · s) + b · s. As x · a was rounded, no digit is lost."""

    def affine() -> Tensor:
        require_rounded(a)
        return x * merged_scale(a, s) + scaled_shift(b, s)

    return (x * a + b) * s, affine


@rule(numerics="rounding")
def shift_affine(x: Tensor, a: Constant, b: Constant, c: Constant) -> Rewrite:
    """(x · a + b) + c = x · a + (b + c)"""

    def affine() -> Tensor:
        require_rounded(a)
        return x * a + merged_shift(b, c)

    return (x * a + b) + c, affine


@rule(numerics="finite")
def scale_shifted(x: Tensor, a: Constant, s: Constant) -> Rewrite:
    """(x + a) · s = x · s + a · s, assuming that x is not close to -a."""
    return (x + a) * s, lambda: x * s + scaled_shift(a, s)


@rule(numerics="exact")
def square(x: Tensor) -> Rewrite:
    """x² = x · x"""
    return x**2, x * x


@rule(numerics="rounding")
def expand_power(x: Tensor, s: Scalar) -> Rewrite:
    """xⁿ is a few products, for a small whole n."""

    def products() -> Tensor:
        n = number_of(s)
        require(n in range(-MAX_EXPANDED_POWER, MAX_EXPANDED_POWER + 1), "no small whole power")
        require(n > 0 or (n < 0 and is_float(x)), "the power is not positive")
        return _power(x, int(n)) if n > 0 else 1 / _power(x, int(-n))

    return x**s, products


@rule(numerics="rounding", trades_infinities=True)
def expand_half_power(x: Tensor, s: Scalar) -> Rewrite:
    """x^(n + ½) = xⁿ · √x"""

    def products() -> Tensor:
        halves = 2 * number_of(s)
        require(abs(halves) in (1, 3, 5), "the power is not 1/2, 3/2 or 5/2")
        power = apply(Fn.ABS, _power(sqrt(x), int(abs(halves))))  # √-0 is -0
        return power if halves > 0 else 1 / power

    return x**s, products


def _power(x: Tensor, n: int) -> Tensor:
    result = x
    for bit in f"{n:b}"[1:]:
        result = result * result * x if bit == "1" else result * result
    return result


def _log2(s: Tensor) -> int:
    n = number_of(s)
    require(isinstance(n, int) and n > 0 and n.bit_count() == 1, "no integer power of two")
    return int(n).bit_length() - 1


def _require_no_offset(first: Tensor, second: Tensor) -> None:
    require(
        not is_float(first) or peak(first) <= ERROR_GROWTH * peak(second),
        "the first shift may remove a large offset, whose rounding would swamp the result",
    )
    require_kept_digits(first, second)
