"""What each precision allows, and the guards that every rule which changes rounding gets."""

from collections.abc import Sequence
from typing import Literal

from tensoregg.ir import Fn, Term, ops
from tensoregg.ir.dtypes import float_limits, is_float, is_narrow
from tensoregg.ir.precision import Precision
from tensoregg.rules.dsl.constants import peak
from tensoregg.rules.dsl.guards import require
from tensoregg.rules.dsl.pinning import FEEDS_AN_EDGE, Pinned

Numerics = Literal["exact", "rounding", "finite"]

# A factor within this of one can change places in a product without nearing float32's limits.
MODERATE = 2.0**32

ALLOWED: dict[Precision, tuple[Numerics, ...]] = {
    "exact": ("exact",),
    "default": ("exact", "rounding"),
    "fast": ("exact", "rounding", "finite"),
}


def require_free_to_round(numerics: Numerics, roots: Sequence[Term], matched: set[Term]) -> None:
    """Decline a match whose rounding must stay as it is."""
    require(not any(isinstance(root.op, Pinned) for root in roots), FEEDS_AN_EDGE)
    require(all(term.size != 0 for term in matched), "a tensor is empty")
    require(
        numerics == "finite" or not any(is_narrow(root.dtype) for root in roots),
        "a narrow float has too few bits to be computed in another order",
    )


def require_foldable(c: Term) -> None:
    """Decline to fold the constant `c` if that overflows, or loses digits to underflow."""
    arithmetic = ops.Map | ops.MatMul | ops.Conv | ops.Combine | ops.Reduce
    if not is_float(c.dtype) or c.size == 0 or not isinstance(c.op, arithmetic):
        return
    limits, largest = float_limits(c.dtype), peak(c)
    require(largest <= float(limits.max), "the folded constant would not be finite")
    if c.op in (ops.Map(Fn.MUL), ops.Map(Fn.DIV), ops.MatMul()) and all(map(peak, c.args)):
        require(largest >= float(limits.tiny / limits.eps), "the folded constant would underflow")
