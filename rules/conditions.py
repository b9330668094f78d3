"""Guards that rules of several topics share."""

import math

import numpy as np

from tensoregg.ir import build, dtypes, encodings
from tensoregg.ir.dims import vanishes_with
from tensoregg.machine.tiles import MAX_DOT_PRODUCT_ROWS as MAX_DOT_PRODUCT_ROWS
from tensoregg.rules.dsl import *
from tensoregg.rules.dsl.constants import unrepeated as unrepeated
from tensoregg.rules.dsl.numerics import MODERATE

# A constant's rounding error may grow by this much, and still be "of the same order".
ERROR_GROWTH = 4
# A shift this much smaller than the one before it is an epsilon, and must keep its digits.
EPSILON_SHARE = 2.0**-10
# A guard looks at no more elements. A larger factor is no table of powers of two.
MAX_INSPECTED = 2**16
# A factor is taken before other work if it leaves rows this many times shorter.
MIN_THINNING = 4


def prefer_streamed(w: Tensor) -> None:
    prefer(w.size >= encodings.MIN_ENCODED, "so few weights stay in cache as they are")


def in_fewer_bits(w: Tensor) -> Tensor:
    """A float32 constant in a narrower float that holds it exactly."""
    narrow = encodings.narrowest(w)
    require(narrow is not w, "no narrower type holds the weights")
    return narrow


def is_float(x: Tensor) -> bool:
    return dtypes.is_float(x.dtype)


def along(x: Tensor, axis: int, span: Span) -> Tensor:
    return x.select(span if i == axis else Span(n) for i, n in enumerate(x.shape))


def resized(s: Tensor, shape: Shape) -> Tensor:
    """The scalar `s` in another shape."""
    assert isinstance(s.op, ops.Scalar)
    return scalar(s.op.value, s.dtype, shape)


def require_invariant(c: Tensor, axes: Axes, reason: str) -> Tensor:
    """The constant `c`, compact, if it does not vary along `axes`."""
    core = compact(c)
    require(all(core.shape[axis] == 1 for axis in axes), reason)
    return core


def require_moderate(factor: Tensor) -> None:
    require(
        not is_float(factor) or 1 / MODERATE <= peak(factor) <= MODERATE,
        "the factor is so large or so small that moving it could overflow",
    )


def from_zero(total: Tensor) -> Tensor:
    """What stands in for a sum, which starts from 0 and so is never -0."""
    return total + 0 if is_float(total) else total


def require_any_order(fn: Fn, x: Tensor) -> None:
    """For an exact rule that stores a partial result of a reduction."""
    require(
        not dtypes.is_narrow(x.dtype) or fn not in (Fn.ADD, Fn.MUL),
        f"a partial result would be rounded to {x.dtype}",
    )


def out_of_sum(factor: Tensor, count: int, result: Shape) -> Tensor:
    """A factor to apply after a sum of `count` terms. With none, it may be 1 / 0, and is unused."""
    if vanishes_with(math.prod(result), count):
        return factor
    return build.where(build.size(count) > 0, factor, 1)


def require_rounded(factor: Tensor) -> None:
    """A shift may be moved off x · factor only if that product is rounded anyway."""
    if is_float(factor) and compact(factor).size <= MAX_INSPECTED:
        mantissas, _ = np.frexp(value_of(compact(factor)))
        require((abs(mantissas) != 0.5).any(), "a product with a power of two is not rounded")


def prefer_effective(fn: Fn, *constants: Tensor) -> None:
    """x · 1 is x itself, so its factor could be folded into the weights for ever."""
    numbers = [number_of(c) for c in constants if isinstance(c.op, ops.Scalar)]
    prefer(fn.identity(constants[0].dtype) not in numbers, "the constant does nothing")
    if fn is Fn.MUL:
        prefer_nonzero(*constants)


def prefer_nonzero(*factors: Tensor) -> None:
    """A product with zero equals every multiple and sum of itself, of which there is no end."""
    known = (x for x in factors if x.is_constant and 0 < compact(x).size <= MAX_INSPECTED)
    prefer(all(map(peak, known)), "a factor is zero")


def prefer_siblings(*weights: Tensor) -> None:
    """Weights are merged in one order only, and never with other forms of themselves."""
    sources = set(map(_source, weights))
    prefer(len(sources) == len(weights), "the weights are made from the same data")
    prefer(is_ordered(*weights), "they are merged in another order")


def merged(fn: Fn, a: Tensor, b: Tensor) -> Tensor:
    """The one constant that does what applying `fn` with `a` and then with `b` does."""
    prefer_effective(fn, a, b)
    return _no_larger(apply(fn, a, b), a, b)


def scaled_shift(shift: Tensor, scale: Tensor) -> Tensor:
    prefer_effective(Fn.ADD, shift)
    prefer_effective(Fn.MUL, scale)
    return _no_larger(shift * scale, shift, scale)


def merged_shift(a: Tensor, b: Tensor) -> Tensor:
    """a + b, unless b is there for a purpose: (x + big) - big rounds x, and an epsilon avoids 0."""
    total = merged(Fn.ADD, a, b)
    if is_float(a):
        require(peak(a) <= ERROR_GROWTH * peak(total), "the two shifts cancel")
        require(peak(a) * EPSILON_SHARE <= peak(b), "the second shift would be rounded away")
    return total


def require_kept_digits(a: Tensor, b: Tensor) -> None:
    """No element of the shift `b` is an epsilon beside its own element of `a`."""
    if is_float(a):
        first, second = _magnitudes(a, b)
        is_lost = (second > 0) & (second < first * EPSILON_SHARE)
        require(not is_lost.any(), "the second shift would be rounded away")


def merged_scale(a: Tensor, b: Tensor) -> Tensor:
    """a · b, unless an element underflows where x · a · b need not."""
    product = merged(Fn.MUL, a, b)
    if is_float(a):
        first, second = _magnitudes(a, b)
        is_lost = (first > 0) & (second > 0) & (first * second < dtypes.float_limits(a.dtype).tiny)
        require(not is_lost.any(), "the folded constant would underflow")
    return product


def _magnitudes(*constants: Tensor) -> list[np.ndarray]:
    cores = [compact(c) for c in constants]
    size = math.prod(np.broadcast_shapes(*(core.shape for core in cores)))
    require(size <= MAX_INSPECTED, "the constants are too large to inspect")
    return [abs(value_of(core)) for core in cores]


def _no_larger(c: Tensor, *parts: Tensor) -> Tensor:
    """`c`, unless it stretches a row and a column into a matrix."""
    largest = max(compact(part).size for part in parts)
    prefer(compact(c).size <= largest, "the merged constant would be larger than both")
    return c


def _source(w: Tensor) -> Tensor:
    while w.args:
        w = max(w.args, key=lambda arg: compact(arg).size)
    return w
