"""Indices: integer combinations of loop variables and of quotients and remainders of indices.

Every variable knows its range, and every constructor simplifies with it. So splitting a loop, or
narrowing it to an interior, is a substitution, after which divisions and guards fall away.
Ranges, coefficients and divisors may be symbolic. Bounds hold wherever an index is evaluated: no
loop around it is then empty.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensoregg.codegen.loops.interning import Interned
from tensoregg.codegen.loops.sizes import common_factor, in_order, magnitude, quotient
from tensoregg.ir.dims import Dim, maximum, minimum, proved
from tensoregg.ir.types import axis_groups
from tensoregg.support.lazy import cached_property

Bindings: TypeAlias = Mapping["Var", "Index"]

_serials = itertools.count()


class Atom(metaclass=Interned):
    """A term of an index that is no sum or multiple."""

    @property
    @abstractmethod
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value."""

    @property
    @abstractmethod
    def variables(self) -> "frozenset[Var]": ...

    @property
    @abstractmethod
    def order(self) -> tuple:
        """A sort key that puts a sum's terms in one order."""

    @abstractmethod
    def substitute(self, bindings: Bindings) -> "Index": ...

    @property
    def index(self) -> "Index":
        low, high = self.bounds
        return Index.of(low) if low == high else Index(((self, 1),), 0)


@dataclass(frozen=True, eq=False)
class Var(Atom):
    """A loop variable in [start, stop). Those with one serial are one variable in C."""

    serial: int
    start: int
    stop: int

    @staticmethod
    def fresh(extent: int) -> "Var":
        return Var(next(_serials), 0, extent)

    @cached_property
    def extent(self) -> int:
        return self.stop - self.start

    def narrowed(self, start: int, stop: int) -> "Var":
        return Var(self.serial, start, stop)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        return self.start, self.stop - 1

    @property
    def variables(self) -> "frozenset[Var]":
        return frozenset((self,))

    @cached_property
    def order(self) -> tuple:
        return 0, self.serial, in_order(self.start), in_order(self.stop)

    def substitute(self, bindings: Bindings) -> "Index":
        return bindings[self]


@dataclass(frozen=True, eq=False)
class Lane(Var):
    """The position in a vector of `width` lanes, of which the first `stop` are active.

    Whatever depends on a lane is a vector, so to vectorise a loop is to substitute one.
    """

    width: int

    @staticmethod
    def first(count: int, width: int) -> "Lane":
        return Lane(-1, 0, count, width)

    @property
    def index(self) -> "Index":
        return Index(((self, 1),), 0) if self.width > 1 else Index.of(0)


@dataclass(frozen=True, eq=False)
class Division(Atom):
    """An index divided by a size, rounding down. A divisor is zero only where nothing is read."""

    dividend: "Index"
    divisor: int

    @property
    def variables(self) -> "frozenset[Var]":
        return self.dividend.variables

    @cached_property
    def order(self) -> tuple:
        return 1, self.dividend.order, in_order(self.divisor), isinstance(self, Remainder)


class Quotient(Division):
    @cached_property
    def bounds(self) -> tuple[int, int]:
        low, high = self.dividend.bounds
        if not isinstance(self.divisor, Dim):
            return low // self.divisor, high // self.divisor
        stop = quotient(high + 1, self.divisor)
        return minimum(low, 0), maximum(high, 0) if stop is None else stop - 1

    def substitute(self, bindings: Bindings) -> "Index":
        return self.dividend.substitute(bindings) // self.divisor


class Remainder(Division):
    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.divisor - 1

    def substitute(self, bindings: Bindings) -> "Index":
        return self.dividend.substitute(bindings) % self.divisor


