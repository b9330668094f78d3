"""Symbols, the polynomials in them, and their arithmetic as a ring."""

import functools
import math
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakValueDictionary

from tensoregg.errors import UnsupportedError

if TYPE_CHECKING:
    from tensoregg.ir.dims.oracles import Oracle

# No axis is longer, since every byte offset must fit a signed 64-bit integer.
MAX_EXTENT = 2**56
# Each maximum may double an extent's formula. One that would be longer is left undecided.
MAX_FORMULA = 4000

Sizes: TypeAlias = Mapping["Symbol", int]
Monomial: TypeAlias = tuple["Atom", ...]


class Undecided(UnsupportedError):
    """A question about sizes whose answer is not the same for all the values of their symbols."""


class _Hashed:
    """An atom's hash is asked for at every step of arithmetic, and takes a walk over its parts."""

    def __init_subclass__(cls) -> None:
        cls.__hash__ = _Hashed.__hash__  # type: ignore[method-assign]  # or `dataclass` writes one

    def __hash__(self) -> int:
        return self._hash

    def __getstate__(self) -> dict[str, Any]:
        """The hash of a name differs between processes."""
        return {name: value for name, value in vars(self).items() if name != "_hash"}

    @cached_property
    def _hash(self) -> int:
        return hash((getattr(self, "name", ""), *self.parts))  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Symbol(_Hashed):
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
        return self.low if self.low == self.high else of_atom(self)

    @property
    def atom(self) -> int:
        """As `dim`, but a `Dim` even if the range holds one value."""
        return of_atom(self)

    def given(self, sizes: Sizes) -> "Symbol":
        """With these values for the symbols in its ends."""
        return replace(self, low=substitute(self.low, sizes), high=substitute(self.high, sizes))

    def at(self, value_of: "Callable[[Symbol], int]") -> int:
        return value_of(self)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Quotient(_Hashed):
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
class Excess(_Hashed):
    """max(operand, 0), of which every minimum and maximum is made."""

    operand: int

    @property
    def parts(self) -> tuple[int, ...]:
        return (self.operand,)

    def at(self, value_of: Callable[[Symbol], int]) -> int:
        return proofs.maximum(_at(self.operand, value_of), 0)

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
_by_hash: "WeakValueDictionary[int, Dim]" = WeakValueDictionary()

# What `oracles` has put in force.
active_oracle: "ContextVar[Oracle | None]" = ContextVar("oracle", default=None)
unaware_code: ContextVar[Callable[[FrameType], bool] | None] = ContextVar("unaware", default=None)


def _arithmetic(on_dims: Callable[[int, int], Any], on_floats: Callable[[Any, Any], Any]) -> Any:
    """A method and its reflection. Beside a float, a `Dim` has to give its value."""

    def method(self: "Dim", other: Any, order: int = 1) -> Any:
        if type(other) is int or type(other) is Dim:
            return on_dims(self, other) if order == 1 else on_dims(other, self)
        if isinstance(other, Integral):
            return on_dims(*(self, extent(other))[::order])
        if isinstance(other, Real):
            return on_floats(*(operator.index(self), other)[::order])
        return NotImplemented

    return method, lambda self, other: method(self, other, -1)


