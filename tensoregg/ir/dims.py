"""Extents that are known only at run time: integer polynomials in symbols.

A `Dim` stands wherever an `int` does, and arithmetic that comes out constant gives a plain `int`.
Its form is canonical, and `==` compares forms, so `a != b` means only "not proved equal": ask
`equal` or `differ` where that matters. A comparison gives a bool if the symbols' ranges settle it,
and else a `Condition`. To ask for the truth of one, or for the value of a `Dim`, raises
`Undecided`, unless it is done while `assuming`.
"""

import functools
import math
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, cast

from tensoregg.errors import UnsupportedError

# No axis is longer, since every byte offset must fit a signed 64-bit integer.
MAX_EXTENT = 2**56
# Each maximum may double an extent's formula. One that would be longer is left undecided.
MAX_FORMULA = 4000
# How many quotients and maxima a proof looks into at once. Each multiplies its cases.
PROOF_DEPTH = 6
# In each example, symbols lie less than this far above their least values.
_EXAMPLES = (1, 7, 61, 1009, 1013)

Sizes: TypeAlias = Mapping["Symbol", int]
Monomial: TypeAlias = tuple["Atom", ...]


class Undecided(UnsupportedError):
    """A question about sizes whose answer is not the same for all the values of their symbols."""


@dataclass(frozen=True)
class Symbol:
    """A size in [low, high]. Either end may be a `Dim`, as that of a loop's index is."""

    name: str
    low: int = 0
    high: int = MAX_EXTENT
    hint: int = 1
    """A likely value, at which costs are estimated. No result depends on it."""

    @property
    def parts(self) -> tuple[int, ...]:
        return self.low, self.high

    @property
    def dim(self) -> int:
        return self.low if self.low == self.high else _atom(self)

    @property
    def atom(self) -> int:
        """As `dim`, but a `Dim` even if the range holds one value."""
        return _atom(self)

    def given(self, sizes: Sizes) -> "Symbol":
        """With these values for the symbols in its ends."""
        return replace(self, low=substitute(self.low, sizes), high=substitute(self.high, sizes))

    def at(self, value_of: "Callable[[Symbol], int]") -> int:
        return value_of(self)

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Quotient:
    """dividend // divisor, of which neither is negative. It is 0 if the divisor is."""

    dividend: int
    divisor: int

    @property
    def parts(self) -> tuple[int, ...]:
        return self.dividend, self.divisor

    def at(self, value_of: Callable[[Symbol], int]) -> int:
        dividend, divisor = (_at(part, value_of) for part in self.parts)
        return 0 if divisor == 0 else dividend // divisor

    def __str__(self) -> str:
        return f"({' // '.join(map(_bracketed, self.parts))})"


@dataclass(frozen=True)
class Excess:
    """max(operand, 0), of which every minimum and maximum is made."""

    operand: int

    @property
    def parts(self) -> tuple[int, ...]:
        return (self.operand,)

    def at(self, value_of: Callable[[Symbol], int]) -> int:
        return maximum(_at(self.operand, value_of), 0)

    def __str__(self) -> str:
        return f"max({self.operand}, 0)"


Atom: TypeAlias = Symbol | Quotient | Excess
"""A factor of a monomial. None is ever negative."""

# A Dim keeps int's protocol, and raises where it cannot. So shapes are typed as tuples of ints.
if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object

_kept = functools.lru_cache(maxsize=1 << 13)


def _arithmetic(on_dims: Callable[[int, int], Any], on_floats: Callable[[Any, Any], Any]) -> Any:
    """A method and its reflection. Beside a float, a `Dim` has to give its value."""

    def method(self: "Dim", other: Any, order: int = 1) -> Any:
        if type(other) in (int, Dim):
            return on_dims(*(self, other)[::order])
        if isinstance(other, Integral):
            return on_dims(*(self, extent(other))[::order])
        if isinstance(other, Real):
            return on_floats(*(operator.index(self), other)[::order])
        return NotImplemented

    return method, lambda self, other: method(self, other, -1)


