"""Symbolic sizes as loops meet them: their factors, their order, and the values to plan for."""

import math
from functools import lru_cache

from tensoregg.ir.dims import Dim, exact_quotient, greatest, hint, proved, substitute, symbols_in

# Where a choice must serve every size, each symbol is taken to be at least this.
AMPLE = 256
# A square matrix of this side outgrows a private cache.
LARGE_SIDE = 1024


def typical(size: int) -> int:
    """The value at the hints, but never zero for a size that may be more."""
    return _typical(size) if isinstance(size, Dim) else size


def ample(size: int) -> int:
    """The value where no symbol is small. A poor choice for small sizes wastes little time."""
    return _ample(size) if isinstance(size, Dim) else size


def planned_matrix(depth: int, columns: int) -> tuple[int, int]:
    """The shape to plan a second factor's reads for. One that is open both ways may grow large."""
    if isinstance(depth, Dim) and isinstance(columns, Dim):
        depth, columns = (max(typical(n), min(greatest(n), LARGE_SIDE)) for n in (depth, columns))
    return typical(depth), typical(columns)


def quotient(dividend: int, divisor: int) -> int | None:
    """`dividend / divisor`, if that is whole for all sizes."""
    if isinstance(dividend, Dim) or isinstance(divisor, Dim):
        return exact_quotient(dividend, divisor)
    return None if divisor == 0 or dividend % divisor else dividend // divisor


def magnitude(size: int) -> int | None:
    """The absolute value, if the sign is known."""
    return size if proved(size >= 0) else -size if proved(size <= 0) else None


def common_factor(size: int, divisor: int) -> int:
    """A factor of both, which is not negative. Of plain integers, the greatest."""
    factor = magnitude(size)
    if isinstance(factor, Dim) and quotient(divisor, factor) is not None:
        return factor
    return math.gcd(content(size), content(divisor))


def content(size: int) -> int:
    """The greatest plain integer that divides a size."""
    return math.gcd(*(c for _, c in size.terms)) if isinstance(size, Dim) else abs(size)


def degree(size: int) -> int:
    """The power of n by which a size grows, where all its symbols are n."""
    if not (symbols := symbols_in([size])):
        return 0
    low, high = (substitute(size, dict.fromkeys(symbols, 1 << bits)) for bits in (20, 40))
    return round(math.log2(max(high, 1) / max(low, 1)) / 20)


def in_order(size: int) -> tuple[int, str]:
    """A sort key, by which plain integers keep their order."""
    return (typical(size), str(size)) if isinstance(size, Dim) else (size, "")


@lru_cache(maxsize=1 << 12)
def _typical(size: Dim) -> int:
    return max(hint(size), 1)


@lru_cache(maxsize=1 << 12)
def _ample(size: Dim) -> int:
    values = {s: min(max(s.hint, AMPLE), ample(s.high)) for s in symbols_in([size])}
    return substitute(size, values)