class Dim(_Integer):
    """The sum of coefficient * monomial over `terms`, of which one at least is not constant."""

    __array_ufunc__ = None  # a NumPy integer on the left defers to the reflected operators

    terms: tuple[tuple[Monomial, int], ...]
    _hash: int

    def __new__(cls, terms: tuple[tuple[Monomial, int], ...]) -> "Dim":
        """Equal ones are as a rule one object, which tuples and tables compare without a call."""
        dim = _by_hash.get(key := hash(terms))
        if dim is None or dim.terms != terms:
            dim = super().__new__(cls)
            dim.terms, dim._hash = terms, key
            _by_hash[key] = dim
        return dim

    __add__, __radd__ = _arithmetic(_kept(lambda a, b: _total(a, b)), operator.add)
    __sub__, __rsub__ = _arithmetic(_kept(lambda a, b: a + -b), operator.sub)
    __mul__, __rmul__ = _arithmetic(_kept(lambda a, b: _product(a, b)), operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(
        lambda a, b: proofs.floor_div(a, b), operator.floordiv
    )
    __mod__, __rmod__ = _arithmetic(lambda a, b: a - a // b * b, operator.mod)
    __truediv__, __rtruediv__ = _arithmetic(lambda a, b: int(a) / int(b), operator.truediv)
    __ge__, __le__ = _arithmetic(_kept(lambda a, b: proofs.compared(a - b, ">=")), operator.ge)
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
        if unaware_code.get() and _is_refused() and _may_equal(self, other):
            raise Undecided(f"whether {self} == {other} is not known before the program runs")
        return False if isinstance(other, Dim) else NotImplemented

    def __hash__(self) -> int:
        if unaware_code.get() and _is_refused():
            raise Undecided(f"the value of the size {self} is needed before the program runs")
        return self._hash

    def __bool__(self) -> bool:
        return bool(proofs.differ(self, 0))

    def __index__(self) -> int:
        if (oracle := active_oracle.get()) is None:
            raise Undecided(f"the value of the size {self} is needed before the program runs")
        return oracle.value(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim, (self.terms,)  # the hash of a name differs between processes

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """Each after those that it is made of or bounded by."""
        return tuple(sorted({atom for monomial, _ in self.terms for atom in monomial}, key=_order))

    @cached_property
    def _symbols(self) -> tuple[Symbol, ...]:
        found = ([a] if isinstance(a, Symbol) else symbols_in(a.parts) for a in self.atoms)
        return tuple(dict.fromkeys(symbol for some in found for symbol in some))

    @cached_property
    def _hint(self) -> int:
        return _at(self, operator.attrgetter("hint"))

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        words = (
            "*".join(map(str, monomial if monomial and abs(c) == 1 else (abs(c), *monomial)))
            for monomial, c in self.terms
        )
        signs = (" - " if c < 0 else " + " for _, c in self.terms)
        text = "".join(map(operator.add, signs, words))
        return text.removeprefix(" + ") if text.startswith(" + ") else f"-{text[3:]}"

    __repr__ = __str__


def _is_refused() -> bool:
    """Whether the code that compares or hashes a `Dim` is `refusing_forms`."""
    return (is_unaware := unaware_code.get()) is not None and is_unaware(sys._getframe(2))


def _may_equal(size: int, other: Any) -> bool:
    if isinstance(other, Dim | Integral):
        return proofs.possible(proofs.equal(size, extent(other)))
    return isinstance(other, Real)


def extent(value: Any) -> int:
    """A `Dim` as it is, and any other integer as a plain one, unless it has an `__extent__`."""
    if type(value) in (int, Dim):
        return value
    return getattr(type(value), "__extent__", operator.index)(value)


def is_static(sizes: Iterable[object]) -> bool:
    """Whether none is a `Dim`."""
    return Dim not in map(type, sizes)


@_kept
def is_superlinear(size: int) -> bool:
    """Whether it grows faster than one of its symbols: n * (n + past) does, and batch * n not."""
    factors = ([s for a in m for s in symbols_in([of_atom(a)])] for m, _ in terms_of(size))
    return isinstance(size, Dim) and any(len(set(some)) < len(some) for some in factors)


def as_symbol(size: int) -> Symbol | None:
    """The symbol that `size` is, if it is nothing more."""
    match terms_of(size):
        case (((Symbol() as symbol,), 1),):
            return symbol
    return None


def hint(size: int) -> int:
    """The value at the symbols' hints."""
    return size._hint if isinstance(size, Dim) else size


def substitute(size: int, sizes: Sizes) -> int:
    """`size` with these values, which may be `Dim`s, for some of its symbols."""
    return _at(size, lambda symbol: sizes[symbol] if symbol in sizes else symbol.given(sizes).dim)


def symbols_in(sizes: Iterable[int]) -> tuple[Symbol, ...]:
    """The symbols on which the values of `sizes` depend, in order of appearance."""
    found = [symbol for size in sizes if isinstance(size, Dim) for symbol in size._symbols]
    return tuple(dict.fromkeys(found) if len(found) > 1 else found)


def exact_quotient(dividend: int, divisor: int) -> int | None:
    """The polynomial that gives `dividend` when it is multiplied by `divisor`, if there is one."""
    if divisor == 0:
        return None
    (leading, scale), quotient = terms_of(divisor)[0], 0
    while dividend != 0:
        monomial, coefficient = terms_of(dividend)[0]
        if coefficient % scale or (rest := without(monomial, leading)) is None:
            return None
        step = sum_of([(rest, coefficient // scale)])
        dividend, quotient = dividend - step * divisor, quotient + step
    return quotient


def _at(size: int, value_of: Callable[[Symbol], int]) -> int:
    if not isinstance(size, Dim):
        return size
    values = {atom: atom.at(value_of) for atom in size.atoms}
    return sum(c * math.prod(values[atom] for atom in monomial) for monomial, c in size.terms)


def of_atom(atom: Atom) -> int:
    if len(_order(atom)[1]) > MAX_FORMULA:
        raise Undecided(f"the formula of a size is too long: {atom!s:.60}...")
    return Dim((((atom,), 1),))


def terms_of(size: int) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if isinstance(size, Dim) else (((), size),)


def sum_of(terms: Iterable[tuple[Monomial, int]]) -> int:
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
        return sum_of([*a.terms, *b.terms])
    terms, plain = (terms_of(a), b) if isinstance(a, Dim) else (terms_of(b), a)
    terms, plain = (terms, plain) if terms[-1][0] else (terms[:-1], plain + terms[-1][1])
    return Dim((*terms, ((), plain)) if plain else terms)


def _product(a: int, b: int) -> int:
    if not (isinstance(a, Dim) and isinstance(b, Dim)):
        terms, plain = (terms_of(a), b) if isinstance(a, Dim) else (terms_of(b), a)
        return Dim(tuple((monomial, c * plain) for monomial, c in terms)) if plain else 0
    pairs = ((x, y) for x in terms_of(a) for y in terms_of(b))
    return sum_of((tuple(sorted(m + n, key=_order)), c * d) for (m, c), (n, d) in pairs)


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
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


# They need each other: a quotient's form depends on bounds, and bounds are found by arithmetic.
from tensoregg.ir.dims import proofs  # noqa: E402
