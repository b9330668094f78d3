"""Guards that rules of several topics share."""

import numpy as np

from tensoregg.rules.dsl import (
    Axes,
    Fn,
    Tensor,
    apply,
    compact,
    peak,
    prefer,
    require,
)

# A factor within this of one can change places in a product without nearing float32's limits.
MODERATE = 2.0**32
# A constant's rounding error may grow by this much, and still be "of the same order".
ERROR_GROWTH = 4


def is_float(x: Tensor) -> bool:
    return x.dtype.kind == "f"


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


def require_any_order(fn: Fn, x: Tensor) -> None:
    """For an exact rule that stores a partial result of a reduction."""
    require(
        x.dtype != np.float16 or fn not in (Fn.ADD, Fn.MUL),
        "a partial result would be rounded to float16",
    )


def merged(fn: Fn, a: Tensor, b: Tensor) -> Tensor:
    """`fn` of two constants, unless that stretches a row and a column into a matrix."""
    c = apply(fn, a, b)
    prefer(
        compact(c).size <= max(compact(a).size, compact(b).size),
        "the merged constant would be larger than both",
    )
    return c


def merged_shift(a: Tensor, b: Tensor) -> Tensor:
    """a + b, unless they cancel: (x + big) - big is how one rounds x."""
    total = merged(Fn.ADD, a, b)
    require(not is_float(a) or peak(a) <= ERROR_GROWTH * peak(total), "the two shifts cancel")
    return total
