"""The most memory that a buffer in a loop or a branch needs, in sizes that the caller knows."""

import math
from collections.abc import Container

from tensoregg.errors import UnsupportedError
from tensoregg.ir import dims
from tensoregg.ir.dims import Atom, Dim, Excess, Quotient, Symbol, symbols_in

# A bound above this many bytes stems from a size that has none.
MAX_BYTES = 2**40


def capacity(nbytes: int, known: Container[Symbol]) -> int:
    """A size in the `known` symbols alone that `nbytes` never exceeds."""
    if all(symbol in known for symbol in symbols_in([nbytes])):
        return nbytes
    bound = _above(nbytes, known)
    bound = bound if isinstance(bound, Dim) else max(min(bound, dims.greatest(nbytes)), 0)
    if dims.hint(bound) > MAX_BYTES:
        raise UnsupportedError(
            "an array in a loop or a branch has a size that depends on the data or on the number "
            "of steps, and nothing bounds it. Take it as a slice of an array that is large enough."
        )
    return bound


def _above(size: int, known: Container[Symbol]) -> int:
    if not isinstance(size, Dim):
        return size
    return sum(
        c * math.prod(_end(atom, known, is_upper=c > 0) for atom in monomial)
        for monomial, c in size.terms
    )


def _end(atom: Atom, known: Container[Symbol], *, is_upper: bool) -> int:
    itself = Dim((((atom,), 1),))
    if all(symbol in known for symbol in symbols_in([itself])):
        return itself
    if not is_upper:
        return max(dims.least(itself), 0)
    match atom:
        case Symbol(high=inner) | Excess(inner):
            return dims.maximum(_above(inner, known), 0)
        case Quotient(dividend, divisor):
            return dims.maximum(_above(dividend, known), 0) // max(dims.least(divisor), 1)
