"""The most memory that a buffer in a loop or a branch needs, in sizes that the caller knows."""

import math
from collections.abc import Container

from tensoregg.errors import UnsupportedError
from tensoregg.ir import dims
from tensoregg.ir.dims import Atom, Dim, Excess, Quotient, Symbol, of_atom, symbols_in

# A bound above this many bytes stems from a size that has none.
MAX_BYTES = 2**40
# So many maxima in a size are taken apart, each of which doubles the work.
MAX_CASES = 4


def capacity(nbytes: int, known: Container[Symbol]) -> int:
    """A size in the `known` symbols alone that `nbytes` never exceeds."""
    if all(symbol in known for symbol in symbols_in([nbytes])):
        return nbytes
    bound = _by_cases(nbytes, known, MAX_CASES)
    bound = bound if isinstance(bound, Dim) else max(min(bound, dims.greatest(nbytes)), 0)
    if dims.hint(bound) > MAX_BYTES:
        raise UnsupportedError(
            "an array in a loop or a branch has a size that depends on the data or on the number "
            "of steps, and nothing bounds it. Take it as a slice of an array that is large enough."
        )
    return bound


def _by_cases(size: int, known: Container[Symbol], depth: int) -> int:
    """max(x, 0) is one of the two, and where it is only subtracted, either will do."""
    atoms = size.atoms if isinstance(size, Dim) and depth else ()
    excess = next((x for x in atoms if isinstance(x, Excess) and not _is_known(x, known)), None)
    if excess is None or not isinstance(size, Dim):
        return _above(size, known)

    def given(value: int) -> int:
        factors = ((c, [value if x == excess else of_atom(x) for x in m]) for m, c in size.terms)
        return _by_cases(sum(c * math.prod(each) for c, each in factors), known, depth - 1)

    cases = given(0), given(excess.operand)
    is_subtracted = all(c < 0 and m.count(excess) == 1 for m, c in size.terms if excess in m)
    return min(cases, key=dims.hint) if is_subtracted else dims.maximum(*cases)


def _is_known(atom: Atom, known: Container[Symbol]) -> bool:
    return all(symbol in known for symbol in symbols_in([of_atom(atom)]))


def _above(size: int, known: Container[Symbol]) -> int:
    if not isinstance(size, Dim):
        return size
    return sum(
        c * math.prod(_end(atom, known, is_upper=c > 0) for atom in monomial)
        for monomial, c in size.terms
    )


def _end(atom: Atom, known: Container[Symbol], *, is_upper: bool) -> int:
    itself = of_atom(atom)
    if _is_known(atom, known):
        return itself
    if not is_upper:
        return max(dims.least(itself), 0)
    match atom:
        case Symbol(high=inner) | Excess(inner):
            return dims.maximum(_above(inner, known), 0)
        case Quotient(dividend, divisor):
            return dims.maximum(_above(dividend, known), 0) // max(dims.least(divisor), 1)
