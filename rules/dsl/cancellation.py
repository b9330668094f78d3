"""Products that a constant shows to cancel, such as with a matrix that takes differences.

As written, they take a large mean off the data without rounding it. Regrouped, they round first.
"""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np

from tensoregg.ir import Axes, Fn, Term, interpreter, ops, postorder
from tensoregg.ir.dtypes import is_float
from tensoregg.ir.training import are_learned_weights
from tensoregg.ir.traits import Role
from tensoregg.rules.dsl.constants import compact, peak
from tensoregg.rules.dsl.guards import require

# Weights take differences if their sum is below this share of the sum of their magnitudes.
CANCELLED = 2.0**-12
# A shift this many times a chosen weight is there to take an offset away.
OFFSET = 16
# The largest constants that are looked at: chosen ones, and those that seem to be learned.
MAX_CHOSEN, MAX_LEARNED = 2**24, 2**20

_verdicts: WeakKeyDictionary[Term, dict[Axes, bool]] = WeakKeyDictionary()


def require_regroupable(terms: Iterable[Term]) -> None:
    """Decline to compute these terms in another way, if a constant shows that one cancels."""
    for term in terms:
        if is_float(term.dtype):
            require(not takes_differences(term), "a constant takes differences, which would cancel")
            require(not _takes_offset_away(term), "the shift takes a large offset off exact values")


def takes_differences(term: Term) -> bool:
    """Whether it is a contraction with a constant whose weights sum to zero."""
    match term.op:
        case ops.MatMul():
            a, b = term.args
            return _sum_to_zero(a, (a.ndim - 1,)) or _sum_to_zero(b, (b.ndim - 2,))
        case ops.Conv(channels_last=channels_last):
            w = term.args[1]
            summed = tuple(range(w.ndim - 1) if channels_last else range(1, w.ndim))
            # Learned filters may be standardized, but every product with them is rounded anyway.
            return not are_learned_weights(w) and _sum_to_zero(w, summed)
    return False


def _takes_offset_away(term: Term) -> bool:
    if not (isinstance(term.op, ops.Map) and term.op.fn in (Fn.ADD, Fn.SUB)):
        return False
    product, shift = sorted(term.args, key=lambda arg: arg.is_constant)
    if not (shift.is_constant and isinstance(product.op, ops.MatMul | ops.Conv)):
        return False
    chosen = (w for w in product.args if w.is_constant and not are_learned_weights(w))
    return any(peak(shift) > OFFSET * peak(w) for w in chosen)


def _sum_to_zero(c: Term, summed: Axes) -> bool:
    if not c.is_constant:
        return False
    known = _verdicts.setdefault(c, {})
    if summed not in known:
        known[summed] = _inspected(compact(c), summed)
    return known[summed]


def _inspected(c: Term, summed: Axes) -> bool:
    """Of chosen weights, one such sum is enough. Of others, as in a transform, it takes most."""
    is_learned, terms = are_learned_weights(c), postorder([c])
    is_computed = any(term.traits.role not in (Role.LEAF, Role.VIEW) for term in terms)
    most = MAX_LEARNED if is_learned else MAX_CHOSEN
    if (is_learned and is_computed) or any(term.size > most for term in terms):
        return False
    with np.errstate(all="ignore"):
        values = interpreter.value_of(c)
        cancels = abs(values.sum(summed)) < CANCELLED * abs(values).sum(summed)
    return bool(cancels.sum() > (cancels.size // 2 if is_learned else 0))
