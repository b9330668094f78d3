"""What the symbols' ranges prove: bounds, comparisons, and the forms of quotients and maxima."""

import functools
import math
import operator
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal, cast

from tensoregg.ir.dims.forms import (
    Atom,
    Dim,
    Excess,
    Quotient,
    Sizes,
    Symbol,
    Undecided,
    active_oracle,
    exact_quotient,
    hint,
    is_static,
    of_atom,
    substitute,
    sum_of,
    terms_of,
    without,
)

# How many quotients and maxima a proof looks into at once. Each multiplies its cases.
PROOF_DEPTH = 6
# In each example, symbols lie less than this far above their least values.
_EXAMPLES = (1, 7, 61, 1009, 1013)

RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


@dataclass(frozen=True)
class Condition:
    """`difference`, compared with zero, where that holds for some sizes and not for others."""

    difference: int
    relation: Literal[">=", "==", "!="]

    def given(self, sizes: Sizes) -> bool:
        return compared(substitute(self.difference, sizes), self.relation)

    @property
    def opposite(self) -> "Condition":
        if self.relation == ">=":
            return Condition(-self.difference - 1, ">=")
        return Condition(self.difference, "!=" if self.relation == "==" else "==")

    def __bool__(self) -> bool:
        if (oracle := active_oracle.get()) is None:
            raise Undecided(f"whether {self} is not known before the program runs")
        return oracle.holds(self)

    def __str__(self) -> str:
        left = sum_of(term for term in terms_of(self.difference) if term[0] and term[1] > 0)
        if left != 0:
            return f"{left} {self.relation} {left - self.difference}"
        constant = dict(terms_of(self.difference)).get((), 0)
        return f"{constant - self.difference} {self.relation.replace('>', '<')} {constant}"


def equal(a: int, b: int) -> bool:
    return compared(a - b, "==")


def differ(a: int, b: int) -> bool:
    return compared(a - b, "!=")


def proved(condition: object) -> bool:
    """Whether a comparison holds for all sizes."""
    return not isinstance(condition, Condition) and bool(condition)


def possible(condition: object) -> bool:
    """Whether a comparison is not known to fail for all sizes."""
    return isinstance(condition, Condition) or bool(condition)


def likely(condition: object) -> bool:
    """Whether a comparison holds at the hints."""
    if isinstance(condition, Condition):
        return compared(hint(condition.difference), condition.relation)
    return bool(condition)


def open_among(conditions: Iterable[object]) -> list[Condition]:
    """The comparisons that the ranges do not settle."""
    return [condition for condition in conditions if isinstance(condition, Condition)]


def implied(condition: Condition, known: Collection[Condition]) -> bool:
    """Whether `condition` is proved to hold wherever all the `known` ones do."""
    if condition.relation != ">=":
        return condition in known or Condition(-condition.difference, condition.relation) in known
    never_negative = [c.difference for c in known if c.relation != "!="]
    never_negative += [-c.difference for c in known if c.relation == "=="]
    return any(proved(condition.difference >= size) for size in never_negative)


def vanishes_with(size: int, count: int) -> bool:
    """Whether `size` is proved to be zero wherever `count` is, if it ever is."""
    if proved(count > 0) or exact_quotient(size, count) is not None:
        return True
    parts = (sum_of([(monomial, 1)]) for monomial, _ in terms_of(count))
    are_positive = all(coefficient > 0 for _, coefficient in terms_of(count))
    return are_positive and any(exact_quotient(size, part) is not None for part in parts)


def compared(difference: int, relation: Literal[">=", "==", "!="]) -> bool:
    """`difference` against zero: a bool if the ranges settle it, and else a `Condition`."""
    if isinstance(difference, Dim):
        return _compared(difference, relation)
    return bool(RELATIONS[relation](difference, 0))


@functools.lru_cache(maxsize=1 << 13)
def _compared(difference: Dim, relation: Literal[">=", "==", "!="]) -> bool:
    if relation != ">=":
        low, high = least(difference), greatest(difference)
        if low > 0 or high < 0 or low == high:
            return (low == high == 0) == (relation == "==")
        return cast(bool, Condition(difference, relation))
    # A proof is slow to fail, so none is tried that an example refutes.
    holds = [value >= 0 for value in _examples(difference) if value is not None]
    if all(holds) and least(difference) >= 0:
        return True
    if not any(holds) and greatest(difference) < 0:
        return False
    plainer = _unwrapped(difference)
    return cast(bool, Condition(difference, ">=")) if plainer is None else compared(plainer, ">=")


def maximum(a: int, b: int) -> int:
    if proved(a >= b) or proved(b >= a):
        return a if proved(a >= b) else b
    a, b = (a, b) if terms_of(a - b)[0][1] > 0 else (b, a)
    for monomial, coefficient in terms_of(a - b):
        match monomial, coefficient:
            case (Excess(inner) as atom,), 1 if proved((rest := a - b - of_atom(atom)) <= 0):
                return b + maximum(inner + rest, 0)
    return b + of_atom(Excess(a - b))


def minimum(a: int, b: int) -> int:
    return a + b - maximum(a, b)


def floor_div(dividend: int, divisor: int) -> int:
    """In the one form that the ranges allow. Only a `Dim` as the divisor may ask the oracle."""
    if isinstance(divisor, Dim):
        if (exact := exact_quotient(dividend, divisor)) is not None:
            return exact
        if dividend >= 0 and divisor >= 0:
            return 0 if proved(dividend < divisor) else of_atom(Quotient(dividend, divisor))
        return operator.index(dividend) // operator.index(divisor)
    return _by_plain(dividend, divisor)