@dataclass(frozen=True, eq=False)
class Index(metaclass=Interned):
    """constant + the sum of coefficient * atom."""

    terms: tuple[tuple[Atom, int], ...]
    constant: int

    @staticmethod
    def of(constant: int) -> "Index":
        return Index((), constant)

    @staticmethod
    def sum(parts: "Iterable[tuple[Index, int]]", constant: int = 0) -> "Index":
        """The sum of index * factor over `parts`."""
        terms: dict[Atom, int] = {}
        for index, factor in parts:
            if index.constant != 0:
                constant += index.constant * factor
            for atom, coefficient in index.terms:
                scaled = factor if coefficient == 1 else coefficient * factor
                terms[atom] = terms[atom] + scaled if atom in terms else scaled
        kept = [term for term in terms.items() if term[1] != 0]
        if len(kept) > 1:
            kept.sort(key=lambda term: term[0].order)
        return _rejoined(Index(tuple(kept), constant))

    def __add__(self, other: "Index | int") -> "Index":
        if not isinstance(other, Index):
            return Index(self.terms, self.constant + other) if other != 0 else self
        return Index.sum([(self, 1), (other, 1)])

    def __sub__(self, other: "Index | int") -> "Index":
        return Index.sum([(self, 1), (other, -1)]) if isinstance(other, Index) else self + -other

    def __mul__(self, factor: int) -> "Index":
        return self if factor == 1 else Index.sum([(self, factor)])

    def __floordiv__(self, divisor: int) -> "Index":
        whole, rest = self._split(divisor)
        if rest._is_remainder(divisor):
            return whole
        if found := rest._common_factor(divisor):
            factor, coarse, _ = found
            return whole + coarse // (divisor // factor)
        match rest:
            case Index(((Quotient(dividend, inner), 1),), offset):
                return whole + (dividend + offset * inner) // (inner * divisor)
        return whole + Quotient(rest, divisor).index

    def __mod__(self, divisor: int) -> "Index":
        _, rest = self._split(divisor)
        if rest._is_remainder(divisor):
            return rest
        if found := rest._common_factor(divisor):
            factor, coarse, fine = found
            return coarse % (divisor // factor) * factor + fine
        match rest:
            case Index(((Remainder(dividend, inner), 1),), offset):
                if quotient(inner, divisor) is not None:
                    return (dividend + offset) % divisor
        return Remainder(rest, divisor).index

    @cached_property
    def bounds(self) -> tuple[int, int]:
        if self.constant != 0:
            low, high = self.linear.bounds
            return low + self.constant, high + self.constant
        low = high = 0
        for atom, coefficient in self.terms:
            least, greatest = (bound * coefficient for bound in atom.bounds)
            if (size := magnitude(coefficient)) is None:
                least, greatest = minimum(least, greatest), maximum(least, greatest)
            elif size != coefficient:
                least, greatest = greatest, least
            low, high = low + least, high + greatest
        return low, high

    @property
    def linear(self) -> "Index":
        """Without the constant. The taps of a window share this, and what follows from it."""
        return self if self.constant == 0 else self._linear

    @cached_property
    def _linear(self) -> "Index":
        return Index(self.terms, 0)

    @cached_property
    def variables(self) -> frozenset[Var]:
        if self.constant != 0:
            return self.linear.variables
        return frozenset().union(*[atom.variables for atom, _ in self.terms])

    @property
    def order(self) -> tuple:
        return tuple((atom.order, in_order(c)) for atom, c in self.terms), in_order(self.constant)

    @cached_property
    def lane(self) -> Lane | None:
        return lane_among(self.variables)

    @property
    def first_lane(self) -> "Index":
        """The index in a vector's first lane, if it is affine in the lane."""
        if self.lane is None:
            return self
        return Index(tuple(t for t in self.terms if not isinstance(t[0], Lane)), self.constant)

    def lies_within(self, start: int, stop: int) -> bool:
        return proved(start <= self.bounds[0]) and proved(self.bounds[1] < stop)

    def stride(self, var: Var) -> int | None:
        """How far the index moves as `var` grows by one; None if that varies."""
        if var not in self.variables:
            return 0
        stride = 0
        for atom, coefficient in self.terms:
            if atom is var:
                stride = coefficient
            elif not isinstance(atom, Var) and var in atom.variables:
                return None
        return stride

    def step(self, var: Var) -> int | None:
        """The stride, if it is a plain integer."""
        return None if isinstance(stride := self.stride(var), Dim) else stride

    def part_in(self, variables: Iterable[Var]) -> "Index":
        """The sum of the terms that depend on any of `variables`."""
        chosen = frozenset(variables)
        return Index(tuple(term for term in self.terms if term[0].variables & chosen), 0)

    @cached_property
    def compounds(self) -> tuple[Atom, ...]:
        """Its atoms that are no variables, and those of its dividends."""
        found: list[Atom] = []
        for atom, _ in self.terms:
            if not isinstance(atom, Var):
                found += (atom, *atom.dividend.compounds) if isinstance(atom, Division) else (atom,)
        return tuple(found)

    def divisions(self) -> Iterator[Division]:
        """Every quotient and remainder, nested ones included."""
        return (atom for atom in self.compounds if isinstance(atom, Division))

    def substitute(self, bindings: Bindings) -> "Index":
        if self.variables.isdisjoint(bindings):
            return self
        parts = (
            (atom.index if atom.variables.isdisjoint(bindings) else atom.substitute(bindings), c)
            for atom, c in self.terms
        )
        return Index.sum(parts, self.constant)

    def _split(self, divisor: int) -> "tuple[Index, Index]":
        """(q, r), where self = q * divisor + r. For a plain divisor, the least r is a remainder."""
        shares = [(atom, c, quotient(c, divisor)) for atom, c in self.terms]
        rest = Index(tuple((atom, c) for atom, c, share in shares if share is None), self.constant)
        carry = quotient(rest.bounds[0], divisor)
        if carry is None:
            carry = 0 if isinstance(divisor, Dim) else rest.bounds[0] // divisor
        whole = tuple((atom, share) for atom, _, share in shares if share is not None)
        split = Index(whole, carry), rest - carry * divisor
        if isinstance(divisor, Dim) and not split[1].lies_within(0, divisor):
            return self._skewed(divisor) or split
        return split

    def _skewed(self, divisor: Dim) -> "tuple[Index, Index] | None":
        """A quotient and a remainder, where a coefficient is the divisor but for a plain integer.

        Rows of 2n - 1 elements, read from rows of 2n, each start one element earlier.
        """
        for atom, coefficient in self.terms:
            if isinstance(coefficient, Dim) and not isinstance(coefficient - divisor, Dim):
                shares = [(a, 1 if a is atom else quotient(c, divisor)) for a, c in self.terms]
                whole = Index(tuple((a, share) for a, share in shares if share is not None), 0)
                if (rest := self - whole * divisor).lies_within(0, divisor):
                    return whole, rest
        return None

    def _is_remainder(self, divisor: int) -> bool:
        """Whether what `_split` has left lies in [0, divisor)."""
        if isinstance(divisor, Dim):
            return self.lies_within(0, divisor)
        return not self.terms or proved(self.bounds[1] < divisor)

    def _common_factor(self, divisor: int) -> "tuple[int, Index, Index] | None":
        """(f, coarse, fine), where f divides `divisor`, self = coarse * f + fine, and fine < f."""
        factors = {common_factor(c, divisor) for _, c in self.terms}
        if isinstance(self.constant, Dim):
            factors.add(common_factor(self.constant, divisor))
        for factor in sorted(factors - {1, divisor}, key=in_order, reverse=True):
            coarse, fine = self._split(factor)
            if fine._is_remainder(factor):
                return factor, coarse, fine
        return None


def _rejoined(index: Index) -> Index:
    """`index`, with x in place of every (x // d) * d + x % d."""
    for atom, coefficient in index.terms:
        if isinstance(atom, Remainder):
            whole, present = atom.dividend // atom.divisor, dict(index.terms)
            scale = coefficient * atom.divisor
            if all(present.get(part) == c * scale for part, c in whole.terms):
                removed = [(atom.index, -coefficient), (whole, -scale)]
                return Index.sum([(index, 1), *removed, (atom.dividend, coefficient)])
    return index


def lane_among(variables: Iterable[Var]) -> Lane | None:
    return next((var for var in variables if isinstance(var, Lane)), None)


def loops_over(shape: Iterable[int]) -> tuple[tuple[Var, ...], tuple[Index, ...]]:
    """A fresh variable for each extent that needs a loop, and an index for every extent."""
    variables = [Var.fresh(extent) for extent in shape]
    return tuple(v for v in variables if v.extent not in (0, 1)), tuple(v.index for v in variables)


def flatten(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    """The row-major offset of `indices` in `shape`."""
    return Index.sum((index, math.prod(shape[axis + 1 :])) for axis, index in enumerate(indices))


def unflatten(offset: Index, shape: Sequence[int]) -> tuple[Index, ...]:
    """The indices in `shape` at a row-major offset."""
    quotients = (offset // math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return tuple(q % shape[axis] if axis else q for axis, q in enumerate(quotients))


def reshape(indices: Sequence[Index], old: Sequence[int], new: Sequence[int]) -> tuple[Index, ...]:
    """The indices in shape `new` of the element at `indices` in shape `old`.

    Runs of axes with equal products convert apart, so that no division mixes unrelated axes.
    """
    result = [Index.of(0)] * len(new)
    for ours, theirs in axis_groups(tuple(old), tuple(new)):
        offset = flatten([indices[axis] for axis in ours], [old[axis] for axis in ours])
        for axis, index in zip(theirs, unflatten(offset, [new[a] for a in theirs]), strict=True):
            result[axis] = index
    return tuple(result)