class Dim(_Integer):
    """The sum of coefficient * monomial over `terms`, of which one at least is not constant."""

    __array_ufunc__ = None  # a NumPy integer on the left defers to the reflected operators
    _unaware: ContextVar[Callable[[FrameType], bool] | None] = ContextVar("unaware", default=None)

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms, self._hash = terms, hash(terms)

    __add__, __radd__ = _arithmetic(_kept(lambda a, b: _total(a, b)), operator.add)
    __sub__, __rsub__ = _arithmetic(lambda a, b: a + -b, operator.sub)
    __mul__, __rmul__ = _arithmetic(_kept(lambda a, b: _product(a, b)), operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(lambda a, b: _floor_div(a, b), operator.floordiv)
    __mod__, __rmod__ = _arithmetic(lambda a, b: a - a // b * b, operator.mod)
    __truediv__, __rtruediv__ = _arithmetic(lambda a, b: int(a) / int(b), operator.truediv)
    __ge__, __le__ = _arithmetic(_kept(lambda a, b: _condition(a - b, ">=")), operator.ge)
    __gt__, __lt__ = _arithmetic(lambda a, b: a >= b + 1, operator.gt)

    def __divmod__(self, divisor: int) -> tuple[int, int]:
        return self // divisor, self % divisor

    def __rdivmod__(self, dividend: int) -> tuple[int, int]:
        return dividend // self, dividend % self

    def __neg__(self) -> int:
        return self * -1

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Dim) and self._hash == other._hash and self.terms == other.terms:
            return True
        if self._is_refused() and isinstance(other, Dim | Real) and _may_equal(self, other):
            raise Undecided(f"whether {self} == {other} is not known before the program runs")
        return False if isinstance(other, Dim) else NotImplemented

    def __hash__(self) -> int:
        if self._unaware.get() and self._is_refused():
            raise Undecided(f"the value of the size {self} is needed before the program runs")
        return self._hash

    def _is_refused(self) -> bool:
        """Whether the code that compares or hashes it is `refusing_forms`."""
        return (is_unaware := self._unaware.get()) is not None and is_unaware(sys._getframe(2))

    def __bool__(self) -> bool:
        return bool(differ(self, 0))

    def __index__(self) -> int:
        if (oracle := _oracle.get()) is None:
            raise Undecided(f"the value of the size {self} is needed before the program runs")
        return oracle.value(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim, (self.terms,)  # the hash of a name differs between processes

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """Each after those that it is made of or bounded by."""
        return tuple(sorted({atom for monomial, _ in self.terms for atom in monomial}, key=_order))

    def __str__(self) -> str:
        words = (
            "*".join(map(str, monomial if monomial and abs(c) == 1 else (abs(c), *monomial)))
            for monomial, c in self.terms
        )
        signs = (" - " if c < 0 else " + " for _, c in self.terms)
        text = "".join(map(operator.add, signs, words))
        return text.removeprefix(" + ") if text.startswith(" + ") else f"-{text[3:]}"

    __repr__ = __str__


@dataclass(frozen=True)
class Condition:
    """`difference`, compared with zero, where that holds for some sizes and not for others."""

    difference: int
    relation: Literal[">=", "==", "!="]

    def given(self, sizes: Sizes) -> bool:
        return _condition(substitute(self.difference, sizes), self.relation)

    @property
    def opposite(self) -> "Condition":
        if self.relation == ">=":
            return Condition(-self.difference - 1, ">=")
        return Condition(self.difference, "!=" if self.relation == "==" else "==")

    def __bool__(self) -> bool:
        if (oracle := _oracle.get()) is None:
            raise Undecided(f"whether {self} is not known before the program runs")
        return oracle.holds(self)

    def __str__(self) -> str:
        left = _sum(term for term in _terms(self.difference) if term[0] and term[1] > 0)
        if left != 0:
            return f"{left} {self.relation} {left - self.difference}"
        constant = dict(_terms(self.difference)).get((), 0)
        return f"{constant - self.difference} {self.relation.replace('>', '<')} {constant}"


class Oracle(Protocol):
    """Answers what the ranges do not, or raises `Undecided`."""

    def holds(self, condition: Condition) -> bool: ...
    def value(self, size: int) -> int: ...


class _Assumptions(list[Condition]):
    def holds(self, condition: Condition) -> bool:
        answer = likely(condition)
        self.append(condition if answer else condition.opposite)
        return answer

    def value(self, size: int) -> int:
        self.append(Condition(size - hint(size), "=="))
        return hint(size)


_oracle: ContextVar[Oracle | None] = ContextVar("oracle", default=None)


@contextmanager
def asking(oracle: Oracle) -> Iterator[None]:
    token = _oracle.set(oracle)
    try:
        yield
    finally:
        _oracle.reset(token)


@contextmanager
def assuming() -> Iterator[list[Condition]]:
    """Lets the hints decide what the ranges do not, and notes each answer in the list.

    What is built meanwhile is right for all the sizes that meet those conditions.
    """
    with asking(assumed := _Assumptions()):
        yield assumed


@contextmanager
def refusing_forms(is_unaware: Callable[[FrameType], bool]) -> Iterator[None]:
    """Code that takes sizes for integers gets `Undecided` where `==` or a hash would mislead it."""
    token = Dim._unaware.set(is_unaware)
    try:
        yield
    finally:
        Dim._unaware.reset(token)


def _may_equal(size: int, other: Any) -> bool:
    return not isinstance(other, Dim | Integral) or possible(equal(size, extent(other)))


def extent(value: Any) -> int:
    """A `Dim` as it is, and any other integer as a plain one, unless it has an `__extent__`."""
    if type(value) in (int, Dim):
        return value
    return getattr(type(value), "__extent__", operator.index)(value)


def is_static(sizes: Iterable[object]) -> bool:
    """Whether none is a `Dim`."""
    return Dim not in map(type, sizes)


def as_symbol(size: int) -> Symbol | None:
    """The symbol that `size` is, if it is nothing more."""
    match _terms(size):
        case (((Symbol() as symbol,), 1),):
            return symbol
    return None


def equal(a: int, b: int) -> bool:
    return _condition(a - b, "==")


def differ(a: int, b: int) -> bool:
    return _condition(a - b, "!=")


def proved(condition: object) -> bool:
    """Whether a comparison holds for all sizes."""
    return not isinstance(condition, Condition) and bool(condition)


def possible(condition: object) -> bool:
    """Whether a comparison is not known to fail for all sizes."""
    return isinstance(condition, Condition) or bool(condition)


def likely(condition: object) -> bool:
    """Whether a comparison holds at the hints."""
    if isinstance(condition, Condition):
        return _condition(hint(condition.difference), condition.relation)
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
    parts = (_sum([(monomial, 1)]) for monomial, _ in _terms(count))
    are_positive = all(coefficient > 0 for _, coefficient in _terms(count))
    return are_positive and any(exact_quotient(size, part) is not None for part in parts)


def maximum(a: int, b: int) -> int:
    if proved(a >= b) or proved(b >= a):
        return a if proved(a >= b) else b
    a, b = (a, b) if _terms(a - b)[0][1] > 0 else (b, a)
    for monomial, coefficient in _terms(a - b):
        match monomial, coefficient:
            case (Excess(inner) as atom,), 1 if proved((rest := a - b - _atom(atom)) <= 0):
                return b + maximum(inner + rest, 0)
    return b + _atom(Excess(a - b))


def minimum(a: int, b: int) -> int:
    return a + b - maximum(a, b)


def hint(size: int) -> int:
    """The value at the symbols' hints."""
    return _at(size, operator.attrgetter("hint"))


def substitute(size: int, sizes: Sizes) -> int:
    """`size` with these values, which may be `Dim`s, for some of its symbols."""
    return _at(size, lambda symbol: sizes[symbol] if symbol in sizes else symbol.given(sizes).dim)


def symbols_in(sizes: Iterable[int]) -> tuple[Symbol, ...]:
    """The symbols on which the values of `sizes` depend, in order of appearance."""
    atoms = (atom for size in sizes if isinstance(size, Dim) for atom in size.atoms)
    found = ([atom] if isinstance(atom, Symbol) else symbols_in(atom.parts) for atom in atoms)
    return tuple(dict.fromkeys(symbol for some in found for symbol in some))


def exact_quotient(dividend: int, divisor: int) -> int | None:
    """The polynomial that gives `dividend` when it is multiplied by `divisor`, if there is one."""
    if divisor == 0:
        return None
    (leading, scale), quotient = _terms(divisor)[0], 0
    while dividend != 0:
        monomial, coefficient = _terms(dividend)[0]
        if coefficient % scale or (rest := _without(monomial, leading)) is None:
            return None
        step = _sum([(rest, coefficient // scale)])
        dividend, quotient = dividend - step * divisor, quotient + step
    return quotient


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
    factor = _sum((m, c) for full, c in size.terms if (m := _without(full, (atom,))) is not None)
    rest = size - factor * _atom(atom)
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


def _condition(difference: int, relation: Literal[">=", "==", "!="]) -> bool:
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
    return cast(bool, Condition(difference, ">=")) if plainer is None else _condition(plainer, ">=")


def _examples(size: int) -> list[int | None]:
    """Its values for a few choices of the symbols' values; None where a range is then empty."""
    totals: list[Any] = [0] * len(_EXAMPLES)
    for monomial, coefficient in _terms(size):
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
    if (common := math.gcd(*(c for monomial, c in _terms(difference) if monomial))) > 1:
        return difference // common
    (monomial, sign), *_ = _terms(difference)
    constant = difference - _sum([(monomial, sign)])
    if abs(sign) == 1 and not isinstance(constant, Dim):
        match monomial:
            case (Excess(operand),):
                return sign * operand + constant
            case (Quotient(dividend, divisor),) if not isinstance(divisor, Dim):
                return sign * dividend + constant * divisor + (divisor - 1) * (sign < 0)
    return None


def _floor_div(dividend: int, divisor: int) -> int:
    if isinstance(divisor, Dim):
        if (exact := exact_quotient(dividend, divisor)) is not None:
            return exact
        if dividend >= 0 and divisor >= 0:
            return 0 if proved(dividend < divisor) else _atom(Quotient(dividend, divisor))
        return operator.index(dividend) // operator.index(divisor)
    if divisor < 0:
        return -dividend // -divisor
    if isinstance(dividend, Dim) and dividend.terms[0][1] < 0:
        return -((divisor - 1 - dividend) // divisor)  # so that both ways to round up agree
    whole = _sum((monomial, c // divisor) for monomial, c in _terms(dividend))
    rest = dividend - whole * divisor
    is_fixed = len({value // divisor for value in _examples(rest) if value is not None}) < 2
    if is_fixed and least(rest) // divisor == greatest(rest) // divisor:
        return whole + least(rest) // divisor
    if (common := math.gcd(divisor, *(c for monomial, c in _terms(rest) if monomial))) > 1:
        return whole + rest // common // (divisor // common)
    for term in _terms(rest):
        match term:
            case ((Quotient(inner, by) as atom,), 1) if not isinstance(by, Dim):
                return whole + (inner + (rest - _atom(atom)) * by) // (by * divisor)
    return whole + _atom(Quotient(rest, divisor))


def _at(size: int, value_of: Callable[[Symbol], int]) -> int:
    if not isinstance(size, Dim):
        return size
    values = {atom: atom.at(value_of) for atom in size.atoms}
    return sum(c * math.prod(values[atom] for atom in monomial) for monomial, c in size.terms)


def _atom(atom: Atom) -> int:
    if len(_order(atom)[1]) > MAX_FORMULA:
        raise Undecided(f"the formula of a size is too long: {atom!s:.60}...")
    return Dim((((atom,), 1),))


def _terms(size: int) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if isinstance(size, Dim) else (((), size),)


def _sum(terms: Iterable[tuple[Monomial, int]]) -> int:
    """In graded lexicographic order, the greatest first, as division needs."""
    total: dict[Monomial, int] = defaultdict(int)
    for monomial, coefficient in terms:
        total[monomial] += coefficient
    kept = [term for term in total.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return total[()]
    return Dim(tuple(sorted(kept, key=lambda term: (-len(term[0]), *map(_order, term[0])))))


def _total(a: int, b: int) -> int:
    if isinstance(a, Dim) and isinstance(b, Dim):
        return _sum([*a.terms, *b.terms])
    terms, plain = (_terms(a), b) if isinstance(a, Dim) else (_terms(b), a)
    terms, plain = (terms, plain) if terms[-1][0] else (terms[:-1], plain + terms[-1][1])
    return Dim((*terms, ((), plain)) if plain else terms)


def _product(a: int, b: int) -> int:
    if not (isinstance(a, Dim) and isinstance(b, Dim)):
        terms, plain = (_terms(a), b) if isinstance(a, Dim) else (_terms(b), a)
        return Dim(tuple((monomial, c * plain) for monomial, c in terms)) if plain else 0
    pairs = ((x, y) for x in _terms(a) for y in _terms(b))
    return _sum((tuple(sorted(m + n, key=_order)), c * d) for (m, c), (n, d) in pairs)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


@functools.lru_cache(maxsize=1 << 12)
def _order(atom: Atom) -> tuple[int, str]:
    """The depth of an atom, and then its text, so that the order is the same in every process."""
    inner = [_order(part.atoms[-1])[0] for part in atom.parts if isinstance(part, Dim)]
    return 1 + max(inner, default=0), repr(atom)


def _bracketed(size: int) -> str:
    return f"({size})" if any(sign in str(size) for sign in "+-*") else str(size)