@functools.lru_cache(maxsize=1 << 12)
def _by_plain(dividend: int, divisor: int) -> int:
    if divisor < 0:
        return -dividend // -divisor
    if isinstance(dividend, Dim) and dividend.terms[0][1] < 0:
        return -((divisor - 1 - dividend) // divisor)  # so that both ways to round up agree
    whole = sum_of((monomial, c // divisor) for monomial, c in terms_of(dividend))
    rest = dividend - whole * divisor
    is_fixed = len({value // divisor for value in _examples(rest) if value is not None}) < 2
    if is_fixed and least(rest) // divisor == greatest(rest) // divisor:
        return whole + least(rest) // divisor
    if (common := math.gcd(divisor, *(c for monomial, c in terms_of(rest) if monomial))) > 1:
        return whole + rest // common // (divisor // common)
    for term in terms_of(rest):
        match term:
            case ((Quotient(inner, by) as atom,), 1) if not isinstance(by, Dim):
                return whole + (inner + (rest - of_atom(atom)) * by) // (by * divisor)
    return whole + of_atom(Quotient(rest, divisor))


def least(size: int, depth: int = PROOF_DEPTH) -> int:
    """A plain integer that `size` is never below."""
    if not isinstance(size, Dim):
        return size
    monomial, plain = size.terms[-1]
    return _least(size, depth) if monomial else _least(size - plain, depth) + plain


def greatest(size: int) -> int:
    """A plain integer that `size` is never above."""
    return -least(-size)


@functools.lru_cache(maxsize=1 << 14)
def _least(size: Dim, depth: int) -> int:
    """Writes size as factor * atom + rest, and puts a bound in the place of the atom."""
    atom = size.atoms[-1]
    factor = sum_of((m, c) for full, c in size.terms if (m := without(full, (atom,))) is not None)
    rest = size - factor * of_atom(atom)
    is_plain = isinstance(atom, Symbol) and is_static(atom.parts)
    bound = functools.partial(least, depth=depth - (not is_plain))
    rises = depth > 0 and bound(factor) >= 0
    if not (rises or (depth > 0 and bound(-factor) >= 0)):
        ends = ((c, [_range(a)[c < 0] for a in monomial]) for monomial, c in size.terms)
        return sum(c * math.prod(factors) for c, factors in ends)
    coarse = bound(factor * _range(atom)[not rises] + rest)
    match atom:
        case Symbol(low=low, high=high):
            return max(coarse, bound(factor * (low if rises else high) + rest))
        case Excess(operand):
            cases = bound(factor * operand + rest), bound(rest)
            return max(coarse, max(cases) if rises else min(cases))
        case Quotient(dividend, divisor):
            multiple = dividend - divisor + 1 if rises else dividend  # bounds divisor * atom
            if not isinstance(divisor, Dim):
                return max(coarse, -(-bound(factor * multiple + divisor * rest) // divisor))
            share = exact_quotient(factor, divisor)
            if share is not None and least(divisor) > 0:
                return max(coarse, bound(share * multiple + rest))
            return coarse if rises else max(coarse, bound(factor * dividend + rest))


@functools.lru_cache(maxsize=1 << 12)
def _range(atom: Atom) -> tuple[int, int]:
    match atom:
        case Symbol(low=low, high=high):
            return max(least(low), 0), max(greatest(high), 0)
        case Excess(operand):
            return 0, greatest(operand)
        case Quotient(dividend, divisor):
            low = least(dividend) // greatest(divisor) if least(divisor) > 0 else 0
            return max(low, 0), greatest(dividend) // max(least(divisor), 1)


def _examples(size: int) -> list[int | None]:
    """Its values for a few choices of the symbols' values; None where a range is then empty."""
    totals: list[Any] = [0] * len(_EXAMPLES)
    for monomial, coefficient in terms_of(size):
        for i, values in enumerate(
            zip([coefficient] * len(totals), *map(_chosen, monomial), strict=True)
        ):
            totals[i] = (
                None if totals[i] is None or None in values else totals[i] + math.prod(values)
            )
    return totals


@functools.lru_cache(maxsize=1 << 12)
def _chosen(atom: Atom) -> list[Any]:
    def value(spread: int, first: int, last: int = 0) -> int | None:
        if not isinstance(atom, Symbol):
            return max(first, 0) if isinstance(atom, Excess) else last and first // last
        first = max(first, 0)
        return first + hash(atom) % spread % (last - first + 1) if first <= last else None

    rows = zip(_EXAMPLES, *map(_examples, atom.parts), strict=True)
    return [None if None in row else value(*row) for row in rows]


def _unwrapped(difference: int) -> int | None:
    """A simpler size that is negative in the same cases, if there is one."""
    if (common := math.gcd(*(c for monomial, c in terms_of(difference) if monomial))) > 1:
        return difference // common
    (monomial, sign), *_ = terms_of(difference)
    constant = difference - sum_of([(monomial, sign)])
    if abs(sign) == 1 and not isinstance(constant, Dim):
        match monomial:
            case (Excess(operand),):
                return sign * operand + constant
            case (Quotient(dividend, divisor),) if not isinstance(divisor, Dim):
                return sign * dividend + constant * divisor + (divisor - 1) * (sign < 0)
    return None
